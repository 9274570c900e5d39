"""Sits between drydock and a registry, in drydock's own process, to plant a fault at any one request."""

import json
import re
from collections import defaultdict
from contextlib import contextmanager
from functools import lru_cache
from pathlib import Path
from subprocess import CompletedProcess
from types import SimpleNamespace

import httpx2
import pytest

from drydock import oci
from drydock.oci.registry import Manifest
from drydock.oci.registry.session import Session


class KilledError(Exception):
    pass


class MemoryRegistry:
    """What drydock uses of a registry with no referrers API, for runs of many thousand requests."""

    host = "memory.test"

    def __init__(self):
        self.repositories = defaultdict(lambda: SimpleNamespace(blobs={}, manifests={}, tags={}))
        self.deletes = True

    def answer(self, method, url, content):
        """A status, a body and headers."""
        path, kind, name = re.fullmatch(r"/v2/(.+)/(manifests|blobs|tags|referrers)/(.+)", url.path).groups()
        repository = self.repositories[path]
        if kind == "manifests":
            return self._manifest(repository, method, name, content)
        if kind == "tags":
            return 200, oci.encode({"tags": sorted(repository.tags)}), {}
        if method == "POST":
            return 202, b"", {"Location": f"{url.path}new"}
        if method == "PUT":
            repository.blobs[url.params["digest"]] = b"".join(content)
            return 201, b"", {}
        return (200, repository.blobs[name], {}) if kind == "blobs" and name in repository.blobs else (404, b"", {})

    def _manifest(self, repository, method, name, content):
        digest = oci.digest_of(content) if method == "PUT" else repository.tags.get(name, name)
        if method == "PUT":
            document = json.loads(content)
            whole = all(each["digest"] in repository.manifests for each in document.get("manifests", []))
            if not whole or any(each["digest"] not in repository.blobs for each in document.get("layers", [])):
                return 400, b"", {}
            repository.manifests[digest] = content
            repository.tags |= {name: digest} if name != digest else {}
        elif digest not in repository.manifests:
            return 404, b"", {}
        elif method == "DELETE":
            if not self.deletes:
                return 405, b"", {}
            del repository.manifests[digest]
            repository.tags = {tag: each for tag, each in repository.tags.items() if each != digest}
            return 202, b"", {}
        return 200, repository.manifests[digest], {"Docker-Content-Digest": digest}


class _Response:
    """As much of httpx's as drydock reads, at a fraction of the cost."""

    reason_phrase, links = "", ()

    def __init__(self, url, status, body=b"", headers=None):
        self.url, self.status_code, self.headers = url, status, headers or {}
        self.read, self.iter_bytes = lambda: body, lambda: [body]


class Wire:
    def __init__(self):
        self.memory, self._send = MemoryRegistry(), Session.request
        self.written = []
        """The tags and digests of the manifests that arrived."""
        self.before = self.after = lambda _method, _path: None
        """Called around each request. A status that they give is the answer."""

    @contextmanager
    def request(self, session, method, url, expect, headers=None, content=None, **_):
        if not (status := self.before(method, url.path)):
            if session.repository.host == self.memory.host:
                response = _Response(url, *self.memory.answer(method, url, content))
            else:
                with self._send(session, method, url, range(600), headers, content) as response:
                    response.read()
            if method == "PUT" and "/manifests/" in url.path:
                self.written.append(url.path.rpartition("/")[2])
            status = self.after(method, url.path)
        response = _Response(url, status) if status else response
        if response.status_code not in expect:
            raise session._failure(response)
        yield response

    @contextmanager
    def planted(self, what, skip, *, only="", afterwards=False):
        """Calls `what` at one of the requests that match `only`. Yields a list that is empty until then."""
        name, fired = "after" if afterwards else "before", []
        usual = getattr(self, name)

        def hook(method, path):
            nonlocal skip
            if fired or not re.search(only, f"{method} {path}") or (skip := skip - 1) >= 0:
                return None
            fired.append(f"{method} {path.rpartition('/')[2][:30]}")
            return what()

        setattr(self, name, hook)
        try:
            yield fired
        finally:
            setattr(self, name, usual)


def kill():
    raise KilledError


@contextmanager
def wired():
    wire, parsed = Wire(), lru_cache(4096)(httpx2.URL)

    def url(session, path):
        return parsed(f"http://{session.repository.host}/v2/{session.repository.path}/{path}")

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Session, "url", url)
        patch.setattr(Session, "request", lambda *arguments, **options: wire.request(*arguments, **options))
        yield wire


def delete(remote, digest):
    with remote._http.request("DELETE", remote._http.url(f"manifests/{digest}"), (202,)):
        pass


def untag(remote, *tags):
    """This registry deletes only by digest."""
    other = Manifest(oci.encode({"schemaVersion": 2, "mediaType": oci.INDEX, "manifests": []}), oci.INDEX)
    for tag in tags:
        remote.put_manifest(other, tag)
    if tags:
        delete(remote, other.digest)


@contextmanager
def keyless_cosign(variables):
    """Stands in for signing in CI, which needs Sigstore's services. It signs as the identity that is trusted."""

    def run(argv, **_):
        flags = dict(word.split("=", 1) for word in argv if word.startswith("--") and "=" in word)
        form = "dsseEnvelope" if "attest" in argv[1] else "messageSignature"
        identity = flags.get("--certificate-identity") or variables["DRYDOCK_TRUST_IDENTITY"]
        bundle = {
            "verificationMaterial": {"certificate": identity, "tlogEntries": [{}]},
            form: oci.digest_of(Path(argv[-1]).read_bytes()),
        }
        if not argv[1].startswith("verify"):
            Path(flags["--bundle"]).write_text(json.dumps(bundle))
        differs = json.loads(Path(flags["--bundle"]).read_text()) != bundle
        return CompletedProcess(argv, int(differs), "", "failed to verify certificate identity")

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("drydock.oci.cosign._program", lambda: "cosign")
        patch.setattr("drydock.oci.cosign.process", SimpleNamespace(run=run))
        yield
