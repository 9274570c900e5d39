from __future__ import annotations

import os
from pathlib import Path
from typing import TYPE_CHECKING

from drydock.cli.command import Outcome, command, fail
from drydock.cli.shared_flags import RunnerFlags, ServerFlags

if TYPE_CHECKING:
    from drydock.smoke.run import SmokeRun
    from drydock.workspace import Workspace


@command(
    "run",
    require_hardware="Exit with 3 where the devices are missing, instead of skipping the live cases.",
    only="Run just these checks, as a comma list. The result is not recorded.",
    baseline="Compare with this image, or this smoke result's file. Default: the target's current release.",
    repo="The repository of the target's releases (DRYDOCK_REPO). Default: the image's own.",
    junit="Write JUnit XML to this file.",
    logs="The folder for the logs. Default: one under manifests/logs.",
    attach="Attach the result to the image in its registry.",
    key="The cosign key that signs an attached result (DRYDOCK_KEY).",
    keyless="Sign an attached result with the CI run's identity (DRYDOCK_KEYLESS).",
)
def smoke(
    ws: Workspace,
    server: ServerFlags,
    where: RunnerFlags,
    require_hardware: bool = False,
    only: str = "",
    baseline: str = "",
    repo: str = "",
    junit: str = "",
    logs: str = "",
    attach: bool = False,
    key: str = "",
    keyless: bool = False,
) -> Outcome:
    """Test an image, and record the result under its digest.

    The level is `checked` when all that needs no accelerator passed, and `served` when a real model also
    answered correctly on the target's hardware. A failed check exits with 1. A fault of this host exits
    with 3 and is not recorded. Drift, accuracy and speed are measured and compared with the current
    release. It is `promote` that refuses an image for them.

        drydock smoke --image cuda-a100 --model smollm2
        drydock smoke --image vllm/vllm-openai:v0.19.1 --target cuda-a100
    """
    from drydock.settings import user_path
    from drydock.smoke import reports
    from drydock.smoke.run import SmokeOptions, run_smoke
    from drydock.util import disk

    options = SmokeOptions(
        model=server.model,
        target=server.target,
        gpus=server.gpus,
        require_hardware=require_hardware,
        force=server.force,
        only=frozenset(name.strip() for name in only.split(",") if name.strip()),
        logs=user_path(logs).absolute() if logs else None,
        attach=attach,
        key=key,
        keyless=keyless,
        baseline=baseline,
        repo=repo,
        vllm_args=server.vllm_args,
    )
    if junit:
        user_path(junit).unlink(missing_ok=True)  # An earlier run's report must not outlive a run that ends early.
    run = run_smoke(ws, server.image, options, where.runner(ws))
    if junit:
        disk.write_text(user_path(junit), reports.junit(run.result, run.reproduce))
    if summary := os.environ.get("GITHUB_STEP_SUMMARY"):
        with Path(summary).open("a", encoding="utf-8") as file:
            file.write(reports.markdown(run.result, run.reproduce, run.comparison))
    more = {"recorded": not run.not_evidence, "logs": str(run.logs), "reproduce": run.reproduce}
    more["comparison"] = run.comparison and run.comparison.model_dump(mode="json")
    status = int(run.result.level == "failed")
    if attach:
        more["attached"] = not run.not_evidence and not run.attach_error
    if error := run.attach_error:
        error.message = f"The result is kept here, but was not attached: {error.message}"
        failure = fail(error)
        more, status = more | failure.data, status or failure.exit_code
    return Outcome(run.result.model_dump(mode="json") | more, _show(run), status)


def _show(run: SmokeRun) -> list[object]:
    from drydock.cli.comparison import comparison_lines
    from drydock.cli.terminal import table
    from drydock.smoke.reports import metrics_of, subject_of

    result = run.result
    rows = [(check.name, check.status, check.detail.partition("\n")[0]) for check in result.checks]
    shown: list[object] = [table(["check", "status", "detail"], rows)]
    for status in ("warn", "fail"):
        for check in result.checks:
            if check.status == status and (status == "fail" or check.fix or "\n" in check.detail):
                shown += ["", f"{status}: {check.name}", check.detail]
                shown += [f"Fix: {check.fix}"] if check.fix else []
    shown += [f"{check.detail} {check.fix}" for check in result.checks if check.status == "skip" and check.fix]
    shown += comparison_lines(run.comparison) if run.comparison else []
    figures = metrics_of(result)
    shown += ["", f"{result.level}: {subject_of(result)}" + (f" ({figures})" if figures else "")]
    if run.not_evidence:
        shown.append(f"Not recorded as evidence: {run.not_evidence}.")
    if result.level == "failed":
        shown += [f"Logs: {run.logs}", f"Reproduce: {run.reproduce}"]
    return shown
