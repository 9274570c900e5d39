"""Makes a target's lock."""

from collections.abc import Iterable
from dataclasses import dataclass, field, replace

from drydock.build.lock import state
from drydock.build.lock.base import lock_base
from drydock.build.lock.from_conda import read_from_conda
from drydock.build.lock.kernels import lock_ptx
from drydock.build.lock.os_packages import check_os_packages
from drydock.build.lock.source_packages import lock_sources
from drydock.build.lock.stack import refuse_broken_stack
from drydock.build.lock.toolchain import lock_cross_python, lock_toolchain
from drydock.build.lock.upgrade import LacksPackageError, LockChange, changes, read_upgrade, split, without
from drydock.build.lock.wheels import lock_wheels
from drydock.errors import CheckError, InputError
from drydock.project.lock_file import Lock, LockedBase
from drydock.project.package import LockedConda
from drydock.project.target import Target
from drydock.project.workspace import Workspace
from drydock.schema import unknown_keys
from drydock.util import files


@dataclass(frozen=True)
class Update:
    lock: Lock
    created: bool
    written: bool
    changes: list[LockChange]
    lacking: list[LacksPackageError] = field(default_factory=list)
    """What was to be upgraded, and is not in the target."""


def ensure_lock(ws: Workspace, target: Target, *, write: bool = True) -> Lock:
    """The target's lock, made now if it has none. A stale one is never changed unasked."""
    lock = ws.project.lock(target.name)
    if lock is None:
        return update_lock(ws, target).lock if write else resolve_lock(ws, target, None)
    if reasons := state.stale_reasons(ws, target, lock):
        fix = f"Run `drydock lock --target {target.name}`."
        raise CheckError(f"The lock of {target.name} is stale: {'; '.join(reasons)}.", fix)
    return lock


def update_lock(ws: Workspace, target: Target, upgrade: Iterable[str] = ()) -> Update:
    """Bring the lock file up to date. A failure leaves the old one as it was."""
    upgrade = list(upgrade)
    try:
        previous = ws.project.lock(target.name)
    except InputError as error:
        raise InputError(error.message, error.fix or "Restore it from git, or delete it to lock afresh.") from None
    if previous and not upgrade and not state.stale_reasons(ws, target, previous):
        return Update(previous, created=False, written=False, changes=[])
    lock = resolve_lock(ws, target, previous, upgrade)
    if lock != previous:
        if lost := unknown_keys(previous) - unknown_keys(lock):
            ws.report.warn(f"The lock of {target.name} loses what a newer drydock wrote: {', '.join(sorted(lost))}.")
        files.write_text(ws.project.lock_path(target.name), lock.to_json())
    return Update(lock, previous is None, lock != previous, changes(previous, lock) if previous else [])


def update_what_it_holds(ws: Workspace, target: Target, upgrade: Iterable[str]) -> Update:
    """For one of several targets, which need not have every package."""
    try:
        return update_lock(ws, target, texts := split(upgrade))
    except LacksPackageError as error:
        update = update_what_it_holds(ws, target, without(texts, error.name))
        return replace(update, lacking=[error, *update.lacking])


def resolve_lock(ws: Workspace, target: Target, previous: Lock | None, upgrade: Iterable[str] = ()) -> Lock:
    """A lock that keeps what it can of `previous`. Writes nothing."""
    asked = read_upgrade(target, upgrade)
    refresh = bool(asked.words & {"base", "all"})
    locked_base = lock_base(ws, target, previous.base if previous else None, refresh)
    if asked.os_packages:
        check_os_packages(ws, target, previous, asked.os_packages)
        least = dict(sorted((locked_base.least_versions | asked.os_packages).items()))
        locked_base = locked_base.model_copy(update={"least_versions": least})
    of_base = asked.words == {"base"} or (asked.os_packages and not asked.words)
    only_base = of_base and not asked.packages and not asked.sources
    if only_base and previous and not state.stale_reasons(ws, target, previous):
        return previous.model_copy(update={"base": locked_base})
    kept = None if asked.words & {"toolchain", "all"} else previous
    partial = _partial(target, locked_base, lock_toolchain(ws, target, kept))
    partial = partial.model_copy(update={"cross_python": lock_cross_python(ws, target, partial.python, kept)})
    partial = partial.model_copy(update={"from_conda": read_from_conda(ws, target, partial, previous)})
    if target.sources:
        partial = partial.model_copy(update={"sources": lock_sources(ws, target, partial, previous, asked.sources)})
    found = lock_wheels(ws, target, partial, None if "all" in asked.words else previous, asked.packages)
    lock = partial.model_copy(
        update={
            "inputs": dict(sorted((partial.inputs | state.source_inputs(ws, target)).items())),
            "undated_indexes": found.undated_indexes,
            "past_date": found.past_date,
            "wheels": found.wheels,
        }
    )
    refuse_broken_stack(target, lock, found.requires)
    return lock.model_copy(update={"ptx": lock_ptx(ws, target, found.wheels, previous)})


def toolchain_lock(ws: Workspace, target: Target) -> Lock:
    """A lock with no wheels: enough for the runtime stage, on a host that can't reach the target's indexes."""
    return _partial(target, lock_base(ws, target, None, False), lock_toolchain(ws, target, None))


def _partial(target: Target, base: LockedBase, toolchain: list[LockedConda]) -> Lock:
    return Lock(
        inputs=state.inputs(target),
        platform=target.platform,
        python=next(it.version for it in toolchain if (it.prefix, it.name) == ("python", "python")),
        as_of=target.as_of,
        base=base,
        toolchain=toolchain,
        wheels=[],
    )
