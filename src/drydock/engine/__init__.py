"""podman and Docker."""

import shutil
from contextlib import suppress

from drydock.engine import podman
from drydock.engine.client import ENGINES, Engine, EngineImage
from drydock.engine.container import Container, Mount, RunSpec, run_arguments
from drydock.errors import HostError, InputError, suggest

__all__ = ["Container", "Engine", "EngineImage", "Mount", "RunSpec", "find_engine", "run_arguments"]

_OLDEST = {"podman": (4, 1), "docker": (20, 10)}


def find_engine(wanted: str | None = None) -> Engine:
    """The named engine, or else the first that answers."""
    if wanted and wanted not in ENGINES:
        raise InputError(f"There is no engine called {wanted!r}.", suggest(wanted, ENGINES))
    problems = []
    for name in (name for name in ENGINES if name == wanted or not wanted):
        try:
            engine = _podman() if name == "podman" else _docker()
            if engine.release >= (oldest := _OLDEST[engine.name]):
                return engine
            problems.append(f"{engine.name} {engine.version} is too old: drydock needs {oldest[0]}.{oldest[1]}.")
        except HostError as error:
            problems.append(error.message)
    raise HostError(
        "No container engine is ready.\n" + "\n".join(problems),
        "Install podman, or start Docker. DRYDOCK_ENGINE chooses between them, "
        "and CONTAINER_HOST or DOCKER_HOST names one on another host.",
    )


def _podman() -> Engine:
    if not (program := shutil.which("podman")):
        raise HostError("podman is not installed.")
    return podman.connect(program)


def _docker() -> Engine:
    from drydock.engine import docker  # The SDK takes a third of a second to load.

    try:
        return docker.connect()
    except HostError:
        if (alias := shutil.which("docker")) and shutil.which("podman"):
            with suppress(HostError, ValueError):
                podman.connect(alias)
                return _podman()  # The `docker` program is podman's alias.
        raise
