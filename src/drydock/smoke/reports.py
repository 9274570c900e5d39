"""A smoke result as JUnit XML and as Markdown. What a server said stays text in both."""

import re
from xml.etree import ElementTree

from drydock import oci
from drydock.compare.text import markdown as comparison_markdown
from drydock.project.evidence import SmokeResult
from drydock.project.measurements import Comparison
from drydock.util.markdown import escaped

_NOT_XML = re.compile("[^\t\n\r\x20-\ud7ff\ue000-\ufffd\U00010000-\U0010ffff]")
_MARKS = {"pass": "pass", "warn": "**warn**", "fail": "**FAIL**", "skip": "skip"}
METRICS = {
    "ready_seconds": "ready in {:.1f} s",
    "first_token_seconds": "first token in {:.2f} s",
    "tokens_per_second": "{:.1f} tokens/s",
}


def subject_of(result: SmokeResult) -> str:
    name = f"{result.target or 'image'} {oci.short(result.digest)}"
    model = f" with {result.model.recipe}" if result.model else ""
    return name + model + (f" on {result.hardware}" if result.hardware else "")


def metrics_of(result: SmokeResult) -> str:
    return ", ".join(form.format(result.metrics[key]) for key, form in METRICS.items() if key in result.metrics)


def junit(result: SmokeResult, reproduce: str) -> str:
    statuses = [check.status for check in result.checks]
    counts = {
        "tests": str(len(statuses)),
        "failures": str(statuses.count("fail")),
        "errors": "0",
        "skipped": str(statuses.count("skip")),
        "time": f"{sum(check.seconds for check in result.checks):.3f}",
    }
    suites = ElementTree.Element("testsuites", counts)
    suite = ElementTree.SubElement(suites, "testsuite", counts, name=subject_of(result))
    properties = ElementTree.SubElement(suite, "properties")
    for name, value in {"digest": result.digest, "level": result.level, **result.metrics}.items():
        ElementTree.SubElement(properties, "property", name=name, value=str(value))
    # With no digest in it, a CI server can follow one check from build to build.
    group = ".".join(["smoke", result.target or "image", *([result.model.recipe] if result.model else [])])
    for check in result.checks:
        case = ElementTree.SubElement(suite, "testcase", classname=group, name=check.name, time=f"{check.seconds:.3f}")
        text = "\n".join(filter(None, [check.detail, check.fix]))
        if check.status == "fail":
            failure = ElementTree.SubElement(case, "failure", message=check.detail.partition("\n")[0])
            failure.text = f"{text}\nReproduce: {reproduce}"
        elif check.status == "skip":
            ElementTree.SubElement(case, "skipped", message=text)
        else:
            ElementTree.SubElement(case, "system-out").text = f"{check.status}: {text}"
    ElementTree.indent(suites)
    document = ElementTree.tostring(suites, encoding="unicode")
    return '<?xml version="1.0" encoding="utf-8"?>\n' + _NOT_XML.sub("\ufffd", document) + "\n"


def markdown(result: SmokeResult, reproduce: str, comparison: Comparison | None = None) -> str:
    lines = [f"### Smoke: {escaped(subject_of(result))} is `{result.level}`", "", f"`{result.digest}`", ""]
    if metrics := metrics_of(result):
        lines += [metrics, ""]
    lines += [*comparison_markdown(comparison), ""] if comparison else []
    lines += ["| Check | Status | Detail |", "|---|---|---|"]
    for check in sorted(result.checks, key=lambda check: check.status != "fail"):
        detail = "\n".join(filter(None, [check.detail, check.fix]))
        lines.append(f"| {escaped(check.name)} | {_MARKS[check.status]} | {escaped(detail)} |")
    if result.level == "failed":
        lines += ["", "Reproduce it with:", "", *(f"    {line}" for line in reproduce.splitlines())]
    return "\n".join(lines) + "\n\n"
