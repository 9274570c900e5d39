"""The whole pipeline on Docker, and on rootless podman under umask 077."""

import json
import os
import subprocess

from drydock.engine import transfer
from drydock.oci.tar import TarWriter
from tests.support import engines
from tests.support.images import add_awkward_wheels, build_info, files_above_runtime, in_image
from tests.support.serving import model_folder
from tests.support.tiny import TARGET, clone

BUILD = ("build", "--target", "tiny")
AWKWARD_TEXT = """ "double" 'single' $HOME ${PATH} $(id) `id` {{ 7 * 7 }} {% x %} \\ é # \\"""
COPIES_A_FILE = """{% extends "cpu.j2" %}{% block after_wheels %}
COPY files/note /note
RUN grep -q mine /note
{% endblock %}"""


def smoke_and_push(drydock, model, repo):
    assert drydock.json("smoke", "--image", "tiny", "--model", model)["level"] == "served"
    drydock("push", "--image", "tiny", "--repo", repo)


def wheel_layers(built):
    return [layer for layer in built["layers"] if layer["contents"] not in ("Containerfile", "record of inputs")]


def test_docker_with_a_disk_of_its_own(tiny_original, tiny_index, registry, tmp_path, monkeypatch):
    with engines.docker(hidden=tmp_path) as (env, over_tls):
        drydock = clone(tiny_original, tmp_path)
        with_podman = wheel_layers(drydock.json(*BUILD))
        drydock.env |= env
        for record in (tmp_path / "cache/layers").iterdir():
            record.unlink()
        add_awkward_wheels(drydock, tiny_index, tmp_path / "wheels")
        path = drydock.folder / "images/tiny/target.toml"
        path.write_text(f"{path.read_text()}[env]\nTEXT = {json.dumps(AWKWARD_TEXT)}\n")
        drydock.write("images/tiny/files/note", "With this, Docker has to build a runtime stage.")

        sent, add_stream = [], TarWriter.add_stream

        def counted(tar, name, mode, size, *rest):
            sent.append(size)
            add_stream(tar, name, mode, size, *rest)

        monkeypatch.setattr(transfer, "TarWriter", type("Counting", (TarWriter,), {"add_stream": counted}))
        packed = drydock.json(*BUILD, env=over_tls)
        assert 0 < sum(sent) < 1 << 20, "the runtime stage was loaded again"
        assert with_podman[-1] == wheel_layers(packed)[-1]
        said = in_image(packed["image"], 'printf %s "$TEXT"', engine="docker", env=os.environ | env)
        assert said == AWKWARD_TEXT
        said = drydock("shell", "--image", "tiny", "--command", "id -u; command -v pip").stdout
        assert said == "54321\n/drydock-tools/bin/pip\n"
        smoke_and_push(drydock, model_folder(tmp_path / "model"), f"{registry}/docker")

        built = drydock.json(*BUILD, "--builder", "containerfile")
        assert files_above_runtime(drydock, built).items() >= files_above_runtime(drydock, packed).items()
        smoke_and_push(drydock, tmp_path / "model", f"{registry}/docker")

        drydock("render", "--target", "tiny", "--context", tmp_path / "context")
        by_hand = ["docker", "build", "--network=host", "--tag=by-hand", "--file=Containerfile", "."]
        subprocess.run(by_hand, cwd=tmp_path / "context", env=os.environ | env | {"DOCKER_BUILDKIT": "1"}, check=True)
        assert in_image("by-hand", "awkward", engine="docker", env=os.environ | env) == "script ran\n"


def test_rootless_podman(tiny_original, registry):
    with engines.rootless(tiny_original) as drydock:
        drydock.write("images/tiny/target.toml", f"{TARGET}[env]\nTEXT = {json.dumps(AWKWARD_TEXT)}\n")
        model = model_folder(drydock.folder / "model")
        drydock.write("images/tiny/files/note", "mine")
        digests = []
        for builder in ("pack", "containerfile"):
            if builder == "containerfile":
                drydock.write("images/tiny/Containerfile.j2", COPIES_A_FILE)
            built = drydock.json(*BUILD, "--builder", builder, "--compression", "gzip")
            smoke_and_push(drydock, model, f"{registry}/rootless")
            digests.append(built["digest"])
        inspect = [*drydock.prefix, "podman", "image", "inspect", build_info(built)["image"]]
        said = subprocess.run(inspect, env=os.environ | drydock.env, capture_output=True, check=True, cwd="/").stdout
        assert f"TEXT={AWKWARD_TEXT}" in json.loads(said)[0]["Config"]["Env"]
    for digest in digests:
        subprocess.run(["crane", "validate", "--remote", f"{registry}/rootless@{digest}"], check=True)
