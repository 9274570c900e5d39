"""Keeps what a probe found in an image, where nothing but the digest bears on it."""

import platform
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from drydock.errors import InputError
from drydock.probes.shared.messages import Findings
from drydock.project.workspace import Workspace
from drydock.records.evidence import Check
from drydock.schema import Model, fingerprint
from drydock.serving.run_probe import Probed, probes_sha256
from drydock.serving.runners import Runner
from drydock.util import disk, files
from drydock.util.redaction import Masked


class _Passed(Model):
    checks: list[Check]
    found: dict[str, Any]
    log: Masked


def probe_once(
    ws: Workspace, runner: Runner, digest: str, question: object, probe: Callable[[], Probed], *, if_kept: str = ""
) -> Probed:
    """`question` holds all that `probe` is given. A failure may be a fluke, and is not kept."""
    key = fingerprint([digest, question, probes_sha256(), runner.flags(), platform.node()])
    path = ws.cache.folder("checked") / key
    with ws.cache.lock(f"checked-{key}"):
        with suppress(InputError):
            passed = files.parse(_Passed, files.read_json(path), path)
            if if_kept:
                ws.report.info(if_kept)
            return Probed(passed.checks, Findings(**passed.found), passed.log)
        probed = probe()
        if all(check.status != "fail" for check in probed.checks):
            passed = _Passed(checks=probed.checks, found=probed.found.known(), log=probed.log)
            disk.write_text(path, passed.model_dump_json())
    return probed
