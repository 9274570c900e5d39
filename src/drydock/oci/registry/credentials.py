"""What `docker login` and `podman login` stored, and the certificates in their `certs.d` folders."""

import base64
import json
import os
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from drydock.errors import HostError
from drydock.oci.reference import DOCKER_HUB, DOCKER_HUB_ALIASES, Repository
from drydock.util import process

IDENTITY_TOKEN = "<token>"
"""The user name which says that the secret is an OAuth2 refresh token."""

_DOCKER_HUB_KEY = "https://index.docker.io/v1/"
_HELPER_SECONDS = 60


@dataclass(frozen=True)
class Credentials:
    username: str
    secret: str = field(repr=False)
    source: Path

    @property
    def basic(self) -> str:
        return "Basic " + base64.b64encode(f"{self.username}:{self.secret}".encode()).decode()


def find_credentials(repository: Repository) -> Credentials | None:
    """The first credentials for this repository, in the order of containers-auth.json(5)."""
    for path in credential_files():
        try:
            found = _credentials_in(json.loads(path.read_bytes().strip() or b"{}"), repository, path)
        except (FileNotFoundError, NotADirectoryError, PermissionError):
            continue
        except (ValueError, TypeError, AttributeError, KeyError):
            # The cause stays out of the message, since it may quote the file.
            fix = "Repair or remove the file, and log in again."
            raise HostError(f"Can't read the credentials for {repository.host} from {path}.", fix) from None
        if found:
            return found
    return None


def certificate_files(host: str) -> list[Path]:
    """What podman and Docker keep for a registry in `certs.d`."""
    roots = (_config_home() / "containers", docker_home(), Path("/etc/containers"), Path("/etc/docker"))
    folders = [folder for root in roots if os.access(folder := root / "certs.d" / host, os.R_OK)]
    return [file for folder in folders for file in sorted(folder.iterdir())]


def _config_home() -> Path:
    return Path(os.environ.get("XDG_CONFIG_HOME") or Path.home() / ".config")


def docker_home() -> Path:
    return Path(os.environ.get("DOCKER_CONFIG") or Path.home() / ".docker")


def credential_files() -> Iterator[Path]:
    if chosen := os.environ.get("REGISTRY_AUTH_FILE"):
        yield Path(chosen)
    elif runtime := os.environ.get("XDG_RUNTIME_DIR"):
        yield Path(runtime, "containers", "auth.json")
    else:
        yield Path(f"/run/containers/{os.getuid()}/auth.json")
    yield _config_home() / "containers" / "auth.json"
    yield docker_home() / "config.json"


def _credentials_in(config: dict[str, Any], repository: Repository, path: Path) -> Credentials | None:
    helpers = {_scope(key): name for key, name in (config.get("credHelpers") or {}).items()}
    helper = helpers.get(repository.host) or config.get("credsStore")
    if helper and (found := _ask_helper(helper, repository.host, path)):
        return found
    entries = {_scope(key): entry for key, entry in (config.get("auths") or {}).items()}
    scope = str(repository)
    while scope:  # podman can log in to one namespace of a registry. The narrowest wins.
        entry = entries.get(scope) or {}
        if token := entry.get("identitytoken"):
            return Credentials(IDENTITY_TOKEN, token, path)
        if entry.get("auth"):
            username, secret = base64.b64decode(entry["auth"]).decode().split(":", 1)
            return Credentials(username, secret, path)
        if entry.get("username") and entry.get("password"):
            return Credentials(entry["username"], entry["password"], path)
        scope = scope.rpartition("/")[0]
    return None


def _scope(key: str) -> str:
    """Older files have URLs for keys, whose path is the API's and not a namespace."""
    if "://" in key:
        key = key.partition("://")[2].partition("/")[0]
    return DOCKER_HUB if key in DOCKER_HUB_ALIASES else key.rstrip("/")


def _ask_helper(name: str, host: str, path: Path) -> Credentials | None:
    program = process.require(f"docker-credential-{name}", f"{path} names it. Install it, or remove that entry.")
    server = _DOCKER_HUB_KEY if host == DOCKER_HUB else host
    done = process.run([program, "get"], stdin=server, timeout=_HELPER_SECONDS, check=False)
    if done.returncode:
        if "credentials not found" in done.stdout + done.stderr:
            return None
        raise process.failure(done)
    answer = json.loads(done.stdout)
    return Credentials(answer["Username"], answer["Secret"], path) if answer["Secret"] else None
