"""Attachments: small artifacts whose `subject` is an image.

A registry with no referrers API lists them in an index under the tag `sha256-<digest>`. That index has to be read,
changed and written back, and registries offer no compare-and-swap, so one of two writers can lose its entry. Each
attachment therefore also gets a tag of its own, `sha256-<digest>.<id>`, which nothing overwrites. Readers here use
both, and each writer mends the index until it lists every such tag, for the sake of other clients.
"""

import re
from collections.abc import Mapping, Sequence

from drydock import oci
from drydock.errors import CheckError, HostError
from drydock.oci.reference import is_digest
from drydock.oci.registry.remote import Manifest, Remote
from drydock.oci.registry.transfer import copy_image

EMPTY = "application/vnd.oci.empty.v1+json"

_MEND_ROUNDS = 20
_MAX_NESTING = 3


def attach(
    remote: Remote,
    subject: Manifest,
    artifact_type: str,
    files: Sequence[tuple[str, str, bytes]],
    annotations: Mapping[str, str],
) -> Manifest:
    """Attach files, each given as name, media type and content."""
    layers = [
        {
            "mediaType": media_type,
            "digest": remote.put_blob(content),
            "size": len(content),
            "annotations": {"org.opencontainers.image.title": name},
        }
        for name, media_type, content in files
    ]
    document = {
        "schemaVersion": 2,
        "mediaType": oci.MANIFEST,
        "artifactType": artifact_type,
        "config": {"mediaType": EMPTY, "digest": remote.put_blob(b"{}"), "size": 2},
        "layers": layers,
        "subject": subject.descriptor,
        "annotations": dict(annotations),
    }
    manifest = Manifest(oci.encode(document))
    remote.put_manifest(manifest)
    _announce(remote, subject.digest, [manifest])
    return manifest


def referrers(remote: Remote, subject: str) -> list[Manifest]:
    """Everything that is attached to a digest."""
    listed = remote.listing(f"referrers/{subject}", "manifests")
    # Read even beside the API: a registry that gained it later may not know the older attachments.
    indexed = _index(remote, subject)
    digests = _digests([*(listed or []), *indexed])
    names = [*digests, *(_unlisted_tags(remote, subject, digests) if listed is None or indexed else [])]
    found = {manifest.digest: manifest for name in names if (manifest := remote.manifest(name))}
    return [manifest for manifest in found.values() if subject_of(manifest) == subject]


def copy_referrers(source: Remote, destination: Remote, subject: str, depth: int = _MAX_NESTING) -> None:
    """Copy all that is attached to a digest, whoever attached it, and what is attached to that in turn."""
    manifests = referrers(source, subject)
    for manifest in manifests:
        if not destination.resolve(manifest.digest):
            copy_image(source, destination, manifest)
        if depth > 1:
            copy_referrers(source, destination, manifest.digest, depth - 1)
    if manifests:
        _announce(destination, subject, manifests)


def mend(remote: Remote, subject: str) -> None:
    """Finish listing attachments whose writer was interrupted."""
    _announce(remote, subject, [])


def artifact_type(manifest: Manifest) -> str:
    document = manifest.document
    return str(document.get("artifactType") or document.get("config", {}).get("mediaType") or "")


def subject_of(manifest: Manifest) -> str | None:
    subject = manifest.document.get("subject")
    return subject.get("digest") if isinstance(subject, dict) else None


def _announce(remote: Remote, subject: str, manifests: Sequence[Manifest]) -> None:
    if remote.listing(f"referrers/{subject}", "manifests") is not None:
        return
    for manifest in manifests:
        remote.put_manifest(manifest, _own_tag(subject, manifest.digest))
    wanted = list(manifests)  # Held here too, since a registry's list of tags may lag.
    for _ in range(_MEND_ROUNDS):
        entries = _index(remote, subject)
        listed = _digests(entries)
        wanted += filter(None, map(remote.manifest, _unlisted_tags(remote, subject, listed)))
        missing = {m.digest: _entry(m) for m in wanted if m.digest not in listed and subject_of(m) == subject}
        if not missing:
            return
        # A registry refuses an index that names a manifest which has been deleted.
        kept = [entry for entry in entries if remote.resolve(entry["digest"])]
        index = {"schemaVersion": 2, "mediaType": oci.INDEX, "manifests": [*kept, *missing.values()]}
        remote.put_manifest(Manifest(oci.encode(index), oci.INDEX), _index_tag(subject))
    raise HostError(f"Other writers keep replacing the list of attachments in {remote.repository}.", "Run this again.")


def _index(remote: Remote, subject: str) -> list[oci.Json]:
    index = remote.manifest(_index_tag(subject))
    if index and not index.is_index:
        raise CheckError(
            f"{remote.repository.tag(_index_tag(subject))} should list attachments, but it is an image.",
            "Remove that tag.",
        )
    return index.parts if index else []


def _unlisted_tags(remote: Remote, subject: str, listed: Sequence[str]) -> list[str]:
    known = {_own_tag(subject, digest) for digest in listed}
    own = re.compile(rf"{_index_tag(subject)}\.[0-9a-f]{{32}}")
    return sorted(tag for tag in remote.tags() if own.fullmatch(tag) and tag not in known)


def _digests(entries: Sequence[object]) -> list[str]:
    found = (entry.get("digest") for entry in entries if isinstance(entry, dict))
    return list(dict.fromkeys(str(digest) for digest in found if is_digest(digest)))


def _entry(manifest: Manifest) -> oci.Json:
    annotations = manifest.document.get("annotations")
    entry = manifest.descriptor | {"artifactType": artifact_type(manifest)}
    return entry | {"annotations": annotations} if annotations else entry


def _index_tag(subject: str) -> str:
    return subject.replace(":", "-")


def _own_tag(subject: str, digest: str) -> str:
    return f"{_index_tag(subject)}.{digest.removeprefix('sha256:')[:32]}"
