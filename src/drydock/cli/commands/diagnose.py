"""`diagnose`: the root cause in a log, and its fix."""

from __future__ import annotations

import sys
from dataclasses import asdict
from typing import TYPE_CHECKING

from drydock.cli.command import Outcome, command
from drydock.errors import InputError

if TYPE_CHECKING:
    from drydock.workspace import Workspace


@command(
    "inspect",
    uses_cache=False,
    log="A log file, plain or gzipped. `-` reads standard input.",
    container="The name or id of a container, running or stopped.",
)
def diagnose(ws: Workspace, log: str = "", container: str = "") -> Outcome:
    """Find why vLLM failed: the root cause, the line that shows it, and a fix.

    Reads a log of any size, as Docker, podman, compose, kubectl, Ray or journald wrote it, or as someone pasted it.
    Exits with 1 if it finds a fault, and with 0 if it finds none.

        drydock diagnose --log server.log
        kubectl logs --previous POD | drydock diagnose --log -
        drydock diagnose --container vllm
    """
    from drydock.diagnose import diagnose_container, diagnose_file, diagnose_stream
    from drydock.settings import user_path

    if bool(log) == bool(container):
        raise InputError("Name one thing to diagnose.", "Give --log FILE, --log - or --container NAME.")
    if container:
        findings = diagnose_container(ws.engine.container(container))
    elif log == "-":
        if sys.stdin.isatty():
            ws.report.info("Paste the log, then press Ctrl-D.")
        findings = diagnose_stream(sys.stdin.buffer)
    else:
        findings = diagnose_file(user_path(log), allow_empty=False)
    told = [f"{'Also' if index else 'Root cause'}: {finding.describe()}" for index, finding in enumerate(findings)]
    show = "\n\n".join(told) or "No fault found in this log."
    return Outcome({"findings": [asdict(finding) for finding in findings]}, [show], exit_code=int(bool(findings)))
