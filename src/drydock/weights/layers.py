"""A model as layers. The same files give the same layers, in a weights image and in a baked one."""

import contextlib
import math
import os
import tarfile
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from pathlib import Path, PurePosixPath

from drydock import oci
from drydock.errors import CheckError, InputError
from drydock.oci import Compression, zstd
from drydock.oci.store import CHUNK, LayerWriter
from drydock.project.folder import ModelChoice
from drydock.project.workspace import Workspace
from drydock.records.build_info import BAKED_MODEL_ENV, BakedModel
from drydock.schema import fingerprint
from drydock.util import disk, files
from drydock.util.parallel import Position, cores, move_all
from drydock.weights.content import content_sha256, loaded_sha256
from drydock.weights.fetch import ensure_weights
from drydock.weights.hub import HubCache, HubFile
from drydock.weights.snapshot import BAKED_FOLDER, BAKED_HUB, Snapshot
from drydock.weights.verify import identity

MAX_SHARD_LAYERS = 80
"""Engines stack about 125 layers, and a baked image has its own too. Beyond this, shards share layers."""


@dataclass(frozen=True)
class Baked:
    layers: list[oci.Blob]
    env: dict[str, str]
    model: BakedModel
    contents: list[str]
    """What each layer holds, in words."""
    snapshot: Snapshot


@dataclass(frozen=True)
class _Entry:
    path: str
    source: Path | None = None
    link: str = ""
    text: str = ""


def bake(ws: Workspace, choice: ModelChoice, compression: Compression | None, *, rehash: bool = False) -> Baked:
    """A layer for each shard and one for the rest, with the environment under which an image serves them."""
    snapshot = ensure_weights(ws, choice, rehash=rehash)
    weights = content_sha256(snapshot)
    shards = list(snapshot.weight_files)
    step = math.ceil(len(shards) / MAX_SHARD_LAYERS)
    groups = [shards[start : start + step] for start in range(0, len(shards), step)]
    plan = {", ".join(file.path for file in group): _entries(snapshot, group) for group in groups}
    # Last, because these change most often between revisions.
    small = [file for file in snapshot.files if file not in shards]
    plan["configuration and tokenizer"] = _entries(snapshot, small) + _hub_links(snapshot)

    env = {BAKED_MODEL_ENV: BAKED_FOLDER}
    if snapshot.revision:
        env = {BAKED_MODEL_ENV: snapshot.repository, "HF_HUB_CACHE": BAKED_HUB}
    model = BakedModel(
        recipe=choice.recipe.name,
        repository=snapshot.repository,
        revision=snapshot.revision,
        weights_sha256=weights,
        source=choice.source,
        content=loaded_sha256(snapshot),
    )
    return Baked(_pack_all(ws, plan, compression, snapshot.repository), env, model, list(plan), snapshot)


def _entries(snapshot: Snapshot, group: Sequence[HubFile]) -> list[_Entry]:
    return [_Entry(f"{BAKED_FOLDER}/{file.path}", snapshot.folder / file.path) for file in group]


def _hub_links(snapshot: Snapshot) -> list[_Entry]:
    """A Hub cache of relative links, so that the server finds the model under its id wherever this is mounted."""
    if not snapshot.revision:
        return []
    cache = HubCache(Path(BAKED_HUB), snapshot.repository)
    entries = [_Entry(str(cache.ref("main")), text=snapshot.revision)]
    for file in snapshot.files:
        link = cache.snapshot(snapshot.revision) / file.path
        entries.append(_Entry(str(link), link=os.path.relpath(f"{BAKED_FOLDER}/{file.path}", link.parent)))
    return entries


def _pack_all(
    ws: Workspace, plan: dict[str, list[_Entry]], compression: Compression | None, label: str
) -> list[oci.Blob]:
    def record(name: str) -> Path:
        state = [[e.path, e.source and identity(e.source), e.link, e.text] for e in plan[name]]
        return ws.cache.root / "weights" / "layers" / f"{fingerprint([state, compression])}.json"

    def pack(name: str, _size: int, moved: Position) -> None:
        with ws.store.new_layer(compression, zstd.PLAIN) as layer:
            _write_tar(layer, plan[name], moved)
        if record(name) != records[name]:
            raise CheckError(f"The files of {label} changed while they were being packed.", "Run this again.")
        disk.write_text(records[name], oci.encode(asdict(layer.blob)).decode())
        blobs[name] = layer.blob

    records = {name: record(name) for name in plan}
    blobs = {name: blob for name in plan if (blob := _packed(ws, records[name]))}
    sizes = {n: sum(e.source.stat().st_size for e in plan[n] if e.source) for n in plan if n not in blobs}
    disk.require_space(ws.store.blobs.root, sum(sizes.values()), f"Packing {label}")
    move_all(sizes, pack, ws.report, f"Packing {label}", min(cores(), 8))
    return [blobs[name] for name in plan]


def _packed(ws: Workspace, record: Path) -> oci.Blob | None:
    with contextlib.suppress(InputError, TypeError):
        blob = oci.Blob(**files.read_json(record))
        return blob if ws.store.blobs.has(blob.digest) else None
    return None


def _write_tar(layer: LayerWriter, entries: Sequence[_Entry], moved: Position) -> None:
    """Sorted, owned by root, readable by all and dated 1970: nothing of this host shows."""
    folders = {parent for entry in entries for parent in PurePosixPath(entry.path).parents[:-1]}
    for folder in sorted(folders):
        layer.write(_header(str(folder), tarfile.DIRTYPE, 0o755))
    done = 0
    for entry in sorted(entries, key=lambda entry: entry.path):
        if entry.link:
            layer.write(_header(entry.path, tarfile.SYMTYPE, 0o777, link=entry.link))
            continue
        size = entry.source.stat().st_size if entry.source else len(entry.text)
        layer.write(_header(entry.path, tarfile.REGTYPE, 0o644, size) + entry.text.encode())
        if entry.source:
            with entry.source.open("rb") as file:
                while chunk := file.read(CHUNK):
                    layer.write(chunk)
                    moved(done := done + len(chunk))
        layer.write(bytes(-size % tarfile.BLOCKSIZE))
    layer.write(bytes(2 * tarfile.BLOCKSIZE))


def _header(path: str, kind: bytes, mode: int, size: int = 0, link: str = "") -> bytes:
    info = tarfile.TarInfo(path.lstrip("/"))
    info.type, info.mode, info.size, info.linkname = kind, mode, size, link
    return info.tobuf(tarfile.PAX_FORMAT, "utf-8")
