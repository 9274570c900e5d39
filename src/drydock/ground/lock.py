"""`images/<name>/lock.json`: every file that goes into an image. It holds no download address."""

from datetime import date
from typing import Literal

from drydock.ground.model import (
    Digest,
    Document,
    FileName,
    Line,
    Model,
    Name,
    PackageName,
    Sha256,
    fingerprint,
)
from drydock.ground.target import ExactVersion, ImageName, Platform

DEFAULT_INDEX = "default"

Prefix = Literal["installer", "python", "cuda", "cuda-compat"]
"""Which conda environment a package belongs to. `installer` is micromamba, which stays out of the image."""


class LockedBase(Model):
    reference: ImageName
    digest: Digest | None = None
    """Only where a registry supplied it."""
    refreshed: Line
    """When the base was last locked or upgraded. A new value makes the OS package step run again."""


class LockedWheel(Model):
    name: PackageName
    version: ExactVersion
    filename: FileName
    size: int
    sha256: Sha256
    index: Name = DEFAULT_INDEX


class LockedConda(Model):
    prefix: Prefix
    name: FileName
    version: Line
    subdir: FileName
    filename: FileName
    size: int
    sha256: Sha256


class LockedSource(Model):
    """A source build, locked by its inputs."""

    name: PackageName
    version: ExactVersion
    commit: Line | None = None


class Lock(Document):
    inputs: dict[str, str]
    """A fingerprint of each key of the target that the lock depends on, so a stale lock can say why."""
    platform: Platform
    python: ExactVersion
    as_of: date
    base: LockedBase
    toolchain: list[LockedConda]
    wheels: list[LockedWheel]
    sources: list[LockedSource] = []

    @property
    def sha256(self) -> str:
        return fingerprint(self)

    def versions(self) -> dict[str, str]:
        """Every Python package of the image."""
        wheels = {wheel.name: wheel.version for wheel in self.wheels}
        return wheels | {source.name: source.version for source in self.sources}
