from __future__ import annotations

from typing import TYPE_CHECKING

from drydock.cli.command import Outcome, command
from drydock.cli.shared_flags import GITHUB_REPO

if TYPE_CHECKING:
    from drydock.workspace import Workspace


@command("ci", uses_cache=False, repo=GITHUB_REPO)
def ci_login(ws: Workspace, repo: str = "") -> Outcome:
    """Log a GitHub Actions job in to a registry, with REGISTRY_USERNAME and REGISTRY_PASSWORD.

    The login lasts as long as the job, and needs no engine. With no password, the runner's own logins apply.

        drydock ci-login --repo ghcr.io/acme/vllm
    """
    from drydock import github

    stored = github.log_in(ws.settings, repo)
    text = "Stored the login for this job." if stored else "No password was given, so the runner's own logins apply."
    return Outcome({"stored": bool(stored)}, [text])
