"""The rules that indexes, registries, the Hub and git share."""

import hashlib
import ssl
from contextlib import nullcontext

import httpx2
import pytest

from drydock.errors import HostError
from drydock.oci.reference import Repository
from drydock.oci.registry import Remote
from drydock.util import tls
from drydock.util.download import Site, Web
from drydock.util.resumable import Download
from drydock.util.retries import RetryPolicy, TransientError
from tests.support import repos

CONTENT = b"0123456789"


def answers(*replies):
    """A request that gives these replies in turn. A chunk that is None drops the connection."""
    waiting = list(replies)

    def body(chunks):
        for chunk in chunks:
            if chunk is None:
                raise httpx2.ReadError("dropped")
            yield chunk

    def request(headers):
        request.ranges.append(headers.get("Range"))
        start, *chunks = waiting.pop(0)
        told = {} if start is None else {"Content-Range": f"bytes {start}-9/10"}
        return nullcontext(httpx2.Response(200 if start is None else 206, headers=told, content=body(chunks)))

    request.ranges = []
    return request


@pytest.fixture
def partial(tmp_path):
    (tmp_path / "partial").write_bytes(CONTENT[:2])
    with (tmp_path / "partial").open("r+b") as file:
        yield file


def assert_whole(download, file):
    file.seek(0)
    assert (file.read(), download.hash.digest()) == (CONTENT, hashlib.sha256(CONTENT).digest())


def test_a_connection_that_brings_more_costs_no_attempt(partial):
    download, request = Download(partial, 10, None), answers((2, b"23", None), (4, b"456", None), (7, b"789"))
    download.attempt(request)
    assert request.ranges == ["bytes=2-", "bytes=4-", "bytes=7-"]
    assert_whole(download, partial)


def test_a_connection_that_gets_no_further_costs_one(partial):
    with pytest.raises(httpx2.ReadError):
        Download(partial, 10, None).attempt(answers((None, b"01", None)))


def test_another_range_than_was_asked_for_is_never_spliced_in(partial):
    download, request = Download(partial, 10, None), answers((5, b"56789"), (None, CONTENT))
    with pytest.raises(TransientError, match="can't resume"):
        download.attempt(request)
    download.attempt(request)
    assert_whole(download, partial)


def test_an_endless_answer_does_not_fill_the_disk(partial):
    Download(partial, 10, None).attempt(answers((None, *[CONTENT] * 100)))
    assert partial.tell() == 20


@pytest.mark.parametrize(("status", "tries"), [(408, 2), (503, 2), (530, 2), (501, 1), (507, 1)])
def test_an_index_and_a_registry_agree_on_what_is_worth_another_try(ws, tmp_path, monkeypatch, status, tries):
    monkeypatch.setattr("drydock.util.retries._FIRST_PAUSE", 0)
    with repos.served(tmp_path) as server:
        host = server.url.removeprefix("http://")
        settings = ws.settings.with_flags(network_attempts=2, plain_http=host)
        with (
            Web(Site(server.url), ws.cache, settings, ws.report) as web,
            Remote(Repository.parse(f"{host}/vllm"), settings) as remote,
        ):
            for read in (lambda: web.page(server.url), lambda: remote.manifest("x")):
                server.failures[:] = [status] * 5
                with pytest.raises(HostError, match=str(status)):
                    read()
                assert 5 - len(server.failures) == tries


def test_the_strict_checks_of_python_3_13_are_off_for_every_client(monkeypatch):
    strict = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    strict.verify_flags |= ssl.VERIFY_X509_STRICT
    monkeypatch.setattr(httpx2, "create_ssl_context", lambda: strict)
    monkeypatch.setattr(tls, "_context", tls._context.__wrapped__)
    made = tls.context()
    assert (made.verify_flags & ssl.VERIFY_X509_STRICT, made.verify_mode) == (0, ssl.CERT_REQUIRED)


def test_a_registry_uses_the_bundle_that_pip_was_given(ws, tmp_path, monkeypatch):
    for name in ("SSL_CERT_FILE", "REQUESTS_CA_BUNDLE"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("PIP_CERT", str(tmp_path / "missing.pem"))
    with pytest.raises(HostError, match=r"Can't read certificates from .*missing\.pem"):
        Remote(Repository.parse("127.0.0.1:1/vllm"), ws.settings)


def test_the_hubs_rate_limit_is_waited_out(monkeypatch):
    monkeypatch.setattr("time.sleep", (pauses := []).append)
    answers = [httpx2.Response(429, headers={"RateLimit": f'"api";r=0;t={seconds}'}) for seconds in (290, 9000)]

    def ask():
        if answers:
            raise TransientError.answered(429, answers.pop(0))

    RetryPolicy(attempts=5, seconds=60).retry(ask, "hub", "list", lambda _text: None)
    assert pauses == [290, 300]
