"""The pack builder: streams wheels into layers on every core, with no engine in between."""

import multiprocessing
import os
import signal
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor, as_completed
from concurrent.futures.process import BrokenProcessPool

from drydock import oci
from drydock.build.indexes.fetch import fetch_wheels
from drydock.build.packer import layer, layer_cache, plan
from drydock.build.packer.compiler import Compiler, compiler_for
from drydock.build.runtime.stage import Runtime
from drydock.errors import HostError
from drydock.oci import Compression
from drydock.oci.store import Store
from drydock.project.lock_file import Lock
from drydock.project.target import Target
from drydock.project.workspace import Workspace
from drydock.util import disk
from drydock.util.cache import Cache
from drydock.util.parallel import cores

_Packed = tuple[oci.Blob, float]
"""With the CPU time of the one thread that inflates and hashes it. Others compress it and compile its bytecode."""


def pack_layers(
    ws: Workspace,
    target: Target,
    lock: Lock,
    groups: Sequence[plan.Group],
    runtime: Runtime,
    compression: Compression,
    *,
    ready: Callable[[int, oci.Blob], None] = lambda _position, _blob: None,
    bottom_up: bool = False,
) -> list[oci.Blob]:
    """A layer for each group. Only those that the store lacks are packed, and only their wheels are fetched.

    If any is packed, `ready` hears of each layer as soon as the store has it.
    """
    jobs = [layer.Job(group, lock.python, runtime.image.digest, plan.writable(target), compression) for group in groups]
    blobs = {job.key: blob for job in jobs if (blob := layer_cache.find(ws.store, job.key))}
    if missing := [job for job in jobs if job.key not in blobs]:
        needed = {wheel.sha256 for job in missing for wheel in job.group.wheels}
        fetch_wheels(ws, target, [wheel for wheel in lock.wheels if wheel.sha256 in needed])
        size = sum(job.group.size for job in missing)
        disk.require_space(ws.cache.root, size, "Packing the layers")
        for position, job in enumerate(jobs):
            if job.key in blobs:
                ready(position, blobs[job.key])
        # The longest first leaves no core with a big one at the end, but an engine can only start at the bottom.
        in_order = missing if bottom_up else sorted(missing, key=_cost, reverse=True)
        title = f"Packing {len(missing)} of {len(jobs)} layers"
        serial = {}
        with compiler_for(ws, lock, runtime) as compiler, ws.report.task(title, size) as advance:
            for job, (blob, seconds) in _in_parallel(ws, in_order, compiler):
                blobs[job.key], serial[job.group.title] = blob, seconds
                ready(jobs.index(job), blob)
                advance(job.group.size)
        if serial[longest := max(serial, key=serial.__getitem__)] >= 1:
            ws.report.info(f"The longest step that more cores can't shorten took {serial[longest]:.1f} s: {longest}.")
    return [blobs[job.key] for job in jobs]


def _cost(job: layer.Job) -> int:
    """Small wheels cost more than their size, being mostly Python to compile."""
    return job.group.size * (8 if len(job.group.wheels) > 1 else 1)


def _in_parallel(ws: Workspace, jobs: list[layer.Job], compiler: Compiler) -> Iterator[tuple[layer.Job, _Packed]]:
    workers = min(cores() + 1, len(jobs))  # One is often waiting, for the disk or for a container to start.
    pool = ProcessPoolExecutor(workers, multiprocessing.get_context("spawn"), _start_worker)
    try:
        futures = {pool.submit(_work, job, ws.cache, compiler): job for job in jobs}
        for future in as_completed(futures):
            yield futures[future], future.result()
    except BrokenProcessPool:
        raise HostError("A packing process was killed.", "See whether the host ran out of memory.") from None
    except BaseException:
        for worker in multiprocessing.active_children():
            worker.terminate()
            worker.join()
        ws.engine.remove_orphans()
        raise
    finally:
        pool.shutdown(cancel_futures=True)


def _start_worker() -> None:
    """Leave Ctrl-C to the parent, and never outlive it."""

    def follow_parent() -> None:
        if parent := multiprocessing.parent_process():
            parent.join()
            os._exit(1)

    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=follow_parent, daemon=True).start()
    layer.speed_up_zipfile()


def _work(job: layer.Job, cache: Cache, compiler: Compiler) -> _Packed:
    started = time.thread_time()
    blob = layer_cache.ensure(Store(cache), job.key, lambda: layer.pack(job, cache, compiler))
    return blob, time.thread_time() - started
