"""One repository's manifests and blobs. Every call retries, and checks what it reads against its digest."""

import hashlib
import json
import threading
import time
from collections.abc import Callable, Generator, Iterable
from contextlib import AbstractContextManager, closing, nullcontext, suppress
from functools import partial
from io import BufferedRandom
from typing import Self, TypeVar

import httpx2

from drydock import oci
from drydock.errors import CheckError, HostError
from drydock.oci.reference import Repository, is_digest
from drydock.oci.registry.manifest import DOCKER_INDEX, DOCKER_MANIFEST, Manifest
from drydock.oci.registry.session import Session, read_body
from drydock.settings import Settings
from drydock.util.files import MAX_JSON_BYTES
from drydock.util.parallel import Position
from drydock.util.progress import Reporter
from drydock.util.resumable import Download
from drydock.util.retries import RefusedError, RetryPolicy, TransientError

CHUNK = 1 << 20

_ACCEPT = {"Accept": ", ".join((oci.MANIFEST, oci.INDEX, DOCKER_MANIFEST, DOCKER_INDEX))}
_MAX_MANIFEST_BYTES = 4 << 20
_MAX_PAGES = 1000
_REDIRECTS = (301, 302, 303, 307, 308)
_LONG_UPLOAD_SECONDS = 300
_NO_MANIFEST = oci.digest_of(b"")

T = TypeVar("T")
Chunks = Generator[bytes, None, None]


class CorruptBlobError(CheckError):
    """What was to be uploaded does not have its digest."""


class Remote:
    def __init__(
        self, repository: Repository, settings: Settings, report: Reporter | None = None, *, write: bool = False
    ) -> None:
        self.repository = repository
        self.report = report or Reporter()
        self._retries = RetryPolicy.of(settings)
        self._http = Session(repository, settings, "pull,push" if write else "pull")
        self._upload_lock = threading.Lock()
        self._one_at_a_time = False

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._http.close()

    def resolve(self, name: str) -> str | None:
        """The digest that a tag or digest stands for, if it exists. Docker Hub counts no pull for this."""

        digest = self._look_up(name, f"look up {name}", partial(self._digest_of, name))
        if digest is None or is_digest(digest):
            return digest
        return manifest.digest if (manifest := self.manifest(name)) else None

    def manifest(self, name: str) -> Manifest | None:
        def attempt() -> Manifest | None:
            with self._http.request("GET", self._http.url(f"manifests/{name}"), (200, 404), _ACCEPT) as response:
                content = read_body(response, _MAX_MANIFEST_BYTES)
                return None if response.status_code == 404 else self._parse(content, name, response)

        return self._look_up(name, f"read {name}", attempt)

    def put_manifest(self, manifest: Manifest, tag: str | None = None, guard: Callable[[], None] | None = None) -> None:
        """`guard` may raise to stop each attempt. Another writer may have come during the pause before a retry."""
        name = tag or manifest.digest

        def attempt() -> None:
            if guard:
                guard()
            url, headers = self._http.url(f"manifests/{name}"), {"Content-Type": manifest.media_type}
            with self._http.request("PUT", url, (200, 201, 202), headers, manifest.content) as response:
                response.read()
            if (stored := response.headers.get("Docker-Content-Digest", manifest.digest)) != manifest.digest:
                raise CheckError(f"{self.repository} changed the manifest {manifest.digest} into {stored}.")

        self._retry(f"write {name}", attempt)

    def point(self, tag: str, manifest: Manifest) -> None:
        """Make a tag name a manifest. Quay refuses to write an immutable tag even with the same bytes."""
        if self.resolve(tag) != manifest.digest:
            self.put_manifest(manifest, tag)

    def delete(self, digest: str) -> bool:
        """Delete a manifest, and with it its tags. Tells whether the registry and the credentials allow that."""

        def attempt() -> None:
            with self._http.request("DELETE", self._http.url(f"manifests/{digest}"), (200, 202, 204)) as response:
                response.read()

        try:
            self._retry(f"delete {oci.short(digest)}", attempt)
        except RefusedError as error:
            return error.status == 404 and not self.resolve(digest)
        return True

    def referrers(self, subject: str) -> list[object] | None:
        """The entries that the referrers API lists, or None where there is no such API."""
        # The specification says 404, but registries older than that API differ.
        return self.listing(f"referrers/{subject}", "manifests", absent=(400, 404, 405, 406), leave_host=False)

    def listing(
        self, path: str, key: str, *, absent: tuple[int, ...] = (404,), leave_host: bool = True
    ) -> list[object] | None:
        """Every page of a list, or None where the registry has no such list."""

        def attempt() -> list[object] | None:
            url, items = self._http.url(path), list[object]()
            for _ in range(_MAX_PAGES):
                expected = (200, *_REDIRECTS, *(() if items else absent))
                with self._http.request("GET", url, expected, redirects=leave_host) as response:
                    content = read_body(response, MAX_JSON_BYTES)
                if response.status_code in _REDIRECTS:
                    url = response.url.join(response.headers.get("Location", ""))
                    if self._http.is_registry(url) or items:
                        continue
                    return None  # GHCR, which has no referrers API, has sent such requests to a web page.
                if response.status_code != 200:
                    return None
                try:
                    items += json.loads(content)[key] or []
                except (ValueError, KeyError, TypeError, RecursionError):
                    raise TransientError("its answer is not a list") from None
                if "next" not in response.links:
                    return items
                url = response.url.join(response.links["next"]["url"])
            raise CheckError(f"The list {path} of {self.repository} has more than {_MAX_PAGES} pages.")

        return self._retry(f"list {path}", attempt)

    def tags(self) -> list[str]:
        return [str(tag) for tag in self.listing("tags/list?n=1000", "tags") or []]

    def missing(self, manifest: Manifest) -> dict[str, int]:
        """The size of each of a manifest's blobs that is not here."""
        return {
            digest: size
            for digest, size in manifest.sizes.items()
            if not self._retry(f"look up {oci.short(digest)}", partial(self._has_blob, digest))
        }

    def blob(self, digest: str, limit: int = MAX_JSON_BYTES) -> bytes:
        """A small blob, such as a config."""

        def attempt() -> bytes:
            with self._http.request("GET", self._http.url(f"blobs/{digest}"), (200,)) as response:
                return read_body(response, limit)

        content = self._retry(f"read {oci.short(digest)}", attempt)
        self._check(oci.digest_of(content), digest)
        return content

    def chunks(self, digest: str) -> Chunks:
        """One unchecked attempt at a blob, for an `upload`, which checks it."""
        with self._http.request("GET", self._http.url(f"blobs/{digest}"), (200,)) as response:
            yield from response.iter_bytes()

    def download(self, digest: str, size: int, file: BufferedRandom | None, moved: Position) -> None:
        """Write a blob to an empty file, or only check it. A dropped connection carries on from where it was."""
        download = Download(file, size, moved)

        def request(headers: dict[str, str]) -> AbstractContextManager[httpx2.Response]:
            return self._http.request("GET", self._http.url(f"blobs/{digest}"), (200, 206, 416), headers)

        self._retry(f"download {oci.short(digest)}", lambda: download.attempt(request))
        self._check(f"sha256:{download.hash.hexdigest()}", digest)

    def put_blob(self, content: bytes) -> str:
        def whole() -> Chunks:
            yield content

        digest = oci.digest_of(content)
        self.upload(digest, len(content), whole, lambda _position: None)
        return digest

    def upload(
        self,
        digest: str,
        size: int,
        read: Callable[[], Chunks],
        moved: Position,
        mount: Repository | None = None,
        *,
        fresh: bool = False,
    ) -> None:
        """Send a blob unless it is there, or can be mounted from another repository of this registry.

        A `fresh` one was hashed a moment ago, and is not hashed again.
        """
        if mount:
            self._http.also_read(mount)

        def attempt() -> None:
            # Asked on each attempt: an upload whose answer was lost may have arrived.
            if self._has_blob(digest):
                return
            query = {"mount": digest, "from": mount.path} if mount else {}
            if not (place := self._start_upload(query)):
                return
            # The registry's own query may be signed, so it stays as it was written.
            url = place.copy_with(query=b"&".join(filter(None, [place.query, f"digest={digest}".encode()])))
            headers = {"Content-Type": "application/octet-stream", "Content-Length": str(size)}
            with closing(read()) as chunks:
                body = _counted(chunks if fresh else _checked(chunks, digest), moved)
                with self._http.request("PUT", url, (201, 204, 404), headers, body) as response:
                    response.read()
            if response.status_code == 404:
                raise TransientError("it forgot the upload")

        def paced() -> None:
            """GHCR ends an upload after ten minutes. Alone, a layer gets the whole line."""
            with self._upload_lock if self._one_at_a_time else nullcontext():
                started = time.monotonic()
                try:
                    attempt()
                except (TransientError, httpx2.RequestError):
                    if not self._one_at_a_time and time.monotonic() - started >= _LONG_UPLOAD_SECONDS:
                        self._one_at_a_time = True
                        self.report.warn("A long upload was cut off, so the layers now go one at a time.")
                    raise

        self._retry(f"upload {oci.short(digest)}", paced)

    def require_push(self) -> None:
        """Begin an upload and cancel it, which proves the right to push and leaves nothing behind."""
        place = self._retry("begin an upload", lambda: self._start_upload({}))
        with suppress(HostError, TransientError, httpx2.RequestError):  # The registry also forgets it by itself.
            if place:
                with self._http.request("DELETE", place, (204,)):
                    pass

    def _start_upload(self, query: dict[str, str]) -> httpx2.URL | None:
        """Where to send the blob, or None if it was mounted."""
        url = self._http.url("blobs/uploads/")
        try:
            with self._http.request("POST", url.copy_merge_params(query), (201, 202), content=b"") as response:
                response.read()
        except RefusedError:
            if not query:
                raise
            # A registry that won't mount should begin an upload instead, but some refuse.
            return self._start_upload({})
        return None if response.status_code == 201 else response.url.join(response.headers.get("Location", ""))

    def _digest_of(self, name: str) -> str | None:
        with self._http.request("HEAD", self._http.url(f"manifests/{name}"), (200, 404), _ACCEPT) as response:
            response.read()
            return None if response.status_code == 404 else response.headers.get("Docker-Content-Digest", "")

    def _look_up(self, name: str, what: str, attempt: Callable[[], T | None]) -> T | None:
        """An Artifactory virtual repository answers 403 for what it lacks. Any other 403 is a refusal."""
        try:
            return self._retry(what, attempt)
        except RefusedError as error:
            if error.status != 403 or not self._hides_absence() or self._is_tagged(name):
                raise
        # Even there, one 403 may have been a passing fault.
        return self._unless_forbidden(what, attempt, None)

    def _hides_absence(self) -> bool:
        """Whether the registry answers 403 for a manifest that can't exist."""
        return self._unless_forbidden("look up a manifest", lambda: bool(self._digest_of(_NO_MANIFEST)), True)

    def _is_tagged(self, name: str) -> bool:
        """drydock tags each image with 12 digits of its digest, and an attachment with 32."""
        digits = name.removeprefix("sha256:")
        endings = (f"-{digits[:12]}", f".{digits[:32]}") if is_digest(name) else ()
        return any(tag == name or tag.endswith(endings) for tag in self.tags())

    def _unless_forbidden(self, what: str, attempt: Callable[[], T], otherwise: T) -> T:
        try:
            return self._retry(what, attempt)
        except RefusedError as error:
            if error.status != 403:
                raise
            return otherwise

    def _has_blob(self, digest: str) -> bool:
        with self._http.request("HEAD", self._http.url(f"blobs/{digest}"), (200, 404)) as response:
            response.read()
            return response.status_code == 200

    def _parse(self, content: bytes, name: str, response: httpx2.Response) -> Manifest:
        if is_digest(name):
            self._check(oci.digest_of(content), name)
        try:
            served_as = response.headers.get("Content-Type", "").partition(";")[0]
            manifest = Manifest(content, json.loads(content).get("mediaType") or served_as)
            # These digests become file names and URLs.
            if all(is_digest(part["digest"]) and type(part["size"]) is int for part in manifest.parts):
                return manifest
        except (ValueError, KeyError, TypeError, AttributeError, RecursionError):
            pass
        raise CheckError(f"{name} in {self.repository} is not an OCI or Docker v2 manifest with sha256 digests.")

    def _check(self, found: str, expected: str) -> None:
        if found != expected:
            raise CheckError(f"{self.repository} sent other content for {expected}: it hashes to {found}.")

    def _retry(self, what: str, action: Callable[[], T]) -> T:
        return self._retries.retry(action, str(self.repository), what, self.report.warn)


def _counted(chunks: Iterable[bytes], moved: Position) -> Chunks:
    position = 0
    for chunk in chunks:
        yield chunk
        moved(position := position + len(chunk))


def _checked(chunks: Iterable[bytes], digest: str) -> Chunks:
    """Holds the last chunk back until the hash is known: JFrog stores a wrong blob, and GHCR asks for it again."""
    hasher, held = hashlib.sha256(), b""
    for chunk in chunks:
        if held:
            yield held
        hasher.update(held := chunk)
    if (found := f"sha256:{hasher.hexdigest()}") != digest:
        raise CorruptBlobError(f"The blob {digest} is corrupt: it hashes to {found}.")
    yield held
