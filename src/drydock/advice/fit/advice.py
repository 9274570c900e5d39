"""Flags that would work. Each suggestion is estimated afresh before it is offered."""

from collections.abc import Callable, Iterator

from drydock.advice.fit.estimate import Estimate
from drydock.advice.fit.flags import Flags
from drydock.advice.fit.problems import KV_TOLERANCE, Problem, find_problems, flag_problems

FlagChange = dict[str, int | float | str]

_STAGES = (2, 3, 4, 8)
_SHORTEST_USEFUL = 1024
_HIGHEST_UTILIZATION = 0.95


def suggestions(found: Estimate, again: Callable[[Flags], Estimate]) -> list[str]:
    """Alternatives, each a few flags to add to those given."""
    problems = find_problems(found)
    if not _blocked(problems) or not found.checkpoint.tensors:
        return []

    def attempt(change: FlagChange) -> Estimate:
        return again(_with(found.flags, change))

    def completed(change: FlagChange) -> FlagChange:
        """With the nodes that it takes, and fewer sequences where the blocks for recurrent state would be short."""
        changed = attempt(change)
        if changed.nodes > max(found.nodes, changed.flags.nnodes):
            change = change | {"nnodes": changed.nodes}
        return change | _corrections(changed, {problem.id for problem in find_problems(changed)} & {"state"})

    def works(change: FlagChange) -> bool:
        return not _blocked(find_problems(attempt(completed(change))))

    def shortened(change: FlagChange) -> FlagChange:
        changed = attempt(change)
        # Stay clear of the estimate's error where there is room to.
        margin = min(KV_TOLERANCE, changed.available / 2)
        tokens = changed.cache.longest(changed.available - margin, changed.length)
        return change | {"max_model_len": max(tokens // 1024 * 1024, _SHORTEST_USEFUL)}

    base = _corrections(found, {problem.id for problem in problems})
    if base and works(base):
        return [_spelt(completed(base))]
    same_gpus = [shortened(base), *(base | change for change in _economies(found))]
    working = [change for change in same_gpus if works(change)]
    larger = [base | change for change in _layouts(found)]
    # The fewest GPUs that serve at all, then the fewest that serve the whole context.
    whole = next((change for change in larger if works(change)), None)
    if not working:
        fewer = larger[: larger.index(whole)] if whole else larger
        working += [change for change in map(shortened, fewer) if works(change)][:1]
    return [_spelt(completed(change)) for change in [*working, *([whole] if whole else [])]]


def _corrections(found: Estimate, ids: set[str]) -> FlagChange:
    """The repair of each flag that is wrong whatever the memory."""
    change: FlagChange = {}
    if "dtype" in ids and found.flags.dtype != "auto":
        other = "float16" if found.config.kind.float16 else "float32"
        change["dtype"] = "bfloat16" if found.device.has_bfloat16 else other
    if "length" in ids:
        change["max_model_len"] = found.config.longest
    if "state" in ids:
        blocks = found.cache.state_blocks(found.available - min(KV_TOLERANCE, found.available / 2)) or 1
        change["max_num_seqs"] = blocks // 8 * 8 or blocks
    if ids & {"heads", "vocabulary"}:
        change["tensor_parallel_size"] = _degrees(found, found.flags.tensor_parallel_size)[-1]
    return change


def _economies(found: Estimate) -> Iterator[FlagChange]:
    if found.utilization < _HIGHEST_UTILIZATION:
        yield {"gpu_memory_utilization": _HIGHEST_UTILIZATION}
    yield {"max_num_seqs": 64}
    if found.device.family == "rocm" or (found.device.capability or (0, 0)) >= (8, 9):
        yield {"kv_cache_dtype": "fp8"}
        if not found.config.quantization:
            yield {"quantization": "fp8"}


def _layouts(found: Estimate) -> Iterator[FlagChange]:
    degrees = _degrees(found, max(found.device.per_node, found.flags.tensor_parallel_size))
    for tp in degrees:
        if tp > found.flags.tensor_parallel_size:
            yield {"tensor_parallel_size": tp}
    for stages in _STAGES:
        yield {"tensor_parallel_size": degrees[-1], "pipeline_parallel_size": stages}


def _degrees(found: Estimate, most: int) -> list[int]:
    def divides(tp: int) -> bool:
        problems = flag_problems(found.config, _with(found.flags, {"tensor_parallel_size": tp}))
        return not {problem.id for problem in problems} & {"heads", "vocabulary"}

    return [tp for tp in range(1, most + 1) if divides(tp)]


def _with(flags: Flags, change: FlagChange) -> Flags:
    return flags.model_copy(update=change)


def _blocked(problems: list[Problem]) -> bool:
    return any(problem.severity != "hazard" for problem in problems)


def _spelt(change: FlagChange) -> str:
    return " ".join(f"--{name.replace('_', '-')} {value}" for name, value in change.items())
