from contextlib import suppress

import pytest
from hypothesis import given
from hypothesis import strategies as st

from drydock.errors import InputError
from drydock.oci.reference import Digest, Repository, Tag, parse
from drydock.oci.registry.session import parse_challenge

SHA = "sha256:" + "a" * 64


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("debian", Tag(Repository("docker.io", "library/debian"), "latest")),
        ("index.docker.io/vllm/vllm-openai:v1", Tag(Repository("docker.io", "vllm/vllm-openai"), "v1")),
        (" GHCR.io/a/b/c:1.0_x\n", Tag(Repository("ghcr.io", "a/b/c"), "1.0_x")),
        ("localhost/x", Tag(Repository("localhost", "x"), "latest")),
        (f"[::1]:5000/x:tag@{SHA}", Digest(Repository("[::1]:5000", "x"), SHA)),
    ],
)
def test_reads_references_as_docker_does(text, expected):
    assert parse(text) == expected


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("", "not an image reference"),
        ("ghcr.io/Acme/vllm", "lower case"),
        ("https://ghcr.io/a", "Write ghcr.io/a"),
        ("ghcr.io/a/../b", "not an image reference"),
        ("host:99999/a", "not an image reference"),
        ("a.io/b:", "not a tag"),
        ("a.io/b:1+2", "not a tag"),
        ("a.io/b@sha256:abc", "not a digest"),
        ("https://me:hunter2@a.io/b", "can't hold credentials"),
    ],
)
def test_says_what_is_wrong(text, said):
    with pytest.raises(InputError, match=said) as caught:
        parse(text)
    assert "hunter2" not in str(caught.value)


def test_a_repository_takes_no_tag():
    with pytest.raises(InputError, match=r"Give a\.io/b alone"):
        Repository.parse("a.io/b:latest")


@pytest.mark.parametrize("host", ["localhost", "localhost:5000", "127.0.0.2:1", "[::1]", "[::1]:5000"])
def test_loopback(host):
    assert Repository(host, "x").loopback
    assert not Repository(host.replace("localhost", "localhost.test").replace("1", "2"), "x").loopback


@given(st.text("ab1.:/@_-A []", max_size=30))
def test_any_text_is_refused_or_survives_printing(text):
    with suppress(InputError):
        reference = parse(text)
        assert parse(str(reference)) == reference


@pytest.mark.parametrize(
    "header",
    [
        'Bearer realm="https://a.test/token",scope="repository:a/b:pull,push"',
        'bearer Realm=https://a.test/token, scope = "repository:a/b:pull,push"',
        'Basic realm="x", Bearer realm="https://a.test/token",scope="repository:a/b:pull,push"',
    ],
)
def test_reads_a_challenge(header):
    assert parse_challenge(header) == ("bearer", {"realm": "https://a.test/token", "scope": "repository:a/b:pull,push"})


@given(st.text('ab ,="\\', max_size=20))
def test_a_quoted_value_comes_back_whole(value):
    quoted = value.replace("\\", "\\\\").replace('"', '\\"')
    assert parse_challenge(f'Bearer realm="{quoted}",service="s"')[1] == {"realm": value, "service": "s"}
