"""Streams to and from an engine's program."""

import subprocess
import tarfile
import tempfile
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import IO, Any

from drydock.engine.client import SLOW
from drydock.util import process


@contextmanager
def piped(argv: list[str], end: str) -> Iterator[IO[bytes]]:
    """One end of a pipe to the engine. If the engine fails, its own words are the error."""
    with tempfile.TemporaryFile() as log:
        streams: dict[str, Any] = {"stdin": subprocess.DEVNULL, "stdout": log, "stderr": log, end: subprocess.PIPE}
        child = subprocess.Popen(argv, **streams)
        pipe = getattr(child, end)
        broken: Exception | None = None
        deadline = threading.Timer(SLOW, child.kill)
        deadline.start()
        try:
            try:
                yield pipe
                if end == "stdout":
                    pipe.read()
            except (BrokenPipeError, tarfile.ReadError) as error:
                broken = error
            with suppress(BrokenPipeError):
                pipe.close()
            child.wait()
        finally:
            deadline.cancel()
            child.kill()
            child.wait()
        if child.returncode or broken:
            log.seek(0)
            said = log.read().decode(errors="replace") or str(broken)
            raise process.failure(subprocess.CompletedProcess(argv, child.returncode, "", said))
