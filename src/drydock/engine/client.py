"""What podman and Docker have in common."""

import re
import secrets
from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any, Literal

from drydock import oci
from drydock.engine import owner
from drydock.engine.container import QUICK, Container, RunSpec
from drydock.errors import InputError
from drydock.oci.reference import Digest
from drydock.util import process

EngineName = Literal["podman", "docker"]
ENGINES: tuple[EngineName, ...] = ("podman", "docker")
SLOW = 4 * 3600
"""Seconds allowed for building, pulling or copying an image."""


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
class Engine(ABC):
    name: EngineName
    program: str
    version: str
    rootless: bool
    platform: str
    storage: Path
    info: dict[str, Any]
    """All that `info` said."""
    remote: bool = False
    """It is reached over a network, so its disk and devices are not this host's."""

    @property
    def release(self) -> tuple[int, ...]:
        return tuple(int(part) for part in re.findall(r"\d+", self.version)[:2])

    @property
    def reads_zstd(self) -> bool:
        return self.name == "podman" or self.release >= (23,)

    @property
    def uses_containerd_store(self) -> bool:
        """The default from Docker 29 on. It keeps each layer both as it was loaded and unpacked."""
        return ["driver-type", "io.containerd.snapshotter.v1"] in (self.info.get("DriverStatus") or [])

    def call(self, *arguments: str | Path, timeout: float = QUICK, check: bool = True) -> process.Completed:
        """Run the engine's own program. With Docker, only building needs it."""
        return process.run([self.program, *arguments], timeout=timeout, check=check)

    def inspect(self, reference: str) -> EngineImage | None:
        if not (found := self._image_record(reference)):
            return None
        return EngineImage(
            id="sha256:" + found["Id"].removeprefix("sha256:"),
            diff_ids=found["RootFS"].get("Layers") or [],
            config=found.get("Config") or {},
            platform=f"{found['Os']}/{found['Architecture']}",
            repo_digests=found.get("RepoDigests") or [],
        )

    def image_names(self) -> list[str]:
        """podman fails to list its images if another process removes one meanwhile, so this tries a few times."""
        words = "images", "--format", "{{.Repository}}:{{.Tag}}"
        tries = (self.call(*words, check=False) for _ in range(4))
        return (next((done for done in tries if not done.returncode), None) or self.call(*words)).stdout.split()

    def names(self, reference: str) -> list[str]:
        """Every name of the image that `reference` names."""
        return list((self._image_record(reference) or {}).get("RepoTags") or [])

    @contextmanager
    def start(self, spec: RunSpec) -> Iterator[Container]:
        """A container in the background. It outlives its own crash, so its logs do, and goes with the block."""
        with self._named(spec) as (container, labels):
            self._start(spec, container.name, labels)
            yield container

    def find_container(self, name: str) -> Container | None:
        return self._handle(name) if self.container_record(name) else None

    def container(self, name: str) -> Container:
        """A container that someone else started."""
        if found := self.find_container(name):
            return found
        raise InputError(f"{self.name} has no container called {name!r}.", f"`{self.name} ps -a` lists them.")

    def remove_orphans(self) -> None:
        """Remove the containers of drydock processes that were killed."""
        for name, mark in self._owners().items():
            if owner.is_orphan(mark):
                self._handle(name).remove()

    def remove_own(self) -> None:
        """Remove the containers of this process, whichever of its threads started them."""
        for name, mark in self._owners().items():
            if mark == owner.mark():
                self._handle(name).remove()

    @contextmanager
    def _named(self, spec: RunSpec) -> Iterator[tuple[Container, dict[str, str]]]:
        container, kept = self._handle(spec.name or f"drydock-{secrets.token_hex(6)}"), False
        try:
            yield container, {} if spec.name else {owner.LABEL: owner.mark()}
            kept = bool(spec.name)
        finally:
            if not kept:
                container.remove()

    @abstractmethod
    def run(
        self, spec: RunSpec, *, timeout: float, stdin: str | IO[bytes] | None = None, stdout: IO[bytes] | None = None
    ) -> process.Completed:
        """Run a container to its end. Its status is the caller's to judge; the engine's own failure raises."""

    @abstractmethod
    def container_record(self, name: str) -> dict[str, Any] | None:
        """As `docker inspect` gives it."""

    @abstractmethod
    def history(self, reference: str) -> list[str]:
        """The command that made each layer."""

    @abstractmethod
    def pull(self, reference: Digest, *, plain_http: bool) -> None:
        """Have the engine fetch an image itself, with this user's credentials."""

    @abstractmethod
    def loading(self) -> AbstractContextManager[IO[bytes]]:
        """Takes an archive in the format of `docker save`."""

    @abstractmethod
    def layer_chains(self) -> list[list[str]]:
        """The layers of each image that it holds, if `loading` can leave those out."""

    @abstractmethod
    def _image_record(self, reference: str) -> dict[str, Any] | None: ...

    @abstractmethod
    def _handle(self, name: str) -> Container: ...

    @abstractmethod
    def _owners(self) -> dict[str, str]: ...

    @abstractmethod
    def _start(self, spec: RunSpec, name: str, labels: dict[str, str]) -> None: ...
