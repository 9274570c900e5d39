"""Looks for secrets in an image's settings and layers, on the host, so that it can be asked before an upload.

A file that a later layer deletes is still in its own layer, and anyone who can pull the image can read it.
"""

import re
import shutil
from collections.abc import Iterable, Sequence

from drydock import oci
from drydock.engine import transfer
from drydock.errors import CheckError, HostError
from drydock.images import layer_notes
from drydock.images.layer_notes import Notes
from drydock.oci.store import Store
from drydock.probes.shared import secret_files, secret_rules
from drydock.probes.shared.installed import listed
from drydock.project.workspace import Workspace

FIX = "Revoke it. Then build again without it, passing secrets as build mounts or at run time."

# Tests and manuals hold example keys.
_EXAMPLES = re.compile(r"/(tests?|testdata|examples?|docs?)/|^/(usr(/local)?|opt/[^/]+)/(share|include|s?bin|libexec)/")
# An SSH server makes its own key as it is installed, and a sample configuration shows a password in a URL.
_ALSO_IN_PACKAGES = ("a private key", "a password in a URL")


def require_no_secrets(ws: Workspace, image: oci.Image) -> None:
    """Call this before any part of an image is uploaded."""
    config = image.config.get("config") or {}
    history = [step.get("created_by", "") for step in image.config.get("history") or []]
    _refuse(in_settings(config, history) + in_files(in_store(ws, image), homes(config)))


def require_none_in_layer(store: Store, layer: oci.Blob, home_folders: Sequence[str]) -> None:
    """For a layer that is uploaded before its image is whole."""
    _refuse(in_files([layer_notes.of_layer(store, layer)], home_folders))


def homes(config: oci.Json) -> list[str]:
    env = _variables(config)
    return ["/root", "/home", *(env[name] for name in ("HOME", "HF_HOME") if env.get(name))]


def in_settings(config: oci.Json, history: Sequence[str]) -> list[str]:
    """`config` is the run configuration. A finding says what and where, and never quotes the secret."""
    texts = {f"the variable {name}": f"{name}={value}" for name, value in _variables(config).items()}
    texts |= {f"the label {name}": value for name, value in (config.get("Labels") or {}).items()}
    texts["the command"] = " ".join([*(config.get("Entrypoint") or []), *(config.get("Cmd") or [])])
    texts["the history"] = "\n".join(history)
    return [f"{kind} in {place}" for place, text in texts.items() for kind in secret_rules.secrets_in_command(text)]


def in_files(layers: Iterable[Notes], home_folders: Sequence[str]) -> list[str]:
    layers = list(layers)
    deleted = tuple(f"{path}/" for layer in layers for path in layer.deleted)
    # A user with no home gets the root folder, where only its dot files are its own.
    personal = tuple(f"{folder}/" if (folder := home.rstrip("/")) else "/." for home in home_folders)
    found = []
    for kind, path in (secret for layer in layers for secret in layer.secrets):
        is_gone, is_personal = f"{path}/".startswith(deleted), path.startswith(personal)
        telling = is_gone or kind not in _ALSO_IN_PACKAGES or secret_files.is_for_credentials(path)
        if is_personal or (telling and not _EXAMPLES.search(path)):
            found.append(f"{kind} in {path}" + " (which a later layer only hides)" * is_gone)
    return list(dict.fromkeys(found))


def in_store(ws: Workspace, image: oci.Image) -> list[Notes]:
    """Of the layers that are on this host."""
    with ws.report.task("Looking for secrets"):
        return layer_notes.of_layers(ws.store, [layer for layer in image.layers if ws.store.blobs.has(layer.digest)])


def in_engine(ws: Workspace, reference: str) -> list[Notes] | None:
    """Of an image that only this host's engine holds. None if it has none by that name."""
    try:
        # Docker's daemon may be in reach without its program.
        copy = ws.engine.inspect(reference) if not ws.engine.remote and shutil.which(ws.engine.program) else None
    except HostError:
        return None
    if not copy:
        return None
    if not (notes := layer_notes.recall(ws.store, copy.id)):
        notes = Notes()
        with ws.report.task("Looking for secrets"):
            transfer.read_layers(ws.engine, copy.id, notes.add_tar)
        layer_notes.remember(ws.store, copy.id, notes)
    return [notes]


def _variables(config: oci.Json) -> dict[str, str]:
    return dict(entry.partition("=")[::2] for entry in config.get("Env") or [])


def _refuse(found: Sequence[str]) -> None:
    if found:
        raise CheckError(f"The image holds {listed(found)}, so it is not uploaded.", FIX)
