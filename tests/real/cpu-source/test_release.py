"""vLLM's own code, compiled by drydock: handed on as a wheel, served and released."""

import shutil
from pathlib import Path

import pytest

from scripts import services

TARGET = "cpu-source"


@pytest.fixture
def drydock(fresh_project):
    return fresh_project(TARGET)


def test_its_wheel_gives_the_same_image_where_no_source_has_been(drydock, stacks_cache, tmp_path):
    whole = drydock.json("build", "--target", TARGET)
    (wheel,) = drydock.json("wheel", "--target", TARGET, "--out", tmp_path / "wheels")["wheels"]
    assert Path(wheel["path"]).name == "vllm-0.16.0+cpu-cp312-cp312-linux_x86_64.whl"
    # Only the runtime stage, which is never the same twice, and the other wheels' layers come along.
    with stacks_cache.scratch() as other:
        for folder in ("oci", "runtimes", "layers", "facts"):
            shutil.copytree(stacks_cache.root / folder, other / folder, copy_function=_link)
        flags = "--wheel", tmp_path / "wheels", "--cache", other
        assert drydock.json("build", "--target", TARGET, *flags)["digest"] == whole["digest"]
        assert not (other / "sources").exists()


def _link(source, destination):
    Path(destination).hardlink_to(source)


def test_it_serves_and_is_released_with_no_waiver(drydock, tmp_path):
    with services.registry(tmp_path / "registry") as registry:
        repo = f"{registry}/vllm"
        drydock("release", "--target", TARGET, "--repo", repo)
        checks = drydock.json("verify", "--image", f"{repo}:{TARGET}", "--released")["checks"]
    shutil.rmtree(tmp_path / "registry")
    assert {check["name"]: check["status"] for check in checks}["served smollm2"] == "pass"
