"""`new` and `bump` on vLLM's real releases. They read metadata and one library of each wheel, and build nothing."""

import json

import pytest
from packaging.version import Version

from tests.support.cli import Drydock

OLDEST = 11


@pytest.fixture
def project(tmp_path):
    return Drydock(tmp_path)


def test_every_minor_release_locks(project):
    newest = Version(project.json("new", "--name", "newest", "--gpu", "h100")["pins"]["vllm"])
    assert (newest.major, newest.minor >= 35) == (0, True)
    failures = {}
    for minor in range(OLDEST, newest.minor):
        made = project.json("new", "--name", f"v{minor}", "--gpu", "h100", "--vllm", f"0.{minor}", status=None)
        print(json.dumps(made), flush=True)
        if fault := made.get("error") or [check for check in made["problems"] if check["status"] == "fail"]:
            failures[minor] = fault
        else:
            assert made["pins"]["deep_gemm"] == ("bundled" if minor >= 20 else "off")
    assert failures == {}
    project("lock", "--target", "all", "--check")
    project("render", "--target", "all", "--check")


def test_a_gpu_that_the_wheel_has_dropped_is_refused(project):
    said = project("new", "--name", "old", "--gpu", "v100", "--vllm", "0.32.0", status=1).stderr
    assert "no kernels for compute capability 7.0" in said
    assert "sm_80" in said


@pytest.mark.parametrize("name", ["cuda-a100", "cuda129-h100"])
def test_a_shipped_target_moves_across_a_cuda_major(project, name):
    project("init", "--target", name)
    bumped = project.json("bump", "--target", name, "--vllm", "0.32.0")
    print(json.dumps(bumped["edits"]), len(bumped["packages"]), bumped["pull_bytes"])
    edits = {edit["name"]: edit["new"] for edit in bumped["edits"]}
    assert (edits["cuda.version"], edits["pins.torch"], edits["pins.flashinfer-cubin"]) == ("13.0", "2.13.0", None)
    assert edits.get("pins.deep_gemm") == ("bundled" if name == "cuda129-h100" else None)
    project("lock", "--target", name, "--check")
    patch = project.json("bump", "--target", name, "--vllm", "0.31.0", "--dry-run")
    assert 0 < patch["pull_bytes"] <= patch["image_bytes"]


def test_a_freeze_of_a_shipped_lock_locks_to_the_same_versions(project):
    def versions(name):
        lock = json.loads((project.folder / f"images/{name}/lock.json").read_text())
        return {wheel["name"]: wheel["version"] for wheel in lock["wheels"]}

    project("init", "--target", "cuda13-h100")
    project.write("freeze.txt", "".join(f"{name}=={version}\n" for name, version in versions("cuda13-h100").items()))
    assert project.json("new", "--name", "same", "--gpu", "h100", "--from-freeze", "freeze.txt")["left_out"] == {}
    assert versions("same") == versions("cuda13-h100")
