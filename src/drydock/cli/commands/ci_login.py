from __future__ import annotations

from typing import TYPE_CHECKING

from drydock.cli.command import Outcome, command
from drydock.cli.shared_flags import GITHUB_REPO

if TYPE_CHECKING:
    from drydock.project.workspace import Workspace


@command(
    "ci",
    uses_cache=False,
    repo=GITHUB_REPO,
    check="Also prove that the job may push to the repository.",
    exports="Outside GitHub, add the variables to this shell script. The login is stored beside it.",
)
def ci_login(ws: Workspace, repo: str = "", check: bool = False, exports: str = "") -> Outcome:
    """Log a CI job in to a registry, with REGISTRY_USERNAME and REGISTRY_PASSWORD.

    The login lasts as long as the job, and needs no engine. With no password, REGISTRY_OIDC makes it use the
    credential helper of ECR or Google, as REGISTRY_AWS_ROLE or with the file REGISTRY_GOOGLE_CREDENTIALS if that is
    set. With neither a password nor OIDC, the runner's own logins apply.

        drydock ci-login --repo ghcr.io/acme/vllm --check
    """
    from drydock.settings import user_path
    from drydock.workflows.ci import job

    stored = job.log_in(ws.settings, repo, user_path(exports).absolute() if exports else None)
    text = "Stored the login for this job." if stored else "No password was given, so the runner's own logins apply."
    proof = [f"The job may push to {job.require_push(ws, repo)}."] if check else []
    return Outcome({"stored": bool(stored)}, [text, *proof])
