"""Reads what is installed in an image from its layers, so it needs no engine and trusts no lock."""

import json
import posixpath
import re
import tarfile
from collections.abc import Callable
from email.parser import HeaderParser
from pathlib import Path

from packaging.utils import canonicalize_name

from drydock import oci
from drydock.oci.store import Store
from drydock.project.build_info import Inventory
from drydock.util import disk

Facts = dict[str, dict[str, dict[str, str]] | None]
"""For each path of a layer that matters: versions by kind and name, or None where the layer deletes it."""


def _distribution(text: str) -> dict[str, str]:
    fields = HeaderParser().parsestr(text)
    return {canonicalize_name(fields["Name"]): fields["Version"]} if fields["Name"] and fields["Version"] else {}


def _dpkg(text: str) -> dict[str, str]:
    entries = (HeaderParser().parsestr(entry) for entry in text.split("\n\n"))
    return {e["Package"]: e["Version"] for e in entries if (e["Status"] or "").endswith(" installed")}


def _rpm(text: str) -> dict[str, str]:
    """rpm lists the signing keys that it knows as packages too."""
    return dict(line.partition(" ")[::2] for line in text.splitlines() if not line.startswith("gpg-pubkey "))


def _conda(text: str) -> dict[str, str]:
    record = json.loads(text)
    return {record["name"]: record["version"]}


def _assigned(variable: str) -> Callable[[str], dict[str, str]]:
    pattern = re.compile(rf"""^{variable} ?= ?["'](.*)["']""", re.MULTILINE)
    return lambda text: {"": found[1]} if (found := pattern.search(text)) else {}


_SITE = r"/opt/python/lib/python[\d.]+/site-packages"
_READERS = [
    ("packages", re.compile(rf"{_SITE}/[^/]+\.dist-info/METADATA"), _distribution),
    ("deep_gemm", re.compile(rf"{_SITE}/vllm/third_party/deep_gemm/__init__\.py"), _assigned("__version__")),
    ("os_packages", re.compile(r"/var/lib/dpkg/status"), _dpkg),
    ("rpms", re.compile(r"/opt/drydock/rpms\.txt"), _rpm),
    ("os", re.compile(r"/(usr/lib|etc)/os-release"), _assigned("PRETTY_NAME")),
    ("toolchain", re.compile(r"/opt/[^/]+/conda-meta/[^/]+\.json"), _conda),
]


def matters(path: str) -> bool:
    return any(pattern.fullmatch(path) for _, pattern, _ in _READERS)


def note(facts: Facts, path: str, content: bytes) -> None:
    text = content.decode(errors="replace")
    facts[path] = {kind: read(text) for kind, pattern, read in _READERS if pattern.fullmatch(path)}


def remember(store: Store, digest: str, facts: Facts) -> None:
    disk.write_text(_record(store, digest), json.dumps(facts))


def read(store: Store, image: oci.Image) -> Inventory:
    merged: Facts = {}
    for layer in image.layers:
        facts = _facts(store, layer.digest)
        for gone in (path for path, fact in facts.items() if fact is None):
            merged = {path: fact for path, fact in merged.items() if not f"{path}/".startswith(f"{gone}/")}
        merged |= facts
    found: dict[str, dict[str, str]] = {kind: {} for kind, _, _ in _READERS}
    for fact in filter(None, merged.values()):
        for kind, versions in fact.items():
            found[kind] |= versions
    return Inventory(
        python=found["toolchain"].get("python", "unknown"),
        os=found["os"].get("", "unknown"),
        deep_gemm=found["packages"].get("deep-gemm") or found["deep_gemm"].get(""),
        os_packages=dict(sorted((found["rpms"] or found["os_packages"]).items())),
        os_package_type="rpm" if found["rpms"] else "deb",
        toolchain=dict(sorted(found["toolchain"].items())),
        packages=dict(sorted(found["packages"].items())),
    )


def _record(store: Store, digest: str) -> Path:
    return store.cache.folder("facts") / digest.removeprefix("sha256:")


def _facts(store: Store, digest: str) -> Facts:
    try:
        return dict(json.loads(_record(store, digest).read_text()))
    except (FileNotFoundError, ValueError):
        facts: Facts = {}
    with store.open_layer(digest) as stream, tarfile.open(fileobj=stream, mode="r|", bufsize=1 << 16) as tar:
        for member in tar:
            path = posixpath.normpath(f"/{member.name.lstrip('/')}")
            folder, name = posixpath.split(path)
            if name.startswith(".wh."):
                facts[folder if name == ".wh..wh..opq" else posixpath.join(folder, name.removeprefix(".wh."))] = None
            elif member.isfile() and matters(path) and (file := tar.extractfile(member)):
                note(facts, path, file.read())
    remember(store, digest, facts)
    return facts
