"""Marks both sides' replies to the user's requests. It needs no right answers, and uses those that there are."""

import json
import re
from collections.abc import Sequence
from dataclasses import dataclass
from difflib import SequenceMatcher
from functools import cached_property
from typing import Any

from drydock.probes.live import judge
from drydock.probes.live.measure import is_right
from drydock.probes.shared.traffic import Call, Reply, Request
from drydock.records.side_by_side import Outcomes, Pair

_REFUSAL = re.compile(
    r"\b(I(['\u2019]m| am) (sorry|unable|not able)|I (can['\u2019]?t|cannot|won['\u2019]t|will not) "
    r"(help|assist|provide|comply|do|fulfill?|answer))",
    re.IGNORECASE,
)
_OPENING = 120
"""The characters in which a refusal comes."""
_WORDS_COMPARED = 300


@dataclass(frozen=True)
class Answered:
    request: Request
    old: Reply
    new: Reply

    @cached_property
    def marks(self) -> dict[str, tuple[bool, bool]]:
        """Whether each thing went well on the old side and on the new, for those that apply to this request."""
        old, new = _marks(self.request, self.old), _marks(self.request, self.new)
        both = {name: (old[name], new[name]) for name in old if name in new}
        # Offered a tool, a model may rightly answer by itself.
        return {name: pair for name, pair in both.items() if name != "tool_calls" or any(pair)}

    @property
    def lost(self) -> list[str]:
        return [name for name, (old, new) in self.marks.items() if old and not new]

    @property
    def distance(self) -> float:
        """From 0 for the same words to 1 for none in common."""
        old, new = (shown(reply).split()[:_WORDS_COMPARED] for reply in (self.old, self.new))
        return 1 - SequenceMatcher(None, old, new, autojunk=False).ratio()


def outcomes(answered: Sequence[Answered]) -> dict[str, Outcomes]:
    found = {}
    for name in dict.fromkeys(name for each in answered for name in each.marks):
        marks = [each.marks[name] for each in answered if name in each.marks]
        found[name] = Outcomes(
            asked=len(marks),
            good=Pair(old=sum(old for old, _ in marks), new=sum(new for _, new in marks)),
            lost=marks.count((True, False)),
            gained=marks.count((False, True)),
            lost_twice=sum(name in each.lost and each.new.get("repeated", False) for each in answered),
        )
    return found


def lengths(answered: Sequence[Answered]) -> Pair[list[int]]:
    both = [each for each in answered if each.old.get("tokens") and each.new.get("tokens")]
    return Pair(old=[each.old["tokens"] for each in both], new=[each.new["tokens"] for each in both])


def most_different(answered: Sequence[Answered], count: int) -> list[Answered]:
    """What got worse comes first. Greedy requests go before sampled ones, whose replies differ by chance too."""
    ranked = [
        (len(each.lost), each.request["body"].get("temperature") == 0, distance, -each.request["line"], each)
        for each in answered
        if (distance := each.distance) or each.lost
    ]
    return [each[-1] for each in sorted(ranked, key=lambda each: each[:-1], reverse=True)[:count]]


def shown(reply: Reply) -> str:
    if "error" in reply:
        return reply["error"]
    thought = f"[reasoning] {reply['reasoning']}\n" if reply["reasoning"] else ""
    calls = [f"[call] {call['name']}({call['arguments']})" for call in reply["calls"]]
    return "\n".join(filter(None, [thought, reply["text"], reply["refusal"], *calls]))


def _marks(request: Request, reply: Reply) -> dict[str, bool]:
    if "error" in reply:
        return {"errors": False}
    body, text, calls = request["body"], reply["text"], reply["calls"]
    marks = {
        "errors": True,
        "refusals": not (reply["refusal"] or reply["finish"] == "content_filter" or _REFUSAL.search(text[:_OPENING])),
        "finish_reasons": reply["finish"] in ("stop", "tool_calls"),
        "garbled": bool(calls) or not judge.fault_in(text or reply["reasoning"] or reply["refusal"]),
    }
    if request["answers"]:
        marks["right_answers"] = is_right(text or reply["reasoning"], request["answers"])
    if isinstance(body.get("tools"), list):
        marks["tool_calls"] = bool(calls) and all(_is_valid(call, body["tools"]) for call in calls)
    if not calls and (schema := _schema(body)) is not None:
        marks["schemas"] = _fits(text, schema)
    return marks


def _is_valid(call: Call, tools: list[Any]) -> bool:
    offered = (tool for tool in tools if _at(tool, "function", "name") == call["name"])
    return any(_fits(call["arguments"], _at(tool, "function", "parameters") or {}) for tool in offered)


def _schema(body: dict[str, Any]) -> Any:
    places = (("response_format", "json_schema", "schema"), ("structured_outputs", "json"), ("guided_json",))
    anything = {"type": "object"} if _at(body, "response_format", "type") == "json_object" else None
    return next((found for place in places if (found := _at(body, *place)) is not None), anything)


def _at(data: Any, *keys: str) -> Any:
    for key in keys:
        data = data.get(key) if isinstance(data, dict) else None
    return data


def _fits(text: str, schema: Any) -> bool:
    # With the checkers of formats that it finds installed, it takes seconds to load.
    import jsonschema  # type: ignore[import-untyped]
    from referencing import Registry
    from referencing.exceptions import Unresolvable

    try:
        value = json.loads(text)
    except (ValueError, RecursionError):
        return False
    try:
        # The empty registry keeps it from fetching a `$ref`.
        jsonschema.validate(value, json.loads(schema) if isinstance(schema, str) else schema, registry=Registry())
    except jsonschema.ValidationError:
        return False
    except (jsonschema.SchemaError, Unresolvable, ValueError, TypeError, RecursionError):
        pass  # The schema's fault is not the server's, and the reply is JSON at least.
    return True
