"""A CI job's login and outputs."""

import base64
import json
import os
import re
import secrets
import shlex
import tempfile
from pathlib import Path

from drydock.errors import InputError
from drydock.oci.reference import Repository
from drydock.oci.registry import Remote
from drydock.oci.registry.job_credentials import write_job_config
from drydock.oci.registry.known import known_registry
from drydock.project.workspace import Workspace
from drydock.settings import Settings
from drydock.workflows.ci import oidc


def log_in(settings: Settings, repo: str, exports: Path | None = None) -> Path | None:
    """Store credentials for this job alone. `docker login` needs Docker, and shares its file with other jobs."""
    repository, auth, helper = chosen_repository(settings, repo), "", ""
    if password := os.environ.get("REGISTRY_PASSWORD"):
        auth = base64.b64encode(f"{_variable('REGISTRY_USERNAME')}:{password}".encode()).decode()
    elif not (os.environ.get("REGISTRY_OIDC") and (helper := known_registry(repository).credential_helper)):
        return None
    # The runner empties this folder when the job ends.
    folder = Path(tempfile.mkdtemp(prefix="registry-", dir=exports.parent if exports else _variable("RUNNER_TEMP")))
    # A helper turns a cloud identity into a password, and into a new one when that expires.
    variables = write_job_config(folder, repository.host, auth=auth, helper=helper and oidc.helper_in(folder, helper))
    if helper:
        variables["PATH"] = f"{folder}:{os.environ['PATH']}"
        variables["AWS_ECR_CACHE_DIR"] = str(folder)  # Or ecr-login would leave its password in the runner's home.
    if exports:
        with exports.open("a", encoding="utf-8") as file:
            file.writelines(f"export {name}={shlex.quote(value)}\n" for name, value in variables.items())
    else:
        _append("GITHUB_ENV", {name: value for name, value in variables.items() if name != "PATH"})
        if helper:
            with Path(_variable("GITHUB_PATH")).open("a", encoding="utf-8") as file:
                file.write(f"{folder}\n")
    os.environ.update(variables)
    return Path(variables["REGISTRY_AUTH_FILE"])


def require_push(ws: Workspace, repo: str) -> Repository:
    with Remote(chosen_repository(ws.settings, repo), ws.settings, ws.report, write=True) as remote:
        remote.require_push()
    return remote.repository


def set_outputs(text: str) -> dict[str, str]:
    """Each key of a command's JSON becomes an output of the step. What is not a string stays JSON."""
    try:
        data = json.loads(text)
    except (ValueError, RecursionError):
        data = None
    if not isinstance(data, dict) or not all(re.fullmatch(r"[A-Za-z_][A-Za-z0-9_-]*", key) for key in data):
        raise InputError("The input is not a command's JSON.", "Use it as in: drydock push --json | drydock ci-output")
    outputs = {key: value if isinstance(value, str) else json.dumps(value) for key, value in data.items()}
    _append("GITHUB_OUTPUT", outputs)
    return outputs


def chosen_repository(settings: Settings, flag: str) -> Repository:
    # GitHub allows capitals in a repository's name, and registries don't.
    return Repository.parse(flag or settings.repo or f"ghcr.io/{_variable('GITHUB_REPOSITORY').lower()}")


def _variable(name: str) -> str:
    if not (value := os.environ.get(name)):
        raise InputError(f"{name} is not set.", "This command is for a step of a GitHub Actions job.")
    return value


def _append(variable: str, values: dict[str, str]) -> None:
    # No value can guess the delimiter, so none can end early and set another.
    end = secrets.token_hex(16)
    with Path(_variable(variable)).open("a", encoding="utf-8") as file:
        file.writelines(f"{name}<<{end}\n{value}\n{end}\n" for name, value in values.items())
