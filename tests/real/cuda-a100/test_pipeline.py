"""The real A100 image on its way to a registry."""

import json
import subprocess

from scripts import services
from tests.support.images import in_image

TARGET = "cuda-a100"


def test_importing_the_server_recompiles_nothing(real):
    built = real(TARGET).json("build", "--target", TARGET)
    assert len(built["layers"]) <= 40
    said = in_image(built["image"], "python -v -c 'import vllm.entrypoints.openai.api_server' 2>&1", "--user=54321")
    read = [line for line in said.splitlines() if line.startswith("# code object from")]
    assert len(read) > 2000
    assert [line for line in read if line.endswith(".py")] == []


def test_it_is_pushed_whole(real, tmp_path):
    drydock = real(TARGET)
    built = drydock.json("build", "--target", TARGET)
    drydock("smoke", "--image", TARGET)
    with services.registry(tmp_path) as registry:
        drydock("push", "--image", TARGET, "--repo", f"{registry}/vllm")
        reference = f"{registry}/vllm:0.19.1-{TARGET}-{built['digest'][7:19]}"
        # crane's full validation reads only gzip, so skopeo is the client that hashes these zstd layers.
        subprocess.run(["crane", "validate", "--fast", "--remote", reference], check=True)
        copy = ["skopeo", "copy", "--src-tls-verify=false", "--preserve-digests", f"docker://{reference}", "oci:copy"]
        subprocess.run(copy, cwd=tmp_path, check=True)
    assert json.loads((tmp_path / "copy/index.json").read_text())["manifests"][0]["digest"] == built["digest"]
    subprocess.run(["rm", "-r", "copy", "data"], cwd=tmp_path, check=True)
