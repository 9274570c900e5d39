"""Real vLLM with torch.compile on: warmed, and then started as a hardened cluster would start it."""

import shlex
import subprocess
import tarfile
from pathlib import Path

from drydock.oci.store import Store
from drydock.serving.compile_caches import compile_caches
from drydock.serving.run_probe import read_checks, supplied
from scripts.bench.serving import COMPILED
from tests.support.cli import Drydock
from tests.support.serving import ASK

TARGET = "cpu-source"


def test_a_warm_image_compiles_nothing_under_any_uid_and_a_read_only_root(real, stacks_cache, ws, tmp_path):
    real(TARGET)
    drydock = Drydock(tmp_path / "project")
    drydock("init", "--target", TARGET)
    drydock.write("models/compiled.toml", COMPILED)
    cold = drydock.json("build", "--target", TARGET)
    warm = drydock.json("warm", "--image", TARGET, "--model", "compiled")
    *below, top = warm["layers"]
    assert (below, top["size"] < 40 * 2**20) == (cold["layers"], True)

    printed = drydock.json("serve", "--image", TARGET, "--model", "compiled", "--print", "podman", "--host-network")
    words = [word for word in shlex.split(printed["text"].replace("\\\n", ""))[2:] if not word.startswith("--network=")]
    words = [word for word in words if not word.startswith("--name=")]
    with supplied(ws) as probes:
        options = ["--network=none", "--user=61234:0", "--read-only", "--tmpfs=/home/vllm:mode=1777"]
        options += [probes.mounts[0].option(), "--env=GLOO_SOCKET_IFNAME=lo", "--env=VLLM_HOST_IP=127.0.0.1"]
        name = podman("run", *options, *words).strip()
        try:
            assert "Paris" in podman("exec", name, "python", "-c", ASK)
            # What torch made outside the caches would be made again at every start, and no check would see it.
            assert podman("exec", name, "find", "/tmp/torchinductor_vllm", "-type", "f") == ""
            settings = compile_caches().settings.to_json()
            said = podman("exec", "-i", name, "python", probes.target, "caches", input=settings)
        finally:
            podman("rm", "--force", "--time=0", name)
    (check,) = read_checks("caches", said, "", "").checks
    assert check.status == "pass", check
    assert "of torch.compile" in check.detail

    with Store(stacks_cache).open_layer(top["digest"]) as file, tarfile.open(fileobj=file, mode="r|") as tar:
        content = b"".join(tar.extractfile(member).read() for member in tar if member.isfile())
    weights = next(Path(drydock.json("weights", "--model", "compiled")["folder"]).glob("*.safetensors")).read_bytes()
    halves = [weights[start : start + 32] for start in range(2**20, len(weights) - 32, 2**20)]
    # The server holds each bfloat16 as the upper half of a float32.
    wide = [b"".join(b"\0\0" + sample[n : n + 2] for n in range(0, 32, 2)) for sample in halves]
    assert [sample for sample in [*halves, *wide, b"capital of"] if sample in content] == []


def podman(*words, **options):
    return subprocess.run(["podman", *words], stdout=subprocess.PIPE, text=True, check=True, **options).stdout
