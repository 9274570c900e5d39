"""A smoke result as JUnit XML and as Markdown. What a server said stays text in both."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Self
from xml.etree import ElementTree

from drydock import oci
from drydock.probes.shared.messages import Findings
from drydock.records.evidence import Check, Level, SmokeResult
from drydock.records.measurements import Comparison
from drydock.release.gate.compare.text import markdown as comparison_markdown
from drydock.smoke.start_up import advice
from drydock.util.markdown import escaped

_NOT_XML = re.compile("[^\t\n\r\x20-\ud7ff\ue000-\ufffd\U00010000-\U0010ffff]")
_MARKS = {"pass": "pass", "warn": "**warn**", "fail": "**FAIL**", "skip": "skip"}
METRICS = {
    "ready_seconds": "ready in {:.1f} s",
    "first_token_seconds": "first token in {:.2f} s",
    "tokens_per_second": "{:.1f} tokens/s",
}


def metrics(found: Findings) -> dict[str, float]:
    return {name: round(value, 3) for name, value in found.known().items() if name in METRICS}


@dataclass(frozen=True)
class Report:
    """A run as it is shown, whether of an image or of a server's URL."""

    subject: str
    group: str
    """The same from build to build, so that a CI server can follow one check."""
    level: Level
    checks: Sequence[Check]
    metrics: Mapping[str, float]
    reproduce: str
    digest: str | None = None
    comparison: Comparison | None = None
    start_up: Mapping[str, float] = field(default_factory=dict)

    @classmethod
    def of(cls, result: SmokeResult, reproduce: str, comparison: Comparison | None = None) -> Self:
        name, recipes = result.target or "image", [result.model.recipe] if result.model else []
        subject = " with ".join([f"{name} {oci.short(result.digest)}", *recipes])
        subject += f" on {result.hardware}" if result.hardware else ""
        group = ".".join(["smoke", name, *recipes])
        verdict = result.level, result.checks, result.metrics
        return cls(subject, group, *verdict, reproduce, result.digest, comparison, result.start_up)

    @property
    def first_answer(self) -> list[str]:
        """Where the time went and what to do about it, if there was an answer."""
        stages = ", ".join(f"{name} {seconds:.0f} s" for name, seconds in self.start_up.items())
        took = f"The first answer took {sum(self.start_up.values()):.0f} s: {stages}."
        return [took, *filter(None, [advice(self.start_up, self.checks)])] if stages else []

    @property
    def figures(self) -> str:
        return ", ".join(form.format(self.metrics[key]) for key, form in METRICS.items() if key in self.metrics)


def junit(reports: Sequence[Report]) -> str:
    suites = ElementTree.Element("testsuites", _counts([check for report in reports for check in report.checks]))
    suites.extend([_suite(report) for report in reports])
    ElementTree.indent(suites)
    document = ElementTree.tostring(suites, encoding="unicode")
    return '<?xml version="1.0" encoding="utf-8"?>\n' + _NOT_XML.sub("\ufffd", document) + "\n"


def _counts(checks: Sequence[Check]) -> dict[str, str]:
    statuses = [check.status for check in checks]
    return {
        "tests": str(len(statuses)),
        "failures": str(statuses.count("fail")),
        "errors": "0",
        "skipped": str(statuses.count("skip")),
        "time": f"{sum(check.seconds for check in checks):.3f}",
    }


def _suite(report: Report) -> ElementTree.Element:
    suite = ElementTree.Element("testsuite", _counts(report.checks), name=report.subject)
    properties = ElementTree.SubElement(suite, "properties")
    for name, value in {"digest": report.digest, "level": report.level, **report.metrics}.items():
        if value is not None:
            ElementTree.SubElement(properties, "property", name=name, value=str(value))
    for check in report.checks:
        seconds = f"{check.seconds:.3f}"
        case = ElementTree.SubElement(suite, "testcase", classname=report.group, name=check.name, time=seconds)
        text = "\n".join(filter(None, [check.detail, check.fix]))
        if check.status == "fail":
            failure = ElementTree.SubElement(case, "failure", message=check.detail.partition("\n")[0])
            failure.text = f"{text}\nReproduce: {report.reproduce}"
        elif check.status == "skip":
            ElementTree.SubElement(case, "skipped", message=text)
        else:
            ElementTree.SubElement(case, "system-out").text = f"{check.status}: {text}"
    return suite


def markdown(report: Report) -> str:
    lines = [f"### Smoke: {escaped(report.subject)} is `{report.level}`", ""]
    lines += [f"`{report.digest}`", ""] if report.digest else []
    lines += [report.figures, ""] if report.figures else []
    lines += [*report.first_answer, ""] if report.first_answer else []
    lines += [*comparison_markdown(report.comparison), ""] if report.comparison else []
    lines += ["| Check | Status | Detail |", "|---|---|---|"]
    for check in sorted(report.checks, key=lambda check: check.status != "fail"):
        detail = "\n".join(filter(None, [check.detail, check.fix]))
        lines.append(f"| {escaped(check.name)} | {_MARKS[check.status]} | {escaped(detail)} |")
    if report.level == "failed":
        lines += ["", "Reproduce it with:", "", *(f"    {line}" for line in report.reproduce.splitlines())]
    return "\n".join(lines) + "\n\n"
