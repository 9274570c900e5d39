"""Weights as a container under a strange UID sees them: mounted, and as an image."""

import hashlib
import os
import subprocess
import tarfile

import pytest
import zstandard

from drydock.engine.container import RunSpec, run_arguments
from drydock.errors import CheckError, HostError, InputError
from drydock.oci.reference import Repository
from drydock.oci.registry.limits import check_layer_sizes
from drydock.settings import Settings
from drydock.weights import bake, ensure_weights, layers, push_weights
from drydock.weights import snapshot as snapshots
from scripts import services
from tests.support.hub import shard_name, tiny_model, write_model

ID = "acme/Tiny"
# As the Hub's client of any version finds a model offline.
BY_ID = 'cd "$HF_HUB_CACHE/models--acme--Tiny" && cd "snapshots/$(cat refs/main)"'


def run(*argv):
    return subprocess.run(list(map(str, argv)), check=True, stdout=subprocess.PIPE, text=True, timeout=300).stdout


def hashes(files):
    return {name: hashlib.sha256(content).hexdigest() for name, content in files.items()}


def seen_inside(find, env, mounts=(), options=()):
    script = f"{find} && ! touch new 2>/dev/null && test ! -e /hf/token && sha256sum *"
    spec = RunSpec(services.BASE, ["sh", "-c", script], env=env, mounts=mounts, user="54321:0")
    return {
        name: digest
        for digest, name in map(str.split, run("podman", "run", "--rm", *options, *run_arguments(spec)).splitlines())
    }


def seen_through(snapshot):
    return seen_inside(BY_ID if snapshot.revision else f"cd {snapshot.model_argument}", snapshot.env, snapshot.mounts())


def modes(folder):
    return {path: (stat.st_mode, stat.st_uid, stat.st_ctime_ns) for path in folder.rglob("*") if (stat := path.lstat())}


@pytest.fixture
def fetch(ws, hub, base_image, monkeypatch):
    monkeypatch.setattr(snapshots, "_WORTH_A_MOUNT", 4096)
    umask = os.umask(0o022)
    yield lambda model=ID: ensure_weights(ws, ws.project.model(str(model)))
    os.umask(umask)


def test_the_hub_cache_is_mounted_without_the_token(fetch, hub):
    hub.publish(ID, tiny_model())
    snapshot = fetch()
    (hub.home / "token").write_text("hf_planted")
    assert [mount.source for mount in snapshot.mounts()] == [hub.home / "hub"]
    assert seen_through(snapshot) == hashes(tiny_model())


def test_private_files_are_readable_inside_and_stay_private_outside(fetch, hub, ws):
    hub.publish(ID, tiny_model())
    os.umask(0o077)
    snapshot = fetch()
    before = modes(hub.home)
    assert seen_through(snapshot) == hashes(tiny_model())
    assert modes(hub.home) == before
    assert (snapshot.folder / shard_name(1)).stat().st_mode & 0o077 == 0
    assert snapshot.mounts()[0].source.parent.stat().st_mode & 0o077 == 0


def test_a_pinned_commit_is_served_when_main_is_another(fetch, hub):
    old = hub.publish(ID, tiny_model(rows=99))
    hub.publish(ID, tiny_model())
    fetch()
    snapshot = fetch(f"{ID}@{old}")
    assert seen_through(snapshot) == hashes(tiny_model(rows=99))
    assert len(snapshot.mounts()) == 3, "each shard is mounted, not copied"


def test_a_folder_of_links_is_served_and_follows_its_files(fetch, hub):
    hub.publish(ID, tiny_model())
    folder = fetch().folder
    assert seen_through(fetch(folder)) == hashes(tiny_model())
    (folder / "tokenizer.json").write_text("{}")
    assert seen_through(fetch(folder)) == hashes(tiny_model() | {"tokenizer.json": b"{}"})


def test_a_plain_folder_is_mounted_as_it_is(fetch, tmp_path):
    snapshot = fetch(write_model(tmp_path / "mo,dè:l 1", tiny_model()))
    assert [mount.source for mount in snapshot.mounts()] == [snapshot.folder]
    assert seen_through(snapshot) == hashes(tiny_model())


def test_a_full_disk_exits_3_and_the_rerun_finishes(drydock, hub):
    hub.details = ()  # With sizes, the check beforehand would stop it.
    hub.publish(ID, tiny_model(rows=8192))
    hub.home.mkdir()
    if subprocess.run(["mount", "-t", "tmpfs", "-o", "size=1m", "tmpfs", hub.home], check=False).returncode:
        pytest.skip("only root can make a small disk")
    try:
        assert "No space left" in (stderr := drydock("weights", "--model", ID, status=3).stderr)
        assert "HF_HOME" in stderr
        run("mount", "-o", "remount,size=4m", hub.home)
        assert drydock.json("weights", "--model", ID)["size"] == sum(map(len, tiny_model(rows=8192).values()))
    finally:
        run("umount", hub.home)


@pytest.mark.usefixtures("base_image")
def test_a_pushed_model_is_valid_reproducible_and_mounts_as_a_volume(drydock, hub, registry, tmp_path):
    commit = hub.publish(ID, tiny_model())
    words = ["weights", "--model", ID, "--push", f"{registry}/weights"]
    pushed = drydock.json(*words)
    assert len(pushed["layers"]) == 3
    assert pushed["tags"] == [f"tiny-{commit[:12]}-{pushed['digest'][7:19]}"]
    assert "PASS" in run("crane", "validate", "--fast", "--remote", f"{registry}/weights:{pushed['tags'][0]}")
    # crane looks inside gzip layers only.
    assert "PASS" in run("crane", "validate", "--remote", drydock.json(*words, "--compression", "gzip")["reference"])
    elsewhere = {"DRYDOCK_CACHE": tmp_path / "other", "HF_HUB_CACHE": tmp_path / "other-hub"}
    assert drydock.json(*words, env=elsewhere, umask=0o077)["digest"] == pushed["digest"]

    run("podman", "pull", "--quiet", "--tls-verify=false", pushed["reference"])
    try:
        volume = [f"--mount=type=image,source={pushed['reference']},destination=/mnt"]
        assert seen_inside("cd /mnt/weights/model", {}, options=volume) == hashes(tiny_model())
        assert seen_inside(BY_ID, {"HF_HUB_CACHE": "/mnt/weights/hub"}, options=volume) == hashes(tiny_model())
    finally:
        run("podman", "rmi", pushed["reference"])


def test_a_new_revision_shares_the_layers_of_unchanged_shards(ws, hub):
    hub.publish(ID, tiny_model())
    old = bake(ws, ws.project.model(ID), "zstd")
    hub.publish(ID, tiny_model() | {shard_name(2): tiny_model(rows=9)[shard_name(2)]})
    new = bake(ws, ws.project.model(ID), "zstd")
    assert [a == b for a, b in zip(old.layers, new.layers, strict=True)] == [True, False, False]
    assert new.env == {"DRYDOCK_MODEL": ID, "HF_HUB_CACHE": "/weights/hub"}


def test_weights_keep_the_digests_that_earlier_versions_pushed(ws, hub):
    hub.publish(ID, tiny_model())
    for layer in bake(ws, ws.project.model(ID), "zstd").layers:
        default = zstandard.ZstdCompressor(level=3).compressobj()
        expected = b"".join(map(default.compress, ws.store.read_layer(layer.digest))) + default.flush()
        assert ws.store.blobs.path(layer.digest).read_bytes() == expected


def test_packed_layers_are_reused_unless_corrupt(ws, hub):
    hub.publish(ID, tiny_model())
    first = bake(ws, ws.project.model(ID), "gzip")
    kept, corrupt = (ws.store.blobs.path(layer.digest) for layer in first.layers[:2])
    inode, content = kept.stat().st_ino, corrupt.read_bytes()
    corrupt.write_bytes(content[:-1])
    assert bake(ws, ws.project.model(ID), "gzip").layers == first.layers
    assert (kept.stat().st_ino, corrupt.read_bytes()) == (inode, content)


def test_many_shards_share_layers(ws, tmp_path):
    model = tiny_model(shards=layers.MAX_SHARD_LAYERS + 1, rows=1)
    baked = bake(ws, ws.project.model(str(write_model(tmp_path / "model", model))), None)
    assert len(baked.layers) <= layers.MAX_SHARD_LAYERS
    assert baked.env == {"DRYDOCK_MODEL": "/weights/model"}
    packed = {}
    for layer in baked.layers:
        with tarfile.open(ws.store.blobs.path(layer.digest)) as tar:
            packed |= {m.name.removeprefix("weights/model/"): tar.extractfile(m).read() for m in tar if m.isfile()}
    assert packed == model


def test_a_layer_over_the_limit_stops_the_push_before_any_upload(ws, hub, registry, monkeypatch):
    hub.publish(ID, tiny_model())
    monkeypatch.setenv("DRYDOCK_LAYER_LIMIT", "4KiB")
    with pytest.raises(CheckError, match=f"up to 4 KiB. Too large: {shard_name(1)}"):
        push_weights(ws, ws.project.model(ID), f"{registry}/too-large", "zstd", "linux/amd64")
    for layer in bake(ws, ws.project.model(ID), "zstd").layers:
        blob = subprocess.run(["crane", "blob", f"{registry}/too-large@{layer.digest}"], capture_output=True)
        assert b"BLOB_UNKNOWN" in blob.stderr


def test_limits_are_known_by_host():
    check_layer_sizes(Repository.parse("ghcr.io/acme/x"), Settings.from_environment(), [("shard", 10**10)])
    check_layer_sizes(Repository.parse("registry.example/x"), Settings.from_environment(), [("shard", 10**12)])
    for host, size in [("ghcr.io", 10**10 + 1), ("acme.azurecr.io", 10**12)]:
        with pytest.raises(CheckError, match="Too large: shard"):
            check_layer_sizes(Repository.parse(f"{host}/acme/x"), Settings.from_environment(), [("shard", size)])


def test_a_wrong_destination_shows_before_the_download(ws, hub, registry):
    hub.publish(ID, tiny_model())
    with pytest.raises(InputError, match="--compression"):
        push_weights(ws, ws.project.model(ID), f"{registry}/x", "xz", "linux/amd64")
    with pytest.raises(HostError):
        push_weights(ws, ws.project.model(ID), f"127.0.0.1:{services.free_port()}/x", "zstd", "linux/amd64")
    assert not hub.requests
