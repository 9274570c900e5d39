"""`images/<name>/target.toml`: what one image is made of."""

import re
from datetime import date
from fnmatch import fnmatchcase
from itertools import permutations
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from drydock.hardware.families import Traits, families
from drydock.hardware.platforms import Platform
from drydock.project.own_image import Files, Labels, PathEntry, ProjectPath
from drydock.project.package import DEFAULT_INDEX, RequirementText
from drydock.project.package import ExactVersion as ExactVersion
from drydock.project.source import Source
from drydock.schema import (
    Document,
    Environment,
    Family,
    Line,
    Model,
    Name,
    PackageName,
    Quoted,
    added,
    keyed_by,
    matching,
    package_name,
)
from drydock.util.redaction import Public, holds_credentials

DEFAULT_BASE = "docker.io/library/debian:12-slim"
DEEP_GEMM = "deep-gemm"


MinorVersion = Annotated[str, Quoted, matching(r"\d+\.\d+", "a version such as '3.12'")]
ImageName = Annotated[str, matching(r"[A-Za-z0-9\[][A-Za-z0-9._:/@\[\]-]*", "an image reference")]
OsPackage = Annotated[str, matching(r"[A-Za-z0-9][A-Za-z0-9_+.-]+(=[A-Za-z0-9+.:~-]+)?", "an OS package's name")]
Architecture = Annotated[str, Quoted, matching(r"[a-z0-9][a-z0-9._-]*", "an architecture such as '8.0'")]
CondaPackage = Annotated[str, matching(r"[a-z0-9][\w.-]*( [\w.*]+)?", "a name and a build, such as 'pytorch cpu*'")]
PackageManagerName = Literal["apt", "dnf", "microdnf"]


def _package_pattern(text: str) -> str:
    return package_name(text[:-1] + "x")[:-1] + "*" if text.endswith("*") and text != "*" else package_name(text)


def _index_url(url: str) -> str:
    if re.search(r"://[^?#]*@", url) or holds_credentials(url):
        raise ValueError(
            "this URL holds credentials, which would be copied into the image. "
            "Leave it out, and set DRYDOCK_INDEX_<NAME>_USERNAME and _PASSWORD, or use ~/.netrc"
        )
    if not re.fullmatch(r"https?://[^\s/?#]+(/[^\s?#]*)?", url):
        raise ValueError("this is not the http or https URL of an index")
    return url


def _day(value: Any) -> Any:
    """pydantic would read 20260425 as seconds since 1970."""
    if type(value) is date or (isinstance(value, str) and re.fullmatch(r"\d{4}-\d\d-\d\d", value)):
        return value
    raise ValueError(f"write a day such as 2026-04-25, not {value}")


PackagePattern = Annotated[str, AfterValidator(_package_pattern)]
"""A package's name, or the start of one and a star: `flashinfer-*`."""

WheelPath = Annotated[str, matching(r"\w[\w.+-]*(/\w[\w.+-]*)*/?", "a path in a wheel, such as 'deep_gemm'")]


class Pin(Model):
    """`torch = "2.10.0"`, or `vllm = { version = "0.19.1", extras = ["audio"] }`."""

    version: ExactVersion
    extras: list[PackageName] = []
    only: list[Annotated[WheelPath, AfterValidator(lambda path: path.rstrip("/"))]] = added([])
    """The folders or files to take from the wheel. By default, all."""

    @model_validator(mode="before")
    @classmethod
    def _shorthand(cls, data: Any) -> Any:
        return data if isinstance(data, dict | Pin) else {"version": data}


class Override(Model):
    """Replaces what other packages ask for. With no version, the package is left out of the image."""

    version: ExactVersion | None = None
    reason: Annotated[Line, Field(min_length=1)]
    conda: CondaPackage | None = added(None)
    """The conda-forge package to take in place of a wheel, and optionally a pattern for its build."""

    @model_validator(mode="after")
    def _conda_has_a_version(self) -> Self:
        if self.conda and not self.version:
            raise ValueError("a package from conda-forge needs a version")
        return self


class Index(Model):
    """A vendor's index. Only `packages` come from it, and they come from nowhere else."""

    url: Annotated[Line, AfterValidator(_index_url)]
    packages: Annotated[list[PackagePattern], Field(min_length=1)]

    def serves(self, package: str) -> bool:
        return any(fnmatchcase(package, pattern) for pattern in self.packages)


class Cuda(Model):
    version: MinorVersion
    forward_compatibility: bool = False


class Target(Public, Document):
    """A target with what it extends already merged in."""

    name: Name
    description: Line = ""
    base: ImageName = DEFAULT_BASE
    platform: Platform = "linux/amd64"
    python: MinorVersion = "3.12"
    glibc: Annotated[str, Quoted, matching(r"2\.(1[7-9]|[2-9]\d)", "a glibc version from '2.17' up")] = "2.35"
    """The newest that a wheel may need. The default suits Ubuntu 22.04, Debian 12 and whatever is later."""
    accelerator: Family
    architectures: list[Architecture] = []
    hardware: Name | None = None
    """The device in `devices.toml` that the image is meant for. A failure on it blocks a release."""
    cuda: Cuda | None = None
    as_of: Annotated[date, BeforeValidator(_day)]
    vllm_package: PackageName = "vllm"
    """The distribution that provides `import vllm`, such as vllm-tpu."""
    launcher: Literal["serve", "api_server"] = "serve"
    pins: Annotated[dict[str, Pin], keyed_by(package_name)] = {}
    deep_gemm: Literal["off", "bundled", "source", "wheel"] = "off"
    """Written under `[pins]`, like the packages beside it."""
    packages: list[RequirementText] = []
    overrides: Annotated[dict[str, Override], keyed_by(package_name)] = {}
    indexes: dict[Name, Index] = {}
    sources: Annotated[dict[str, Source], keyed_by(package_name)] = {}
    os_packages: list[OsPackage] = []
    env: Environment = {}
    recipes: list[Name] = []
    must_serve_on: list[Name] = added([])
    """The devices on which each of those recipes must have served before a release."""
    shared_tag: Name | None = added(None)
    """One tag for the releases of all the targets that name it, each for another platform."""
    alternative: Name | None = added(None)
    """A similar target that needs no vendor's index. An error suggests it when one can't be reached."""
    ptx: list[Architecture] = added([])
    """Written as `+PTX` after an entry of `architectures`."""
    package_manager: PackageManagerName | None = added(None)
    ca_certificates: list[ProjectPath] = added([])
    files: Files = added({})
    labels: Labels = added({})
    path: list[PathEntry] = added([])
    entrypoint: list[Annotated[Line, Field(min_length=1)]] = added([])
    slim: bool = added(False)
    flashinfer_modules: list[Annotated[str, Field(pattern=r"^\w+$")]] = added([])

    @model_validator(mode="before")
    @classmethod
    def _lift_ptx(cls, data: Any) -> Any:
        if not isinstance(data, dict) or data.get("accelerator") != "cuda":
            return data
        written = data.get("architectures")
        if not isinstance(written, list) or not all(isinstance(each, str) for each in written):
            return data
        plain = [re.sub(r"(?i)\+ptx$", "", each) for each in written]
        ptx = [name for name, each in zip(plain, written, strict=True) if name != each]
        return {**data, "architectures": plain, "ptx": ptx} if ptx else data

    @model_validator(mode="before")
    @classmethod
    def _lift_deep_gemm(cls, data: Any) -> Any:
        if not isinstance(data, dict) or not isinstance(data.get("pins"), dict):
            return data
        pins = dict(data["pins"])
        for key in [key for key in pins if package_name(key) == DEEP_GEMM][:1]:
            if pins[key] not in ("off", "bundled", "source", "wheel"):
                raise ValueError(
                    'pins.deep_gemm: write "bundled" (in the vLLM wheel), "source" (with [sources.deep_gemm]), '
                    '"wheel" (in the wheel of another pin) or "off"'
                )
            data = {**data, "deep_gemm": pins.pop(key), "pins": pins}
        return data

    @model_validator(mode="after")
    def _is_whole(self) -> Self:
        if (self.accelerator == "cuda") != (self.cuda is not None):
            raise ValueError('cuda: a [cuda] table with a version goes with accelerator = "cuda", and only with it')
        if self.vllm_package not in self.pins and self.vllm_package not in self.sources:
            raise ValueError(f"pins: {self.vllm_package} needs a pin or a source")
        pattern, example = self.family.architecture_pattern, self.family.architecture_example
        for architecture in self.architectures:
            if not re.fullmatch(pattern, architecture):
                raise ValueError(f"architectures: {architecture!r} is not for {self.accelerator}, as {example!r} is")
        if self.flashinfer_modules and not (self.cuda and self.architectures):
            raise ValueError("flashinfer_modules: they are compiled for a CUDA target's architectures, so name those")
        if self.shared_tag == self.name:
            raise ValueError("shared_tag: this is the target's own tag. Choose a name that no target has")
        for name in self.overrides.keys() & self.pins.keys():
            if self.overrides[name].version != self.pins[name].version:
                raise ValueError(f"overrides.{name}: [pins] gives it another version. Keep one of the two")
        for name in self.conda_specs.keys() & {self.vllm_package, *self.sources}:
            raise ValueError(f"overrides.{name}.conda: vLLM, and whatever has a source, can't come from conda-forge")
        return self

    @model_validator(mode="after")
    def _deep_gemm_has_one_origin(self) -> Self:
        if self.deep_gemm != "off" and not self.cuda:
            raise ValueError('pins.deep_gemm: DeepGEMM needs CUDA. Set it to "off"')
        if (self.deep_gemm == "source") != (DEEP_GEMM in self.sources):
            raise ValueError('pins.deep_gemm: "source" and a [sources.deep_gemm] table go together')
        if len(self._pins_with_deep_gemm()) != int(self.deep_gemm == "wheel"):
            raise ValueError('pins.deep_gemm: "wheel" goes together with one pin that has only = ["deep_gemm"]')
        return self

    @model_validator(mode="after")
    def _indexes_are_apart(self) -> Self:
        if DEFAULT_INDEX in self.indexes:
            raise ValueError(f"indexes.{DEFAULT_INDEX}: this one is each user's own. Set DRYDOCK_INDEX_DEFAULT instead")
        for (name, index), (other, rival) in permutations(self.indexes.items(), 2):
            if package_name(name) == package_name(other):
                raise ValueError(f"indexes: {name} and {other} would share their settings. Rename one")
            if shared := next(filter(rival.serves, index.packages), None):
                raise ValueError(f"indexes: {shared} is assigned to both {name} and {other}. Keep one")
        return self

    def _pins_with_deep_gemm(self) -> list[str]:
        return [name for name, pin in self.pins.items() if "deep_gemm" in pin.only]

    @property
    def family(self) -> Traits:
        return families()[self.accelerator]

    @property
    def conda_specs(self) -> dict[str, str]:
        """The Python packages that come from conda-forge, each with what to ask conda for."""
        asked = ((name, it.version, *it.conda.partition(" ")) for name, it in self.overrides.items() if it.conda)
        return {name: f"{conda} =={version} {build or '*'}" for name, version, conda, _, build in sorted(asked)}

    @property
    def deep_gemm_package(self) -> str | None:
        """The package whose wheel holds DeepGEMM."""
        if self.deep_gemm == "wheel":
            return self._pins_with_deep_gemm()[0]
        return {"bundled": self.vllm_package, "source": DEEP_GEMM}.get(self.deep_gemm)

    @property
    def torch_architectures(self) -> str:
        """As TORCH_CUDA_ARCH_LIST takes them."""
        return " ".join(name + ("+PTX" if name in self.ptx else "") for name in self.architectures)

    def paths_of(self, package: str) -> tuple[str, ...]:
        """What the image takes from a package's wheel. Nothing listed means all of it."""
        return tuple(sorted(set(self.pins[package].only))) if package in self.pins else ()

    def index_of(self, package: str) -> str:
        """The name of the one index that a package may come from."""
        return next((name for name, index in self.indexes.items() if index.serves(package)), DEFAULT_INDEX)

    def visible_pins(self) -> dict[str, str]:
        """The pins as people see them, DeepGEMM's among them."""
        return {name: pin.version for name, pin in self.pins.items()} | {"deep_gemm": self.deep_gemm}
