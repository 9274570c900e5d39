"""Compiles Python sources with the image's own interpreter. As a program, from stdin to stdout."""

from __future__ import annotations

import importlib.util
import marshal
import os
import struct
import sys
import warnings
from collections.abc import Iterator
from typing import IO

_FRAME = struct.Struct("<II")
_BATCH, _MOST_PROCESSES = 2 << 20, 8
_CHECKED_HASH = (3).to_bytes(4, "little")


def compiled(path: str, source: bytes) -> tuple[str, bytes] | None:
    """The path and content of a source's .pyc, or None for a template or Python 2 file that has none.

    It is checked against the source's hash (PEP 552), so it needs no time stamp, and an edit still counts.
    """
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            code = compile(source, path, "exec", dont_inherit=True, optimize=0)
    except (SyntaxError, ValueError, RecursionError):
        return None
    header = importlib.util.MAGIC_NUMBER + _CHECKED_HASH + importlib.util.source_hash(source)
    return importlib.util.cache_from_source(path), header + marshal.dumps(code)


def write_frame(stream: IO[bytes], path: str = "", content: bytes = b"") -> None:
    """One file. The empty frame ends the stream, so a cut one is noticed."""
    name = path.encode()
    stream.write(_FRAME.pack(len(name), len(content)) + name + content)


def read_frames(stream: IO[bytes]) -> Iterator[tuple[str, bytes]]:
    def exactly(size: int) -> bytes:
        data = stream.read(size)
        if len(data) != size:
            raise EOFError("the stream of files was cut short")
        return data

    while True:
        name_size, size = _FRAME.unpack(exactly(_FRAME.size))
        if not name_size:
            return
        yield exactly(name_size).decode(), exactly(size)


def _batches(frames: Iterator[tuple[str, bytes]]) -> Iterator[list[tuple[str, bytes]]]:
    batch, size = [], 0
    for frame in frames:
        batch.append(frame)
        size += len(frame[1])
        if size >= _BATCH:
            yield batch
            batch, size = [], 0
    yield batch


def _start(batch: list[tuple[str, bytes]]) -> tuple[int, int]:
    """A fork's id and pipe. What a process has compiled before can change its bytecode, so each batch gets its own."""
    readable, writable = os.pipe()
    if pid := os.fork():
        os.close(writable)
        return pid, readable
    results = [result for frame in batch if (result := compiled(*frame))]
    with os.fdopen(writable, "wb") as pipe:
        for result in results:
            write_frame(pipe, *result)
    os._exit(0)


def _finish(pid: int, readable: int) -> None:
    with os.fdopen(readable, "rb") as pipe:
        frames = pipe.read()
    if status := os.waitpid(pid, 0)[1]:
        raise SystemExit(f"A compiling process ended with status {os.waitstatus_to_exitcode(status)}.")
    sys.stdout.buffer.write(frames)
    sys.stdout.buffer.flush()  # or the next fork would hold these bytes too


def main() -> None:
    room = min(len(os.sched_getaffinity(0)), _MOST_PROCESSES)
    running: list[tuple[int, int]] = []
    for batch in _batches(read_frames(sys.stdin.buffer)):
        if len(running) == room:
            _finish(*running.pop(0))
        running.append(_start(batch))
    for each in running:
        _finish(*each)
    write_frame(sys.stdout.buffer)


if __name__ == "__main__":
    main()
