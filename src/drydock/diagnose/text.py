"""Turns a log's bytes, however they were saved, into bounded blocks of plain text."""

import codecs
import gzip
import html
import io
import json
import re
import zlib
from collections.abc import Iterator
from typing import IO

from drydock.diagnose.entries import BREAK, has_prefix, last_seam
from drydock.errors import InputError

READ_BYTES = 64 * 1024
LONGEST_LINE = 512 * 1024
"""A longer line is handed on in pieces."""

_TERMINAL_WIDTHS = range(60, 320)
_ARCHIVES = (b"PK\x03\x04", b"\x28\xb5\x2f\xfd", b"\xfd7zXZ", b"BZh91AY")
_BINARIES = (b"\x89PNG", b"\xff\xd8\xff", b"%PDF-", b"\x7fELF")
# The escape byte as terminals, pagers, syslog and web pages show it. A paste may have lost it altogether.
_COLOUR = re.compile(r"\[[0-9;]{1,24}m(?![A-Za-z]{0,2}\])")
_ESCAPE = re.compile(r"(?:\x1b|\^\[|\\x1b|\\u001b|\\033|#033|\u241b|\ufffd|ESC)\[[0-9;?]{0,24}[A-Za-z]")
_TYPOGRAPHY = {
    **dict.fromkeys("\u2018\u2019", "'"),
    **dict.fromkeys("\u201c\u201d", '"'),
    **dict.fromkeys("\u00a0\u202f", " "),
    **dict.fromkeys("\u200b\ufeff", ""),
    **dict.fromkeys("\u2028\u2029\x85", BREAK),
}
_ENTITY = re.compile(r"&(?:quot|lt|gt|amp|nbsp|apos|#39|#x27|#34);")
_MESSAGE_KEYS = ("log", "message", "msg", "MESSAGE", "textPayload", "line", "exc_info", "exception", "stack_trace")
_MESSAGE = re.compile(rf'"(?:{"|".join(_MESSAGE_KEYS)})": ?("[^"\\\n]*+(?:\\.[^"\\\n]*+)*+")')
_RECORD = re.compile(r'^(?:(?P<before>[^\n{"]{0,120})\{| *)"[\w@]+": ?[^\n]*[]},"] ?\r?$', re.MULTILINE)
_RECORD_LEVEL = re.compile(r'"(?:level|levelname)": ?"(?i:(debug|info|warn))')


class EmptyLogError(InputError):
    pass


def blocks(stream: IO[bytes]) -> Iterator[tuple[int, str]]:
    """Each block with the number of its first line. Lines are counted as `grep -n` counts them."""
    number, held = 1, ""
    for text in _decoded(stream):
        held += text
        cut = held.rfind("\n") + 1
        if not cut and len(held) > LONGEST_LINE:
            cut = last_seam(held)
        if cut:
            block, held = held[:cut], held[cut:]
            yield number, _plain(block)
            number += block.count("\n")
    if held:
        yield number, _plain(held)


class _Rewound(io.RawIOBase):
    """A stream with its first bytes put back, since a pipe can't seek."""

    def __init__(self, head: bytes, rest: IO[bytes]) -> None:
        self._head, self._rest = io.BytesIO(head), rest

    def read(self, size: int = -1) -> bytes:
        return self._head.read(size) or self._rest.read(size)


def _decoded(stream: IO[bytes]) -> Iterator[str]:
    raw = stream.read(READ_BYTES)
    read = stream.read
    try:
        if raw.startswith(b"\x1f\x8b"):
            read = gzip.GzipFile(fileobj=_Rewound(raw, stream)).read
            raw = read(READ_BYTES)
        decoder = codecs.getincrementaldecoder(_encoding(raw))(errors="replace")
        text = decoder.decode(raw)
        if not text.strip() and len(raw) < READ_BYTES:
            raise EmptyLogError("The log is empty.", "vLLM writes to stderr too: capture it with `2>&1`.")
        line_end = "\n" if "\n" in text else "\r"
        while raw:
            yield text if line_end == "\n" or "\n" in text else text.replace("\r", "\n")
            line_end = "\n" if "\n" in text else line_end
            text = decoder.decode(raw := read(READ_BYTES))
    except (EOFError, zlib.error, gzip.BadGzipFile) as error:
        raise InputError(f"The log is a damaged gzip file: {error}.", "Pipe `zcat` of it to `--log -`.") from None


def _encoding(head: bytes) -> str:
    if head.startswith(_ARCHIVES):
        raise InputError("The log is an archive.", "Unpack it first. Only gzip is read as it is.")
    if head.startswith(_BINARIES):
        raise InputError("The log is an image, a PDF or a program, not text.", "Save the log as text.")
    if head.startswith((codecs.BOM_UTF32_LE, codecs.BOM_UTF32_BE)):
        return "utf-32"
    if head.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        return "utf-16"
    even, odd = head[0::2].count(0), head[1::2].count(0)
    if abs(even - odd) > len(head) / 4:
        return "utf-16-be" if even > odd else "utf-16-le"
    return "utf-8"


def _plain(block: str) -> str:
    if '":' in block:
        block = _RECORD.sub(_unwrap, block)
    if not block.isascii():
        for mark, plain in _TYPOGRAPHY.items():
            block = block.replace(mark, plain)
    if _COLOUR.search(block) or "\x1b" in block:
        block = _COLOUR.sub("", _ESCAPE.sub("", block))
    if "&" in block:
        block = _ENTITY.sub(lambda entity: html.unescape(entity[0]).replace("\u00a0", " "), block)
    return _unfolded(block.replace("\0", ""))


def _unfolded(block: str) -> str:
    """Rejoin lines that a terminal folded at its width. Blank lines stand in for them, to keep the numbering."""
    rows = block.replace("\r\n", "\n").split("\n")
    width = max(map(len, rows))
    if width not in _TERMINAL_WIDTHS or len({row for row in rows if len(row) == width}) < 3:
        return block
    lines, start = [*rows], 0
    for index, row in enumerate(rows[1:], 1):
        if len(rows[index - 1]) == width and not has_prefix(row):
            lines[start] += row
            lines[index] = ""
        else:
            start = index
    return "\n".join(lines)


def _unwrap(record: re.Match[str]) -> str:
    """The text in a JSON record of Docker, journald, a cloud's log viewer or a structured logger."""
    try:
        messages = [json.loads(quoted, strict=False) for quoted in _MESSAGE.findall(record[0])]
    except ValueError:
        return record[0]
    if not messages:
        return record[0]
    level = _RECORD_LEVEL.search(record[0])
    mark = (record["before"] or "").removesuffix("[") + (f"{level[1].upper()}: " if level else "")
    lines = [mark + line for message in messages for line in message.removesuffix("\n").split("\n")]
    return BREAK.join(lines).encode(errors="replace").decode()
