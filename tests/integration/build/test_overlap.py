"""Layers go to the engine and the registry while others are being packed."""

import os
import subprocess

from drydock import images
from drydock.build import overlap
from drydock.engine import transfer
from drydock.oci.reference import Repository
from drydock.oci.registry import Manifest, Remote
from drydock.records import build_records
from tests.support.gateway import gateway, status
from tests.support.images import in_image, store_of
from tests.support.index import make_wheel
from tests.support.tiny import TARGET

BUILD = ("build", "--target", "tiny")


def test_the_lower_layers_are_loaded_first_and_only_the_whole_image_stays(tiny, tiny_index, tmp_path, ws, monkeypatch):
    tiny_index.add(make_wheel(tmp_path, "openai", "7.0"))
    tiny.write("images/tiny/target.toml", TARGET + 'openai = "7.0"\n')
    tiny("lock", "--target", "tiny")
    loaded, load = [], transfer.load

    def noting(engine, store, image, reference):
        load(engine, store, image, reference)
        loaded.append((image.layers, engine.inspect(reference).id))

    monkeypatch.setattr(transfer, "load", noting)
    monkeypatch.setattr(overlap, "LEAST_LOAD", 1)
    built = tiny.json(*BUILD)
    try:
        assert in_image(built["image"], "python -c 'import openai; print(openai.__version__)'") == "7.0\n"
        *parts, (whole, _) = loaded
        assert len(parts[0][0]) == len(whole) - 3  # torch's pool was ready while the layer above it was being packed.
        assert all(layers == whole[: len(layers)] and not ws.engine.inspect(name) for layers, name in parts)
        assert f"-building:{images.cache_mark(ws)}" not in " ".join(ws.engine.image_names())
        assert tiny(*BUILD).stderr == ""
    finally:
        subprocess.run(["podman", "rmi", built["image"]], capture_output=True)


def test_uploaded_layers_leave_push_only_the_config_and_publish_nothing(tiny, registry, ws):
    built = tiny.json(*BUILD, "--no-load", "--upload", "--repo", f"{registry}/early")
    manifest = Manifest(store_of(tiny).blobs.path(built["digest"]).read_bytes())
    with Remote(Repository.parse(f"{registry}/early"), ws.settings) as remote:
        assert list(remote.missing(manifest)) == [manifest.parts[0]["digest"]]
        assert (remote.tags(), remote.resolve(built["digest"])) == ([], None)


def test_a_registry_that_takes_no_upload_costs_a_warning_and_not_the_build(tiny, registry):
    with gateway(registry) as proxy:
        proxy.on("^POST", status(403))
        done = tiny(*BUILD, "--no-load", "--upload", "--repo", f"{proxy.host}/refusing")
    assert "Not every layer was uploaded" in done.stderr


def test_a_layer_that_rotted_in_the_cache_is_not_uploaded(tiny, registry):
    layer = tiny.json(*BUILD, "--no-load")["layers"][-2]
    path, sizes = store_of(tiny).blobs.path(layer["digest"]), []
    content, stamp = path.read_bytes(), path.stat().st_mtime_ns
    path.unlink()  # Other tests' caches may link to it.
    path.write_bytes(content[::-1])
    os.utime(path, ns=(stamp, stamp))
    with gateway(registry) as proxy:
        proxy.on(f"^PUT.*{layer['digest']}", lambda exchange: (sizes.append(len(exchange.body)), exchange.reply(201)))
        done = tiny(*BUILD, "--no-load", "--upload", "--repo", f"{proxy.host}/rotten", status=1)
    assert "corrupt" in done.stderr
    assert layer["size"] not in sizes


def test_a_layer_with_a_secret_is_not_uploaded(tiny, registry, ws):
    tiny.write("netrc", "machine example.com login me password planted")
    tiny.write("images/tiny/target.toml", TARGET + '[files]\n"/etc/acme/.netrc" = "netrc"\n')
    done = tiny(*BUILD, "--no-load", "--upload", "--repo", f"{registry}/leaky", status=1)
    assert "credentials in /etc/acme/.netrc" in done.stderr
    top = build_records.latest(ws, "tiny").layers[-1].digest
    with Remote(Repository.parse(f"{registry}/leaky"), ws.settings) as remote:
        manifest = Manifest(ws.store.blobs.path(build_records.latest(ws, "tiny").digest).read_bytes())
        assert top in remote.missing(manifest)


def test_an_upload_needs_a_repository(drydock):
    drydock.write("images/tiny/target.toml", TARGET)
    assert "--repo" in drydock(*BUILD, "--upload", status=2).stderr
