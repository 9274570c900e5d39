"""Writes gzip in several members, so that what a zip file holds deflated need not be compressed again."""

import struct
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

_LEVEL = 4
"""Of zlib. ISA-L is faster, but what it writes depends on the processor."""
_HEADER = b"\x1f\x8b\x08\x00\x00\x00\x00\x00\x00\xff"
_ZIP_HEADER = struct.Struct("<26xHH")
SMALLEST_COPY = 2048
"""Smaller files shrink more together, and cost little to compress."""
_CHUNK = 1 << 20


class GzipMembers:
    def __init__(self, write: Callable[[bytes], object]) -> None:
        self._write = write
        self._member: zlib._Compress | None = None
        self._crc = self._size = 0
        self._copying = False

    def write(self, data: bytes) -> None:
        if self._copying:
            return
        if not self._member:
            self._member, self._crc, self._size = zlib.compressobj(_LEVEL, wbits=-zlib.MAX_WBITS), 0, 0
            self._write(_HEADER)
        self._crc, self._size = zlib.crc32(data, self._crc), self._size + len(data)
        self._write(self._member.compress(data))

    def end_member(self) -> None:
        if self._member:
            self._write(self._member.flush() + _trailer(self._crc, self._size))
        self._member = None

    @contextmanager
    def copying(self, archive: Path, entry: zipfile.ZipInfo) -> Iterator[None]:
        """What is written meanwhile must be that entry's content, or engines will refuse the layer's hash."""
        if entry.compress_type != zipfile.ZIP_DEFLATED or entry.compress_size < SMALLEST_COPY:
            yield
            return
        self.end_member()
        self._copying = True
        yield
        self._copying = False
        self._write(_HEADER)
        with archive.open("rb") as file:
            file.seek(entry.header_offset)
            file.seek(sum(_ZIP_HEADER.unpack(file.read(_ZIP_HEADER.size))), 1)
            for done in range(0, entry.compress_size, _CHUNK):
                self._write(file.read(min(_CHUNK, entry.compress_size - done)))
        self._write(_trailer(entry.CRC, entry.file_size))


def _trailer(crc: int, size: int) -> bytes:
    return struct.pack("<II", crc, size % 2**32)
