"""A credential helper that gives a cloud's own helper the registry's identity, and nothing else in the job gets it.

An identity in the job's environment would replace the one with which `kubectl` reaches the cluster, and AWS's would
end after an hour. As a program: HELPER IDENTITY, and then the helper's own arguments.
"""

import os
import shlex
import subprocess
import sys
import tempfile
from pathlib import Path

import httpx2

from drydock.util import process, tls

_IDENTITIES = {"ecr-login": "REGISTRY_AWS_ROLE", "gcloud": "REGISTRY_GOOGLE_CREDENTIALS"}
_OUTRANKING = ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_SESSION_TOKEN", "AWS_PROFILE")


def helper_in(folder: Path, helper: str) -> str:
    """The name of the helper to use, with `folder` on PATH. With no identity of its own, it has the job's."""
    process.require(f"docker-credential-{helper}", "Logging in through OIDC needs it. Install it on this runner.")
    if not (identity := os.environ.get(_IDENTITIES[helper])):
        return helper
    script = folder / f"docker-credential-drydock-{helper}"
    script.write_text(f'#!/bin/sh\nexec {shlex.join([sys.executable, "-I", "-m", __name__, helper, identity])} "$@"\n')
    script.chmod(0o700)
    return f"drydock-{helper}"


def _as_role(role: str, token_file: Path) -> dict[str, str]:
    audience = "sts.amazonaws.com.cn" if role.startswith("arn:aws-cn:") else "sts.amazonaws.com"
    url = httpx2.URL(os.environ["ACTIONS_ID_TOKEN_REQUEST_URL"]).copy_merge_params({"audience": audience})
    headers = {"Authorization": f"Bearer {os.environ['ACTIONS_ID_TOKEN_REQUEST_TOKEN']}"}
    answer = httpx2.get(url, headers=headers, verify=tls.context(), timeout=30)
    token_file.write_text(answer.raise_for_status().json()["value"])
    own = {name: value for name, value in os.environ.items() if name not in _OUTRANKING}
    return own | {"AWS_ROLE_ARN": role, "AWS_WEB_IDENTITY_TOKEN_FILE": str(token_file), "AWS_ECR_DISABLE_CACHE": "1"}


def _main(helper: str, identity: str, *arguments: str) -> int:
    with tempfile.TemporaryDirectory() as folder:
        env = dict(os.environ, CLOUDSDK_AUTH_CREDENTIAL_FILE_OVERRIDE=identity)
        try:
            env = _as_role(identity, Path(folder, "token")) if helper == "ecr-login" else env
        except (KeyError, ValueError, httpx2.HTTPError) as error:
            raise SystemExit(f"GitHub gave no OIDC token. The job needs `id-token: write`. {error!r}") from None
        return subprocess.call([f"docker-credential-{helper}", *arguments], env=env)


if __name__ == "__main__":
    sys.exit(_main(*sys.argv[1:]))
