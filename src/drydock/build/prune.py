"""Frees the cache, and keeps what each target's latest build uses, and any tested image that exists only here."""

import json
import shutil
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from drydock import images, oci
from drydock.engine import working_containers
from drydock.errors import HostError, InputError
from drydock.project.folder import Project
from drydock.project.lock_file import Lock
from drydock.project.workspace import Workspace
from drydock.records import build_records
from drydock.records.build_info import BuildInfo
from drydock.schema import fingerprint
from drydock.util import cache, disk

_MANIFEST_BYTES = 64 * 1024


@dataclass
class Pruned:
    freed_bytes: int = 0
    kept_bytes: int = 0
    engine_images: list[str] = field(default_factory=list)
    unpushed: list[str] = field(default_factory=list)
    """The tested images that are kept because no registry has them."""


def keep(ws: Workspace, build: BuildInfo, lock: Lock | None) -> None:
    """Note what a build uses. The note is in the cache because other projects may share it."""
    note = {"manifest": str(build_records.path_of(ws, build)), "hashes": sorted(_used_by(ws, build, lock))}
    name = fingerprint([str(ws.project.root), build.target])
    disk.write_text(ws.cache.folder("latest") / name, json.dumps(note))


def prune(ws: Workspace, *, everything: bool = False, dry_run: bool = False) -> Pruned:
    root = ws.cache.root
    if not ws.cache.claim():
        raise InputError(
            f"{root} had folders such as files/ or tmp/ before drydock used it, so they may not be drydock's.",
            "Nothing was removed. Give drydock a folder of its own with DRYDOCK_CACHE.",
        )
    with ws.using_cache(alone=True):
        unpushed = [] if everything else _tested_and_unpushed(ws)
        kept = set() if everything else _in_use(ws).union(*(_used_by(ws, build, None) for build in unpushed))
        hashed = [path for name in cache.HASHED for path in (root / name).glob("*")]
        doomed = [path for path in hashed if path.name not in kept]
        spared = [] if everything else [root / name for name in cache.OUTLASTING]
        for name in (*cache.WORKING, *(cache.RECORDS if everything else ())):
            doomed += (path for path in (root / name).glob("*") if path not in spared)
        result = Pruned(sum(map(_size, doomed)), sum(_size(path) for path in hashed if path.name in kept))
        result.unpushed = sorted(build.image for build in unpushed)
        # An engine's copy can outlast its manifest, if it is in use or the engine is down, so its tag is noted.
        tags = {oci.short(p.name) for p in doomed if p.parent == ws.store.blobs.root and _size(p) < _MANIFEST_BYTES}
        tags |= {path.name for path in (root / "copies").glob("*")}
        tags -= {oci.short(sha256) for sha256 in kept}
        if not dry_run:
            with suppress(HostError):
                working_containers.remove_orphans(ws.engine)
        result.engine_images = _engine_images(ws, tags)
        if not dry_run:
            for tag in tags:
                (ws.cache.folder("copies") / tag).touch()
            for path in doomed:
                _remove(path)
            result.engine_images = [name for name in result.engine_images if _remove_copy(ws, name)]
    return result


def _used_by(ws: Workspace, build: BuildInfo, lock: Lock | None) -> set[str]:
    digests = [build.digest, *(stage.digest for stage in build.stages)]
    digests += [build.warmed.parent] if build.warmed else []
    stored = filter(None, (ws.store.image(digest, whole=False) for digest in digests))
    hashes = {digest.removeprefix("sha256:") for image in stored for digest in image.blob_digests}
    hashes |= {wheel.sha256 for wheel in build.built_wheels}
    conda = [*lock.toolchain, *lock.cross_python] if lock else []
    return hashes | {package.sha256 for package in conda} | {wheel.sha256 for wheel in (lock.wheels if lock else [])}


def _notes(ws: Workspace) -> list[dict[str, Any]]:
    return [json.loads(path.read_text()) for path in ws.cache.folder("latest").glob("[!.]*")]


def _tested_and_unpushed(ws: Workspace) -> list[BuildInfo]:
    """Building again may give another digest, for which the evidence would not count."""
    roots = {ws.project.root, *(Path(note["manifest"]).parent.parent for note in _notes(ws))}
    builds = [build for root in roots for build in build_records.every(replace(ws, project=Project(root)))]
    pushed = {build.digest for build in builds if build.pushed}
    tested = {build.digest: build for build in builds if any(run.level != "failed" for run in build.smoke)}
    return [build for digest, build in tested.items() if digest not in pushed and ws.store.image(digest)]


def _in_use(ws: Workspace) -> set[str]:
    hashes = {sha256 for note in _notes(ws) if Path(note["manifest"]).exists() for sha256 in note["hashes"]}
    # This project may have been moved or copied since its notes were written.
    for name in ws.project.target_names():
        if build := build_records.latest(ws, name):
            hashes |= _used_by(ws, build, ws.project.lock(name))
    # A wheel that was compiled here may have taken hours, whether or not an image has it yet.
    return hashes | {json.loads(path.read_text())["sha256"] for path in ws.cache.folder("built").glob("[!.]*.json")}


def _engine_images(ws: Workspace, tags: set[str]) -> list[str]:
    """Only what came from this cache. Another may be using the same engine."""
    try:
        listed = ws.engine.image_names()
    except HostError:
        return []
    ours = ((name, name.rpartition(":")[2]) for name in listed if name.startswith(images.NAMESPACE))
    return [name for name, tag in ours if tag in tags or tag.startswith(images.cache_mark(ws))]


def _remove_copy(ws: Workspace, name: str) -> bool:
    """Not by force: an image that a container uses stays."""
    return not ws.engine.call("rmi", name, timeout=900, check=False).returncode


def _size(path: Path) -> int:
    inside = path.rglob("*") if path.is_dir() and not path.is_symlink() else []
    return sum(file.lstat().st_size for file in (path, *inside) if not file.is_dir())


def _remove(path: Path) -> None:
    if path.is_dir() and not path.is_symlink():
        shutil.rmtree(path)
    else:
        path.unlink(missing_ok=True)
