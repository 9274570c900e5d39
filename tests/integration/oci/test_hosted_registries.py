"""A proxy in front of the real registry plays the habits of hosted ones, as docs/reference/registry.md lists them."""

import base64
import json
import os
import threading
import time

import pytest

from drydock.advice.doctor.registry import check_registry
from drydock.errors import CheckError, HostError
from drydock.oci.reference import Repository
from drydock.oci.registry import Remote, push_image, referrers
from drydock.oci.registry.limits import limit_for
from drydock.release.promote import PromoteOptions, promote
from drydock.release.push import attach_smoke, push
from drydock.release.verify import VerifyOptions, verify
from tests.support import candidates as made
from tests.support import gateway as faults
from tests.support.candidates import digest_of, pointed, pushed, released, result

UPLOAD = "PUT .*/blobs/uploads/"


@pytest.fixture
def proxy(registry):
    with faults.gateway(registry) as proxy:
        yield proxy


@pytest.fixture
def repo(proxy):
    return made.new_repository(proxy.host)


def error(code, name, message):
    return lambda exchange: exchange.reply(code, {"errors": [{"code": name, "message": message}]})


def write_once(refusal):
    written = set()

    def action(exchange):
        if exchange.path in written:
            return refusal(exchange)
        written.add(exchange.path)
        return False

    return action


def push_layers(ws, repo, *names):
    image = made.image(ws.store, *(made.layer(ws.store, name) for name in names))
    push_image(ws.store, image, repo, ["x"], ws.settings, ws.report)
    return image.digest


def test_harbor_refuses_a_write_that_returns_its_cookie(ws, repo, proxy):
    def harbor(exchange):
        if exchange.headers["Cookie"] and exchange.command not in ("GET", "HEAD"):
            return error(403, "FORBIDDEN", "CSRF token invalid")(exchange)
        code, body, headers = exchange.fetch()
        return exchange.reply(code, body, headers | {"Set-Cookie": "sid=1; Path=/; HttpOnly"})

    proxy.on("", harbor)
    assert [push_layers(ws, repo, "a")] == pointed(repo, "x")


def test_harbors_signed_only_policy_is_explained(ws, repo, proxy):
    reference = pushed(ws, repo)
    proxy.on("(GET|HEAD) .*/manifests/", error(412, "PROJECTPOLICYVIOLATION", "The image is not signed by cosign."))
    with pytest.raises(HostError, match=r"(?s)not signed by cosign.*project without that policy"):
        promote(ws, reference, PromoteOptions())


def test_the_right_to_push_is_proved_and_nothing_is_left(ws, drydock, repo, proxy):
    assert drydock.json("doctor", "--repo", repo, status=3)["checks"][-1]["status"] == "pass"  # There is no engine.
    assert (proxy.count("POST"), proxy.count("DELETE"), proxy.count("PUT")) == (1, 1, 0)
    proxy.on("POST", error(403, "DENIED", "permission_denied: write_package"))
    check = check_registry(ws, Repository.parse(repo))
    assert (check.status, "write_package" in check.detail) == ("fail", True)


def test_ghcr_redirects_requests_for_referrers_to_another_host(ws, repo, proxy, registry):
    with faults.gateway(registry) as website:
        website.on("", faults.status(429))
        proxy.on("GET .*/referrers/", faults.status(303, Location=f"http://{website.host}/packages"))
        assert [released(ws, repo, "one")] == pointed(repo, "gpu")
        assert not website.seen


def test_a_corrupt_layer_never_arrives_whole(ws, repo, proxy):
    """JFrog would store it, and GHCR would ask for it again for ever."""
    layer, sizes = made.layer(ws.store, "a"), []
    path = ws.store.blobs.path(layer.digest)
    stamp = path.stat().st_mtime_ns
    path.write_bytes(path.read_bytes()[::-1])
    os.utime(path, ns=(stamp, stamp))
    proxy.on(f"{UPLOAD}.*{layer.digest}", lambda exchange: (sizes.append(len(exchange.body)), exchange.reply(201)))
    with pytest.raises(CheckError, match="corrupt"):
        push_image(ws.store, made.image(ws.store, layer), repo, ["x"], ws.settings, ws.report)
    assert layer.size not in sizes
    assert not path.exists()


def test_uploads_that_are_cut_off_for_slowness_go_one_at_a_time(ws, repo, proxy, monkeypatch):
    monkeypatch.setattr("drydock.oci.registry.remote._LONG_UPLOAD_SECONDS", 0)
    monkeypatch.setenv("DRYDOCK_NETWORK_ATTEMPTS", "3")
    together, active, crowded = threading.Barrier(4), set(), []

    def all_cut_off(exchange):
        together.wait(30)
        exchange.close_connection = True

    def watch(exchange):
        active.add(exchange)
        time.sleep(0.05)
        crowded.append(len(active) > 1)
        answer = exchange.fetch()
        active.remove(exchange)
        exchange.reply(*answer)

    proxy.on(UPLOAD, all_cut_off, times=4)
    proxy.on(UPLOAD, watch)
    push_layers(ws, repo, "a", "b", "c")
    assert crowded == [False] * 4


@pytest.mark.parametrize("immutable", [False, True])
def test_quay_serves_old_lists_of_attachments_and_of_tags(ws, repo, proxy, immutable):
    proxy.on("GET .*/referrers/", lambda exchange: exchange.reply(200, {"schemaVersion": 2, "manifests": []}))
    proxy.on("GET .*/tags/list", lambda exchange: exchange.reply(200, {"tags": []}))
    if immutable:
        proxy.on("PUT .*/manifests/sha256-", write_once(error(409, "TAG_IMMUTABLE", "tag is immutable")))
    reference = pushed(ws, repo)
    assert promote(ws, reference, PromoteOptions()).changed
    attach_smoke(ws, reference, result(digest_of(reference), "failed", minute=1))
    assert not verify(ws, reference, VerifyOptions()).ok
    assert limit_for(Repository("quay.io", "a/b"), ws.settings) == 20 * 2**30


class WatchedSigner:
    """Stands in for cosign, where the only question is whether the image would have been signed."""

    def __init__(self, monkeypatch):
        self.signed = []
        monkeypatch.setattr(
            "drydock.records.attachments.documents.Published.sign", lambda image, _: self.signed.append(image)
        )

    def sign_file(self, _content):
        return b"{}"


@pytest.mark.parametrize(
    "refusal",
    [
        error(409, "TAG_IMMUTABLE", "tag is immutable and cannot be overwritten"),
        error(412, "PRECONDITION", "Failed to process request due to 'vllm:gpu' configured as immutable."),
        error(
            400, "TAG_INVALID", "The image tag already exists and cannot be overwritten because the tag is immutable."
        ),
    ],
    ids=["quay", "harbor", "ecr"],
)
def test_immutable_tags(ws, repo, proxy, refusal, monkeypatch):
    proxy.on("PUT .*/manifests/(?!sha256:)", write_once(refusal))
    faults.add_referrers_api(proxy)
    commit = {"project": {"commit": "a" * 40, "clean": True}}
    first = released(ws, repo, "one", **commit)
    assert f"gpu-{'a' * 40}" in push(ws, "gpu", repo).tags
    second, signer = pushed(ws, repo, "two", **commit), WatchedSigner(monkeypatch)
    with pytest.raises(HostError, match="Exempt them"):
        promote(ws, second, PromoteOptions(signer=signer))
    assert (signer.signed, pointed(repo, "gpu", f"gpu-{'a' * 40}")) == ([], [first] * 2)
    assert not verify(ws, second, VerifyOptions(released=True)).ok


@pytest.mark.parametrize("code", [400, 403])
def test_a_blob_that_the_registry_will_not_mount_is_uploaded(ws, repo, proxy, code):
    candidate, refused = pushed(ws, repo), []
    proxy.on("POST .*mount=", lambda exchange: refused.append(exchange) or faults.status(code)(exchange))
    promote(ws, candidate, PromoteOptions(to=f"{repo}-released"))
    assert refused
    assert verify(ws, f"{repo}-released:gpu", VerifyOptions(deep=True)).ok


def test_a_helpers_token_that_expires_during_a_push_is_renewed(ws, repo, proxy, tmp_path, monkeypatch):
    token = tmp_path / "token"
    token.write_text("first")
    source = f"import json\nprint(json.dumps({{'Username': 'a', 'Secret': open({str(token)!r}).read()}}))"
    made.program(tmp_path / "bin", "docker-credential-cloud", source)
    (tmp_path / "auth.json").write_text(json.dumps({"credHelpers": {proxy.host: "cloud"}}))
    monkeypatch.setenv("REGISTRY_AUTH_FILE", str(tmp_path / "auth.json"))
    monkeypatch.setenv("PATH", str(tmp_path / "bin"), prepend=os.pathsep)

    def check(exchange):
        if exchange.headers["Authorization"] == f"Basic {base64.b64encode(b'a:' + token.read_bytes()).decode()}":
            return False
        return exchange.reply(401, b"", {"WWW-Authenticate": 'Basic realm="cloud"'})

    proxy.on("", check)
    with Remote(Repository.parse(repo), ws.settings, write=True) as remote:
        remote.put_blob(b"one")
        token.write_text("second")
        assert remote.blob(remote.put_blob(b"two")) == b"two"


def test_artifactory_answers_403_for_what_it_lacks(ws, repo, proxy):
    def virtual(exchange):
        code, body, headers = exchange.fetch()
        exchange.reply(*((403, b"") if code == 404 else (code, body, headers)))

    proxy.on("(GET|HEAD) .*/manifests/", virtual)
    digest = released(ws, repo, "one")
    assert [digest] == pointed(repo, "gpu")
    with Remote(Repository.parse(repo), ws.settings) as remote:
        untagged = referrers.upload(remote, None, "text/plain", [], {}).digest
        proxy.rules.insert(0, faults.Rule(f"HEAD .*{untagged}", faults.status(403), times=1, skip=0))
        assert remote.resolve(untagged) == untagged
        proxy.rules.insert(0, faults.Rule("HEAD .*/manifests/", faults.status(403), times=None, skip=0))
        for name in ("gpu", digest):
            with pytest.raises(HostError, match="403"):
                remote.resolve(name)


def test_elsewhere_a_refusal_is_never_taken_for_absence(ws, repo, proxy):
    digest = push_layers(ws, repo, "a")
    proxy.on(f"/manifests/({digest}|unlisted)", faults.status(403))
    proxy.on("GET .*/tags/list", faults.status(405))
    with Remote(Repository.parse(repo), ws.settings) as remote:
        for ask in (lambda: remote.manifest(digest), lambda: remote.resolve("unlisted"), remote.tags):
            with pytest.raises(HostError, match=r"40[35]"):
                ask()
