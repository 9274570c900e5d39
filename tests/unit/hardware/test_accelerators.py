import subprocess
import sys
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from drydock.errors import HostError, InputError
from drydock.hardware.accelerators import find_accelerators, parse_nvidia
from drydock.hardware.devices import device_named, device_reporting
from tests.support import devices


def test_nvidia(tmp_path):
    first, second = find_accelerators("cuda", devices.nvidia(tmp_path, used_mib=7))
    assert (first.architecture, first.memory_mib, first.used_mib, first.cuda) == ("8.0", 81920, 7, "12.9")
    assert (second.index, second.id[:12]) == (1, "GPU-00000001")


def test_nvidia_warnings_and_unknown_memory():
    table = (
        "WARNING: infoROM is corrupted at gpu 0000:00:04.0\n0, GPU-1, 12.1, [N/A], [N/A], 580.95, NVIDIA GB10, rev 2\n"
    )
    [found] = parse_nvidia(table)
    assert (found.product, found.memory_mib, found.cuda) == ("NVIDIA GB10, rev 2", 0, None)


@given(st.lists(st.text(max_size=4), max_size=9), st.text())
def test_nvidia_parser_takes_any_text(cells, banner):
    assert all(found.memory_mib >= 0 for found in parse_nvidia(",".join(["0", *cells]), banner))


def test_a_broken_driver_is_an_error_and_no_device_is_not(tmp_path):
    assert find_accelerators("cuda", devices.nvidia_smi(tmp_path, "echo No devices were found; exit 6")) == []
    with pytest.raises(HostError, match="version mismatch"):
        find_accelerators("cuda", devices.nvidia_smi(tmp_path, "echo Driver/library version mismatch; exit 18"))


def test_amd_counts_only_gpus_that_have_a_node(tmp_path):
    devices.amd(tmp_path, count=3, gfx_version=90010, product="")
    (tmp_path / "dev/dri/renderD128").unlink()
    found = find_accelerators("rocm", tmp_path)
    assert [(gpu.index, gpu.id) for gpu in found] == [(0, "/dev/dri/renderD136"), (1, "/dev/dri/renderD144")]
    assert (found[0].architecture, found[0].memory_mib, found[0].nodes[0]) == ("gfx90a", 196592, Path("/dev/kfd"))


@pytest.mark.parametrize(
    ("generation", "node"), [("v4", "/dev/accel3"), ("v5e", "/dev/vfio/3"), ("v6e", "/dev/vfio/3")]
)
def test_tpu(tmp_path, generation, node):
    found = find_accelerators("tpu", devices.tpu(tmp_path, generation=generation))
    assert (len(found), found[3].architecture, found[3].id) == (4, generation, node)


@pytest.mark.parametrize("family", ["cuda", "rocm", "tpu", "cpu"])
def test_an_empty_host(tmp_path, family):
    assert find_accelerators(family, tmp_path) == []


@pytest.mark.parametrize(
    ("product", "name"),
    [
        ("NVIDIA A100 80GB PCIe", "a100-80gb"),
        ("NVIDIA A100-SXM4-40GB", "a100-40gb"),
        ("NVIDIA H100 80GB HBM3", "h100-80gb"),
        ("NVIDIA H100 NVL", "h100-nvl"),
        ("NVIDIA GH200 480GB", "gh200"),
        ("NVIDIA GH200 144G HBM3e", None),
        ("NVIDIA L4", "l4"),
        ("NVIDIA L40S", "l40s"),
        ("NVIDIA A10G", "a10g"),
        ("Tesla V100-SXM2-16GB", None),
        ("AMD Instinct MI300X", "mi300x"),
        ("TPU v6e", "tpu-v6e"),
    ],
)
def test_products(product, name):
    assert getattr(device_reporting(product), "name", None) == name


def test_short_names():
    assert (device_named("H100").name, device_named("A100 80GB").name) == ("h100-80gb", "a100-80gb")
    with pytest.raises(InputError, match="a100-80gb, a100-40gb"):
        device_named("a100")


def test_the_adapter_needs_no_pydantic():
    code = "import sys, drydock.hardware.accelerators; print('pydantic' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "False\n"
