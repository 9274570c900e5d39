"""The parts that measure other ways to build the same wheels on the same runtime stage."""

import os
import shutil
from contextlib import contextmanager

import uv

from drydock.build.packer.plan import matches
from drydock.oci.registry import pull_image, push_image
from scripts.bench.buildkit import buildkit, version
from scripts.bench.run import call

INSTALL = """\
RUN --mount=type=bind,source=wheels,target=/mnt \\
    /mnt/uv pip install --quiet --system --no-cache --no-index --no-deps --compile-bytecode /mnt/{step}/*.whl
"""
ONE_STEP = [["*"]]
# As people order them, the slowest to change first. A wheel goes in the last step that names it.
LAYERED = [["*"], ["nvidia-*"], ["nvidia-cudnn*", "nvidia-cublas*"], ["torch", "triton"], ["vllm", "flashinfer-*"]]
PODMAN_BUILD = ("podman", "build", "--quiet", "--network=none", "--security-opt=label=disable", "--tag=baseline")
PODMAN_PUSH = ("podman", "push", "--quiet", "--tls-verify=false")


def conventional(run):
    """One RUN, and podman's default push."""
    with _context(run, ONE_STEP) as context, run.registry() as repo:
        with run.timed("conventional_build"):
            call(*PODMAN_BUILD, context)
        # Pushed apart, because a bump repeats all of the cold build but this.
        with run.timed("conventional_push_runtime"):
            call(*PODMAN_PUSH, run.runtime_image(), f"{repo}:runtime")
        with run.timed("conventional_push"):
            call(*PODMAN_PUSH, "baseline", f"{repo}:baseline")
        run.bytes["conventional"] = _pushed_size(run, f"{repo}:baseline")
    run.forget_images()


def podman_layered(run):
    with _context(run, LAYERED) as context, run.registry() as repo:
        with run.timed("podman_layered_build"):
            call(*PODMAN_BUILD, context)
        with run.timed("podman_layered_push"):
            call(*PODMAN_PUSH, "--compression-format=zstd", "baseline", f"{repo}:baseline")
        run.bytes["podman_layered"] = _pushed_size(run, f"{repo}:baseline")
    run.forget_images()


def buildkit_layered(run):
    """BuildKit compresses and pushes by itself. It has the runtime stage as zstd, as drydock does."""
    home, name = run.home, run.runtime_image()
    with _context(run, LAYERED) as context, run.registry() as repo, run.scratch() as data, buildkit(data) as env:
        with run.registry() as bases:
            push_image(home.store, run.runtime.image, bases, ["runtime"], home.settings, home.report)
            call("docker", "pull", "--quiet", f"{bases}:runtime", env=env)
            call("docker", "tag", f"{bases}:runtime", name, env=env)
        output = f"type=image,name={repo}:baseline,push=true,compression=zstd,oci-mediatypes=true"
        words = ["build", "--progress=plain", "--network=none", "--provenance=false", f"--output={output}"]
        with run.timed("buildkit_layered"):
            call("docker", "buildx", *words, "--file=Containerfile", ".", cwd=context, env=env)
        run.bytes["buildkit_layered"] = _pushed_size(run, f"{repo}:baseline")
        run.facts["buildkit"] = version(env)


@contextmanager
def _context(run, steps):
    with run.scratch() as context:
        for wheel in run.new.lock(run.target).wheels:
            step = max(number for number, names in enumerate(steps) if matches(wheel.name, names))
            (folder := context / "wheels" / str(step)).mkdir(parents=True, exist_ok=True)
            os.link(run.home.cache.files.path(wheel.sha256), folder / wheel.filename)
        installs = "".join(INSTALL.format(step=folder.name) for folder in sorted((context / "wheels").iterdir()))
        shutil.copy(uv.find_uv_bin(), context / "wheels" / "uv")
        (context / "Containerfile").write_text(f"FROM {run.runtime_image()}\nUSER 0\n{installs}USER 2000:0\n")
        yield context


def _pushed_size(run, reference):
    home = run.home
    image = pull_image(home.store, reference, home.engine.platform, home.settings, home.report, layers=False)
    return sum(layer.size for layer in image.layers)
