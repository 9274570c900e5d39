"""What the host finds in an image's layers before it uploads them."""

import pytest

from drydock.errors import CheckError
from drydock.images import inventory, leaks
from drydock.oci.store import Store
from tests.support import candidates as made

TOKEN = b"hf_" + b"planted" * 5
KEY = b"-----BEGIN OPENSSH " + b"PRIVATE KEY-----\n" + b"planted1" * 8
URL = b"index-url = https://me:planted@pypi.example/simple"


def image(ws, *files, **config):
    layers = [made.layer(ws.store, name, content=content) for name, content in files]
    return ws.store.put_image({"os": "linux", "architecture": "amd64", "config": config}, layers)


@pytest.mark.parametrize(
    ("files", "found"),
    [
        ([("root/.cache/huggingface/token", TOKEN)], "a Hugging Face token in /root/.cache/huggingface/token"),
        ([("./app/settings.yaml", TOKEN)], "a Hugging Face token in /app/settings.yaml"),
        ([("etc/pip.conf", URL)], "a password in a URL in /etc/pip.conf"),
        ([("root/.config/uv/uv.toml", URL)], "a password in a URL in /root/.config/uv/uv.toml"),
        ([("tmp/key", KEY), ("tmp/.wh.key", b"-")], "a private key in /tmp/key .which a later layer only hides"),
        ([("build/a/key", KEY), (".wh.build", b"-")], "a private key in /build/a/key .which"),
        ([("build/key", KEY), ("build/.wh..wh..opq", b"-")], "a private key in /build/key .which"),
        ([("root/.netrc", b"password planted"), ("root/.netrc", b"-")], "credentials in /root/.netrc"),
    ],
)
def test_a_secret_in_any_layer_is_found_and_not_quoted(ws, files, found):
    with pytest.raises(CheckError, match=found) as refused:
        leaks.require_no_secrets(ws, image(ws, *files))
    assert "planted" not in str(refused.value)


def test_the_settings_count_too(ws):
    with pytest.raises(CheckError, match="a value for --api-key in the command"):
        leaks.require_no_secrets(ws, image(ws, Entrypoint=["vllm", "serve"], Cmd=["--api-key", "planted"]))
    with pytest.raises(CheckError, match="a private key in /srv/me/key"):
        leaks.require_no_secrets(ws, image(ws, ("srv/me/key", KEY), Env=["HOME=/srv/me"]))


def test_what_packages_bring_raises_no_alarm(ws):
    files = {
        "opt/python/lib/python3.12/site-packages/a/key.pem": KEY,
        "etc/ssh/ssh_host_rsa_key": KEY,
        "etc/wgetrc": URL,
        "usr/share/doc/a/sample.txt": TOKEN,
        "src/a/tests/key.pem": KEY,
        ".wh.src": b"-",
    }
    clean = image(ws, *files.items(), Env=["HOME=/"])
    assert sum(len(layer.secrets) for layer in leaks.in_store(ws, clean)) == 4
    leaks.require_no_secrets(ws, clean)


def test_a_layer_is_read_once_for_its_secrets_and_its_packages(ws, monkeypatch):
    status = b"Package: a\nStatus: ok installed\nVersion: 1\n"
    leaky = image(ws, ("root/token", TOKEN), ("var/lib/dpkg/status", status))
    first = leaks.in_store(ws, leaky)
    monkeypatch.delattr(Store, "open_layer")
    assert leaks.in_store(ws, leaky) == first
    assert first[0].secrets == [["a Hugging Face token", "/root/token"]]
    assert inventory.read(ws.store, leaky).os_packages == {"a": "1"}


@pytest.mark.parametrize("content", [b"not JSON", b"{}", b"[]"])
def test_a_damaged_package_record_does_not_stop_the_search(ws, content):
    with pytest.raises(CheckError, match="/root/token"):
        leaks.require_no_secrets(ws, image(ws, ("opt/conda/conda-meta/a.json", content), ("root/token", TOKEN)))
