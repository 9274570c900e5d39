"""Gives each suspect its rule, drops what the server survived, and puts the root cause first."""

import re
from collections.abc import Iterator
from dataclasses import dataclass

from packaging.specifiers import SpecifierSet

from drydock.steps.diagnose.finding import Finding, printable
from drydock.steps.diagnose.record import Incident, Record, Suspect
from drydock.steps.diagnose.rules import PLACEHOLDER, Knowledge, Rule, When, compiled

MOST_FINDINGS = 5

_PRECISION = {"cause": 0, "request": 0, "hint": 1, "broad": 2, "symptom": 4, "wrapper": 5}
_UNKNOWN = 3
# Code raises and handles these as a matter of course, so what follows one in a chain says more.
_CONTROL_FLOW = re.compile(r"(?:KeyError|StopIteration|StopAsyncIteration|_?queue\.Empty)\b")
_INSTALLED = re.compile(r"(?:site|dist)-packages/([\w-]+)")


@dataclass(frozen=True)
class _Match:
    suspect: Suspect
    rule: Rule
    pattern: str
    position: int

    @property
    def precision(self) -> int:
        return _UNKNOWN if self.rule.shape == "exception" and not self.rule.when.count else _PRECISION[self.rule.role]


def rank(record: Record, knowledge: Knowledge) -> list[Finding]:
    matches = list(_matches(record, knowledge))
    order = {rule.id: index for index, rule in enumerate(knowledge.rules)}
    failed = record.server_error or any(
        match.suspect.incident.fatal and not match.suspect.incident.tolerated for match in matches
    )

    def standing(match: _Match) -> tuple[bool, int, int, int]:
        incident = match.suspect.incident
        survived = (incident.outlived or incident.answered) and not incident.fatal
        if match.rule.is_effect:
            # A bare "see the cause above" says less than any error, even one that was survived.
            return incident.restarted, 1 if match.rule.role == "symptom" else 3, order[match.rule.id], match.position
        return incident.restarted, 2 if survived or match.rule.role == "request" else 0, 0, match.position

    roots = sorted(_roots([match for match in matches if _counts(match, record, failed)]), key=standing)
    chosen = [*roots[:1], *(match for match in roots[1:] if not match.rule.is_effect)]
    findings: dict[str, Finding] = {}
    for match in chosen:
        for each in [*_explanations(match, matches), match]:
            findings.setdefault(each.rule.id, _finding(each))
    return list(findings.values())[:MOST_FINDINGS]


def _matches(record: Record, knowledge: Knowledge) -> Iterator[_Match]:
    for position, suspect in enumerate(record.suspects.values()):
        offered = [(sign.rule, sign.pattern) for sign in suspect.signs if sign.rule]
        offered += [(rule, "") for rule in knowledge.rules if rule.shape == suspect.shape]
        options = [_Match(suspect, *offer, position) for offer in offered if _holds(offer[0].when, suspect, record)]
        if options:
            # A wrapper is an exception too, but is known for what it is.
            yield min(options, key=lambda match: (match.precision == _UNKNOWN, match.precision, -match.rule.when.count))


def _holds(when: When, suspect: Suspect, record: Record) -> bool:
    if not when.count:
        return True
    frames = "\n".join(f"{file} in {function}" for file, _, function in suspect.frames)
    return bool(
        when.platform in (None, record.platform)
        and (not when.version or not record.version or record.version in SpecifierSet(when.version))
        and (not when.frames or compiled(when.frames).search(frames))
        and (not when.model or compiled(when.model).search("\n".join([*record.models, frames]).lower()))
    )


def _counts(match: _Match, record: Record, failed: bool) -> bool:
    incident, rule = match.suspect.incident, match.rule
    if rule.repeats:
        return match.suspect.count >= rule.repeats and not incident.answered and incident.serving == record.serving
    if incident.tolerated or rule.role == "hint":
        return False
    if incident.fatal:
        return True
    if rule.role == "request":
        return not record.served
    if rule.role == "cause" or record.server_error:
        return True
    return not incident.answered and (failed or not (incident.outlived and incident.caught))


def _roots(matches: list[_Match]) -> Iterator[_Match]:
    """The most telling link of each chain. Among equals, that is the innermost."""
    chains: dict[Incident, list[_Match]] = {}
    for match in matches:
        chains.setdefault(match.suspect.incident, []).append(match)
    for chain in chains.values():
        yield min(chain, key=lambda match: (match.precision, bool(_CONTROL_FLOW.match(match.suspect.text))))


def _explanations(match: _Match, matches: list[_Match]) -> list[_Match]:
    found = (other for name in match.rule.explained_by for other in matches if other.rule.id == name)
    return [other for other in found if not other.suspect.incident.restarted or other.rule.role == "hint"][:1]


def _finding(match: _Match) -> Finding:
    suspect, rule = match.suspect, match.rule
    words = {"frame": "a place that the log does not show", "package": "the package that needs it"}
    for file, line, function in suspect.frames:
        installed = _INSTALLED.search(file)
        words["frame"] = f"{function} ({file[installed.start(1) if installed else 0 :]}:{line})"
        if installed:
            words["package"] = installed[1]
    if match.pattern and (found := compiled(match.pattern).search(suspect.text)):
        words |= {name: text for name, text in found.groupdict().items() if text}

    def fill(template: str) -> str:
        return PLACEHOLDER.sub(lambda name: printable(words.get(name[1], "...")), template)

    evidence = printable(suspect.text)
    return Finding(
        rule.id, suspect.line, evidence, fill(rule.cause), fill(rule.fix), rule.environment, rule.likely, suspect.count
    )
