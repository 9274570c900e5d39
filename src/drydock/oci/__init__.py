"""The parts of the OCI image format that drydock reads and writes."""

import hashlib
import json
import posixpath
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import takewhile
from operator import eq
from typing import Any, Literal

MANIFEST = "application/vnd.oci.image.manifest.v1+json"
INDEX = "application/vnd.oci.image.index.v1+json"
CONFIG = "application/vnd.oci.image.config.v1+json"
LAYER = "application/vnd.oci.image.layer.v1.tar"

EPOCH = "1970-01-01T00:00:00Z"

Json = dict[str, Any]
Compression = Literal["zstd", "gzip"]


def digest_of(content: bytes) -> str:
    return "sha256:" + hashlib.sha256(content).hexdigest()


def short(digest: str) -> str:
    return digest.removeprefix("sha256:")[:12]


def shared_layers(one: Sequence[str], other: Sequence[str]) -> int:
    """How many layers an engine can share between two images. It keys each by all those under it."""
    return sum(1 for _ in takewhile(bool, map(eq, one, other)))


def encode(document: object) -> bytes:
    """The same bytes for the same content."""
    return json.dumps(document, sort_keys=True, separators=(",", ":")).encode()


@dataclass(frozen=True)
class Blob:
    """A layer as a manifest names it, with the digest of its uncompressed tar."""

    media_type: str
    digest: str
    size: int
    diff_id: str


@dataclass(frozen=True)
class Image:
    digest: str
    manifest: Json
    config: Json

    @property
    def layers(self) -> list[Blob]:
        pairs = zip(self.manifest["layers"], self.config["rootfs"]["diff_ids"], strict=True)
        return [Blob(layer["mediaType"], layer["digest"], layer["size"], diff_id) for layer, diff_id in pairs]

    @property
    def blob_digests(self) -> set[str]:
        return {self.digest, self.manifest["config"]["digest"], *(layer.digest for layer in self.layers)}

    @property
    def platform(self) -> str:
        return platform_in(self.config)

    @property
    def labels(self) -> dict[str, str]:
        return dict(self.config.get("config", {}).get("Labels") or {})


def platform_in(document: Json) -> str:
    """Of an image's config, or of the `platform` of an index's entry."""
    return f"{document.get('os')}/{document.get('architecture')}"


def deleted_by(path: str) -> str | None:
    """What a layer's entry hides in the layers below it, if the entry is a whiteout."""
    folder, name = posixpath.split(path)
    if not name.startswith(".wh."):
        return None
    return folder if name == ".wh..wh..opq" else posixpath.join(folder, name.removeprefix(".wh."))
