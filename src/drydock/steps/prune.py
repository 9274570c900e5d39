"""Frees the cache, and keeps what each target's latest build uses."""

import json
import shutil
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

from drydock.adapters import disk
from drydock.ground import oci
from drydock.ground.build_info import BuildInfo
from drydock.ground.errors import HostError
from drydock.ground.lock import Lock
from drydock.ground.model import fingerprint
from drydock.steps import builds, images
from drydock.steps.workspace import Workspace

_WORKING_FOLDERS = ("tmp", "sources", "weights", "compiled")
"""Nothing in these outlives a command, or all of it can be made again."""


@dataclass
class Pruned:
    freed_bytes: int = 0
    kept_bytes: int = 0
    engine_images: list[str] = field(default_factory=list)


def keep(ws: Workspace, build: BuildInfo, lock: Lock) -> None:
    """Note what a build uses. The note is in the cache because other projects may share it."""
    stored = [images.stored(ws, build, whole=False)]
    if build.runtime and (runtime := ws.store.image(build.runtime.digest, whole=False)):
        stored.append(runtime)
    hashes = {digest.removeprefix("sha256:") for image in stored for digest in image.blob_digests}
    hashes |= (
        {w.sha256 for w in lock.wheels} | {p.sha256 for p in lock.toolchain} | {w.sha256 for w in build.built_wheels}
    )
    note = {"manifest": str(builds.path_of(ws, build)), "hashes": sorted(hashes)}
    name = fingerprint([str(ws.project.root), build.target])
    disk.write_text(ws.cache.folder("latest") / name, json.dumps(note))


def prune(ws: Workspace, *, everything: bool = False, dry_run: bool = False) -> Pruned:
    with ws.using_cache(alone=True):
        notes = {path: json.loads(path.read_text()) for path in ws.cache.folder("latest").glob("[!.]*")}
        live = {path for path, note in notes.items() if not everything and Path(note["manifest"]).exists()}
        kept = {sha256 for path in live for sha256 in notes[path]["hashes"]}
        result = Pruned(engine_images=list(_unused_engine_images(ws, kept)))
        doomed = [path for path in notes if path not in live]
        for folder in (ws.cache.files.root, ws.store.blobs.root, ws.cache.root / "facts"):
            for path in folder.glob("*"):
                if path.name in kept:
                    result.kept_bytes += path.stat().st_size
                else:
                    doomed.append(path)
        for name in (
            *_WORKING_FOLDERS,
            *(("layers", "runtimes", "built", "metadata", "repodata") if everything else ()),
        ):
            doomed += (ws.cache.root / name).glob("*")
        result.freed_bytes = sum(map(_size, doomed))
        if not dry_run:
            for path in doomed:
                _remove(path)
            # One at a time, and not by force: an image that a container uses stays.
            names, result.engine_images = result.engine_images, []
            for name in names:
                if not ws.engine.call("rmi", name, timeout=900, check=False).returncode:
                    result.engine_images.append(name)
    return result


def _unused_engine_images(ws: Workspace, kept: set[str]) -> Iterator[str]:
    """Only copies of what this cache holds. Another cache may be using the same engine."""
    try:
        listed = ws.engine.call("images", "--format", "{{.Repository}}:{{.Tag}}").stdout.split()
    except HostError:
        return
    unused = {oci.short(path.name) for path in ws.store.blobs.root.glob("*") if path.name not in kept}
    for name in listed:
        # A stage that is only a step on the way to a runtime stage can always be made again.
        interim = name.startswith(f"{images.NAMESPACE}-os:{images.cache_mark(ws)}")
        interim |= name.startswith(f"{images.NAMESPACE}-building:{images.cache_mark(ws)}")
        if interim or (name.startswith(images.NAMESPACE) and name.rpartition(":")[2] in unused):
            yield name


def _size(path: Path) -> int:
    inside = path.rglob("*") if path.is_dir() and not path.is_symlink() else []
    return sum(file.lstat().st_size for file in (path, *inside) if not file.is_dir())


def _remove(path: Path) -> None:
    if path.is_dir() and not path.is_symlink():
        shutil.rmtree(path)
    else:
        path.unlink(missing_ok=True)
