import os
import subprocess
from types import SimpleNamespace

import pytest

from drydock.build import binaries
from drydock.errors import CheckError
from drydock.hardware.platforms import host_platform
from tests.support import candidates as made
from tests.support.layers import SITE

TARGET = SimpleNamespace(name="gpu", python="3.12", platform=host_platform())
KERNELS, TORCH, PLUG_IN = f"{SITE}/vllm/_C.abi3.so", f"{SITE}/torch/lib/libtorch.so.2.1", f"{SITE}/x/libmpi_plugin.so"
OTHER = 183 if os.uname().machine == "x86_64" else 62


@pytest.fixture(scope="module")
def library(tmp_path_factory):
    folder = tmp_path_factory.mktemp("libraries")

    def linked(soname, *needed, machine=0):
        for name in needed:
            linked(name)
        command = ["gcc", "-shared", "-nostdlib", f"-Wl,-soname,{soname},--no-as-needed", *needed, "-xc", os.devnull]
        subprocess.run([*command, "-o", "out"], cwd=folder, check=True)
        content = (folder / "out").replace(folder / soname).read_bytes()
        return content[:18] + machine.to_bytes(2, "little") + content[20:] if machine else content

    return linked


@pytest.fixture
def check(ws, library, monkeypatch):
    def warnings(changes):
        files = {KERNELS: library("_C", "libtorch.so.2", "libcuda.so.1"), TORCH: library("libtorch.so.2")}
        layers = [made.layer(ws.store, path, content=content) for path, content in (*files.items(), *changes.items())]
        monkeypatch.setattr(ws.report, "warn", (said := []).append)
        binaries.check(ws, TARGET, made.image(ws.store, *layers))
        return "".join(said)

    return warnings


def test_the_driver_a_soname_and_a_gpus_code_raise_no_alarm(check, library):
    assert not check({f"{SITE}/a.cubin": library("a", machine=190), f"{SITE}/b": b"\x7fELF"})


@pytest.mark.parametrize(
    ("path", "needed", "machine", "fault"),
    [
        (KERNELS, [], OTHER, "_C.abi3.so is for "),
        (TORCH, [], OTHER, "_C.abi3.so needs libtorch.so.2"),
        (TORCH, ["libcudart.so.13"], 0, "libtorch.so.2.1 needs libcudart.so.13"),
        (f"{SITE}/fast/core.abi3.so", [], OTHER, "core.abi3.so is for "),
        ("/opt/python/bin/python3.12", [], 3, "python3.12 is for the ELF machine 3"),
        (f"{SITE}/torch/.wh.lib", [], 0, "_C.abi3.so needs libtorch.so.2"),
    ],
)
def test_what_a_server_loads_must_suit_the_processor_and_be_there(check, library, path, needed, machine, fault):
    with pytest.raises(CheckError, match=fault):
        check({path: library("libtorch.so.2" if path == TORCH else "x", *needed, machine=machine)})


def test_a_plug_in_and_the_spare_build_of_an_extension_only_warn(check, library):
    spare = f"{SITE}/x/core.cpython-312-other-linux-gnu.so"
    said = check({PLUG_IN: library("p", "libmpi.so.40"), spare: library("x", machine=OTHER)})
    assert (f"{PLUG_IN} needs libmpi.so.40" in said, f"{spare} is for" in said) == (True, True)
