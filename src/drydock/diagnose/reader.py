"""Follows each process's tracebacks through a log, and writes down what could be a cause."""

import re
from collections import deque
from dataclasses import dataclass, field

from drydock.diagnose.entries import CHAINED, FRAME, TRACEBACK, Entry, entries
from drydock.diagnose.record import Incident, Record, Suspect
from drydock.diagnose.rules import Knowledge, Sign, compiled

ATTENTION = 80
"""How many lines are read closely after one that mattered."""
MESSAGE_LINES = 60
MOST_WRITERS = 256
MOST_FRAMES = 120
LONGEST_TEXT = 700

_CALM = ("info", "warning")
_NEW_TOPIC = {"fatal", "harmless", "noise"}
_MODULE = r"(?:[a-z_]\w{0,40}\.){1,8}"
_NAME = r"(?:[A-Z]\w{0,60})?(?:Error|Exception|Interrupt)(?:\(\w{1,60}\))?"
_EXCEPTION = re.compile(rf"\s{{0,8}}(?:{_MODULE})?(?!Error\b){_NAME}(?::|$)")
# Under a frame, any class will do, and it may be glued to the source line or follow a prefix that we don't know.
_RAISED = re.compile(
    rf"^[A-Z][a-z]+[A-Z]\w*(?:: |$)|^{_MODULE}\w{{1,60}}(?:: |$)"
    rf"|(?<![\w.'\"`])(?<!except )(?<!raise )(?:{_MODULE}[A-Z]\w{{0,60}}: |(?:{_MODULE})?{_NAME}(?:: |$))"
    rf"|(?<=[a-z_)]){_NAME}: "
)
_SOURCE = re.compile(r"""\s*(?:raise\b|assert\b|except\b|logger\.|f?["'])""")
_TOP_OF_PROCESS = re.compile(r"bin/vllm$|runpy|multiprocessing/(?:process|spawn)\.py$|^<string>$")
_WINDING_DOWN = re.compile(r"(?i)shut|terminat|kill|exit|abort|clean|finished server|\" 5\d\d")
_SAYS_NOTHING = re.compile(r"validation errors? for \S+(?: [\w.]+)?$|^[\w.]+(?:Error|Exception):$")


@dataclass
class _Writer:
    """Where one process has got to."""

    incident: Incident | None = None
    frames: deque[tuple[str, str, str]] = field(default_factory=lambda: deque(maxlen=MOST_FRAMES))
    unfinished: Entry | None = None
    """The last frame of a traceback whose exception has not come yet."""
    chained: bool = False
    headline: Entry | None = None
    """An exception whose message starts on a later line, as pydantic's do."""
    raised: Suspect | None = None
    """The exception whose message may still be going on."""
    level: str = ""
    message_lines: int = 0
    announced: str = ""
    """`fatal` or `harmless`, if the entry before said what kind of traceback comes next."""
    announced_at: str = ""


class Reader:
    def __init__(self, knowledge: Knowledge) -> None:
        self._knowledge = knowledge
        self._record = Record()
        self._writers: dict[str, _Writer] = {}
        self._just_opened: _Writer | None = None
        self._last_error: Entry | None = None
        self._attention = 0

    def read(self, first_line: int, block: str) -> None:
        if not self._attention and self._is_routine(block):
            return
        for number, line in enumerate(block.split("\n"), first_line):
            if not line or (not self._attention and self._is_routine(line)):
                continue
            self._attention = max(self._attention - 1, 0)
            for entry in entries(number, line):
                self._take(entry)

    def finish(self) -> Record:
        self._give_up_all()
        if self._last_error and not self._record.serving:
            writer = _Writer(Incident(serving=False))
            self._suspect(writer, self._last_error, [], "last-error")
        return self._record

    def _is_routine(self, text: str) -> bool:
        """Nearly all of a long log is, and this one pass is all that it costs."""
        signs = [sign for sign in self._knowledge.signs_in(text) if sign not in self._record.learnt]
        if any(sign.kind != "served" for sign in signs):
            return False
        for sign in signs:
            self._record.note(sign, text)
        return True

    def _take(self, entry: Entry) -> None:
        signs = self._knowledge.signs_in(entry.text)
        writer = self._writer(entry)
        for sign in signs:
            if sign.kind == "ready":
                self._give_up_all()
            self._record.note(sign, entry.text)
        if writer.headline and self._completes_headline(writer, writer.headline, entry):
            return
        if entry.text.startswith(TRACEBACK):
            self._open(writer, entry)
            self._just_opened = writer
        elif frame := FRAME.match(entry.text):
            self._frame(writer, entry, frame)
        elif CHAINED.match(entry.text):
            writer.chained = True
        elif raised := self._exception_in(writer, entry):
            self._exception(writer, entry._replace(text=raised))
        elif not (writer.unfinished and _SOURCE.match(entry.text)):
            self._message(writer, entry, signs)

    def _writer(self, entry: Entry) -> _Writer:
        if entry.writer not in self._writers:
            if len(self._writers) == MOST_WRITERS:
                self._give_up(self._writers.pop(next(iter(self._writers))))
            self._writers[entry.writer] = _Writer()
        writer, opened = self._writers[entry.writer], self._just_opened
        if opened and not entry.writer and not writer.unfinished and entry.text.startswith('File "'):
            # Some loggers prefix only the first line of a traceback.
            writer.incident, writer.unfinished, opened.unfinished = opened.incident, opened.unfinished, None
            writer.frames.clear()
        return writer

    def _begin(self, writer: _Writer, entry: Entry) -> Incident:
        writer.frames.clear()
        excused = writer.announced == "harmless" and entry.level in ("", writer.announced_at)
        writer.incident = Incident(
            serving=self._record.serving,
            tolerated=entry.level in _CALM or excused,
            fatal=writer.announced == "fatal",
            caught=bool(entry.level),
        )
        return writer.incident

    def _open(self, writer: _Writer, entry: Entry) -> None:
        if writer.unfinished and writer.unfinished.text == entry.text:
            return  # Two processes with no prefix, or two handlers of one logger.
        self._give_up(writer)
        if not (writer.chained and writer.incident):
            self._begin(writer, entry)
        writer.unfinished, writer.chained, writer.raised, writer.announced = entry, False, None, ""
        self._last_error, self._attention = None, ATTENTION

    def _frame(self, writer: _Writer, entry: Entry, frame: re.Match[str]) -> None:
        if not writer.unfinished:
            self._open(writer, entry)
        assert writer.incident
        if not writer.frames and not entry.level and _TOP_OF_PROCESS.search(frame["file"]):
            writer.incident.fatal, writer.incident.tolerated = True, False
        writer.incident.tolerated |= entry.level in _CALM
        writer.frames.append((frame["file"], frame["line"], frame["function"]))
        writer.unfinished = entry._replace(text=frame[0])
        self._just_opened, self._attention = None, ATTENTION
        rest = entry._replace(text=entry.text[frame.start("function") :])
        if raised := self._exception_in(writer, rest):
            self._exception(writer, entry._replace(text=raised))
        elif entry.text != frame[0]:
            self._take(entry._replace(text=entry.text[frame.end() :]))

    def _exception_in(self, writer: _Writer, entry: Entry) -> str:
        if _EXCEPTION.match(entry.text):
            return entry.text.strip()
        if writer.unfinished and writer.frames and entry.level == writer.unfinished.level:
            found = _RAISED.search(entry.text)
            return entry.text[found.start() :] if found else ""
        return ""

    def _completes_headline(self, writer: _Writer, headline: Entry, entry: Entry) -> bool:
        writer.headline = None
        is_message = not (entry.text.startswith(TRACEBACK) or CHAINED.match(entry.text))
        if is_message and entry.level in ("", headline.level):
            self._exception(writer, headline._replace(line=entry.line, text=f"{headline.text} {entry.text.strip()}"))
            return True
        self._raise(writer, headline)
        return False

    def _exception(self, writer: _Writer, entry: Entry) -> None:
        if _SAYS_NOTHING.search(entry.text):
            writer.headline, self._attention = entry, ATTENTION
        else:
            self._raise(writer, entry)

    def _raise(self, writer: _Writer, entry: Entry) -> None:
        signs = self._knowledge.signs_in(entry.text)
        kinds = {sign.kind for sign in signs}
        nested = writer.raised and writer.message_lines < 3 and writer.level == entry.level
        incident = (writer.incident if writer.unfinished or nested else None) or self._begin(writer, entry)
        incident.fatal |= "fatal" in kinds
        writer.unfinished, writer.raised, writer.announced = None, None, ""
        if "noise" in kinds:
            return  # Only this link of the chain: what is raised while handling it may be real.
        writer.raised = self._suspect(writer, entry, signs, "exception")
        writer.level, writer.message_lines = entry.level, 0

    def _message(self, writer: _Writer, entry: Entry, signs: list[Sign]) -> None:
        kinds = {sign.kind for sign in signs}
        writer.announced = "harmless" if "harmless" in kinds else "fatal" if "fatal" in kinds else ""
        if writer.announced:
            writer.announced_at, self._attention = entry.level, ATTENTION
        writer.message_lines += 1
        if writer.message_lines > MESSAGE_LINES or entry.level not in ("", writer.level) or kinds & _NEW_TOPIC:
            writer.raised = None
        if writer.raised:
            self._continue(writer, writer.raised, entry, signs)
            return
        if entry.level == "info" and not _WINDING_DOWN.search(entry.text):
            self._last_error = None
            if writer.incident and not writer.unfinished:
                writer.incident.outlived = True
        elif kinds <= {"trouble"} and not writer.unfinished and _is_error(entry):
            self._last_error, self._attention = self._last_error or entry, ATTENTION
        if "rule" in kinds:
            # Another thread may print in the middle of a traceback, which then goes on.
            own = _Writer(announced=writer.announced) if writer.unfinished else writer
            self._begin(own, entry).tolerated |= bool(kinds & {"noise", "harmless"})
            self._suspect(own, entry, signs, "")

    def _continue(self, writer: _Writer, raised: Suspect, entry: Entry, signs: list[Sign]) -> None:
        """A further line of an exception's message."""
        if any(sign.rule for sign in signs):
            self._suspect(writer, entry, signs, "")
        elif raised.count == 1 and not raised.signs and writer.message_lines <= 4:
            # A terminal may have wrapped the line, between words or inside one.
            for glue in (" ", ""):
                joined = raised.text + glue + entry.text.strip()
                if rules := [sign for sign in self._knowledge.signs_in(joined) if sign.rule]:
                    raised.text, raised.signs = _excerpt(joined, rules), rules
                    return

    def _suspect(self, writer: _Writer, entry: Entry, signs: list[Sign], shape: str) -> Suspect | None:
        assert writer.incident
        rules = [sign for sign in signs if sign.rule]
        is_effect = all(sign.rule and sign.rule.is_effect for sign in rules) if rules else not writer.incident.caught
        if self._record.stopping and is_effect and not (self._record.died or self._record.server_error):
            return None  # Workers die untidily when a server is told to stop.
        text = _excerpt(entry.text, rules)
        kept = self._record.add(Suspect(entry.line, text, rules, writer.incident, shape, tuple(writer.frames)))
        if not writer.incident.suspects:
            writer.incident = kept.incident
        self._attention = ATTENTION
        return kept

    def _give_up_all(self) -> None:
        for writer in self._writers.values():
            self._give_up(writer)

    def _give_up(self, writer: _Writer) -> None:
        if writer.headline:
            self._raise(writer, writer.headline)
        if writer.unfinished and not self._record.stopping:
            self._suspect(writer, writer.unfinished, [], "cut-off")
        writer.unfinished = writer.headline = None


def _is_error(entry: Entry) -> bool:
    return entry.level == "error" or (not entry.level and entry.text.startswith(("Error: ", "error: ")))


def _excerpt(text: str, rules: list[Sign]) -> str:
    """The text, or as much as may be kept around the most telling match."""
    text = text.strip()
    if len(text) <= LONGEST_TEXT:
        return text
    telling = min(rules, key=lambda sign: not sign.rule or sign.rule.role != "cause", default=None)
    found = compiled(telling.pattern).search(text) if telling else None
    start = max(found.start() - 100, 0) if found and found.end() > LONGEST_TEXT - 100 else 0
    end = start + LONGEST_TEXT
    return ("..." if start else "") + text[start:end] + ("..." if end < len(text) else "")
