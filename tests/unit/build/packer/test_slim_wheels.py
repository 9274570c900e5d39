"""Slim wheels and layers, and what a slim image says on the wrong GPU."""

import json
import subprocess
import sys
import zipfile
from dataclasses import replace
from datetime import date

import pytest
from installer.sources import WheelFile

from drydock.advice.diagnose import diagnose_text
from drydock.build.overlay import overlay
from drydock.build.packer import layer, plan
from drydock.build.packer.slim.rules import Package, Slimming, devices_of, packages, slimming
from drydock.build.packer.slim.wheel import SlimWheel
from drydock.build.runtime.in_image import install
from drydock.build.runtime.render import CHECK_GPU, KEPT_GPUS, entrypoint
from drydock.errors import CheckError, InputError
from drydock.images import inventory
from drydock.project.folder import Project
from drydock.project.target import Target
from drydock.util import disk
from tests.support import ROOT
from tests.support.index import make_wheel
from tests.support.slim import cubin, driver, library
from tests.support.stacks import fatbin

SITE = install.site_packages("3.12")
FOR_86 = Slimming("p", Package(names=["p"], licence="MIT", binaries=["p/*"], unused=["p/*.a"]), (86,))


def target(*architectures, accelerator="cuda"):
    cuda = {"version": "12.9"} if accelerator == "cuda" else None
    fields = {"accelerator": accelerator, "cuda": cuda, "architectures": list(architectures), "slim": True}
    return Target(name="t", as_of=date(2026, 4, 25), pins={"vllm": "0.19.1"}, **fields)


def installed(wheel, filename, only=()):
    found = {}

    def put(path, mode, size, content, _):
        found[path.removeprefix(f"{SITE}/")] = mode, b"".join(content)
        assert size == len(found[path.removeprefix(f"{SITE}/")][1])

    install.unpack(wheel, filename, "3.12", put, only)
    return found


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    folder = tmp_path_factory.mktemp("slim")
    kernels = library(folder / "lib.so", fatbin("sm_80", "sm_90")).read_bytes()
    files = {"p/ours.so.1": kernels, "p.libs/theirs.so": kernels, "p/text.so": "INPUT(ours.so.1)", "p/static.a": "a"}
    files |= {f"p/cubins/{number}.cubin": cubin(number) for number in (75, 80, 89, 100)}
    files |= {"p/old.cubin": cubin(90, (0x33, 7)), "p/new.cubin": cubin(100, (0x42, 9)), "p/cut.cubin": cubin(90)[:20]}
    return make_wheel(folder, "p", "1", files)


def test_only_the_packages_own_files_change_and_its_note_and_record_say_so(wheel, tmp_path):
    before, after = installed(wheel, wheel.name), installed(SlimWheel(wheel, FOR_86, tmp_path), wheel.name)
    gone = {"p/static.a", "p/old.cubin", *(f"p/cubins/{number}.cubin" for number in (75, 89, 100))}
    assert before.keys() - after.keys() == gone
    changed = {name for name in after if after[name] != before.get(name)}
    assert changed == {"p/ours.so.1", "p-1.dist-info/RECORD", "p-1.dist-info/drydock-slim.json"}
    assert json.loads(after["p-1.dist-info/drydock-slim.json"][1]) == {
        "name": "p",
        "licence": "MIT",
        "blanked": {"p/ours.so.1": {"kernels": 72}},
        "left_out": {name: len(before[name][1]) for name in gone},
    }
    with zipfile.ZipFile(tmp_path / wheel.name, "w") as again:
        for name, (_, content) in after.items():
            again.writestr(name, content)
    with WheelFile.open(tmp_path / wheel.name) as source:
        source.validate_record()


@pytest.mark.parametrize("only", [(), ("p/ours.so.1",), ("p/cubins",)])
def test_a_saved_slim_wheel_is_valid_and_installs_the_same(wheel, tmp_path, only):
    saved = tmp_path / wheel.name
    with SlimWheel(wheel, FOR_86, tmp_path, only) as slim:
        slim.save(saved)
    with WheelFile.open(saved) as source:
        source.validate_record()
    direct = installed(SlimWheel(wheel, FOR_86, tmp_path, only), wheel.name, only)
    assert installed(saved, wheel.name, only) == direct
    note = json.loads(direct["p-1.dist-info/drydock-slim.json"][1])
    assert all(name.startswith(only or "p/") for name in (*note["blanked"], *note["left_out"]))


def packed(ws, path, slim):
    sha256 = disk.sha256_of(path)
    ws.cache.folder("files").joinpath(sha256).write_bytes(path.read_bytes())
    group = plan.Group("p", (plan.Wheel("p", path.name, sha256, 0, slim=slim),))
    return layer.pack(layer.Job(group, "3.12.1", "", [], "zstd"), ws.cache, None)


def test_a_slim_layer_is_reproducible_and_its_inventory_counts_the_changes(wheel, ws):
    blob = packed(ws, wheel, FOR_86)
    assert blob == packed(ws, wheel, FOR_86) != packed(ws, wheel, None)
    (found,) = inventory.slimmed(ws.store, ws.store.put_image({}, [blob]))
    assert (found.name, found.blanked, found.files_left_out) == ("p", {"p/ours.so.1": {"kernels": 72}}, 5)


def test_a_wheel_with_nothing_to_take_keeps_its_layer(ws, tmp_path):
    path = make_wheel(tmp_path, "p", "1", {"p/lib.so": library(tmp_path / "lib.so", fatbin("sm_80")).read_bytes()})
    assert packed(ws, path, FOR_86) == packed(ws, path, None)


def test_a_broken_wheel_is_named(ws, tmp_path):
    (tmp_path / "p-1-py3-none-any.whl").write_text("not a zip")
    with pytest.raises(CheckError, match="Can't install p-1-py3"):
        packed(ws, tmp_path / "p-1-py3-none-any.whl", FOR_86)


def test_only_listed_packages_get_another_key_and_it_follows_the_gpus():
    wheels = [plan.Wheel(w.name, w.filename, w.sha256, w.size) for w in Project(ROOT).lock("cuda-a100").wheels]

    def keys(chosen):
        return {w.name: replace(w, slim=slimming(chosen, w.name)).content for w in wheels}

    plain, ampere, hopper = keys(target("8.0").updated(slim=False)), keys(target("8.0")), keys(target("9.0"))
    assert plain == {w.name: w.sha256 for w in wheels}
    moved = {name for name in plain if plain[name] != ampere[name]}
    assert moved >= {"torch", "vllm", "flashinfer-cubin", "nvidia-nccl-cu12"}
    assert [name for name in moved if name.startswith("nvidia")] == ["nvidia-nccl-cu12"]
    assert all(ampere[name] != hopper[name] for name in moved)


def test_nvidias_libraries_in_other_wheels_stay_whole():
    bundled = ["torch/lib/libcublas.so.12", "torch/lib/libcudnn_ops.so.9", "vllm.libs/libcudart.so.12"]
    bundled += ["triton/backends/nvidia/lib/cupti/libcupti.so", "triton/backends/nvidia/lib/cupti/libcupti_static.a"]
    assert not [path for path in bundled for each in packages() if each.may_edit(path) or each.never_uses(path)]


def test_the_gpus_of_a_target():
    assert devices_of(target("9.0a", "8.0", "9.0")) == (80, 90)
    assert devices_of(target("10.0f")) == tuple(range(100, 110))
    assert [device for device in (80, 86, 90, 121) if device in devices_of(target("8.6+PTX"))] == [86, 90, 121]
    assert devices_of(target(accelerator="cpu")) == devices_of(target("gfx942", accelerator="rocm")) == ()
    with pytest.raises(InputError, match="names no architectures"):
        devices_of(target())


def test_the_check_of_the_gpu_runs_inside_a_companys_wrapper_and_only_on_cuda():
    words = entrypoint(target("8.0").updated(entrypoint=["tini", "--"]))
    assert words[:5] == ["tini", "--", install.INTERPRETER, CHECK_GPU, KEPT_GPUS]
    assert entrypoint(target(accelerator="cpu")) is None


def test_one_line_names_the_wrong_gpu_and_the_server_starts_anyway(ws, tmp_path):
    lock = Project(ROOT).lock("cuda-a100").updated(wheels=[])
    files = overlay(ws, target("8.0", "8.6"), lock).files
    for name, path in (("check.py", CHECK_GPU), ("gpus.json", KEPT_GPUS)):
        (tmp_path / name).write_bytes(files[path].content)
    folder = str(driver(tmp_path / "driver"))

    def said(**env):
        command = [sys.executable, "-S", "check.py", "gpus.json", "/bin/echo", "served"]
        done = subprocess.run(command, cwd=tmp_path, env={"LD_LIBRARY_PATH": folder} | env, capture_output=True)
        assert (done.returncode, done.stdout) == (0, b"served\n")
        return done.stderr.decode()

    assert said() == said(GPUS="") == said(GPUS="8086") == ""
    (line,) = said(GPUS="809090").splitlines()
    assert "only for compute capability 8.0, 8.6, and the NVIDIA X is 9.0." in line
    finding = diagnose_text(f"{line}\nRuntimeError: CUDA error: no kernel image is available for execution\n")[0]
    assert (finding.id, "8.0, 8.6, so" in finding.cause) == ("slim-wrong-gpu", True)
