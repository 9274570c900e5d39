"""A package that is not a wheel on an index: as a target names it, and as a lock holds it."""

import re
from pathlib import PurePosixPath
from typing import Annotated, Literal, Self

from pydantic import AfterValidator, Field, model_validator

from drydock.project.package import ExactVersion, LockedConda, LockedWheel, RequirementText
from drydock.schema import (
    Environment,
    Family,
    FileName,
    Line,
    Model,
    PackageName,
    Quoted,
    Record,
    RecordDocument,
    Sha256,
    added,
    matching,
)
from drydock.util.redaction import holds_credentials

Kind = Literal["git", "sdist", "archive", "path", "wheel"]
KINDS: tuple[Kind, ...] = ("git", "sdist", "archive", "path", "wheel")

_BUILD_KEYS = ("subdirectory", "patches", "env", "network", "binaries", "build_requires", "build_tools")


def is_url(place: str) -> bool:
    return place.lower().startswith(("http://", "https://"))


def _without_secret(place: str) -> str:
    """A target is copied into its image, so a URL in it must be fit to publish. No message repeats it."""
    if place.startswith("-") or re.match(r"\w+::", place):
        raise ValueError("this is not a URL or a path")
    if "://" not in place:
        return place
    try:
        has_credentials = holds_credentials(place)
    except ValueError:
        raise ValueError("this is not a valid URL") from None
    if has_credentials:
        raise ValueError(
            "this URL holds credentials, which would be copied into the image. "
            "Leave it out, and use a git credential helper, ~/.netrc or DRYDOCK_GIT_TOKEN"
        )
    return place


def _inside(folder: str) -> str:
    path = PurePosixPath(folder)
    if path.is_absolute() or ".." in path.parts:
        raise ValueError(f"{folder!r} is not a folder inside the source")
    return folder


Place = Annotated[Line, Field(min_length=1), AfterValidator(_without_secret)]
Ref = Annotated[
    str, Quoted, matching(r"[^\x00-\x20\x7f~^:?*\[\\+-][^\x00-\x20\x7f~^:?*\[\\]*", "a branch, tag or commit")
]
Commit = Annotated[str, matching(r"[0-9a-f]{40}|[0-9a-f]{64}", "a full git commit")]


class Source(Model):
    """Where a package comes from, and how it is built. Paths are relative to the project."""

    git: Place | None = None
    ref: Ref | None = None
    """A branch, tag or commit, or a full name such as refs/pull/1/head. Default: the repository's HEAD."""
    sdist: ExactVersion | None = None
    """The version of the package's source archive on its index."""
    archive: Place | None = None
    path: Place | None = None
    wheel: Place | None = None
    sha256: Sha256 | None = None
    subdirectory: Annotated[Line, AfterValidator(_inside)] = ""
    patches: list[Line] = []
    env: Environment = {}
    extras: list[PackageName] = []
    stands_for: ExactVersion | None = None
    """The upstream release that checks should take this for."""
    network: bool = False
    binaries: Literal["auto", "reuse", "compile"] = "auto"
    """For vLLM: whether to take the compiled code from the pinned wheel. `auto` does if its sources are the same."""
    build_requires: list[RequirementText] = []
    """Wheels that the build needs and the package does not declare."""
    build_tools: list[Line] = []
    """The same from conda-forge, such as `rust` or `libcublas-dev`."""

    @model_validator(mode="after")
    def _is_whole(self) -> Self:
        if sum(getattr(self, kind) is not None for kind in KINDS) != 1:
            raise ValueError(f"a source needs exactly one of {', '.join(KINDS)}")
        if self.ref and not self.git:
            raise ValueError("ref goes with git")
        if self.sha256 and self.kind in ("git", "path"):
            raise ValueError("sha256 goes with sdist, archive or wheel")
        for key in _BUILD_KEYS if self.wheel else ():
            if getattr(self, key) != Source.model_fields[key].default:
                raise ValueError(f"{key} has no effect on a ready wheel")
        return self

    @property
    def kind(self) -> Kind:
        return next(kind for kind in KINDS if getattr(self, kind) is not None)

    @property
    def place(self) -> str:
        return str(getattr(self, self.kind))


class Content(Record):
    """Which code a source named when it was locked."""

    origin: Sha256
    """A fingerprint of the URL and ref. While it holds, locking again keeps the commit or the file."""
    commit: Commit | None = None
    tags: dict[Ref, Commit] = {}
    """The tags nearest to the commit. A build sees only these, so a later tag can't change the version."""
    filename: FileName | None = None
    sha256: Sha256 | None = None
    """Of the archive, the wheel, or the folder's files."""


class LockedSource(Record):
    """A source, locked by its inputs. The hash of the wheel that they give is in build-info."""

    name: PackageName
    version: ExactVersion
    stands_for: ExactVersion | None = None
    inputs: Sha256
    """A fingerprint of all in the project that this entry was made from."""
    content: Content
    patches: list[Sha256] = []
    env: Environment = {}
    requires: list[RequirementText] = []
    """What it needs at run time, with its extras taken and its markers settled for the target."""
    binaries_from: LockedWheel | None = None
    build_wheels: list[LockedWheel] = []
    build_tools: list[LockedConda] = []
    conda_torch: ExactVersion | None = added(None)
    """The torch that it is built against, where that is in the runtime stage."""

    @property
    def commit(self) -> str | None:
        return self.content.commit

    @property
    def torch(self) -> LockedWheel | None:
        """The wheel of torch that it is built against, if there is one."""
        return next((wheel for wheel in self.build_wheels if wheel.name == "torch"), None)

    @property
    def torch_version(self) -> str | None:
        return self.torch.version if self.torch else self.conda_torch

    @property
    def upstream_version(self) -> str:
        """The version to compare with upstream's releases. A fork of 0.19.1 may call itself 0.18.1.dev517."""
        return self.stands_for or self.version


class Provenance(RecordDocument):
    """What a built wheel says about itself, so that it can be handed on without the cache that made it."""

    key: Sha256
    """A fingerprint of everything that went into it."""
    commit: Commit | None = None
    stands_for: ExactVersion | None = None
    accelerator: Family
    architectures: list[Line] = []
    """Empty unless it holds code that was compiled for them."""
    torch: ExactVersion | None = None
