"""Where the time to a server's first answer went, read from the times in vLLM's log."""

import re
from collections.abc import Iterable, Mapping, Sequence
from itertools import pairwise
from pathlib import Path

from drydock.records.evidence import Check

_ENDS = {
    "imports": r"non-default args",
    "model inspection": r"Resolved architecture",
    "engine start": r"Initializing a V\d LLM engine",
    "weights": r"Loading weights took|Model loading took",
    "compiling and warm-up": r"init engine .* took",
    "API server": r"Starting vLLM (?:API )?server",
}
_WARM = ("model inspection", "compiling and warm-up", "first request")
_WARM_FIX = "`drydock warm` ships what these compile and inspect."
_FIXES: dict[tuple[str, ...], str] = {
    ("weights",): 'Put the weights on a local disk. On a network\'s, try safetensors-load-strategy = "eager".',
    ("imports", "engine start"): (
        "Most of it is Python importing vLLM twice. On a GPU, VLLM_WORKER_MULTIPROC_METHOD=fork in the recipe's env "
        "may save the second time. On a CPU, vLLM ignores that."
    ),
}
_TIME = re.compile(r"INFO \d\d-\d\d (\d\d):(\d\d):(\d\d)")
_DAY = 24 * 3600


def read(log: Path, checks: Sequence[Check], ready_seconds: float | None) -> dict[str, float]:
    """Nothing, for a server that gave no answer."""
    first = next((check for check in checks if (check.name, check.status) == ("first-request", "pass")), None)
    if not (first and ready_seconds and log.exists()):
        return {}
    with log.open(encoding="utf-8", errors="replace") as lines:
        return stages(lines, ready_seconds, first.seconds)


def advice(spent: Mapping[str, float], checks: Sequence[Check]) -> str:
    """On the stages that one remedy would shorten most."""
    warm = any((check.name, check.status) == ("warm-caches", "pass") for check in checks)
    fixes = _FIXES if warm else _FIXES | {_WARM: _WARM_FIX}
    seconds = {names: sum(spent.get(name, 0) for name in names) for names in fixes}
    longest = max(seconds, key=seconds.__getitem__)
    if not seconds[longest]:
        return ""
    named = " + ".join(name for name in longest if name in spent)
    return f"The most to gain is in {named} ({seconds[longest]:.0f} s). {fixes[longest]}"


def stages(log: Iterable[str], ready_seconds: float, answer_seconds: float) -> dict[str, float]:
    """Seconds for each stage, in order. One that this vLLM does not log counts towards the next."""
    ends: dict[str, int] = {}
    for line in log:
        if not (time := _TIME.search(line)):
            continue
        hours, minutes, seconds = map(int, time.groups())
        stage = next((name for name, pattern in _ENDS.items() if re.search(pattern, line)), None)
        if stage and not any(later in ends for later in list(_ENDS)[list(_ENDS).index(stage) :]):
            ends[stage] = 3600 * hours + 60 * minutes + seconds
    spent = {name: float((end - start) % _DAY) for (_, start), (name, end) in pairwise(ends.items())}
    # Nothing is logged before the first stage ends, so it gets the time that is left.
    first = {next(iter(ends), "start-up"): round(max(ready_seconds - sum(spent.values()), 0), 1)}
    return first | spent | {"first request": round(answer_seconds, 1)}
