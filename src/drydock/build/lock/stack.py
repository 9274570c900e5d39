"""Refuses stacks that would install and then not work."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from functools import cache
from typing import cast

from packaging.requirements import InvalidRequirement, Requirement
from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name
from packaging.version import Version

from drydock.advice.compatibility.same_version import groups
from drydock.build.indexes.platform import markers
from drydock.errors import CheckError
from drydock.hardware.devices import devices
from drydock.hardware.families import families
from drydock.project.lock_file import Lock
from drydock.project.package import ExactVersion, LockedWheel
from drydock.project.source import LockedSource
from drydock.project.target import PackagePattern, Target
from drydock.schema import Document, Family, Line, PackageName
from drydock.util import files

Fault = tuple[str, str]
"""What is wrong, and the fix."""


class StackRules(Document):
    cuda_dependencies: list[PackagePattern]
    redating_hosts: list[str]
    cuda_bindings: list[PackageName]
    deep_gemm_bundled_from: ExactVersion
    vllm_cuda_major: dict[Line, int]
    cuda_torch_least_mib: int
    cuda_for_architecture: dict[Line, Line]


@cache
def stack_rules() -> StackRules:
    return files.load_data(StackRules, "stacks.toml")


@dataclass(frozen=True)
class Build:
    """What a wheel was compiled for, where that can be told."""

    family: Family | None = None
    cuda_major: int | None = None


def refuse_broken_stack(target: Target, lock: Lock, requires: Mapping[str, Sequence[str]]) -> None:
    known = stack_rules()
    versions = {wheel.name: Version(wheel.version) for wheel in lock.wheels}
    builds = {name: _build(name, versions[name], requires[name], known) for name in versions}
    versions |= {package.name: Version(package.version) for package in lock.from_conda}
    # conda is told of no GPU, so it offers no build for one.
    if "torch" in target.conda_specs or (
        target.family.is_gpu and any(_is_cpu_torch(wheel, lock, requires, known) for wheel in lock.wheels)
    ):
        builds["torch"] = Build("cpu")
    builds |= {source.name: _source_build(target, source, known) for source in lock.sources}
    versions |= {source.name: Version(source.upstream_version) for source in lock.sources}
    faults = [
        *_wrong_device(target, known),
        *_apart(versions),
        *_wrong_family(target, versions, builds),
        *_mixed_cuda(target, versions, builds),
        *_no_deep_gemm(target, versions, known),
    ]
    if faults:
        problems = "".join(f"\n- {problem}" for problem, _ in faults)
        fixes = "\n".join(dict.fromkeys(fix for _, fix in faults))
        raise CheckError(f"The stack of {target.name} can't work, so it was not locked:{problems}", fixes)


def _source_build(target: Target, source: LockedSource, known: StackRules) -> Build:
    """What is compiled here suits the target. What arrives compiled may not."""
    if source.binaries_from:
        return _build(source.name, Version(source.binaries_from.version), source.requires, known)
    if target.sources[source.name].wheel:
        return _build(source.name, Version(source.version), source.requires, known)
    return Build()


def _build(name: str, version: Version, requires: Sequence[str], known: StackRules) -> Build:
    if found := re.search(r"(?:^|\.)cu(\d\d)\d", version.local or ""):
        return Build("cuda", int(found[1]))
    if found := re.search(r"(?:^|\.)(rocm|cpu|tpu)", version.local or ""):
        return Build(cast(Family, found[1]))
    needs = [it for it in _always_needed(requires) if _among(it.name, known.cuda_dependencies)]
    if not needs:
        return Build()
    if version.local:
        return Build("cuda")  # Somebody's own build, for whichever CUDA they had.
    if name == "vllm":
        ranges = known.vllm_cuda_major.items()
        return Build(
            "cuda", next((major for span, major in ranges if version.base_version in SpecifierSet(span)), None)
        )
    told = (
        re.search(r"-cu(\d\d)$|^cuda-toolkit==(\d\d)\.", text)
        for it in needs
        for text in (it.name, f"{it.name}{it.specifier}")
    )
    return Build("cuda", next((int(found[1] or found[2]) for found in told if found), None))


def _is_cpu_torch(wheel: LockedWheel, lock: Lock, requires: Mapping[str, Sequence[str]], known: StackRules) -> bool:
    """PyPI's torch for Arm was long a CPU build with no mark in its version. It neither needs CUDA nor holds it."""
    if wheel.name != "torch" or Version(wheel.version).local or wheel.size >= known.cuda_torch_least_mib << 20:
        return False
    needs = [it for it in _always_needed(requires["torch"]) if _among(it.name, known.cuda_dependencies)]
    here = [it for it in needs if not it.marker or it.marker.evaluate(markers(lock.platform, lock.python))]
    return not here and (bool(needs) or lock.platform == "linux/arm64")


def _wrong_device(target: Target, known: StackRules) -> Iterator[Fault]:
    device = devices().get(target.hardware or "")
    if device and device.platform not in (None, target.platform):
        yield (
            f"A {device.name} comes only in {device.platform} hosts, and this target is for {target.platform}.",
            f'Set platform = "{device.platform}".',
        )
    for architecture in target.architectures:
        needed = known.cuda_for_architecture.get(architecture.rstrip("af"), "")
        if target.cuda and target.cuda.version not in SpecifierSet(needed):
            yield (
                f"CUDA {target.cuda.version} can't compile for {architecture}, which takes CUDA {needed}.",
                "Choose a release of vLLM for such a CUDA, and set cuda.version to it.",
            )


def _always_needed(requires: Sequence[str]) -> Iterator[Requirement]:
    for text in requires:
        try:
            requirement = Requirement(text)
        except InvalidRequirement:
            continue  # uv has accepted it, with its repairs for old metadata.
        if "extra" not in str(requirement.marker):
            requirement.name = canonicalize_name(requirement.name)
            yield requirement


def _among(name: str, patterns: Sequence[str]) -> bool:
    return any(fnmatchcase(name, pattern) for pattern in patterns)


def _apart(versions: Mapping[str, Version]) -> Iterator[Fault]:
    texts = {name: str(version) for name, version in versions.items()}
    return ((problem, group.fix) for group in groups().values() if (problem := group.mismatch(texts)))


def _wrong_family(target: Target, versions: Mapping[str, Version], builds: Mapping[str, Build]) -> Iterator[Fault]:
    # On a CPU or a TPU, torch's CUDA build is only larger than it need be.
    checked = [target.vllm_package, *(["torch"] if target.family.is_gpu else [])]
    for name in checked:
        family = builds.get(name, Build()).family
        if family and family != target.accelerator and (name == "vllm" or target.family.is_gpu):
            ours = target.family.title
            yield (
                f"{name} {versions[name]} is a {families()[family].title} wheel, and this is a {ours} target.",
                f"Assign {name} to a {ours} index under [indexes], pin its local version, and check that the index "
                f"has a wheel for Python {target.python} on {target.platform}. A later vLLM may need no such index.",
            )


def _mixed_cuda(target: Target, versions: Mapping[str, Version], builds: Mapping[str, Build]) -> Iterator[Fault]:
    if not target.cuda:
        return
    # Helpers for another CUDA do no harm, so beyond vLLM and torch only a version that names its CUDA counts.
    majors = {
        f"{name} {versions[name]}": build.cuda_major
        for name, build in builds.items()
        if build.cuda_major and (name in (target.vllm_package, "torch") or versions[name].local)
    }
    majors[f"the {target.cuda.version} toolchain"] = int(target.cuda.version.split(".")[0])
    if len(set(majors.values())) > 1:
        listed = ", ".join(f"{what} is for CUDA {major}" for what, major in majors.items())
        yield (
            f"CUDA's major versions differ: {listed}.",
            "Change cuda.version, or take the wheels from an index for it and pin their local version, such as +cu129.",
        )


def _no_deep_gemm(target: Target, versions: Mapping[str, Version], known: StackRules) -> Iterator[Fault]:
    vllm = versions.get(target.vllm_package)
    if target.deep_gemm == "bundled" and vllm and Version(vllm.base_version) < Version(known.deep_gemm_bundled_from):
        yield (
            f'deep_gemm is "bundled", and vLLM holds it only from {known.deep_gemm_bundled_from}, not in {vllm}.',
            'Set deep_gemm to "off", or to "source" with a [sources.deep_gemm] table. A fork may need stands_for.',
        )
