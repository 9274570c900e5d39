"""Puts an image, a model and its devices together, and asks whether they can work."""

from collections.abc import Sequence

from drydock.engine import Mount
from drydock.errors import HostError
from drydock.hardware.run_settings import run_settings
from drydock.project.evidence import Check
from drydock.serving.image_under_test import Subject
from drydock.serving.launch import Launch
from drydock.serving.model import ServedModel
from drydock.serving.placement import Placement
from drydock.serving.preflight import preflight
from drydock.weights import Snapshot
from drydock.workspace import Workspace

FORCE = "--force starts the server anyway."
_COMPILE_CACHE = "/compile-cache"


def plan(
    ws: Workspace,
    image: str,
    start: tuple[str | None, list[str]],
    placement: Placement,
    model: ServedModel,
    *,
    purpose: str,
) -> Launch:
    """`start` is the entrypoint, and the words that name the model. The network and the user are the caller's."""
    entrypoint, words = start
    settings = run_settings().family[placement.family]
    env, mounts = {**run_settings().env, **model.env}, list(model.mounts)
    if settings.compile_cache_env:
        env[settings.compile_cache_env] = _COMPILE_CACHE
        mounts.append(_compile_cache(ws, purpose))
    return Launch(
        image=image,
        placement=placement,
        entrypoint=[entrypoint] if entrypoint else [],
        arguments=[*words, *model.arguments(placement.serving)],
        env=env | placement.serving.env,
        mounts=mounts,
        network="host" if settings.host_network else None,
    )


def _compile_cache(ws: Workspace, purpose: str) -> Mount:
    """Open to the container's user, and to nobody else on the host. Smoke and serve differ in user, so each has one."""
    ws.cache.folder("compiled").chmod(0o700)
    folder = ws.cache.folder("compiled", purpose)
    folder.chmod(0o777)
    return Mount(folder, _COMPILE_CACHE, read_only=False)


def foresee(
    ws: Workspace, subject: Subject, placement: Placement, snapshot: Snapshot, *, force: bool, here: bool = True
) -> list[Check]:
    """The preflight's checks, with those of this host if the server is to run `here`.

    A certain fault of the host raises. With `force`, every failure only warns.
    """
    checks = preflight(
        ws,
        target=subject.target,
        versions=subject.versions,
        serving=placement.serving,
        repository=snapshot.repository,
        folder=snapshot.folder,
        accelerators=placement.accelerators,
        hub_cache=snapshot.hub_cache,
    )
    checks = [check for check in checks if here or check.cause != "host"]
    if force:
        return [_overruled(check) if check.status == "fail" else check for check in checks]
    if faults := [check for check in checks if check.status == "fail" and check.cause == "host"]:
        raise HostError(f"This host can't run the server.\n{describe(faults)}", FORCE)
    return checks


def describe(checks: Sequence[Check]) -> str:
    return "\n".join(f"{check.name}: {check.detail} {check.fix}".rstrip() for check in checks)


def _overruled(check: Check) -> Check:
    return check.model_copy(update={"status": "warn", "detail": f"Overruled by --force: {check.detail}"})
