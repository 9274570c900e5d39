"""A download that carries on from where it was, whether from an index, a registry or the Hub."""

import hashlib
import io
import re
from collections.abc import Callable
from contextlib import AbstractContextManager

import httpx2

from drydock.util.parallel import Position
from drydock.util.retries import TransientError

Request = Callable[[dict[str, str]], AbstractContextManager[httpx2.Response]]
"""Makes a GET with these headers, and raises for any status but 200, 206 and 416."""


class Download:
    """Adds to a file that is open to read and write, or with None only hashes. The caller checks what came."""

    def __init__(self, file: io.BufferedRandom | None, size: int | None, moved: Position | None) -> None:
        self._file, self._size, self._moved = file, size, moved
        self.hash = hashlib.file_digest(file, hashlib.sha256) if file else hashlib.sha256()
        self.position = file.tell() if file else 0

    def attempt(self, request: Request, *, resume: bool = True) -> None:
        """One attempt of a retry policy. A connection that brought the file further costs none."""
        if not resume or self._too_long:
            self.restart()
        while not 0 < self.position == self._size:
            start = self.position
            try:
                return self._append(request)
            except httpx2.TransportError:
                if not resume or self.position <= start:
                    raise
        return None

    def restart(self) -> None:
        self.hash, self.position = hashlib.sha256(), 0
        if self._file:
            self._file.truncate(self._file.seek(0))

    @property
    def _too_long(self) -> bool:
        return self._size is not None and self.position > self._size

    def _append(self, request: Request) -> None:
        with request({"Range": f"bytes={self.position}-"} if self.position else {}) as response:
            if range_start(response) != self.position:
                self.restart()
                if response.status_code != 200:
                    raise TransientError("it can't resume this file", retry_after="0")
            for chunk in response.iter_raw():
                self.hash.update(chunk)
                self.position += self._file.write(chunk) if self._file else len(chunk)
                if self._moved:
                    self._moved(self.position)
                if self._too_long:
                    return  # The hash can't match any more, so don't let it fill the disk.
            if self.position < (self._size or 0) and "Content-Length" not in response.headers:
                raise TransientError("it closed the connection")


def range_start(response: httpx2.Response) -> int | None:
    found = re.match(r"bytes (\d+)-", response.headers.get("Content-Range", ""))
    return int(found[1]) if found and response.status_code == 206 else None
