"""One run of the benchmark: its scratch folder, what its parts share, and what they have measured."""

import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path

from drydock.build.indexes.fetch import fetch_wheels
from drydock.build.runtime.stage import ensure_runtime
from drydock.engine import find_engine
from drydock.project.folder import Project
from drydock.project.workspace import Workspace
from drydock.settings import Settings
from drydock.util.cache import Cache
from scripts import host, services


def call(*words, **options):
    subprocess.run(list(map(str, words)), check=True, **{"stdout": sys.stderr} | options)


class Run:
    """`home` is the user's project and cache. That cache gains the downloads and the runtime stage, and no more."""

    def __init__(self, folder, home, target, old_version):
        self.folder, self.home, self.target, self.old_version = folder, home, target, old_version
        self.seconds, self.bytes, self.facts = {}, {}, {}
        self._cache = None

    @contextmanager
    def timed(self, name):
        os.sync()
        started = time.monotonic()
        yield
        self.seconds[name] = round(time.monotonic() - started, 2)
        print(f"== {name}: {self.seconds[name]} s", file=sys.stderr)

    @contextmanager
    def scratch(self):
        with tempfile.TemporaryDirectory(dir=self.folder) as folder:
            yield Path(folder)

    @contextmanager
    def registry(self):
        """A repository in an empty registry."""
        with self.scratch() as folder, services.registry(folder) as address:
            yield f"{address}/vllm"

    @cached_property
    def new(self):
        """A copy of the project, with the target's wheels on disk."""
        return self._project(self.home.project.target(self.target).pins["vllm"].version)

    @cached_property
    def old(self):
        """The same at the earlier vLLM. Locking again keeps every pin that it can."""
        return self._project(self.old_version)

    @cached_property
    def runtime(self):
        return ensure_runtime(self.home, self.new.target(self.target), self.new.lock(self.target))

    def runtime_image(self):
        """The runtime stage's name in podman."""
        return self.runtime.in_engine(self.home)

    def workspace(self, project, *, cold=False, compression="zstd"):
        """With `cold`, its cache has the downloads and the runtime stage, but no packed layer."""
        runtime = ensure_runtime(self.home, self.new.target(self.target), self.new.lock(self.target), compression)
        runtime.in_engine(self.home)
        if cold or not self._cache:
            self._cache = Cache(self.folder / "cache")
            shutil.rmtree(self._cache.root, ignore_errors=True)
            self._cache.claim()
            self.link("runtimes", "built", *(() if cold else ("layers", "facts", "oci/sha256")), into=self._cache)
            self.link("oci/sha256", into=self._cache, only=runtime.image.blob_digests)
        self.link("files", into=self._cache)
        return Workspace(project, self._cache, settings=Settings.from_environment())

    def link(self, *folders, into, only=None):
        for name in folders:
            for path in self.home.cache.folder(name).glob("[!.]*"):
                if (only is None or f"sha256:{path.name}" in only) and not (into.folder(name) / path.name).exists():
                    os.link(path, into.folder(name) / path.name)

    def forget_images(self):
        """So that no part finds layers which another has left in podman."""
        runtime, engine = self.runtime_image(), self.home.engine
        assert engine.storage.is_relative_to(self.folder), "these would be the user's own images"
        kept = engine.inspect(runtime).diff_ids
        for name in engine.call("images", "--quiet", "--no-trunc").stdout.split():
            if (image := engine.inspect(name)) and len(image.diff_ids) > len(kept):
                engine.call("rmi", "--force", name, timeout=900)

    def _project(self, version):
        source, project = self.home.project, Project(self.folder / f"vllm-{version}")
        for folder in (source.target_folder(self.target), source.root / "models"):
            if folder.exists():
                shutil.copytree(folder, project.root / folder.relative_to(source.root))
        pinned = source.target(self.target).pins["vllm"].version
        path = project.target_folder(self.target) / "target.toml"
        path.write_text(path.read_text().replace(f'"{pinned}"', f'"{version}"'))
        host.drydock("lock", "--target", self.target, cwd=project.root, stdout=sys.stderr)
        fetch_wheels(self.home, project.target(self.target), project.lock(self.target).wheels)
        return project


@contextmanager
def own_podman_storage(folder, base):
    """So that no layer which this host happens to hold helps either side."""
    call("podman", "save", "--quiet", "--output", folder / "base.tar", base)
    settings = folder / "storage.conf"
    runroot = f"{os.environ.get('XDG_RUNTIME_DIR', '/run')}/drydock-benchmark-{os.getpid()}"
    settings.write_text(
        f'[storage]\ndriver = "overlay"\nrunroot = "{runroot}"\ngraphroot = {json.dumps(str(folder / "storage"))}\n'
    )
    os.environ["CONTAINERS_STORAGE_CONF"] = str(settings)
    if not find_engine("podman").storage.is_relative_to(folder):
        raise SystemExit("This podman does not take its storage settings from here. Is it a remote one?")
    try:
        call("podman", "load", "--quiet", "--input", folder / "base.tar")
        yield
    finally:
        call("podman", "rmi", "--all", "--force")
        subprocess.run(["umount", folder / "storage/overlay"], capture_output=True)
        shutil.rmtree(runroot, ignore_errors=True)
