"""Layers that hold a wheel's own deflate streams, in each engine that a node may run."""

import hashlib
import os
import random
import shutil
import subprocess

from scripts import services
from scripts.bench.buildkit import buildkit
from tests.support.index import make_wheel
from tests.support.layers import SITE
from tests.support.tiny import TARGET


def test_they_are_reproducible_and_podman_docker_and_containerd_run_them(tiny, tiny_index, registry, tmp_path):
    draw = random.Random(0)
    files = {f"big/{size}.so": bytes(draw.choices(b"abcdefgh", k=size)) for size in (100, 9000, 3 << 20)}
    tiny_index.add(make_wheel(tmp_path, "big", "1", files))
    tiny.write("images/tiny/target.toml", TARGET + 'big = "1"\n')
    tiny("lock", "--target", "tiny")
    build = "build", "--target", "tiny", "--compression", "gzip"
    digest = tiny.json(*build)["digest"]
    shutil.rmtree(f"{tiny.environment()['DRYDOCK_CACHE']}/layers")
    assert tiny.json(*build)["digest"] == digest
    tiny("smoke", "--image", "tiny")
    tiny("push", "--image", "tiny", "--repo", f"{registry}/gzip")
    image = f"{registry}/gzip@{digest}"

    def hashes(*engine, env=None):
        words = ["--rm", "--network=none", "--entrypoint=sha256sum", image, *(f"{SITE}/{name}" for name in files)]
        return subprocess.run([*engine, *words], env=env, stdout=subprocess.PIPE, text=True).stdout.split()[::2]

    expected = [hashlib.sha256(content).hexdigest() for content in files.values()]
    assert hashes("podman", "run", "--tls-verify=false") == expected
    with services.dockerd() as env:
        assert hashes("docker", "run", env=os.environ | env) == expected
    with buildkit(tmp_path) as env:  # This Docker leaves pulling and unpacking to containerd.
        assert hashes("docker", "run", env=env) == expected
