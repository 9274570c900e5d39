"""Writes tar streams whose bytes depend on nothing but the names, modes, times and contents given."""

import posixpath
import tarfile
from collections.abc import Callable, Iterable

from drydock.oci.store import Sink

MTIME = 946684800
"""2000-01-01. Not zero, because zip tools refuse files from before 1980."""


class TarWriter:
    """Entries belong to root. Folders are written as they are first needed, with `folder_mode` of their path."""

    def __init__(self, sink: Sink, folder_mode: Callable[[str], int] = lambda _path: 0o755) -> None:
        self._sink, self._folder_mode = sink, folder_mode
        self._written: set[str] = {""}

    def __contains__(self, path: str) -> bool:
        return path.lstrip("/") in self._written

    def add(self, path: str, content: bytes, mode: int = 0o644, mtime: int = MTIME) -> None:
        self.add_stream(path, mode, len(content), [content], mtime)

    def add_stream(self, path: str, mode: int, size: int, content: Iterable[bytes], mtime: int = MTIME) -> None:
        self._header(path, tarfile.REGTYPE, mode, size, mtime=mtime)
        left = size
        for chunk in content:
            self._sink.write(chunk)
            left -= len(chunk)
        if left:
            raise ValueError(f"{path} does not have the size that it states")
        self._sink.write(bytes(-size % tarfile.BLOCKSIZE))

    def link(self, path: str, destination: str) -> None:
        self._header(path, tarfile.SYMTYPE, 0o777, destination=destination)

    def close(self) -> None:
        self._sink.write(bytes(2 * tarfile.BLOCKSIZE))

    def _header(
        self, path: str, kind: bytes, mode: int, size: int = 0, destination: str = "", mtime: int = MTIME
    ) -> None:
        name = path.lstrip("/")
        if (folder := posixpath.dirname(name)) not in self._written:
            self._header(folder, tarfile.DIRTYPE, self._folder_mode(f"/{folder}"))
        self._written.add(name)
        entry = tarfile.TarInfo(name)
        entry.type, entry.mode, entry.size, entry.mtime, entry.linkname = kind, mode, size, mtime, destination
        self._sink.write(entry.tobuf(tarfile.PAX_FORMAT, "utf-8"))
