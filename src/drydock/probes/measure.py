"""Measures a server that has passed the live cases. Whether the figures are good enough is for `promote` to say."""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial

from drydock.probes import drift, speed
from drydock.probes.asking import Asker
from drydock.probes.client import Client
from drydock.probes.harness import FailureError, Result, Step, passed
from drydock.probes.live import guarded, healthy
from drydock.probes.messages import Findings, MeasureSettings, Question

_QUESTIONS_AT_ONCE = 8
_DRIFT_REQUESTS = 12


def plan(settings: MeasureSettings) -> list[Step]:
    client = Client(settings.port, settings.request_seconds, settings.host)
    ask = Asker(client, settings.model, settings.apis)
    steps: dict[str, Callable[[], Result]] = {}
    if settings.load and "transcription" not in ask.apis:
        steps["speed"] = partial(speed.measure, ask, settings, settings.load)
    if settings.questions:
        steps["accuracy"] = partial(_accuracy, ask, settings.questions, settings.answer_tokens)
    if settings.drift:
        steps["drift"] = partial(_drift, ask)
    lost: list[str] = []
    return [Step(name, partial(guarded, name, run, client, lost), seconds(settings)) for name, run in steps.items()]


def seconds(settings: MeasureSettings) -> float:
    """How long any one measurement may take."""
    load = settings.load
    waves = (load["rounds"] + 2) * (load["requests"] // load["concurrency"] + 1) if load else 0
    return settings.request_seconds * max(waves, len(settings.questions) // _QUESTIONS_AT_ONCE + 1, _DRIFT_REQUESTS)


def _drift(ask: Asker) -> Result:
    result = drift.measure(ask)
    try:
        healthy(ask.client)
    except Exception as error:
        fix = "Log probabilities of a prompt need spare memory. Lower gpu-memory-utilization, or set drift = false."
        raise FailureError(f"The server did not survive the measurement: {error}.", fix) from None
    return result


def _accuracy(ask: Asker, questions: Sequence[Question], tokens: int) -> Result:
    if "completion" not in ask.apis:
        raise FailureError("The recipe has questions, and this model writes no text.", "Remove [accuracy].")
    with ThreadPoolExecutor(_QUESTIONS_AT_ONCE) as pool:
        replies = list(pool.map(lambda each: ask.say(each["question"], tokens), questions))
    marks = {each["id"]: is_right(reply, each["answers"]) for each, reply in zip(questions, replies)}
    return passed(f"{sum(marks.values())} of {len(marks)} answers are right.", Findings(accuracy=marks))


def is_right(reply: str, answers: Sequence[str]) -> bool:
    """Whether the reply holds one of the answers as a whole: 12 is not in 120 or 12.5, and "no" is not in "not"."""
    reply = _plain(reply)
    edge = "[0-9a-z]"  # Not \w, since many scripts put no space between words.
    whole = rf"(?<!{edge})(?<!\d[.,])(?:{'|'.join(re.escape(_plain(each)) for each in answers)})(?!{edge}|[.,]\d)"
    return bool(re.search(whole, reply))


def _plain(text: str) -> str:
    return " ".join(text.casefold().split())
