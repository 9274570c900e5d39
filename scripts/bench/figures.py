"""Each figure: the parts that it needs, how it follows from what they measure, and its goal."""

import operator
from collections.abc import Callable
from typing import NamedTuple

from scripts.bench.baselines import buildkit_layered, conventional, podman_layered
from scripts.bench.packing import bump, gzip, packed, runnable, slim, slim_bump, slim_size
from scripts.bench.serving import cold, cpu_image, second_recipe, warm

SIDES = {"at least": operator.ge, "at most": operator.le}


class Figure(NamedTuple):
    parts: list[Callable]
    """Each takes the `Run`, and notes what it measures there. They run once, in the order of their first mention."""
    value: Callable
    side: str
    goal: float


def _took(run, name):
    """From the start of a build to the end of its push."""
    return run.seconds[f"{name}_build"] + run.seconds[f"{name}_push"]


def _conventional(run):
    return _took(run, "conventional") + run.seconds["conventional_push_runtime"]


def _best_peer(run):
    return min(_took(run, "podman_layered"), run.seconds["buildkit_layered"])


def _bump_share(run):
    return max(run.bytes["bump_pull"], run.bytes["bump_pull_empty_cache"]) / run.bytes["packed"]


FIGURES = {
    "cold_speedup": Figure([packed, conventional], lambda r: _conventional(r) / _took(r, "pack"), "at least", 4.5),
    "gzip_cold_speedup": Figure([gzip, conventional], lambda r: _conventional(r) / _took(r, "gzip"), "at least", 5.5),
    "runnable_speedup": Figure(
        [runnable, conventional], lambda r: _conventional(r) / _took(r, "runnable"), "at least", 2.5
    ),
    "bump_speedup": Figure(
        [bump, conventional], lambda r: _took(r, "conventional") / r.seconds["pack_bump"], "at least", 10
    ),
    "bump_bytes_share": Figure([bump], _bump_share, "at most", 0.12),
    "noop_share": Figure(
        [runnable, conventional], lambda r: r.seconds["pack_noop"] / _conventional(r), "at most", 0.01
    ),
    "size_ratio": Figure(
        [packed, conventional], lambda r: r.bytes["packed"] / r.bytes["conventional"], "at most", 0.82
    ),
    "best_peer_speedup": Figure(
        [packed, podman_layered, buildkit_layered], lambda r: _best_peer(r) / _took(r, "pack"), "at least", 3
    ),
    "slim_cold_speedup": Figure([slim, conventional], lambda r: _conventional(r) / _took(r, "slim"), "at least", 5),
    "worker_memory_gib": Figure([slim], lambda r: r.bytes["worker_memory"] / 2**30, "at most", 2),
    "slim_size_ratio": Figure(
        [slim_size, conventional], lambda r: r.bytes["slim"] / r.bytes["conventional"], "at most", 0.55
    ),
    "slim_bump_bytes_share": Figure(
        [slim_bump], lambda r: r.bytes["slim_bump_pull"] / r.bytes["slim"], "at most", 0.04
    ),
    "cpu_image_gib": Figure([cpu_image], lambda r: r.bytes["cpu_image"] / 2**30, "at most", 1.2),
    "smoke_overhead_share": Figure(
        [cpu_image, cold, second_recipe], lambda r: r.seconds["before_start"] / r.seconds["to_ready"], "at most", 0.4
    ),
    "warm_ready_speedup": Figure(
        [cpu_image, cold, warm],
        lambda r: r.seconds["cold_first_answer"] / r.seconds["warm_first_answer"],
        "at least",
        3.5,
    ),
}
