"""An arm64 image of vLLM, built on an x86-64 host that has no binfmt handler."""

import re
import subprocess
import sys
from datetime import date
from pathlib import Path

import pytest

from drydock.build import binaries
from drydock.build.lock.wheels import resolve_wheels
from drydock.build.packer import plan
from drydock.build.packer.append import append_layers
from drydock.build.packer.pack import pack_layers
from drydock.build.runtime.bootstrap import BOOTSTRAPPED
from drydock.build.runtime.stage import ensure_runtime
from drydock.hardware.platforms import host_platform
from drydock.oci.store import Store
from drydock.project.folder import Project
from drydock.project.workspace import Workspace
from drydock.settings import Settings
from tests.support import ROOT, TOOLS
from tests.support.cli import Drydock
from tests.support.layers import SITE

pytestmark = pytest.mark.skipif(host_platform() != "linux/amd64", reason="this builds across architectures")

COMPILED_AGAIN = """
import pathlib, sys
sys.path.insert(0, "/mnt")
import bytecode
for source in sorted(pathlib.Path(sys.argv[1]).glob("*.py")):
    name, ours = bytecode.compiled(str(source), source.read_bytes())
    theirs = pathlib.Path(name).read_bytes()
    print(ours[:16] == theirs[:16] and bytecode.marshal.loads(ours[16:]) == bytecode.marshal.loads(theirs[16:]))
"""


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    drydock = Drydock(tmp_path_factory.mktemp("arm64"))
    target = (ROOT / "tests/real/project/images/vllm-cpu/target.toml").read_text()
    drydock.write("images/arm/target.toml", 'platform = "linux/arm64"\n' + target.replace('["smollm2"]', "[]"))
    if subprocess.run(["podman", "image", "exists", f"{BOOTSTRAPPED}-arm64"]).returncode:
        drydock("base", "--platform", "linux/arm64")
    return drydock


@pytest.fixture(scope="module")
def built(project):
    return project.json("build", "--target", "arm", stderr=sys.stderr)


def python(image, *words):
    """The image's own Python under QEMU alone."""
    qemu = next(path for path in (Path("/usr/bin"), TOOLS) if (path / "qemu-aarch64-static").exists())
    mounts = [f"-v={qemu}/qemu-aarch64-static:/qemu:ro", f"-v={ROOT}/src/drydock/build/runtime/in_image:/mnt:ro"]
    command = ["podman", "run", "--rm", "--network=none", *mounts, "--entrypoint=/qemu", image]
    return subprocess.run([*command, "/opt/python/bin/python", *words], check=True, capture_output=True, text=True)


def test_its_python_runs_torch_and_loads_vllms_kernels(built):
    code = "import os, torch, vllm._C; print(os.uname().machine, (torch.ones(3, 3) @ torch.ones(3)).sum().item())"
    assert python(built["image"], "-c", code).stdout.splitlines()[-1] == "aarch64 9.0"


def test_the_bytecode_is_what_its_own_python_would_write(built):
    assert set(python(built["image"], "-c", COMPILED_AGAIN, f"{SITE}/vllm").stdout.split()) == {"True"}


def test_every_binary_is_for_arm_and_the_emulator_is_not_left_in_it(built, stacks_cache):
    store = Store(stacks_cache)
    found = binaries.read(store, store.image(built["digest"]))
    assert {f"{SITE}/torch/lib/libtorch_cpu.so", "/usr/bin/aarch64-linux-gnu-gcc-12"} <= found.keys()
    assert {binary.machine for binary in found.values()} == {"aarch64"}
    assert "emulator" not in python(built["image"], "-c", "import os; print(os.listdir('/'))").stdout


def test_the_cuda_wheels_for_grace_pack_and_their_libraries_resolve(project, built, stacks_cache):
    """On the CPU target's runtime stage, since a mirror may lack the CUDA compiler for Arm."""
    ws = Workspace(Project(project.folder), stacks_cache, settings=Settings.from_environment())
    target, lock = ws.project.target("arm"), ws.project.lock("arm")
    runtime = ensure_runtime(ws, target, lock)
    grace = target.updated(glibc="2.39", as_of=date(2026, 10, 27))
    wheels = resolve_wheels(ws, grace, ["vllm[audio]==0.32.0"])
    groups = plan.group([plan.Wheel(it.name, it.filename, it.sha256, it.size) for it in wheels], last="vllm")
    blobs = pack_layers(ws, grace, lock.updated(wheels=wheels), groups, runtime, "zstd")
    image = append_layers(ws, runtime.image, [(each.title, blob) for each, blob in zip(groups, blobs, strict=True)])
    binaries.check(ws, grace, image)
    assert binaries.read(ws.store, image)[f"{SITE}/torch/lib/libtorch_cuda.so"].machine == "aarch64"


def test_a_build_that_lacks_a_library_of_vllms_is_refused(project, built):
    target = (project.folder / "images/arm/target.toml").read_text()
    project.write("images/no-torch/target.toml", target.replace('torch]\nversion = "2.10.0"', "torch]"))
    said = project("build", "--target", "no-torch", "--no-load", status=1).stderr
    assert re.search(r"would not run on linux/arm64:\n.*/vllm/_C\S+ needs .*libtorch", said)
