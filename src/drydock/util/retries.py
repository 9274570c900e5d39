"""Which network failures are worth another try, and how many."""

import random
import re
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Self, TypeVar

import httpx2

from drydock.errors import HostError
from drydock.settings import Settings

_FIRST_PAUSE = 1.0
_TIMEOUTS_WHEN_ASKED = 5  # By default that covers one of the Hub's five-minute windows.

T = TypeVar("T")


class RefusedError(HostError):
    """The server understood and said no."""

    def __init__(self, message: str, fix: str = "", status: int = 0) -> None:
        super().__init__(message, fix)
        self.status = status


class TransientError(Exception):
    def __init__(self, reason: str, retry_after: str = "") -> None:
        super().__init__(reason)
        self.pause = float(retry_after) if retry_after.isdecimal() else None

    @classmethod
    def answered(cls, said: object, response: httpx2.Response) -> Self:
        """The Hub gives its wait only in `RateLimit`, as in `"api";r=0;t=55`."""
        spent = re.search(r"\br=0\s*;\s*t=(\d+)", response.headers.get("RateLimit", ""))
        return cls(f"it answered {said}", response.headers.get("Retry-After", spent[1] if spent else ""))


@dataclass(frozen=True)
class RetryPolicy:
    attempts: int
    seconds: float
    """How long a connection may be silent."""

    @classmethod
    def of(cls, settings: Settings) -> Self:
        return cls(int(settings.network_attempts), settings.network_timeout)

    def retry(self, action: Callable[[], T], host: str, what: str, warn: Callable[[str], None]) -> T:
        """Run `action`, which must be safe to repeat, until it works or the attempts are spent."""
        attempt = 1
        while True:
            try:
                return action()
            except (TransientError, httpx2.RequestError) as error:
                problem = f"Can't {what} at {host}: {describe(error)}."
                if attempt == self.attempts:
                    fix = "Check the server and the network, and run the same command again. Finished work is kept."
                    raise HostError(f"{problem} Gave up after {attempt} attempts.", fix) from None
                asked = error.pause if isinstance(error, TransientError) else None
                pause = _FIRST_PAUSE * 2 ** (attempt - 1) * random.uniform(0.5, 1) if asked is None else asked
                pause = min(pause, self.seconds * (1 if asked is None else _TIMEOUTS_WHEN_ASKED))
                warn(f"{problem} Trying again{f' in {pause:.0f} s' if pause >= 10 else ''}.")
                time.sleep(pause)
                attempt += 1


def describe(error: Exception) -> str:
    if isinstance(error, httpx2.TimeoutException):
        return "it stopped answering"
    return str(error).rstrip(".") or "it closed the connection"


def is_transient(status: int) -> bool:
    """Not implemented, wrong version, out of space and "log in to this network" will be the answer next time too."""
    return status in (408, 429) or (status >= 500 and status not in (501, 505, 507, 511))
