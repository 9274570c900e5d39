"""A cause as the user is told it."""

import re
from dataclasses import dataclass

_CONTROL = re.compile(r"[\x00-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")
_SECRET = re.compile(
    r"\b(?:hf_|gh[pousr]_|sk-)[A-Za-z0-9]{20,}|(?<=://)[^/\s@]+(?=@)|(?<=Bearer )[\w.~+/=-]{8,}"
    r"|(?P<name>(?i:token|password|secret|signature|api[-_]key)(?:=|['\"]: \[?| (?=\S*\d))['\"]?)[^\s'\"&,]{8,}"
)


@dataclass(frozen=True)
class Finding:
    id: str
    line: int
    """Counted from 1. It is 0 where the evidence is the engine's record of a container."""
    evidence: str
    cause: str
    fix: str
    environment: bool = False
    """The host is at fault, not the image or the recipe."""
    likely: bool = False
    """The cause is inferred, not stated by the log."""
    count: int = 1

    def describe(self) -> str:
        place = f"line {self.line}" if self.line else "the engine's record"
        times = f", seen {self.count} times" if self.count > 1 else ""
        return f"{self.id} ({place}{times})\n  > {self.evidence}\n  Cause: {self.cause}\n  Fix: {self.fix}"


def printable(text: str) -> str:
    """Text from a log, fit for a terminal and for published evidence."""
    return _SECRET.sub(lambda secret: f"{secret['name'] or ''}***", _CONTROL.sub(" ", text))
