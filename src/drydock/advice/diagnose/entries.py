"""Splits a line into what was written to the log, and by whom.

A line may hold many entries: a progress bar redraws itself, two processes write at once, or a paste has lost its
line breaks. Every repeat in these patterns is bounded, so that time stays linear on any input.
"""

import re
from collections.abc import Iterator
from itertools import pairwise
from typing import NamedTuple

BREAK = "\r"
"""Ends an entry without starting a new line of the file."""

TRACEBACK = "Traceback (most recent call last)"
FRAME = re.compile(r'File "(?P<file>[^"]{1,400})", line (?P<line>\d{1,9}), in (?P<function><\w{1,20}>|\w{1,100})')
CHAINED = re.compile(r"The above exception was the direct cause|During handling of the above exception")

_LEVEL = r"(?:DEBUG|INFO|WARNING|WARN|ERROR|CRITICAL|FATAL)"
_CLOCK = r"\d\d:\d\d:\d\d(?:[.,]\d{1,9})?"
_PLACE = r"\[?[\w./-]{1,120}:\d{1,6}\]"

# Prefixes that can't be mistaken for a message, and so start a new entry wherever they are found.
_SEAMS = (
    r"\([A-Za-z][\w =.:-]{0,60}pid=\d{1,9}[^()]{0,40}\)",  # vLLM's processes and Ray's actors
    r"\[rank\d{1,5}\]:",
    r"#\d{1,4} \d{1,6}\.\d{1,3}(?= )",  # BuildKit
    rf"{_LEVEL} {{1,4}}(?:\d{{4}}-)?\d\d-\d\d {_CLOCK}(?: {_PLACE})?",  # vLLM's logger
    rf"{_LEVEL}:(?: {{3,6}}|[a-z_][\w.]{{0,60}}:)",  # uvicorn, and Python's default format
    rf"\[?[IWEF]\d{{3,4}} {_CLOCK}(?: {{1,8}}\d{{1,20}})? {_PLACE}",  # torch and glog
    rf"\d{{4}}-\d\d-\d\dT{_CLOCK}(?:Z|[+-]\d\d:?\d\d)(?: std(?:out|err) [FP])?(?=\s)",  # --timestamps, CRI, CI
    r"\[pod/[\w./-]{1,200}\]",
    rf"[A-Z][a-z]{{2}} [ \d]\d {_CLOCK} [\w.-]{{1,64}} [\w.@-]{{1,64}}\[\d{{1,9}}\]:",  # journald
    r"(?<![\w.-])[a-z][\w.-]{0,60}[-_]\d{1,3} {1,30}\|",  # compose
    r"(?<![\w.-])[\w.-]{1,64}:\d{1,9}:\d{1,9} \[\d{1,3}\](?= )",  # NCCL
)
# Prefixes that count only at the start of an entry.
_LEADS = (
    rf"\[?\d{{4}}[-/]\d\d[-/]\d\d[ T]{_CLOCK}Z?\]?(?: ?[-|:](?= ))?",
    rf"\[{_LEVEL}\]|{_LEVEL}(?::|(?= )(?: {{1,5}}[-|])?)|Warning:",
    r"[a-z][\w.-]{0,60} {1,30}\|",
    r"\d{1,6}\.\d{1,3}(?= )|##\[\w{1,10}\]",  # BuildKit's summary and GitHub Actions
    r"\d{1,4}:(?= )|[>|+\u2502](?= )",  # srun, a Markdown quote, an exception group and k9s
)
_SEAM = re.compile("|".join(_SEAMS))
_PREFIXES = re.compile(rf"(?:[ \t]{{0,8}}(?:{'|'.join(_SEAMS + _LEADS)})){{1,12}} ?")
_WRITER = re.compile(
    r"(pid=\d+|:\d+:(?=\d+ \[\d))|(\[rank\d+\]|^\d+:(?= ))|(\[pod/[^\]]+|[a-z][\w.-]*(?= +\|))|(#\d+(?= ))"
)
_SERVICE = re.compile(r"[a-z][\w.-]{0,60} {1,30}\| ")
_SEVERITY = re.compile(rf"{_LEVEL}|Warning|\b[IWEF](?=\d{{3,4}} )")
_ASIDE = re.compile(
    r"[a-z]Warning: |NCCL INFO|^\[W |^\[\w{1,20}\] (?:WARN|INFO)|level=(?:info|warn|debug)"
    r"|^\s*(?:-- |CMake (?:\w+ )?Warning|W: |WARN\[|(?:\S+ )?(?:warning|note|hint)(?: #\d+-D)?: )"
)
_STRUCTURE = re.compile(f"{re.escape(TRACEBACK)}|{FRAME.pattern}|{CHAINED.pattern}|(?<!: )Error response from daemon")
# Where an unprefixed message starts, in a paste with no line breaks.
_PASTED = re.compile(
    rf"{_STRUCTURE.pattern}|(?<!: )(?:(?<![A-Za-z])Error: |docker: |Failed: Cuda|nvidia-container-cli: |\{{\"id\")"
    r"|(?<!\S)/\S{1,200}\.py:\d{1,6}: \w{1,40}Warning: |(?<!: )(?:Segmentation fault|Bus error|Illegal instruction)"
)
# What users sent to the model, and what it answered, is no evidence about the server.
# No look-ahead inside a possessive group, which Debian 12's Python gets wrong.
_CONVERSATION = re.compile(r"""\b(?:prompt|output)(?:: |=)(?:'(?:[^'\\]|\\.)*+(?:'|$)|"(?:[^"\\]|\\.)*+(?:"|$))""")


class Entry(NamedTuple):
    line: int
    writer: str
    """Tells processes apart. Empty if the entry has no prefix that does."""
    level: str
    """`info`, `warning`, `error`, or empty if it did not come through a logger."""
    text: str


def entries(number: int, line: str) -> Iterator[Entry]:
    if "equest" in line or "Generated response" in line:
        line = _CONVERSATION.sub("", line)
    if f"{TRACEBACK}:\\n" in line:
        line = line.replace("\\n", BREAK).replace('\\"', '"').replace("\\'", "'")
    service = _SERVICE.match(line)
    rejoined = bool(service and line.count(service[0]) > 2)
    if service:
        line = line.replace(service[0], BREAK + service[0])
    for part in line.split(BREAK):
        written = list(_written(part))
        pasted = rejoined or len(written) > 2 or (TRACEBACK in part and 'File "' in part)
        for prefix, message in written:
            # A blank entry leaves its prefix in front of the next one's, so the last of each kind counts.
            writer = " ".join({found.lastindex: found[0] for found in _WRITER.finditer(prefix)}.values())
            for index, text in enumerate(_pieces(message, _PASTED if pasted else _STRUCTURE)):
                level = _level(prefix, text)
                # What follows a calm message on its line may have been printed without a logger.
                yield Entry(number, writer, _level("", text) if index and level != "error" else level, text)


def last_seam(text: str) -> int:
    """Where to cut an endless line so that its last entry stays whole."""
    start = len(text) - 4096
    cut = text.rfind(BREAK, start) + 1
    position = start
    while seam := _SEAM.search(text, position):
        cut = max(cut, seam.start())
        position = _after_prefixes(text, seam.start())
    return cut or start


def _after_prefixes(text: str, start: int) -> int:
    found = _PREFIXES.match(text, start)
    return found.end() if found else start


def _written(text: str) -> Iterator[tuple[str, str]]:
    start = 0
    while start < len(text):
        body = _after_prefixes(text, start)
        seam = _SEAM.search(text, body)
        end = seam.start() if seam else len(text)
        yield text[start:body], text[body:end]
        start = end


def _pieces(message: str, starts: re.Pattern[str]) -> list[str]:
    cuts = [0, *(found.start() for found in starts.finditer(message)), len(message)]
    return [piece for start, end in pairwise(cuts) if (piece := message[start:end].rstrip())]


def _level(prefix: str, text: str) -> str:
    # A level ahead of the process's name is that of a supervisor, which relays everything at one level.
    if marks := _SEVERITY.findall(prefix.rpartition("pid=")[2]):
        return {"D": "info", "I": "info", "W": "warning"}.get(marks[-1][0], "error")
    return "warning" if _ASIDE.search(text, 0, 300) else ""
