"""One class for both engines."""

import json
import re
import secrets
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any, Literal, Self

from drydock import oci
from drydock.engine import owner
from drydock.engine.container import QUICK, CliContainer, Container, RunSpec, run_arguments
from drydock.errors import HostError, InputError, suggest
from drydock.util import process

EngineName = Literal["podman", "docker"]
ENGINES: tuple[EngineName, ...] = ("podman", "docker")
SLOW = 4 * 3600
"""Seconds allowed for building, pulling or copying an image."""

_ARCHITECTURES = {"x86_64": "amd64", "aarch64": "arm64"}
_OLDEST = {"podman": (4, 1), "docker": (20, 10)}
_ENGINE_FAILED = 125


@dataclass(frozen=True)
class EngineImage:
    id: str
    diff_ids: list[str]
    config: oci.Json
    """The run configuration: `Env`, `User`, `Entrypoint`, `Cmd`, `WorkingDir`, `Labels`."""
    platform: str
    repo_digests: list[str]

    def is_copy_of(self, image: oci.Image) -> bool:
        stored = image.config.get("config", {})
        keys = ("Env", "User", "Entrypoint", "Cmd", "WorkingDir", "Labels")
        return self.diff_ids == image.config["rootfs"]["diff_ids"] and all(
            (self.config.get(key) or None) == (stored.get(key) or None) for key in keys
        )


@dataclass(frozen=True)
class Engine:
    name: EngineName
    program: str
    version: str
    rootless: bool
    platform: str
    storage: Path
    info: dict[str, Any]
    """All that `info` said."""

    @classmethod
    def find(cls, wanted: str | None = None) -> Self:
        """The named engine, or else the first that answers."""
        if wanted and wanted not in ENGINES:
            raise InputError(f"There is no engine called {wanted!r}.", suggest(wanted, ENGINES))
        problems = []
        for name in (name for name in ENGINES if name == wanted or not wanted):
            try:
                engine = cls._connect(name)
                if engine.release >= (oldest := _OLDEST[engine.name]):
                    return engine
                problems.append(f"{engine.name} {engine.version} is too old: drydock needs {oldest[0]}.{oldest[1]}.")
            except HostError as error:
                problems.append(error.message)
        raise HostError(
            "No container engine is ready.\n" + "\n".join(problems),
            "Install podman, or start Docker. DRYDOCK_ENGINE chooses between them.",
        )

    @classmethod
    def _connect(cls, name: EngineName) -> Self:
        program = shutil.which(name)
        if not program:
            raise HostError(f"{name} is not installed.")
        done = process.run([program, "info", "--format", "{{json .}}"], timeout=QUICK)
        info = json.loads(done.stdout)
        if "host" in info:  # podman, or its `docker` alias
            host, version = info["host"], info["version"]["Version"]
            storage, rootless = Path(info["store"]["graphRoot"]), host["security"]["rootless"]
            podman = shutil.which("podman") or program
            return cls("podman", podman, version, rootless, f"linux/{host['arch']}", storage, info)
        if errors := info.get("ServerErrors"):
            raise HostError(f"docker: {errors[0]}")
        rootless = "name=rootless" in (info.get("SecurityOptions") or [])
        platform = f"linux/{_ARCHITECTURES.get(info['Architecture'], info['Architecture'])}"
        return cls("docker", program, info["ServerVersion"], rootless, platform, Path(info["DockerRootDir"]), info)

    @property
    def release(self) -> tuple[int, ...]:
        return tuple(int(part) for part in re.findall(r"\d+", self.version)[:2])

    def call(self, *arguments: str | Path, timeout: float = QUICK, check: bool = True) -> process.Completed:
        return process.run([self.program, *arguments], timeout=timeout, check=check)

    def inspect(self, reference: str) -> EngineImage | None:
        done = self.call("image", "inspect", "--", reference, check=False)
        if done.returncode:
            return None
        found = json.loads(done.stdout)[0]
        return EngineImage(
            id="sha256:" + found["Id"].removeprefix("sha256:"),
            diff_ids=found["RootFS"].get("Layers") or [],
            config=found.get("Config") or {},
            platform=f"{found['Os']}/{found['Architecture']}",
            repo_digests=found.get("RepoDigests") or [],
        )

    def names(self, reference: str) -> list[str]:
        """Every name of the image that `reference` names."""
        return list(json.loads(self.call("image", "inspect", "--", reference).stdout)[0].get("RepoTags") or [])

    def history(self, reference: str) -> list[str]:
        """The command that made each layer."""
        return self.call("history", "--no-trunc", "--format={{.CreatedBy}}", "--", reference).stdout.splitlines()

    def run(
        self,
        spec: RunSpec,
        *,
        timeout: float,
        stdin: str | IO[bytes] | None = None,
        stdout: IO[bytes] | None = None,
    ) -> process.Completed:
        """Run a container to its end. Its status is the caller's to judge; the engine's own failure raises."""
        with self._named() as (_, options):
            options += ["--log-driver=none", *(["--interactive"] if stdin is not None else [])]
            command = [self.program, "run", *options, *run_arguments(spec)]
            done = process.run(command, timeout=timeout, check=False, stdin=stdin, stdout=stdout)
        if done.returncode == _ENGINE_FAILED:
            raise process.failure(done)
        return done

    @contextmanager
    def start(self, spec: RunSpec) -> Iterator[Container]:
        """A container in the background. It outlives its own crash, so its logs do, and goes with the block."""
        with self._named() as (container, options):
            self.call("run", "--detach", *options, *run_arguments(spec), timeout=600)
            yield container

    def container(self, name: str) -> Container:
        """A container that someone else started."""
        if self.call("container", "inspect", "--", name, check=False).returncode:
            raise InputError(f"{self.name} has no container called {name!r}.", f"`{self.name} ps -a` lists them.")
        return CliContainer(self.program, name)

    def remove_orphans(self) -> None:
        """Remove the containers of drydock processes that were killed."""
        ids = self.call("ps", "--all", "--quiet", f"--filter=label={owner.LABEL}").stdout.split()
        for name in ids:
            done = self.call("container", "inspect", name, check=False)
            if not done.returncode and owner.is_orphan(json.loads(done.stdout)[0]["Config"]["Labels"][owner.LABEL]):
                CliContainer(self.program, name).remove()

    @contextmanager
    def _named(self) -> Iterator[tuple[CliContainer, list[str]]]:
        container = CliContainer(self.program, f"drydock-{secrets.token_hex(6)}")
        options = [f"--name={container.name}", f"--label={owner.LABEL}={owner.mark()}", "--pull=never"]
        # podman would copy the host's proxy variables in, and those may hold a password.
        options += ["--http-proxy=false"] if self.name == "podman" else []
        try:
            yield container, options
        finally:
            container.remove()
