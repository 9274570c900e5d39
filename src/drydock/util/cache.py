"""The cache folder, which several drydock processes may share."""

import fcntl
import os
import shutil
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from drydock.util import disk

# A file whose hash was checked gets this time stamp. Any later write moves it, and the file is hashed again.
_VERIFIED_NS = 10**18

HASHED = ("files", "oci/sha256", "facts", "binaries")
"""Each file in these is named by a sha256."""
WORKING = ("tmp", "sources", "weights", "compiled")
"""What is in these can be made again."""
OUTLASTING = ("sources/ccache", "weights/views", "compiled/serve")
"""Only `prune --all` takes these: the compiler's cache, and what a command printed by `serve` mounts."""
RECORDS = ("layers", "runtimes", "built", "metadata", "repodata", "latest", "checked")
FOLDERS = (*HASHED, *WORKING, *RECORDS, "copies")


class Blobs:
    """Files kept under their sha256, which may be given with or without `sha256:`."""

    def __init__(self, root: Path) -> None:
        self.root = root

    def path(self, sha256: str) -> Path:
        return self.root / sha256.removeprefix("sha256:")

    def has(self, sha256: str, *, rehash: bool = False) -> bool:
        """Whether the file is here and whole. A corrupt one is removed."""
        path = self.path(sha256)
        try:
            if path.stat().st_mtime_ns == _VERIFIED_NS and not rehash:
                return True
            if disk.sha256_of(path) == path.name:
                os.utime(path, ns=(_VERIFIED_NS, _VERIFIED_NS))
                return True
            path.unlink()
        except FileNotFoundError:
            pass
        return False

    def adopt(self, file: Path, sha256: str) -> Path:
        """Move in a closed file from `Cache.scratch`, whose hash the caller has computed."""
        self.root.mkdir(parents=True, exist_ok=True)
        # The stamp vouches for the content, so the content has to reach the disk first.
        with file.open("rb") as opened:
            os.fsync(opened.fileno())
        file.chmod(0o644)
        os.utime(file, ns=(_VERIFIED_NS, _VERIFIED_NS))
        return file.replace(self.path(sha256))


class Cache:
    def __init__(self, root: Path) -> None:
        self.root = root
        self.files = Blobs(root / "files")
        """Downloads and built wheels."""

    def claim(self) -> bool:
        """Whether FOLDERS are drydock's to empty: they are if none was here when drydock first came."""
        marker = self.root / ".drydock-cache"
        if not marker.exists() and not any((self.root / name).exists() for name in FOLDERS):
            self.root.mkdir(parents=True, exist_ok=True)
            marker.touch()
        return marker.exists()

    def folder(self, *parts: str) -> Path:
        path = self.root.joinpath(*parts)
        path.mkdir(parents=True, exist_ok=True)
        return path

    @contextmanager
    def scratch(self) -> Iterator[Path]:
        """A temporary folder on the cache's file system. `prune` removes what a killed process left."""
        path = Path(tempfile.mkdtemp(dir=self.folder("tmp")))
        try:
            yield path
        finally:
            shutil.rmtree(path, ignore_errors=True)

    @contextmanager
    def lock(self, name: str, *, shared: bool = False, waiting: Callable[[], None] | None = None) -> Iterator[None]:
        """Hold a lock across processes and threads. The kernel frees it when its holder is killed."""
        mode = fcntl.LOCK_SH if shared else fcntl.LOCK_EX
        with (self.folder("locks") / name).open("a+") as file:
            try:
                fcntl.flock(file, mode | fcntl.LOCK_NB)
            except BlockingIOError:
                if waiting:
                    waiting()
                fcntl.flock(file, mode)
            yield
