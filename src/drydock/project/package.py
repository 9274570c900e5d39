"""Versions, requirements and locked files: what targets, sources and locks all speak of."""

from typing import Annotated, Literal

from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_version
from packaging.version import InvalidVersion, Version
from pydantic import AfterValidator

from drydock.schema import (
    FileName,
    Line,
    Name,
    PackageName,
    Quoted,
    Record,
    Sha256,
    package_name,
)

DEFAULT_INDEX = "default"


def _version(text: str) -> str:
    try:
        return str(Version(text))
    except InvalidVersion:
        raise ValueError(f"{text!r} is not one exact version, such as '0.19.1'") from None


def _requirement(text: str) -> str:
    try:
        requirement = Requirement(text)
    except InvalidRequirement as error:
        raise ValueError(f"{text!r} is not a requirement: {str(error).splitlines()[0]}") from None
    if requirement.url:
        raise ValueError(f"{requirement.name} names a URL. Put it under [sources] instead")
    requirement.name = package_name(requirement.name)
    return str(requirement)


ExactVersion = Annotated[str, Quoted, AfterValidator(_version)]
RequirementText = Annotated[Line, AfterValidator(_requirement)]

Prefix = Literal["installer", "python", "cuda", "cuda-compat", "build"]
"""Which conda environment a package belongs to. `installer` (micromamba) and `build` stay out of the image."""


class LockedWheel(Record):
    name: PackageName
    version: ExactVersion
    filename: FileName
    size: int
    sha256: Sha256
    index: Name = DEFAULT_INDEX

    @property
    def matches_filename(self) -> bool:
        return canonicalize_version("".join(self.filename.split("-")[1:2])) == canonicalize_version(self.version)


class FromConda(Record):
    """A Python package that one of the toolchain's conda packages installs."""

    name: PackageName
    version: ExactVersion
    requires: list[RequirementText]


class LockedConda(Record):
    prefix: Prefix
    name: FileName
    version: Line
    subdir: FileName
    filename: FileName
    size: int
    sha256: Sha256
