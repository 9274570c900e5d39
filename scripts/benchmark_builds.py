"""Times packed builds of cuda-a100 against the conventional way. docs/concepts/performance.md has the method."""

import argparse
import json
import os
import shutil
import subprocess
import sys
import time
from contextlib import contextmanager
from pathlib import Path

import uv

from drydock import build_records, images
from drydock.builder.diff import layers_to_pull
from drydock.engine import find_engine
from drydock.indexes.fetch import fetch_toolchain, fetch_wheels
from drydock.oci.registry import pull_image, push_image
from drydock.project.folder import Project
from drydock.runtime.stage import ensure_runtime
from drydock.settings import Settings
from drydock.util import disk
from drydock.util.cache import Cache
from drydock.util.progress import Reporter
from drydock.workspace import Workspace
from scripts import host, services

ROOT = Path(__file__).parent.parent
TARGET, OLD, NEW = "cuda-a100", "0.19.0", "0.19.1"
GOALS = {
    "cold_speedup": ("at least", 3),
    "runnable_speedup": ("at least", 1.5),
    "bump_speedup": ("at least", 10),
    "bump_bytes_share": ("at most", 0.12),
    "noop_share": ("at most", 0.01),
    "size_ratio": ("at most", 0.82),
}
CONVENTIONAL = """\
FROM {runtime}
USER 0
RUN --mount=type=bind,source=wheels,target=/mnt \\
    /mnt/uv pip install --quiet --system --no-cache --no-index --no-deps --compile-bytecode /mnt/*.whl
USER 2000:0
"""


def podman(*words, **options):
    subprocess.run(["podman", *map(str, words)], check=True, **{"stdout": sys.stderr} | options)


class Benchmark:
    def __init__(self, folder, downloads):
        self.folder, self.downloads = folder, downloads
        self.seconds, self.sizes = {}, {}

    @contextmanager
    def timed(self, name):
        os.sync()
        started = time.monotonic()
        yield
        self.seconds[name] = round(time.monotonic() - started, 2)
        print(f"== {name}: {self.seconds[name]} s", file=sys.stderr)

    @contextmanager
    def registry(self):
        with services.registry(self.folder / "registry") as address:
            yield f"{address}/vllm"
        shutil.rmtree(self.folder / "registry")

    def project(self, version):
        """The committed target at this vLLM. Locking again keeps every pin that it can."""
        project = Project(self.folder / version)
        shutil.copytree(ROOT / "images" / TARGET, project.target_folder(TARGET))
        shutil.copytree(ROOT / "models", project.root / "models")
        path = project.target_folder(TARGET) / "target.toml"
        path.write_text(path.read_text().replace(f'"{NEW}"', f'"{version}"'))
        host.drydock("lock", "--target", TARGET, cwd=project.root, stdout=sys.stderr)
        ws, lock = Workspace(project, self.downloads), project.lock(TARGET)
        fetch_wheels(ws, project.target(TARGET), lock.wheels)
        fetch_toolchain(ws, lock.toolchain)
        return project

    def cache(self, name):
        """A cache with the downloads and nothing else."""
        shutil.copytree(self.downloads.files.root, self.folder / name / "files", copy_function=os.link)
        return Cache(self.folder / name)

    def build(self, ws, *flags):
        words = ["build", "--target", TARGET, "--cache", ws.cache.root, *flags]
        host.drydock(*words, cwd=ws.project.root, stdout=sys.stderr)
        return build_records.latest(ws, TARGET)

    def push(self, ws, build, repo):
        """The transfer alone: `drydock push` would want a smoke result first."""
        push_image(ws.store, images.stored(ws, build), repo, [build.vllm_version], ws.settings, Reporter())
        push_image(ws.store, ws.store.image(build.runtime.digest), repo, [build.runtime.tag], ws.settings, Reporter())

    def packed(self, old, new):
        with self.registry() as repo:
            with self.timed("pack_build"):
                build = self.build(new, "--no-load")
            with self.timed("pack_push"):
                self.push(new, build, repo)
        with self.timed("pack_load"):
            images.load(new, images.stored(new, build), build.image)
        with self.timed("pack_noop"):
            self.build(new)
        podman("rmi", build.image)
        self.sizes["packed"] = sum(layer.size for layer in build.layers)

        before = self.build(old, "--no-load")
        for digest in {layer.digest for layer in build.layers} - {layer.digest for layer in before.layers}:
            new.store.blobs.path(digest).unlink()
        with self.registry() as repo:
            self.push(old, before, repo)
            with self.timed("pack_bump"):
                after = self.build(new, "--no-load")
                self.push(new, after, repo)
            shutil.rmtree(new.store.blobs.root)
            fresh = self.build(Workspace(new.project, self.cache("empty")), "--no-load", "--repo", repo)
        shutil.rmtree(self.folder / "empty")
        for name, result in (("bump_pull", after), ("bump_pull_empty_cache", fresh)):
            self.sizes[name] = sum(layer.size for layer in layers_to_pull(before.layers, result.layers))
        return build.digest == after.digest == fresh.digest

    def conventional(self, ws, runtime):
        context = self.folder / "context"
        (context / "wheels").mkdir(parents=True)
        for wheel in ws.project.lock(TARGET).wheels:
            os.link(ws.cache.files.path(wheel.sha256), context / "wheels" / wheel.filename)
        shutil.copy(uv.find_uv_bin(), context / "wheels" / "uv")
        (context / "Containerfile").write_text(CONVENTIONAL.format(runtime=runtime))
        with self.registry() as repo:
            with self.timed("conventional_build"):
                podman("build", "--quiet", "--network=none", "--security-opt=label=disable", "--tag=one-run", context)
            # Pushed apart, because a bump repeats all of the cold build but this.
            with self.timed("conventional_push_runtime"):
                podman("push", "--quiet", "--tls-verify=false", runtime, f"{repo}:runtime")
            with self.timed("conventional_push"):
                podman("push", "--quiet", "--tls-verify=false", "one-run", f"{repo}:{NEW}")
            pushed = pull_image(ws.store, f"{repo}:{NEW}", "linux/amd64", ws.settings, Reporter(), layers=False)
        self.sizes["conventional"] = sum(layer.size for layer in pushed.layers)

    def run(self):
        projects, cache = [self.project(OLD), self.project(NEW)], self.cache("cache")
        old, new = (
            Workspace(project, cache, settings=Settings.from_environment().with_flags(engine="podman"))
            for project in projects
        )
        runtime = ensure_runtime(new, new.project.target(TARGET), new.project.lock(TARGET)).in_engine(new)
        reproducible = self.packed(old, new)
        self.conventional(new, runtime)
        took, sizes = self.seconds, self.sizes
        bump = took["conventional_build"] + took["conventional_push"]
        cold, packed = bump + took["conventional_push_runtime"], took["pack_build"] + took["pack_push"]
        ratios = {
            "cold_speedup": cold / packed,
            "runnable_speedup": cold / (packed + took["pack_load"]),
            "bump_speedup": bump / took["pack_bump"],
            "bump_bytes_share": max(sizes["bump_pull"], sizes["bump_pull_empty_cache"]) / sizes["packed"],
            "noop_share": took["pack_noop"] / cold,
            "size_ratio": sizes["packed"] / sizes["conventional"],
        }
        details = {"reproducible": reproducible, "seconds": took, "bytes": sizes, "cores": os.cpu_count()}
        return {name: round(value, 4) for name, value in ratios.items()} | details


@contextmanager
def own_podman_storage(folder, base):
    """So that no layer which this host happens to hold helps either side."""
    podman("save", "--quiet", "--output", folder / "base.tar", base)
    settings = folder / "storage.conf"
    runroot = f"{os.environ.get('XDG_RUNTIME_DIR', '/run')}/drydock-benchmark-{os.getpid()}"
    settings.write_text(
        f'[storage]\ndriver = "overlay"\nrunroot = "{runroot}"\ngraphroot = {json.dumps(str(folder / "storage"))}\n'
    )
    os.environ["CONTAINERS_STORAGE_CONF"] = str(settings)
    if not find_engine("podman").storage.is_relative_to(folder):
        raise SystemExit("This podman does not take its storage settings from here. Is it a remote one?")
    try:
        podman("load", "--quiet", "--input", folder / "base.tar")
        yield
    finally:
        podman("rmi", "--all", "--force")
        subprocess.run(["umount", folder / "storage/overlay"], capture_output=True)
        shutil.rmtree(runroot, ignore_errors=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--json", action="store_true", help="print one JSON object")
    as_json = parser.parse_args().json
    os.environ["DRYDOCK_ENGINE"] = "podman"
    for name in ("DRYDOCK_REPO", "DRYDOCK_BUILDER", "DRYDOCK_COMPRESSION"):
        os.environ.pop(name, None)
    ws = Workspace.here(Reporter())
    disk.require_space(ws.cache.root, 40 << 30, "The benchmark")
    with ws.using_cache(), ws.cache.scratch() as folder, own_podman_storage(folder, host.prepare(folder)):
        result = Benchmark(folder, ws.cache).run()
    if as_json:
        print(json.dumps(result, indent=2))
    else:
        for name, (side, goal) in GOALS.items():
            met = result[name] >= goal if side == "at least" else result[name] <= goal
            print(f"{name:18}{result[name]:8.3f}  {side} {goal}: {'met' if met else 'missed'}")


if __name__ == "__main__":
    main()
