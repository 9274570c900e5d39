"""One CI job's credentials, in a folder that podman, Docker, cosign and the scanners all read."""

import json
from pathlib import Path
from typing import Any

from drydock.errors import HostError
from drydock.oci.registry.credentials import credential_files, docker_home


def write_job_config(folder: Path, host: str, *, auth: str = "", helper: str = "") -> dict[str, str]:
    """Add one registry to the runner's own credentials, and give the variables that point programs at the result.

    podman reads nothing but REGISTRY_AUTH_FILE once that is set, and Docker ignores it. So both get one file, which
    must keep the runner's other registries, or a private base could no longer be pulled.
    """
    config = _read(docker_home() / "config.json")
    config.pop("credsStore", None)  # It would outrank this job's entry, and podman does not know it.
    auths: dict[str, Any] = {}
    helpers: dict[str, str] = {}
    for found in map(_read, reversed(list(credential_files()))):
        own, store = found.get("auths") or {}, found.get("credsStore")
        auths |= own
        helpers = {name: it for name, it in helpers.items() if name not in own}
        helpers |= (dict.fromkeys(own, store) if store else {}) | (found.get("credHelpers") or {})
    config["auths"] = {name: it for name, it in auths.items() if name.partition("/")[0] != host}
    config["credHelpers"] = {name: it for name, it in helpers.items() if name != host}
    if helper:
        config["credHelpers"][host] = helper
    else:
        config["auths"][host] = {"auth": auth}

    path = folder / "config.json"
    path.touch(0o600)
    path.write_text(json.dumps(config))
    for entry in docker_home().glob("*"):  # Its contexts, plugins and certificates.
        if entry.name != path.name:
            (folder / entry.name).symlink_to(entry)
    return {"REGISTRY_AUTH_FILE": str(path), "DOCKER_CONFIG": str(folder)}


def _read(path: Path) -> dict[str, Any]:
    try:
        return dict(json.loads(path.read_bytes().strip() or b"{}"))
    except (FileNotFoundError, NotADirectoryError, PermissionError):
        return {}
    except (ValueError, TypeError):
        raise HostError(f"Can't read the credentials in {path}.", "Repair or remove the file.") from None
