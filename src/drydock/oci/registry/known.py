"""What `registries.toml` knows about particular registries."""

import re
from fnmatch import fnmatchcase

from pydantic import ByteSize

from drydock.oci.reference import Repository
from drydock.schema import Document, Model
from drydock.util import files


class KnownRegistry(Model):
    hosts: list[str] = []
    layer_size: ByteSize | None = None
    credential_helper: str = ""
    when_denied: str = ""


class KnownRefusal(Model):
    name: str
    statuses: list[int]
    pattern: str
    fix: str


class _Registries(Document):
    registry: list[KnownRegistry]
    refusal: list[KnownRefusal]


def known_registry(repository: Repository) -> KnownRegistry:
    host, entries = repository.host.removesuffix(":443"), files.load_data(_Registries, "registries.toml").registry
    return next((it for it in entries if any(fnmatchcase(host, pattern) for pattern in it.hosts)), KnownRegistry())


def known_refusal(status: int, said: str) -> KnownRefusal | None:
    entries = files.load_data(_Registries, "registries.toml").refusal
    return next((it for it in entries if status in it.statuses and re.search(it.pattern, said)), None)
