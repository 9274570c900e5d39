"""drydock as a user gets it: installed from a wheel or a git URL, and run in an empty folder."""

import os
import shutil
import subprocess
import sys
import sysconfig
from dataclasses import dataclass
from pathlib import Path

import pytest
import uv

from tests.support import ROOT
from tests.support.cli import Drydock
from tests.support.tiny import clone


@dataclass
class Installed(Drydock):
    program: Path | None = None

    def argv(self):
        return [self.program]


def run(*argv, **options):
    subprocess.run(list(map(str, argv)), check=True, capture_output=True, **options)


@pytest.fixture(scope="module")
def repository(tmp_path_factory):
    """The working tree as one commit."""
    folder = tmp_path_factory.mktemp("source")
    listed = subprocess.check_output(["git", "ls-files", "-z", "-co", "--exclude-standard"], cwd=ROOT, text=True)
    for name in (name for name in listed.split("\0") if (ROOT / name).is_file()):
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(ROOT / name, folder / name)
    for words in (["init"], ["add", "."], ["commit", "-m", "drydock"]):
        run("git", "-c", "user.name=t", "-c", "user.email=t@example.com", *words, cwd=folder)
    return folder


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_init_build_smoke_and_push(source, repository, tiny_original, registry, tmp_path):
    run(sys.executable, "-m", "venv", "--without-pip", tmp_path / "venv")
    python = tmp_path / "venv/bin/python"
    # The dependencies are borrowed. The checkout's own path is in a .pth file there, which this does not follow.
    (next(tmp_path.glob("venv/lib/*/site-packages")) / "borrowed.pth").write_text(sysconfig.get_path("purelib"))
    env = os.environ | {"UV_CACHE_DIR": str(tmp_path / "uv"), "VIRTUAL_ENV": str(tmp_path / "venv")}
    requirement = f"git+file://{repository}"
    if source == "wheel":
        run(sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", tmp_path, cwd=repository)
        requirement = next(tmp_path.glob("*.whl"))
    run(
        uv.find_uv_bin(),
        "pip",
        "install",
        "--no-deps",
        "--no-build-isolation",
        "--python",
        python,
        requirement,
        env=env,
    )
    found = subprocess.check_output([python, "-c", "import drydock; print(drydock.__file__)"], cwd="/", text=True)
    assert found.startswith(str(tmp_path))

    tiny = clone(tiny_original, tmp_path)
    folder = tmp_path / "my project, é: 1"
    folder.mkdir()
    drydock = Installed(folder, tiny.env, separate=True, program=tmp_path / "venv/bin/drydock")
    drydock("init")
    assert (folder / ".github/workflows/release.yml").exists()
    drydock("render", "--target", "all", "--check")
    assert {target["name"] for target in drydock.json("targets")["targets"]} >= {"cuda-a100", "rocm", "tpu"}
    listed = subprocess.check_output([python, "-m", "invoke", "--list"], cwd=folder, text=True)
    assert "promote" in listed

    shutil.copytree(tiny.folder / "images/tiny", folder / "images/tiny")
    drydock("build", "--target", "tiny")
    assert drydock.json("smoke", "--image", "tiny")["level"] == "checked"
    drydock("push", "--image", "tiny", "--repo", f"{registry}/installed-{source}")
