"""What a source is made from, as fingerprints. Nothing here needs a network or an engine."""

import hashlib
import os
from pathlib import Path

from drydock.build.runtime.context import own_files
from drydock.build.runtime.render import render
from drydock.errors import InputError
from drydock.project.lock_file import Lock
from drydock.project.source import LockedSource, is_url
from drydock.project.target import Target
from drydock.project.workspace import Workspace
from drydock.schema import fingerprint
from drydock.settings import user_path
from drydock.util import disk, git

RECIPE = 1
"""Raise this when the same inputs would give a different wheel, so that no cached one is taken."""

_NEVER_SOURCE = {".git", ".hg", ".venv", "__pycache__", ".DS_Store"}


def source_inputs(ws: Workspace, target: Target) -> dict[str, str]:
    """One fingerprint a source, for the lock. An edited patch, folder or local file changes it."""
    return {f"sources.{name}": inputs_of(ws, target, name) for name in target.sources}


def inputs_of(ws: Workspace, target: Target, name: str) -> str:
    source = target.sources[name]
    stack = [target.platform, target.python, target.glibc, target.accelerator, target.cuda and target.cuda.version]
    pins = [target.pins.get(name), torch_version(target), str(target.as_of)]
    pins += [f"{index}/{package}" for index, entry in sorted(target.indexes.items()) for package in entry.packages]
    pins += target.conda_specs.values()
    return fingerprint([source, local_sha256(ws, target, name), patch_hashes(ws, target, name), stack, pins])


def torch_version(target: Target) -> str | None:
    chosen = target.overrides.get("torch") or target.pins.get("torch")
    return chosen.version if chosen else None


def wheel_key(ws: Workspace, target: Target, lock: Lock, locked: LockedSource) -> str:
    """Everything that goes into a wheel. The job limit does not, and neither does any other wheel of the image."""
    runtime = render(ws.project, target, lock, base=ws.settings.base, stages=["os", "runtime"])
    steps = [line for line in runtime.splitlines() if line and not line.startswith("#")]
    own = {name: disk.sha256_of(path) for name, path in own_files(ws, target).items()}
    return fingerprint([RECIPE, locked, steps, own, lock.toolchain, target.architectures, *target.ptx])


def local_path(ws: Workspace, name: str, key: str, text: str, *, folder: bool = False) -> Path:
    path = ws.project.root / user_path(text)
    if not (path.is_dir() if folder else path.is_file()):
        kind = "folder" if folder else "file"
        raise InputError(f"sources.{name}.{key}: there is no {kind} {path}.", "Paths are relative to the project.")
    return path


def patch_paths(ws: Workspace, target: Target, name: str) -> list[Path]:
    return [local_path(ws, name, "patches", text) for text in target.sources[name].patches]


def patch_hashes(ws: Workspace, target: Target, name: str) -> list[str]:
    return [disk.sha256_of(path) for path in patch_paths(ws, target, name)]


def local_sha256(ws: Workspace, target: Target, name: str) -> str | None:
    """The hash of a source that lies on this host and whose target states none."""
    source = target.sources[name]
    if source.path:
        folder = local_path(ws, name, "path", source.path, folder=True)
        return folder_sha256(folder, folder_files(ws, folder))
    if source.kind in ("archive", "wheel") and not source.sha256 and not is_url(source.place):
        return disk.sha256_of(local_path(ws, name, source.kind, source.place))
    return None


def folder_files(ws: Workspace, folder: Path) -> list[str]:
    """A folder's files, less what git ignores. A project may be its own source, so less drydock's files too."""
    folder = folder.resolve()
    ours = [path.resolve() for path in (ws.project.root / "images", ws.project.manifests, ws.cache.root)]
    ours = [path for path in ours if path.is_relative_to(folder)]
    return [name for name in files_under(folder) if not any((folder / name).is_relative_to(path) for path in ours)]


def files_under(folder: Path) -> list[str]:
    listed = git.listed_files(folder)
    found = []
    for name in os.listdir(folder) if listed is None else listed:  # noqa: PTH208
        path = folder / name
        if _NEVER_SOURCE.intersection(Path(name).parts):
            continue
        if path.is_symlink() or path.is_file():
            found.append(name)
        elif path.is_dir() and any(path.iterdir()):
            found += [f"{name.rstrip('/')}/{inner}" for inner in files_under(path)]
    return sorted(found)


def folder_sha256(folder: Path, names: list[str]) -> str:
    def describe(path: Path) -> list[object]:
        if path.is_symlink():
            return ["link", hashlib.sha256(os.fsencode(path.readlink())).hexdigest()]
        return [bool(path.stat().st_mode & 0o100), disk.sha256_of(path)]

    return fingerprint({name: describe(folder / name) for name in names})
