"""Whole images, between the store and a registry or between two registries. The digest never changes."""

import json
from collections.abc import Iterable
from functools import partial

from drydock import oci
from drydock.errors import CheckError, InputError
from drydock.oci import reference as references
from drydock.oci.reference import Repository
from drydock.oci.registry.manifest import Manifest
from drydock.oci.registry.remote import CHUNK, Chunks, CorruptBlobError, Remote
from drydock.oci.store import Store
from drydock.settings import Settings
from drydock.util import disk
from drydock.util.parallel import Position, move_all
from drydock.util.progress import Reporter, human_size
from drydock.util.retries import RefusedError


def resolve_digest(reference: str, settings: Settings) -> str | None:
    """The digest behind a reference, or None if there is no such image. It may be an index's."""
    parsed = references.parse(reference)
    with Remote(parsed.repository, settings) as remote:
        return remote.resolve(parsed.name)


def pull_image(
    store: Store, reference: str, platform: str, settings: Settings, report: Reporter, *, layers: bool = True
) -> oci.Image | None:
    """Fetch what the store lacks of an image, or None if there is no such image. `platform` chooses in an index."""
    parsed = references.parse(reference)
    with Remote(parsed.repository, settings, report) as remote:
        manifest = remote.manifest(parsed.name)
        if manifest and manifest.is_index:
            manifest = remote.manifest(choose(manifest, platform, reference))
        if not manifest:
            return None
        image, config = read_image(remote, manifest)

        def download(digest: str, size: int, moved: Position) -> None:
            with store.cache.scratch() as scratch:
                with (scratch / "blob").open("w+b") as file:
                    remote.download(digest, size, file, moved)
                store.blobs.adopt(scratch / "blob", digest)

        missing = {blob.digest: blob.size for blob in image.layers if layers and not store.blobs.has(blob.digest)}
        disk.require_space(store.blobs.root, sum(missing.values()), f"Pulling {reference}")
        move_all(missing, download, report, f"Pulling {reference}")
    store.put(config)
    store.put(manifest.content)
    return image


def read_image(remote: Remote, manifest: Manifest) -> tuple[oci.Image, bytes]:
    """An image without its layers, and the bytes of its config."""
    if not manifest.is_index:
        config = remote.blob(manifest.parts[0]["digest"])
        try:
            image = oci.Image(manifest.digest, manifest.document, json.loads(config))
            if all(references.is_digest(layer.diff_id) for layer in image.layers):
                return image, config
        except (ValueError, KeyError, TypeError, RecursionError):
            pass
    raise InputError(f"{remote.repository.at(manifest.digest)} is not a container image for one platform.")


def push_image(
    store: Store, image: oci.Image, repository: str, tags: Iterable[str], settings: Settings, report: Reporter
) -> None:
    """Upload what the registry lacks, then the manifest, then the tags: no tag ever names half an image."""
    destination = Repository.parse(repository)
    names = [destination.tag(tag).name for tag in tags]
    with Remote(destination, settings, report, write=True) as remote:
        manifest = upload_image(store, image, remote)
        for name in names:
            remote.point(name, manifest)


def upload_image(store: Store, image: oci.Image, remote: Remote) -> Manifest:
    """Put an image in a repository under its digest alone. The store needs only the layers that are not there."""
    store.require(image.digest, rehash=True)
    manifest = Manifest(store.blobs.path(image.digest).read_bytes(), image.manifest.get("mediaType", oci.MANIFEST))
    missing = remote.missing(manifest)
    for digest, size in missing.items():
        store.require(digest, size=size)
    upload = partial(upload_blob, store, remote)
    move_all(missing, upload, remote.report, f"Pushing {oci.short(image.digest)} to {remote.repository}")
    remote.put_manifest(manifest)
    return manifest


def upload_blob(store: Store, remote: Remote, digest: str, size: int, moved: Position, *, fresh: bool = False) -> None:
    def read() -> Chunks:
        with store.blobs.path(digest).open("rb") as file:
            while chunk := file.read(CHUNK):
                yield chunk

    try:
        remote.upload(digest, size, read, moved, fresh=fresh)
    except CorruptBlobError:
        store.require(digest, rehash=True)
        raise
    except RefusedError as error:
        if error.status == 413:
            error.fix = f"This layer is {human_size(size)}. Raise the registry's limit on the size of an upload."
        raise


def copy_image(source: Remote, destination: Remote, manifest: Manifest) -> None:
    """Copy a manifest and its blobs under its digest alone. Nothing touches this host's disk."""
    mount = source.repository if source.repository.host == destination.repository.host else None

    def copy(digest: str, size: int, moved: Position) -> None:
        try:
            destination.upload(digest, size, lambda: source.chunks(digest), moved, mount)
        except CorruptBlobError as error:
            if folder := source.repository.folder:
                error.fix = f"Delete {folder / 'blobs' / digest.replace(':', '/')}, and promote to the folder again."
            raise

    if manifest.is_index:
        for part in manifest.parts:
            if not (child := source.manifest(part["digest"])):
                raise CheckError(f"{source.repository} has lost {part['digest']}.")
            copy_image(source, destination, child)
    else:
        missing = destination.missing(manifest)
        report = Reporter() if "subject" in manifest.document else destination.report
        move_all(missing, copy, report, f"Copying {oci.short(manifest.digest)} to {destination.repository}")
    destination.put_manifest(manifest)


def choose(index: Manifest, platform: str, reference: str) -> str:
    """With no platform, the index must have only one."""
    offered = {}
    for part in reversed(index.parts):
        found = part.get("platform") or {}
        name = oci.platform_in(found)
        offered[name] = offered[f"{name}/{found.get('variant')}"] = str(part["digest"])
    names = sorted(name for name in offered if name.count("/") == 1 and not name.startswith("unknown"))
    if not platform and len(names) != 1:
        fix = "Name one of them by its target's tag, or by its digest."
        raise InputError(f"{reference} has images for {', '.join(names)}.", fix)
    if (platform := platform or names[0]) not in offered:
        raise InputError(f"{reference} has no image for {platform}.", f"It has: {', '.join(names)}.")
    return offered[platform]
