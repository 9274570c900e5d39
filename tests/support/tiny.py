"""A project whose target `tiny` is a real image (Debian, conda's Python) around fake wheels."""

import fcntl
import json
import os
import shutil
import subprocess
from contextlib import contextmanager
from pathlib import Path

import pytest

from drydock.oci.store import Store
from drydock.util.cache import Cache
from scripts import services
from tests.support import FAKES, ROOT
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


@pytest.fixture(scope="session")
def base_image(tmp_path_factory, _environment):
    """The name of a Debian image that podman holds."""

    def missing():
        return subprocess.run(["podman", "image", "exists", services.BASE]).returncode

    if missing():
        with one_at_a_time():
            if missing():
                folder = tmp_path_factory.mktemp("base")
                Drydock(folder, {"DRYDOCK_CACHE": str(folder)})("base")
    return services.BASE


def fake_wheel(folder, name, version, source=None):
    scripts = {"vllm": "vllm.entrypoints.cli.main:main"} if name == "vllm" else None
    return make_wheel(folder, name, version, source or next(FAKES.glob(f"{name}-*")), scripts=scripts)


def clone(drydock, folder):
    """A project and cache like `drydock`'s. Large files are hard links: replace one, never edit it."""

    def link_or_copy(source, destination):
        large = Path(source).stat().st_size > 1 << 20
        try:
            (os.link if large else shutil.copy2)(source, destination)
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
            folder = tmp_path_factory.mktemp("wheel")
            name, version = source.name.rsplit("-", 1)
            if name == "torch":
                # Tests remove images that they built. With this, no other checkout's images have the same digests.
                source = shutil.copytree(source, folder / "source")
                (source / "torch/checkout.txt").write_text(str(ROOT))
            index.add(fake_wheel(folder, name, version, source))
        yield index


@pytest.fixture(scope="session")
def tiny_original(tmp_path_factory, tiny_index, base_image):
    env = {"DRYDOCK_CACHE": str(kept_folder() / "cache"), "DRYDOCK_INDEX_DEFAULT": tiny_index.url}
    drydock = Drydock(tmp_path_factory.mktemp("tiny"), env)
    drydock.write("images/tiny/target.toml", TARGET)
    with one_at_a_time():
        built = drydock.json("build", "--target", "tiny")
        original = clone(drydock, tmp_path_factory.mktemp("tiny-original"))
    _forget_other_images(original, built)
    return original


def _forget_other_images(drydock, built):
    """The kept cache also holds other checkouts' images, which a test of `prune` would take from the engine."""
    cache = Cache(Path(drydock.env["DRYDOCK_CACHE"]))
    store = Store(cache)
    digests = built["digest"], json.loads(Path(built["manifest"]).read_text())["runtime"]["digest"]
    used = {store.blobs.path(blob) for digest in digests for blob in store.image(digest).blob_digests}
    for path in set(store.blobs.root.iterdir()) - used:
        path.unlink()
    shutil.rmtree(cache.root / "copies", ignore_errors=True)


@pytest.fixture
def tiny(tiny_original, tmp_path):
    """The program, in a project where `tiny` is locked and built. `ws` is then the same project."""
    return clone(tiny_original, tmp_path)
