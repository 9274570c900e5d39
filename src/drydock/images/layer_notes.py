"""What a layer holds of packages and secrets. It is read once for both, and the notes are kept."""

import json
import posixpath
import tarfile
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict, dataclass, field
from functools import partial
from pathlib import Path
from typing import IO

from drydock import oci
from drydock.images import facts
from drydock.images.facts import Fact
from drydock.oci.store import Store
from drydock.probes.shared import secret_files, secret_rules
from drydock.schema import fingerprint
from drydock.util import disk
from drydock.util.parallel import STREAMS

_RULES = fingerprint([3, secret_rules.KINDS])
"""Raise the number when `facts` or `secret_files` changes, so that layers are read again."""


@dataclass
class Notes:
    facts: dict[str, Fact] = field(default_factory=dict)
    """By path."""
    secrets: list[list[str]] = field(default_factory=list)
    """Each one's kind and path."""
    deleted: list[str] = field(default_factory=list)

    def add(self, path: str, content: bytes) -> None:
        if facts.matters(path):
            self.facts[path] = facts.of_file(path, content)
        if secret_files.may_hold_one(path, len(content)):
            self.secrets += [[kind, path] for kind in secret_files.secrets_in_file(path, content)]

    def add_tar(self, stream: IO[bytes]) -> None:
        with tarfile.open(fileobj=stream, mode="r|", bufsize=1 << 16) as tar:
            for member in tar:
                path = posixpath.normpath(f"/{member.name.lstrip('/')}")
                if gone := oci.deleted_by(path):
                    self.deleted.append(gone)
                elif member.isfile():
                    if worth_reading(path, member.size) and (file := tar.extractfile(member)):
                        self.add(path, file.read())
                elif member.linkname and (fact := facts.of_link(path, member.linkname)):
                    self.facts[path] = fact


def worth_reading(path: str, size: int) -> bool:
    return facts.matters(path) or secret_files.may_hold_one(path, size)


def of_layer(store: Store, layer: oci.Blob) -> Notes:
    if not (notes := recall(store, layer.digest)):
        notes = Notes()
        with store.open_layer(layer.digest) as stream:
            notes.add_tar(stream)
        remember(store, layer.digest, notes)
    return notes


def of_layers(store: Store, layers: Sequence[oci.Blob]) -> list[Notes]:
    pool = ThreadPoolExecutor(STREAMS)
    try:
        return list(pool.map(partial(of_layer, store), layers))
    finally:
        pool.shutdown(wait=False, cancel_futures=True)


def remember(store: Store, digest: str, notes: Notes) -> None:
    disk.write_text(_path(store, digest), json.dumps({_RULES: asdict(notes)}))


def recall(store: Store, digest: str) -> Notes | None:
    try:
        return Notes(**json.loads(_path(store, digest).read_text())[_RULES])
    except (FileNotFoundError, ValueError, KeyError):
        return None


def _path(store: Store, digest: str) -> Path:
    return store.cache.folder("facts") / digest.removeprefix("sha256:")
