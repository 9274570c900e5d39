"""The identity of a model that is a folder: the names and bytes of its files, wherever it lies."""

from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from drydock.schema import fingerprint
from drydock.util import disk
from drydock.weights.snapshot import Snapshot
from drydock.weights.verify import identity

_THREADS = 8


def content_sha256(snapshot: Snapshot) -> str | None:
    """None for a model from the Hub, whose commit already names its content. A file is hashed once until it changes."""
    if snapshot.revision:
        return None
    remembered = snapshot.ws.cache.folder("weights", "hashes")

    def sha256(path: Path) -> str:
        note = remembered / fingerprint(identity(path))
        if not note.exists():
            disk.write_text(note, disk.sha256_of(path))
        return note.read_text()

    paths = {file.path: snapshot.folder / file.path for file in [*snapshot.files, *snapshot.weight_files]}
    paths = {name: path for name, path in paths.items() if path.is_file()}
    with snapshot.ws.report.task("Hashing the model's files"), ThreadPoolExecutor(_THREADS) as pool:
        return fingerprint(dict(zip(paths, pool.map(sha256, paths.values()), strict=True)))
