"""Several things at once: files that move under one progress bar, and jobs that wait on another host."""

import os
import threading
from collections import deque
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Future, wait
from contextlib import suppress
from queue import SimpleQueue
from typing import TypeVar

from drydock.util.progress import Advance, Reporter

STREAMS = 4
_TIDY_SECONDS = 0.5

T = TypeVar("T")
Position = Callable[[int], None]
"""Told how many of a file's bytes have moved so far. A retry may start again from nothing."""
Move = Callable[[str, int, Position], None]


class _StoppedError(Exception):
    pass


def cores() -> int:
    """Those that this process may use."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def move_all(sizes: Mapping[str, int], move: Move, report: Reporter, title: str, streams: int = STREAMS) -> None:
    """Call `move` with each key and its size, largest first. The first failure stops the rest."""
    if not sizes:
        return
    waiting = deque(sorted(sizes, key=sizes.__getitem__, reverse=True))
    results: SimpleQueue[Exception | None] = SimpleQueue()
    stop = threading.Event()

    def work(advance: Advance) -> None:
        while not stop.is_set():
            try:
                key = waiting.popleft()
            except IndexError:
                return
            try:
                moved = _tracker(advance, stop)
                move(key, sizes[key], moved)
                moved(sizes[key])
                results.put(None)
            except Exception as error:
                results.put(error)
                return

    with report.task(title, sum(sizes.values())) as advance:
        # Daemons and not an executor, which would make Ctrl-C wait for a stalled connection.
        threads = [threading.Thread(target=work, args=(advance,), daemon=True) for _ in range(streams)]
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


def side_by_side(jobs: Sequence[Callable[[], T]], limit: int) -> list[T]:
    """Each job's result, in order. A failure is raised once all have ended, so that none is cut short."""
    results: list[Future[T]] = [Future() for _ in jobs]
    waiting = deque(zip(jobs, results, strict=True))

    def work() -> None:
        with suppress(IndexError):
            while True:
                job, result = waiting.popleft()
                try:
                    result.set_result(job())
                except BaseException as error:
                    result.set_exception(error)

    try:
        for _ in jobs[:limit]:
            threading.Thread(target=work, daemon=True).start()
        wait(results)
    finally:
        waiting.clear()
    return [result.result() for result in results]


def _tracker(advance: Advance, stop: threading.Event) -> Position:
    furthest = 0

    def moved(position: int) -> None:
        nonlocal furthest
        if stop.is_set():
            raise _StoppedError
        advance(max(position - furthest, 0))
        furthest = max(furthest, position)

    return moved
