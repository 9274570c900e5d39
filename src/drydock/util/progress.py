"""How the code below the command line tells the user what is going on, without printing."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

Advance = Callable[[int], None]


class Reporter:
    """Says nothing. The command line supplies one that draws. Every method may be called from any thread."""

    def info(self, message: str) -> None:
        pass

    def warn(self, message: str) -> None:
        pass

    @contextmanager
    def task(self, title: str, total_bytes: int | None = None) -> Iterator[Advance]:
        """A stretch of long work. Call what it yields with each further count of bytes done."""
        yield lambda _count: None


def human_size(count: float) -> str:
    for unit in ("B", "KiB", "MiB"):
        if count < 1024:
            return f"{count:.0f} {unit}"
        count /= 1024
    return f"{count:.1f} GiB"
