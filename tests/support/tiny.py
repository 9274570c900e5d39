"""A project whose target `tiny` is a real image (Debian, conda's Python) around fake wheels."""

import fcntl
import os
import shutil
import subprocess
from contextlib import contextmanager
from pathlib import Path

import pytest

from scripts import services
from tests.support import FAKES
from tests.support.cli import Drydock
from tests.support.index import Index, make_wheel

TARGET = """\
format = 1
accelerator = "cpu"
as_of = 2026-04-25

[pins]
vllm = "0.19.1"
torch = "2.10.0"
"""


def kept_folder():
    """What takes minutes to make (the runtime stage, conda's index) is kept between test runs."""
    folder = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "drydock-tests"
    folder.mkdir(parents=True, exist_ok=True)
    return folder


@contextmanager
def one_at_a_time():
    with (kept_folder() / "lock").open("w") as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        yield


def ensure_base(drydock):
    if subprocess.run(["podman", "image", "exists", services.BASE]).returncode:
        drydock("base")


def fake_wheel(folder, name, version, source=None):
    scripts = {"vllm": "vllm.entrypoints.cli.main:main"} if name == "vllm" else None
    return make_wheel(folder, name, version, source or next(FAKES.glob(f"{name}-*")), scripts=scripts)


def clone(drydock, folder):
    """A project and cache like `drydock`'s. Large blobs are hard links: replace one, never edit it."""

    def link_or_copy(source, destination):
        blob = Path(source).parent.name in ("files", "sha256") and Path(source).stat().st_size > 1 << 20
        try:
            (os.link if blob else shutil.copy2)(source, destination)
        except OSError:
            shutil.copy2(source, destination)

    shutil.copytree(drydock.folder, folder / "project", dirs_exist_ok=True)
    ignore = shutil.ignore_patterns("tmp", "locks", "latest")
    cache = drydock.env["DRYDOCK_CACHE"]
    shutil.copytree(
        cache, folder / "cache", copy_function=link_or_copy, ignore=ignore, symlinks=True, dirs_exist_ok=True
    )
    return Drydock(folder / "project", drydock.env | {"DRYDOCK_CACHE": str(folder / "cache")})


@pytest.fixture(scope="session")
def tiny_index(tmp_path_factory):
    """The index that `tiny` was locked against. Tests may add packages of their own names."""
    with Index() as index:
        for source in sorted(FAKES.glob("*-*")):
            index.add(fake_wheel(tmp_path_factory.mktemp("wheel"), *source.name.rsplit("-", 1), source))
        yield index


@pytest.fixture(scope="session")
def tiny_original(tmp_path_factory, tiny_index, _environment):
    env = {"DRYDOCK_CACHE": str(kept_folder() / "cache"), "DRYDOCK_INDEX_DEFAULT": tiny_index.url}
    drydock = Drydock(tmp_path_factory.mktemp("tiny"), env)
    drydock.write("images/tiny/target.toml", TARGET)
    with one_at_a_time():
        drydock("build", "--target", "tiny")
        return clone(drydock, tmp_path_factory.mktemp("tiny-original"))


@pytest.fixture
def tiny(tiny_original, tmp_path):
    """The program, in a project where `tiny` is locked and built. `ws` is then the same project."""
    return clone(tiny_original, tmp_path)
