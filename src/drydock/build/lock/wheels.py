"""Resolves a target's Python packages to wheels."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from difflib import get_close_matches
from email.parser import BytesHeaderParser

from packaging.requirements import Requirement
from packaging.version import Version

from drydock.build.indexes import uv
from drydock.build.indexes.target_indexes import Indexes
from drydock.build.lock.catalogue import Catalogue
from drydock.build.lock.explain import explain
from drydock.build.lock.stack import stack_rules
from drydock.build.lock.upgrade import OS, LacksPackageError
from drydock.errors import CheckError, suggest
from drydock.hardware.platforms import MACHINES
from drydock.project.lock_file import Lock
from drydock.project.package import DEFAULT_INDEX, LockedWheel
from drydock.project.target import Target
from drydock.project.workspace import Workspace


@dataclass(frozen=True)
class Resolution:
    wheels: list[LockedWheel]
    undated_indexes: list[str]
    past_date: list[str]
    requires: dict[str, list[str]]
    """Each wheel's Requires-Dist."""


def resolve_wheels(
    ws: Workspace, target: Target, requirements: Sequence[str], constraints: Sequence[str] = ()
) -> list[LockedWheel]:
    """Wheels for some other purpose than the image, with the target's platform, indexes and date."""
    # Any patch release of the target's Python may be locked, and some wheels refuse the first few.
    problem = uv.Requirements(f"{target.python}.99", MACHINES[target.platform], requirements, constraints)
    problem = replace(problem, excludes=list(target.conda_specs))
    with Indexes(ws, target) as indexes:
        catalogue = Catalogue(target, indexes, {})
        return [catalogue.locked(*pin) for pin in sorted(_solve(problem, catalogue).items())]


def resolve_versions(ws: Workspace, target: Target, previous: Lock | None) -> dict[str, str]:
    """The versions that a lock of the target would hold, with its sources as they were. No stack is refused."""
    kept = _still_valid(target, previous, ())
    problem = _problem(target, f"{target.python}.99", previous, kept.values())
    with Indexes(ws, target) as indexes, ws.report.task(f"Resolving the wheels of {target.name}"):
        return _solve(problem, Catalogue(target, indexes, kept))


def lock_wheels(
    ws: Workspace,
    target: Target,
    partial: Lock,
    previous: Lock | None,
    upgrades: Mapping[str, Requirement],
) -> Resolution:
    """`partial` has all that is no wheel."""
    kept = _still_valid(target, previous, upgrades)
    problem = _problem(target, partial.python, partial, kept.values())
    with Indexes(ws, target) as indexes, ws.report.task(f"Resolving the wheels of {target.name}"):
        catalogue = Catalogue(target, indexes, kept)
        if upgrades:
            problem = _lift_date(problem, catalogue, upgrades)
        versions = dict(sorted(_solve(problem, catalogue).items()))
        _refuse_unknown(target, upgrades, versions)
        _warn_of_near_misses(ws, target, versions)
        wheels = [catalogue.locked(*pin) for pin in versions.items()]
        requires = {name: _requires(catalogue.metadata(name, version)) for name, version in versions.items()}
    undated, past_date = set(), []
    for wheel in wheels:
        link = catalogue.offered(wheel.name)[Version(wheel.version)]
        # What is kept keeps its history too, so that a mirror with other upload times changes nothing.
        if previous and wheel == kept.get(wheel.name):
            exempt = wheel.index in previous.undated_indexes
            late = wheel.name in previous.past_date and (previous.as_of == target.as_of or catalogue.is_late(link))
        else:
            exempt, late = link.uploaded is None, catalogue.is_late(link)
        undated |= {wheel.index} if exempt else set()
        past_date += [wheel.name] if late else []
    return Resolution(wheels, sorted(undated), past_date, requires)


def _still_valid(target: Target, previous: Lock | None, upgrades: Iterable[str]) -> dict[str, LockedWheel]:
    if previous is None:
        return {}
    return {
        wheel.name: wheel
        for wheel in previous.wheels
        if wheel.name not in upgrades
        and wheel.matches_filename
        and wheel.index == target.index_of(wheel.name)
        and (previous.as_of <= target.as_of or wheel.name in previous.past_date)
    }


def _problem(target: Target, python: str, lock: Lock | None, kept: Iterable[LockedWheel]) -> uv.Requirements:
    needs = [text for source in (lock.sources if lock else ()) for text in source.requires]
    needs += [text for package in (lock.from_conda if lock else ()) for text in package.requires]
    pins = [
        f"{name}[{','.join(pin.extras)}]=={pin.version}"
        for name, pin in target.pins.items()
        if name not in target.sources
    ]
    overrides = target.overrides.items()
    return uv.Requirements(
        python,
        MACHINES[target.platform],
        requirements=[*pins, *target.packages, *needs],
        constraints=_same_cuda(target),
        overrides=[_override(target, name, it.version) for name, it in overrides if it.version and not it.conda],
        excludes=[*target.sources, *(name for name, it in overrides if not it.version or it.conda)],
        preferences={wheel.name: wheel.version for wheel in kept},
    )


def _same_cuda(target: Target) -> list[str]:
    """Left alone, these take the newest CUDA, and then need a later driver than the rest of the image."""
    chosen = {*target.pins, *target.overrides}
    if not target.cuda or chosen & set(names := stack_rules().cuda_bindings):
        return []
    return [f"{name}=={Version(target.cuda.version).major}.*" for name in names]


def _override(target: Target, name: str, version: str) -> str:
    """An override replaces a whole requirement, so it has to repeat the extras that the target asks for."""
    extras = {extra for asked in map(Requirement, target.packages) if asked.name == name for extra in asked.extras}
    extras |= set(target.pins[name].extras if name in target.pins else ())
    return f"{name}[{','.join(sorted(extras))}]=={version}"


def _lift_date(problem: uv.Requirements, catalogue: Catalogue, upgrades: Mapping[str, Requirement]) -> uv.Requirements:
    """Free the upgraded packages from the date, and what they need. The latter pass it only if they must."""
    problem = replace(problem, constraints=[*problem.constraints, *map(str, upgrades.values())])
    # With no date at all first, to learn which releases the rest of the stack leaves room for.
    catalogue.lifted = None
    free = _solve(problem, catalogue)
    _refuse_unknown(catalogue.target, upgrades, free)
    own = [text for text in problem.requirements if Requirement(text).name in upgrades]
    alone = [*own, *(f"{name}=={free[name]}" for name in upgrades)]
    needed = set(_solve(replace(problem, requirements=alone, preferences=free), catalogue))
    catalogue.lifted = ()
    dated = {name: [it for it in catalogue.offered(name) if not it.is_prerelease] for name in needed - set(upgrades)}
    catalogue.lifted = needed
    newest = {name: str(max(versions)) for name, versions in dated.items() if versions}
    return replace(problem, preferences={**newest, **problem.preferences})


def _refuse_unknown(target: Target, names: Iterable[str], versions: Mapping[str, str]) -> None:
    for name in names:
        if name not in versions:
            near = suggest(name, [*versions, "all", "base", "toolchain"])
            other = f"To add it, list it under `packages` in the target. For an OS package, give '{OS}{name}>=VERSION'."
            message = f"--upgrade: {target.name} has no package {name}."
            raise LacksPackageError(name, message, near if near.startswith("Did") else other)


def _warn_of_near_misses(ws: Workspace, target: Target, versions: Mapping[str, str]) -> None:
    """A misspelt name would quietly let the real package come from the default index, or go unchanged."""
    listed = {f"indexes.{name}.packages": index.packages for name, index in target.indexes.items()}
    listed["overrides"] = [name for name, it in target.overrides.items() if it.version and not it.conda]
    others = [name for name in versions if target.index_of(name) == DEFAULT_INDEX]
    for key, names in listed.items():
        for name in (name for name in names if name not in versions and not name.endswith("*")):
            if near := get_close_matches(name, others, n=1, cutoff=0.8):
                ws.report.warn(f"{target.name}: {key} names {name}, which nothing needs. Did you mean {near[0]}?")


def _solve(problem: uv.Requirements, catalogue: Catalogue) -> dict[str, str]:
    try:
        return uv.resolve(problem, catalogue) if problem.requirements else {}
    except uv.UrlDependencyError as error:
        raise CheckError(
            f"A package of {catalogue.target.name} asks for {error.message} by its URL, which a lock can't hold.",
            f'Add [sources.{error.message}] with wheel = "URL" or git = "URL", or an entry under [overrides].',
        ) from None
    except uv.NoSolutionError as error:
        message = f"The packages of {catalogue.target.name} can't be resolved. {error.message}"
        raise CheckError(message, explain(error.message, catalogue)) from None


def _requires(metadata: bytes) -> list[str]:
    return [str(line) for line in BytesHeaderParser().parsebytes(metadata).get_all("Requires-Dist", [])]
