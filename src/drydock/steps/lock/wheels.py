"""Resolves a target's Python packages to wheels."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from email.parser import BytesHeaderParser

from packaging.requirements import Requirement
from packaging.version import Version

from drydock.adapters.packages import uv
from drydock.ground.errors import CheckError, InputError, suggest
from drydock.ground.lock import Lock
from drydock.ground.package import LockedWheel
from drydock.ground.source import LockedSource
from drydock.ground.target import Target
from drydock.steps.indexes import Indexes
from drydock.steps.lock.catalogue import Catalogue
from drydock.steps.lock.explain import explain
from drydock.steps.lock.platform import MACHINES
from drydock.steps.workspace import Workspace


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
    problem = uv.Problem(f"{target.python}.99", MACHINES[target.platform], requirements, constraints)
    with Indexes(ws, target) as indexes:
        catalogue = Catalogue(target, indexes, {})
        return [catalogue.locked(*pin) for pin in sorted(_solve(problem, catalogue).items())]


def lock_wheels(
    ws: Workspace,
    target: Target,
    python: str,
    sources: Sequence[LockedSource],
    previous: Lock | None,
    upgrades: Mapping[str, Requirement],
) -> Resolution:
    kept = _still_valid(target, previous, upgrades)
    problem = _problem(target, python, sources, kept.values())
    with Indexes(ws, target) as indexes, ws.report.task(f"Resolving the wheels of {target.name}"):
        catalogue = Catalogue(target, indexes, kept)
        if upgrades:
            problem = _lift_date(problem, catalogue, upgrades, previous)
        versions = dict(sorted(_solve(problem, catalogue).items()))
        _refuse_unknown(target, upgrades, versions)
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
        and wheel.index == target.index_of(wheel.name)
        and (previous.as_of <= target.as_of or wheel.name in previous.past_date)
    }


def _problem(target: Target, python: str, sources: Sequence[LockedSource], kept: Iterable[LockedWheel]) -> uv.Problem:
    pins = [
        f"{name}[{','.join(pin.extras)}]=={pin.version}"
        for name, pin in target.pins.items()
        if name not in target.sources
    ]
    overrides = target.overrides.items()
    return uv.Problem(
        python,
        MACHINES[target.platform],
        requirements=[*pins, *target.packages, *(text for source in sources for text in source.requires)],
        overrides=[_override(target, name, it.version) for name, it in overrides if it.version],
        excludes=[*target.sources, *(name for name, it in overrides if not it.version)],
        preferences={wheel.name: wheel.version for wheel in kept},
    )


def _override(target: Target, name: str, version: str) -> str:
    """An override replaces a whole requirement, so it has to repeat the extras that the target asks for."""
    extras = {extra for asked in map(Requirement, target.packages) if asked.name == name for extra in asked.extras}
    extras |= set(target.pins[name].extras if name in target.pins else ())
    return f"{name}[{','.join(sorted(extras))}]=={version}"


def _lift_date(
    problem: uv.Problem, catalogue: Catalogue, upgrades: Mapping[str, Requirement], previous: Lock | None
) -> uv.Problem:
    """Free the upgraded packages from the date, and what they need. The latter move only if they must."""
    preferences = problem.preferences
    if not preferences and previous is None:
        try:
            preferences = uv.resolve(problem, catalogue)
        except uv.NoSolutionError:
            preferences = {}
    wanted = [str(requirement) for requirement in upgrades.values()]
    own = [text for text in problem.requirements if Requirement(text).name in upgrades]
    preferences = {name: version for name, version in preferences.items() if name not in upgrades}
    problem = replace(problem, constraints=wanted, preferences=preferences)
    # With no date at all first, to learn which releases the rest of the stack leaves room for.
    catalogue.lifted = None
    free = _solve(problem, catalogue)
    _refuse_unknown(catalogue.target, upgrades, free)
    alone = [*own, *(f"{name}=={free[name]}" for name in upgrades)]
    catalogue.lifted = set(_solve(replace(problem, requirements=alone, preferences=free), catalogue))
    return problem


def _refuse_unknown(target: Target, names: Iterable[str], versions: Mapping[str, str]) -> None:
    for name in names:
        if name not in versions:
            near = suggest(name, [*versions, "all", "base", "toolchain"])
            hint = near if near.startswith("Did") else "To add it, list it under `packages` in the target."
            raise InputError(f"--upgrade: {target.name} has no package {name}.", hint)


def _solve(problem: uv.Problem, catalogue: Catalogue) -> dict[str, str]:
    try:
        return uv.resolve(problem, catalogue) if problem.requirements else {}
    except uv.NoSolutionError as error:
        message = f"The packages of {catalogue.target.name} can't be resolved. {error.message}"
        raise CheckError(message, explain(error.message, catalogue)) from None


def _requires(metadata: bytes) -> list[str]:
    return [str(line) for line in BytesHeaderParser().parsebytes(metadata).get_all("Requires-Dist", [])]
