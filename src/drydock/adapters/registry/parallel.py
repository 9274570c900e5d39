"""Moves several blobs at once, under one progress bar."""

import threading
from collections import deque
from collections.abc import Callable, Iterable
from queue import SimpleQueue

from drydock.adapters.registry.remote import Position
from drydock.ground import oci
from drydock.ground.progress import Advance, Reporter

STREAMS = 4
_TIDY_SECONDS = 0.5

Move = Callable[[str, int, Position], None]


class _StoppedError(Exception):
    pass


def move_blobs(blobs: Iterable[oci.Json], move: Move, report: Reporter, title: str) -> None:
    """Call `move` with each blob's digest and size, largest first. The first failure stops the rest."""
    sizes = {blob["digest"]: blob["size"] for blob in blobs}
    if not sizes:
        return
    waiting = deque(sorted(sizes, key=sizes.__getitem__, reverse=True))
    results: SimpleQueue[Exception | None] = SimpleQueue()
    stop = threading.Event()

    def work(advance: Advance) -> None:
        while not stop.is_set():
            try:
                digest = waiting.popleft()
            except IndexError:
                return
            try:
                moved = _tracker(advance, stop)
                move(digest, sizes[digest], moved)
                moved(sizes[digest])
                results.put(None)
            except Exception as error:
                results.put(error)
                return

    with report.task(title, sum(sizes.values())) as advance:
        # Daemons and not an executor, which would make Ctrl-C wait for a stalled connection.
        threads = [threading.Thread(target=work, args=(advance,), daemon=True) for _ in range(STREAMS)]
        for thread in threads:
            thread.start()
        try:
            for _ in sizes:
                if error := results.get():
                    raise error
        finally:
            stop.set()
            for thread in threads:
                thread.join(_TIDY_SECONDS)


def _tracker(advance: Advance, stop: threading.Event) -> Position:
    furthest = 0

    def moved(position: int) -> None:
        nonlocal furthest
        if stop.is_set():
            raise _StoppedError
        advance(max(position - furthest, 0))
        furthest = max(furthest, position)

    return moved
