from __future__ import annotations

from dataclasses import asdict
from typing import TYPE_CHECKING

from drydock.cli.command import Outcome, command
from drydock.cli.shared_flags import GITHUB_REPO, TARGETS

if TYPE_CHECKING:
    from drydock.workspace import Workspace


@command(
    "ci",
    uses_cache=False,
    target=TARGETS,
    repo=GITHUB_REPO,
    vllm_repo="The git repository that vLLM is to be built from.",
    vllm_ref="Its branch, tag or commit.",
    wheel_run="The id of an earlier run whose wheels to reuse.",
    build_runner="Runner labels, as a comma list. Default: self-hosted,build.",
    smoke_runner="Runner labels, or `none` for no smoke job. Default: self-hosted,{hardware}.",
    timeout_minutes="The limit for each build and smoke job. Default: 360.",
)
def ci_plan(
    ws: Workspace,
    target: str = "",
    repo: str = "",
    vllm_repo: str = "",
    vllm_ref: str = "",
    wheel_run: str = "",
    build_runner: str = "",
    smoke_runner: str = "",
    timeout_minutes: str = "",
) -> Outcome:
    """Check the release workflow's inputs, and list each target's jobs and runners.

    With --json this is the workflow's matrix. Labels may hold {target}, {accelerator} and {hardware}.

        drydock ci-plan --target all --repo ghcr.io/acme/vllm --json
    """
    from drydock import github
    from drydock.cli.terminal import table

    options = github.PlanOptions(repo, vllm_repo, vllm_ref, wheel_run, build_runner, smoke_runner, timeout_minutes)
    plans = github.plan(ws, target, options)
    rows = [(each.target, *map(",".join, (each.build_runner, each.smoke_runner, each.recipes))) for each in plans]
    shown = table(["target", "built on", "smoked on", "recipes"], rows)
    return Outcome({"targets": [asdict(each) for each in plans]}, [shown])
