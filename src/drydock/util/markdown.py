"""Markdown in which other people's text stays text."""

import re
from collections.abc import Iterable, Sequence


def escaped(text: str) -> str:
    return "<br>".join(re.sub(r"[\\`*_\[\]<>|&~$]", r"\\\g<0>", line) for line in text.splitlines())


def table(headings: Sequence[str], rows: Iterable[Sequence[str]]) -> list[str]:
    lines = [f"| {' | '.join(map(escaped, row))} |" for row in rows]
    return [f"| {' | '.join(map(escaped, headings))} |", "|---" * len(headings) + "|", *lines] if lines else []
