"""Reads what a 64-bit little-endian shared library needs and holds, and writes one that does nothing."""

from __future__ import annotations

import mmap
import platform
import struct
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

_MAGIC = b"\x7fELF\x02\x01\x01"
_HEADER = struct.Struct("<16sHHIQQQIHHHHHH")
HEAD = _HEADER.size
_SEGMENT = struct.Struct("<IIQQQQQQ")
_SECTION = struct.Struct("<IIQQQQIIQQ")
_SYMBOL = struct.Struct("<IBBHQQ")
_TAG = struct.Struct("<qQ")
_NEEDED, _HASH, _STRTAB, _SYMTAB, _STRSZ, _SYMENT, _SONAME = 1, 4, 5, 6, 10, 11, 14
_PROGRAM, _SHARED, _CUDA, _AMD_GPU, _NO_BITS = 2, 3, 190, 224, 8
_LOADED, _COMPRESSED = 0x2, 0x800
# For each OS ABI and its version, where in a cubin's flags its architecture stands.
_CUBIN_ABIS = {(0x33, 7): 0, (0x41, 8): 8}

# Each machine's number, and its code for `return 100`, which to CUDA means that there is no device.
_MACHINES = {"x86_64": (62, bytes.fromhex("b864000000c3")), "aarch64": (183, bytes.fromhex("800c8052c0035fd6"))}


class Section(NamedTuple):
    name: str
    start: int
    end: int
    flags: int
    in_file: bool
    header: int
    """Where its entry in the table starts."""

    @property
    def is_loaded(self) -> bool:
        return bool(self.flags & _LOADED)


class Library(NamedTuple):
    content: mmap.mmap | bytes
    sections: dict[str, tuple[int, int]]
    """Where each starts and ends in the file."""

    def section(self, name: str) -> bytes:
        start, end = self.sections.get(name, (0, 0))
        return self.content[start:end]

    def needed(self) -> list[str]:
        return self._tagged(_NEEDED)

    def soname(self) -> str:
        return "".join(self._tagged(_SONAME)[:1])

    def undefined(self) -> list[str]:
        symbols = _SYMBOL.iter_unpack(self.section(".dynsym"))
        return [self._text(name) for name, _, _, section, _, _ in symbols if name and not section]

    def _tagged(self, wanted: int) -> list[str]:
        return [self._text(value) for tag, value in _TAG.iter_unpack(self.section(".dynamic")) if tag == wanted]

    def _text(self, offset: int) -> str:
        return _text_at(self.content, self.sections[".dynstr"][0] + offset)


@contextmanager
def opened(path: Path) -> Iterator[Library]:
    """Anything that is not such a library, or is cut short, has no sections."""
    with path.open("rb") as file:
        if file.read(len(_MAGIC)) != _MAGIC:
            yield Library(b"", {})
            return
        with mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content:
            yield Library(content, {each.name: (each.start, each.end) for each in section_table(content)})


def section_table(content: mmap.mmap | bytes) -> list[Section]:
    try:
        header = _HEADER.unpack_from(content)
        places = [header[6] + number * _SECTION.size for number in range(header[12])]
        table = [_SECTION.unpack_from(content, place) for place in places]
        names = table[header[13]][4]
        return [
            Section(_text_at(content, names + name), start, start + size, flags, kind != _NO_BITS, place)
            for place, (name, kind, flags, _, start, size, *_) in zip(places, table)
        ]
    except (struct.error, IndexError, OverflowError):
        return []


def emptied(content: mmap.mmap | bytes, section: Section) -> bytes:
    """A section's header, changed to say that it holds nothing."""
    name, kind, flags, address, start, _, *rest = _SECTION.unpack_from(content, section.header)
    return _SECTION.pack(name, kind, flags & ~_COMPRESSED, address, start, 0, *rest)


def is_shared_library(head: bytes) -> bool:
    return head.startswith(_MAGIC) and len(head) >= _HEADER.size and _HEADER.unpack_from(head)[1] == _SHARED


def processor(head: bytes) -> str | None:
    """What a program or library is for, from its first bytes. None for any other file, and for a GPU's code."""
    if not head.startswith(_MAGIC[:4]) or len(head) < HEAD:
        return None
    kind, number = struct.unpack_from(">HH" if head[5] == 2 else "<HH", head, 16)
    if kind not in (_PROGRAM, _SHARED) or number in (_CUDA, _AMD_GPU):
        return None
    return next((name for name, (known, _) in _MACHINES.items() if known == number), f"the ELF machine {number}")


def cubin_architecture(head: bytes) -> int | None:
    """What a cubin file is for, from its first bytes. None for any other file, or a version that is not known."""
    if not head.startswith(_MAGIC) or len(head) < _HEADER.size:
        return None
    identity, _, machine, _, _, _, _, flags, *_ = _HEADER.unpack_from(head)
    shift = _CUBIN_ABIS.get((identity[7], identity[8]))
    return flags >> shift & 0xFF if machine == _CUDA and shift is not None else None


def _text_at(content: mmap.mmap | bytes, offset: int) -> str:
    return content[offset : content.find(b"\0", offset)].decode(errors="replace")


def stub(soname: str, functions: Iterable[str]) -> bytes:
    """A library in which each function returns 100. Writing it here needs no compiler in the image."""
    machine, code = _MACHINES[platform.machine()]
    names = sorted(functions)
    count, segments = len(names) + 1, 4
    code_at = _HEADER.size + segments * _SEGMENT.size
    symbols_at = code_at + 8
    strings, symbols = b"\0" + soname.encode() + b"\0", bytes(_SYMBOL.size)
    for name in names:
        symbols += _SYMBOL.pack(len(strings), 0x12, 0, 1, code_at, len(code))  # a global function
        strings += name.encode() + b"\0"
    # A hash table with one bucket, whose chain runs from the last symbol to the first.
    table = struct.pack(f"<{count + 4}I", 1, count, count - 1, 0, *range(count - 1), 0)
    hash_at = symbols_at + len(symbols)
    strings_at = hash_at + len(table)
    body = code.ljust(8, b"\0") + symbols + table + strings
    body += bytes(-len(body) % 8)
    tags = {_SONAME: 1, _HASH: hash_at, _STRTAB: strings_at, _SYMTAB: symbols_at, _STRSZ: len(strings)}
    dynamic = b"".join(_TAG.pack(*tag) for tag in {**tags, _SYMENT: _SYMBOL.size, 0: 0}.items())
    # The loader writes to the dynamic section, so it is mapped apart from the code, whatever the page size.
    size, page = code_at + len(body), 0x10000
    writable = (size, size + (size // page + 1) * page, 0, len(dynamic), len(dynamic))
    return b"".join(
        [
            _HEADER.pack(_MAGIC, 3, machine, 1, 0, _HEADER.size, 0, 0, _HEADER.size, _SEGMENT.size, segments, 0, 0, 0),
            _SEGMENT.pack(1, 5, 0, 0, 0, size, size, page),
            _SEGMENT.pack(1, 6, *writable, page),
            _SEGMENT.pack(2, 6, *writable, 8),
            _SEGMENT.pack(0x6474E551, 6, 0, 0, 0, 0, 0, 16),  # no executable stack
            body,
            dynamic,
        ]
    )
