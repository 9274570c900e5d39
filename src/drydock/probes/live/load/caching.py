"""The conditions that bear on the KV cache: shared prefixes, adapters, and a cache that is full."""

from __future__ import annotations

import math
import time
from collections.abc import Sequence
from contextlib import suppress
from typing import NamedTuple

from drydock.probes.live.load.bench import TRIES, Bench, Job
from drydock.probes.live.load.counters import Cache, Counters, watching
from drydock.probes.live.prompts import Prompts, common
from drydock.probes.live.scoring import Written
from drydock.probes.shared.harness import FailureError, Result, skipped

_OWN_TOKENS = 32
_COPIES = 8
"""From this many requests with one prefix, vLLM may attend to it once for them all."""
_CONNECTIONS = 32
_PREEMPT = "/reset_prefix_cache?reset_running_requests=true"


class Family(NamedTuple):
    """Prompts of two parts and a question. Each part ends on a block's edge, and the answer is in the first."""

    first: list[int]
    second: list[int]
    asking: list[int]
    early: list[int]
    """The first part with another password."""
    late: list[int]
    """The first part with another last token."""

    @property
    def whole(self) -> list[int]:
        return [*self.first, *self.second, *self.asking]


def _family(bench: Bench) -> Family:
    prompts, block = bench.prompts("prefixes"), bench.block
    size = min(math.ceil((len(prompts.opening) + _OWN_TOKENS) / block) * block, bench.length // 3)
    told, code = prompts.tokens(" The password is"), prompts.tokens(". The berth is")
    passwords, berths = [prompts.password() for _ in range(2)], [prompts.tokens(f" {n}")[-1] for n in (4, 7)]
    before = [*prompts.opening, *prompts.filler(size)]
    before = before[: max(size - len(told) - min(map(len, passwords)) - len(code) - 1, len(prompts.opening))]

    def first(password: int, berth: int) -> list[int]:
        return [*before, *told, *passwords[password][: min(map(len, passwords))], *code, berths[berth]]

    asking = [*prompts.tokens(". Repeat them."), *prompts.closing, *prompts.tokens("The berth is")]
    return Family(first(0, 0), prompts.filler(size), asking, first(1, 0), first(0, 1))


def prefixes(bench: Bench) -> Result:
    """One at a time at first, so that the server's count of hits can be held against what each really shares."""
    family, prompts, count = _family(bench), bench.prompts("turns"), bench.settings.answer_tokens // 2
    answers: list[Written] = []

    def send(prompt: list[int], salt: str = bench.salt) -> Written:
        return _without_false_hits(bench, bench.job([prompt], count, cache_salt=salt), answers)

    with watching(bench.client) as counters:
        send(family.whole)
        # The second turn then hits a block that was filled by writing, and not by reading.
        opened = send(bench.near_an_edge(prompts, count - 1))
        send([*opened.prompt, *opened.tokens, *prompts.tokens(" And the password?"), *prompts.closing])
        send([*family.late, *family.asking])
        send([*family.early, *family.asking, *prompts.tokens(" open. The password is")])
        # Both of its parts are in the cache by now, but never one after the other.
        send([*family.late, *family.second, *family.asking])
        send([*family.first, *family.asking[:1]], f"{bench.salt} of another tenant")
        answers.pop()
        answers += bench.job([family.whole] * _COPIES, count)()
    hits, wanted = (
        counters.rise("hits"),
        not bench.cache or (bench.cache.prefixes and bench.cache.block < len(family.whole)),
    )
    condition = f"With {hits} tokens from the prefix cache" if wanted else "With second turns, and no prefix cache"
    lacking = "the prefix cache was never hit" if wanted and not hits else ""
    return bench.verdict(bench.read_back(answers), condition, lacking)


def _without_false_hits(bench: Bench, job: Job, earlier: list[Written]) -> Written:
    """This needs no limit, and so holds however noisy the server is. The answer joins `earlier`."""
    counters = Counters(bench.client)
    (answer,) = job()
    counters.take()
    body = answer.sent[1]
    kin = [each for each in earlier if all(each.sent[1][key] == body[key] for key in ("model", "cache_salt"))]
    shared = max((len(common(answer.prompt, each.prompt + each.tokens)) for each in kin), default=0)
    if counters.rise("hits") > shared and not bench.settings.shared:
        raise FailureError(
            f"The prefix cache gave a request {counters.rise('hits')} tokens, though it shares only {shared} with "
            "those before it that have the same model and cache_salt. It was answered from another's prompt.",
            "Suspect what goes into the key of a cache block. Send these in order.",
            [each.sent for each in (*earlier[:1], *earlier[1:][-1:], answer)],
        )
    earlier.append(answer)
    return answer


def adapters(bench: Bench) -> Result:
    """One prompt for all, so that a cache which forgets the adapter would answer for the wrong one."""
    family, prompts = _family(bench), bench.prompts("adapters")
    models, prompt = [bench.ask.model, *bench.settings.adapters], [*family.first, *family.asking]
    count, answers = bench.settings.answer_tokens // 2, list[Written]()
    for model in models:
        _without_false_hits(bench, bench.job([prompt], count, model, cache_salt=f"{bench.salt} adapters"), answers)
    fixed = Prompts(bench.ask, 0)
    text, start = fixed.turn(fixed.filler(2 * _OWN_TOKENS)), len(fixed.opening) + 1
    for name in bench.settings.adapters:
        positions = range(start, len(text), 1 if bench.scorer(name).echo(text) else 4)
        bench.keep(text, dict(zip(positions, bench.scorer(name).tops(text, positions))), {"adapter": name})
    questions = [prompts.question() for _ in range(2)]
    with watching(bench.client) as counters:
        answers += bench.together([bench.job([question], 0, model) for question in questions for model in models])
    wanted = min(bench.settings.adapters_at_once, len(bench.settings.adapters))
    lacking = "" if counters.adapters >= wanted else f"{counters.adapters} of {wanted} adapters ran in one batch"
    condition = f"With the base model and {len(models) - 1} adapters, {counters.adapters} of them in one batch"
    result = bench.verdict(bench.read_back(answers), condition, lacking)
    no_spare_slot = bench.settings.on_cpu and bench.settings.adapters_at_once < len(models)
    if no_spare_slot and {body["model"] for _, body in result.requests} == {models[0]}:
        cause = "Only the base model's answers differ. On a CPU, vLLM gives it the adapter in the last slot."
        return result._replace(fix=f"{cause} Set max-loras to {len(models)}, so that this slot stays empty.")
    return result


def preemption(bench: Bench) -> Result:
    settings, cache = bench.settings, bench.cache
    if cache and bench.batch * math.ceil(bench.length / cache.block) < cache.blocks:
        return skipped(f"It can't arise: {bench.batch} requests of {bench.length} tokens fit in the cache together.")
    tokens = cache.block * cache.blocks if cache else 0
    answers: list[Written] = []
    with watching(bench.client) as counters:
        if cache and tokens <= settings.budget:
            answers += bench.together(_filling(bench, cache))
    how = f"in a cache that was {counters.peak('usage'):.0%} full"
    for scale in TRIES:
        if counters.rise("preemptions"):
            break
        prompts, count = bench.prompts("preemption"), min(2 * settings.answer_tokens * scale, bench.length // 5)
        job = bench.job([_family(bench).whole, *(prompts.question() for _ in range(3))], count)
        with watching(bench.client) as counters:
            answers += _interrupted(bench, job, counters)
        how = f"on demand, since the cache of {tokens} tokens was not filled"
    judged, count = bench.read_back(answers), counters.rise("preemptions")
    condition, lacking = f"With {count} preemptions, {how}", "" if count else "no request was preempted"
    if tokens > settings.budget:
        fix = f"To fill the cache, set load_tokens to {tokens} or more under the recipe's [limits]."
        return bench.verdict(judged, condition, lacking, fix)
    return bench.verdict(judged, condition, lacking)


def _filling(bench: Bench, cache: Cache) -> list[Job]:
    """Prompts that just fit in the cache, and end just short of a block's edge, so that their answers don't fit."""
    settings, prompts = bench.settings, bench.prompts("preemption")
    # The first must still be writing when the last has been read.
    count = min(2 * settings.answer_tokens + cache.blocks * cache.block // settings.step_tokens, bench.length // 2)
    blocks = math.ceil(cache.blocks / bench.batch)
    length = min(blocks * cache.block - 3, bench.length - count - 1)
    wanted = min(cache.blocks // blocks + 2, bench.batch)
    # A salt for each request gives the copies of a prompt room of their own.
    size, words = max(math.ceil(wanted / _CONNECTIONS), 3), max(length - len(prompts.turn([])), 1)
    group = [prompts.turn(prompts.filler(words)) for _ in range(size)]
    return [bench.job(group, count - n % 3, cache_salt=f"{bench.salt} {n}") for n in range(math.ceil(wanted / size))]


def _interrupted(bench: Bench, job: Job, counters: Counters) -> Sequence[Written]:
    """vLLM's development mode has a route that preempts whatever is running."""
    done: list[bool] = []

    def write() -> Sequence[Written]:
        try:
            return job()
        finally:
            done.append(True)

    def interrupt() -> list[Written]:
        while not done and counters.rise("written") < bench.settings.answer_tokens:
            time.sleep(0.002)
        with suppress(OSError), bench.client.send("POST", _PREEMPT, b"", {}):
            pass  # The counters show whether it worked.
        return []

    return bench.together([write, interrupt])
