"""Builds each locked source into a wheel, or finds the wheel that the same inputs gave before."""

import shutil
from collections.abc import Sequence
from pathlib import Path

from drydock.build.runtime.stage import Runtime
from drydock.build.sources import content, inputs, wheels
from drydock.build.sources.container import Builder, default_jobs
from drydock.errors import CheckError, InputError
from drydock.project.lock_file import Lock
from drydock.project.source import LockedSource, Provenance
from drydock.project.target import Target
from drydock.project.workspace import Workspace
from drydock.records.build_info import BuiltWheel
from drydock.settings import Settings
from drydock.util import disk, files


def build_sources(ws: Workspace, target: Target, lock: Lock, runtime: Runtime | None = None) -> list[BuiltWheel]:
    """Afterwards each wheel is in `ws.cache.files`. Without `runtime`, the stage is built if it is needed."""
    jobs = job_limit(ws.settings)
    return [_wheel_of(Builder(ws, target, lock, runtime), locked, jobs) for locked in lock.sources]


def job_limit(settings: Settings) -> int:
    return settings.jobs or default_jobs()


def export_wheels(ws: Workspace, built: Sequence[BuiltWheel], folder: Path) -> list[Path]:
    for wheel in built:
        with ws.cache.files.path(wheel.sha256).open("rb") as kept, disk.replacing(folder / wheel.filename) as copy:
            shutil.copyfileobj(kept, copy)
    return [folder / wheel.filename for wheel in built]


def remember(ws: Workspace, key: str, wheel: BuiltWheel) -> None:
    disk.write_text(_record(ws, key), wheel.model_dump_json())


def _record(ws: Workspace, key: str) -> Path:
    return ws.cache.folder("built") / f"{key}.json"


def _recall(ws: Workspace, key: str) -> BuiltWheel | None:
    try:
        wheel = files.parse(BuiltWheel, files.read_json(_record(ws, key)), key)
    except InputError:
        return None
    return wheel if ws.cache.files.has(wheel.sha256) else None


def _wheel_of(builder: Builder, locked: LockedSource, jobs: int) -> BuiltWheel:
    ws, target, name = builder.ws, builder.target, locked.name
    if target.sources[name].wheel:
        sha256 = content.fetch_file(ws, target, name, locked.content.sha256)
        return BuiltWheel(name=name, filename=str(locked.content.filename), sha256=sha256, commit=locked.commit)
    key = inputs.wheel_key(ws, target, builder.lock, locked)
    with ws.cache.lock(f"wheel-{key}", waiting=lambda: ws.report.info(f"Waiting for another build of {name}.")):
        if wheel := _recall(ws, key):
            ws.report.info(f"Using the cached {wheel.filename}.")
            return wheel
        _require_locked_torch(builder.lock, locked)
        if inputs.patch_hashes(ws, target, name) != locked.patches:  # `bisect` builds from older locks.
            raise CheckError(f"This lock was made with other patches of {name} than the project now has.")
        ws.require_engine()
        with ws.cache.scratch() as scratch, ws.cache.scratch() as out:
            content.lay_out(ws, target, name, locked.content, scratch / "tree")
            builder.call("wheel", locked, scratch / "tree", out, jobs)
            path = _checked_result(builder, locked, out)
            wheels.stamp(path, _provenance(target, locked, key, path))
            wheel = BuiltWheel(name=name, filename=path.name, sha256=disk.sha256_of(path), commit=locked.commit)
            ws.cache.files.adopt(path, wheel.sha256)
        remember(ws, key, wheel)
    return wheel


def _require_locked_torch(lock: Lock, locked: LockedSource) -> None:
    running = next((wheel for wheel in lock.wheels if wheel.name == "torch"), None)
    if running and locked.torch and running.sha256 != locked.torch.sha256:
        raise CheckError(
            f"{locked.name} would be built against {locked.torch.filename}, and run with {running.filename}.",
            f"Pin torch, then run `drydock lock --upgrade {locked.name}`.",
        )


def _checked_result(builder: Builder, locked: LockedSource, out: Path) -> Path:
    name, log = locked.name, f"Its log is {builder.log(locked.name, 'wheel')}."
    made = [path for path in out.glob("*.whl") if path.is_file() and not path.is_symlink()]
    if len(made) != 1:
        raise CheckError(f"The build of {name} ended without an error, but left {len(made)} wheels.", log)
    path = made[0]
    wheels.require_fit(path.name, builder.target)
    metadata, _ = wheels.read(path, path.name)
    if (metadata.name, metadata.version) != (name, locked.version):
        raise CheckError(
            f"The lock has {name} {locked.version}, and the build gave {metadata.name} {metadata.version}.",
            f"Its version must follow from its inputs, not from the clock. Fix it through sources.{name}.env.",
        )
    if donor := locked.binaries_from:
        missing = wheels.binaries(builder.ws.cache.files.path(donor.sha256)) - wheels.binaries(path)
        if missing:
            raise CheckError(
                f"The build of {name} left out binaries of {donor.filename}: {', '.join(sorted(missing))}.",
                f'Set binaries = "compile" under [sources.{name}]. {log}',
            )
    return path


def _provenance(target: Target, locked: LockedSource, key: str, path: Path) -> Provenance:
    compiled = locked.torch_version and not locked.binaries_from and wheels.binaries(path)
    return Provenance(
        key=key,
        commit=locked.commit,
        stands_for=locked.stands_for,
        accelerator=target.accelerator,
        architectures=target.architectures if compiled else [],
        torch=locked.torch_version,
    )
