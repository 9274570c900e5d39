"""The changes between two stacks, which of them need which, and the stacks in between."""

from collections.abc import Callable, Iterator, Mapping, Set
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from itertools import permutations
from typing import TypeVar

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from drydock.advice.compatibility.same_version import groups
from drydock.build.indexes.fetch import fetch_wheels
from drydock.build.lock.upgrade import LockChange
from drydock.build.packer import plan
from drydock.build.sources import wheels
from drydock.errors import InputError
from drydock.project.target import Target
from drydock.project.workspace import Workspace
from drydock.workflows.bisect.ends import Stack
from drydock.workflows.bisect.search import Group

SETTINGS = "base and settings"
"""One change for all that is not a Python package: the base, the toolchain, `env` and so on."""

_OF_PACKAGES = {"pins", "overrides", "sources", "packages", "indexes"}
_NOT_IN_THE_IMAGE = {"name", "description", "as_of", "recipes", "must_serve_on", "alternative"}

T = TypeVar("T")
Needs = Mapping[str, list[Requirement]]
"""What each package of a stack asks for."""


@dataclass(frozen=True)
class Changes:
    good: Stack
    bad: Stack

    def __post_init__(self) -> None:
        for key in ("accelerator", "platform", "python", "vllm_package"):
            if (old := getattr(self.good.target, key)) != (new := getattr(self.bad.target, key)):
                raise InputError(f"The good one has {key} {old} and the bad one {new}, so they can't be mixed.")

    @cached_property
    def settings(self) -> list[str]:
        """What makes up the change called `SETTINGS`."""
        return _differing(_settings(self.good), _settings(self.bad))

    @cached_property
    def names(self) -> list[str]:
        """From the lowest layer up. Split anywhere in this order, they leave one layer to be packed anew."""
        both = {wheel.name: wheel for wheel in (*self.good.lock.wheels, *self.bad.lock.wheels)}.values()
        planned = [plan.Wheel(w.name, w.filename, w.sha256, w.size) for w in both]
        layers = plan.group(planned, self.bad.target.vllm_package)
        height = {wheel.name: number for number, layer in enumerate(layers) for wheel in layer.wheels}
        packages = _differing(_packages(self.good), _packages(self.bad))
        return [SETTINGS] * bool(self.settings) + sorted(packages, key=lambda name: height.get(name, len(layers)))

    def described(self, names: Set[str]) -> list[LockChange]:
        old, new = self.good.lock.versions(), self.bad.lock.versions()
        return [LockChange(name, old.get(name), new.get(name)) for name in sorted(names)]

    def stack(self, moved: Set[str]) -> Stack:
        """The good stack with these changes made."""

        def mixed(table: Callable[[Stack], Mapping[str, T]]) -> dict[str, T]:
            old = {name: it for name, it in table(self.good).items() if name not in moved}
            new = {name: it for name, it in table(self.bad).items() if name in moved or name not in self.names}
            return dict(sorted((old | new).items()))

        rest = self.bad if SETTINGS in moved else self.good
        target = rest.target.updated(
            pins=mixed(lambda it: it.target.pins),
            overrides=mixed(lambda it: it.target.overrides),
            sources=mixed(lambda it: it.target.sources),
            packages=list(mixed(lambda it: {Requirement(text).name: text for text in it.target.packages}).values()),
            indexes=self.good.target.indexes | self.bad.target.indexes,
            recipes=[],
            must_serve_on=[],
        )
        lock = rest.lock.updated(
            wheels=list(mixed(lambda it: {wheel.name: wheel for wheel in it.lock.wheels}).values()),
            sources=list(mixed(lambda it: {source.name: source for source in it.lock.sources}).values()),
        )
        return Stack(target, lock)

    def grouped(self, good_needs: Needs, bad_needs: Needs) -> list[Group]:
        """Each group comes after those that it needs, so the groups up to any point make a stack that resolves."""
        pairs = [*_unmet(self.bad, bad_needs, self.good), *self._tied()]
        pairs += [(other, name) for name, other in _unmet(self.good, good_needs, self.bad)]
        reach = {name: {name} for name in self.names}
        for name, other in (pair for pair in pairs if set(pair) <= reach.keys()):
            for reached in reach.values():
                reached |= reach[other] if name in reached else set()
        found = {
            name: Group(frozenset(other for other in reached if name in reach[other]), frozenset(reached))
            for name, reached in reach.items()
        }
        in_order = (other for name in self.names for other in sorted(reach[name], key=lambda it: (len(reach[it]), it)))
        return list(dict.fromkeys(found[name] for name in in_order))

    def _tied(self) -> Iterator[tuple[str, str]]:
        """What must move together, though no package's metadata says so."""
        old, new = self.good.lock.versions(), self.bad.lock.versions()
        for group in groups().values():
            for name, other in permutations(group.among(old | new), 2):
                if name in new and other in old and group.mismatch({name: new[name], other: old[other]}):
                    yield name, other
        before, after = self.good.target, self.bad.target
        if before.cuda and after.cuda and before.cuda.version.split(".")[0] != after.cuda.version.split(".")[0]:
            yield from permutations([SETTINGS, after.vllm_package, "torch"], 2)
        for name in before.conda_specs.keys() ^ after.conda_specs.keys():
            yield from permutations([SETTINGS, name], 2)
        if before.deep_gemm != after.deep_gemm:
            yield from permutations({SETTINGS, *filter(None, [before.deep_gemm_package, after.deep_gemm_package])}, 2)


def read_needs(ws: Workspace, stack: Stack) -> Needs:
    """From the wheels themselves, which the trials need anyway. An extra counts where something asks for it."""
    target, lock = stack.target, stack.lock
    fetch_wheels(ws, target, lock.wheels)
    texts = {w.name: wheels.read(ws.cache.files.path(w.sha256), w.filename)[0].requires for w in lock.wheels}
    texts |= {source.name: source.requires for source in lock.sources}
    needs: dict[str, list[Requirement]] = {name: [] for name in texts}
    waiting = [*((name, "") for name in texts), *_asked_extras(target)]
    for name, extra in waiting:
        for text in texts.get(name, []):
            with suppress(InputError):  # uv has accepted it, with its repairs for old metadata.
                for need in wheels.settle([text], lock, name, [extra]):
                    needs[name].append(need)
                    waiting.extend(pair for pair in _extras(need) if pair not in waiting)
    for source in lock.sources:
        needs[source.name] += [Requirement(f"torch=={source.torch_version}")] if source.torch_version else []
    return needs


def _asked_extras(target: Target) -> list[tuple[str, str]]:
    pinned = [(name, extra) for name, pin in target.pins.items() for extra in pin.extras]
    return pinned + [pair for text in target.packages for pair in _extras(Requirement(text))]


def _extras(need: Requirement) -> list[tuple[str, str]]:
    return [(need.name, canonicalize_name(extra)) for extra in need.extras]


def _unmet(own: Stack, needs: Needs, other: Stack) -> Iterator[tuple[str, str]]:
    """Each package with one that it needs, where its own stack has that one right and the other stack does not."""
    ours, theirs = own.lock.versions(), other.lock.versions()
    for name, wanted in needs.items():
        for need in wanted:
            if _meets(ours, need) and not _meets(theirs, need) and need.name not in other.target.overrides:
                yield name, need.name


def _meets(versions: Mapping[str, str], need: Requirement) -> bool:
    return need.name in versions and need.specifier.contains(versions[need.name], prereleases=True)


def _packages(stack: Stack) -> dict[str, object]:
    target = stack.target
    found: dict[str, object] = {wheel.name: wheel.sha256 for wheel in stack.lock.wheels}
    found |= {source.name: source for source in stack.lock.sources}
    asked = _asked_extras(target)
    return {
        name: (content, {extra for owner, extra in asked if owner == name}, target.paths_of(name))
        for name, content in found.items()
    }


def _settings(stack: Stack) -> dict[str, object]:
    keys = stack.target.model_dump(exclude=_OF_PACKAGES | _NOT_IN_THE_IMAGE)
    return keys | {"base": stack.lock.base, "toolchain": stack.lock.toolchain}


def _differing(old: Mapping[str, object], new: Mapping[str, object]) -> list[str]:
    return sorted(name for name in {*old, *new} if old.get(name) != new.get(name))
