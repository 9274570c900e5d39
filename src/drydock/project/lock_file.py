"""`images/<name>/lock.json`: every file that goes into an image. It holds no download URL."""

from datetime import date
from typing import Annotated

from drydock.hardware.platforms import Platform
from drydock.project.package import DEFAULT_INDEX as DEFAULT_INDEX
from drydock.project.package import ExactVersion, FromConda
from drydock.project.package import LockedConda as LockedConda
from drydock.project.package import LockedWheel as LockedWheel
from drydock.project.package import Prefix as Prefix
from drydock.project.source import LockedSource
from drydock.project.target import ImageName, MinorVersion
from drydock.schema import Digest, Line, Name, PackageName, Record, RecordDocument, added, fingerprint, matching

OS_NAME, OS_VERSION = r"[A-Za-z0-9][A-Za-z0-9_+.-]+", r"\d[A-Za-z0-9_+.:~^-]*"
OsName = Annotated[str, matching(OS_NAME, "an OS package's name")]
OsVersion = Annotated[str, matching(OS_VERSION, "an OS package's version")]


class LockedBase(Record):
    reference: ImageName
    digest: Digest | None = None
    """Only where a registry supplied it."""
    refreshed: Line
    """The target's date, or the time of the last `--upgrade base`. A new value makes the OS package step run again."""
    least_versions: dict[OsName, OsVersion] = added({})
    """What `--upgrade` demanded of OS packages. A build upgrades those that fall short, or fails."""


class Lock(RecordDocument):
    inputs: dict[str, str]
    """The value or fingerprint of each key of the target that the lock depends on, so a stale lock can say why."""
    platform: Platform
    python: ExactVersion
    as_of: date
    undated_indexes: list[Name] = []
    """Indexes that give no upload times, and so were exempt from the date."""
    past_date: list[PackageName] = []
    """Packages that `--upgrade` took past the date."""
    base: LockedBase
    toolchain: list[LockedConda]
    wheels: list[LockedWheel]
    sources: list[LockedSource] = []
    from_conda: list[FromConda] = added([])
    cross_python: list[LockedConda] = added([])
    """For an arm64 image, the same Python for x86-64. It writes the bytecode on such a host, and is in no layer."""
    ptx: dict[Line, MinorVersion] | None = added(None)
    """For each set of GPUs for which vLLM has kernels with PTX, the CUDA that a driver needs to compile it."""

    @property
    def sha256(self) -> str:
        return fingerprint(self)

    def versions(self) -> dict[str, str]:
        """Every Python package of the image."""
        packages: list[FromConda | LockedWheel | LockedSource] = [*self.from_conda, *self.wheels, *self.sources]
        return {package.name: package.version for package in packages}
