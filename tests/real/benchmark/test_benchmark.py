"""The benchmark of builds, on the tiny target. Its times mean nothing there, so only the bytes are judged."""

import json
import subprocess
import sys

from scripts.bench.figures import FIGURES
from scripts.bench.serving import cpu_image
from tests.support import ROOT
from tests.support.index import make_wheel
from tests.support.slim import NVCC_FATBIN, library
from tests.support.tiny import TARGET, fake_wheel


def test_each_figure_is_measured_and_one_alone_runs_only_its_parts(tiny, tiny_index, tmp_path):
    def benchmark(*keys):
        command = [sys.executable, "-m", "scripts.bench", "--json", "--target", "tiny", "--old", "0.19.0", *keys]
        env = tiny.environment({"PYTHONPATH": ROOT})
        return json.loads(subprocess.run(command, cwd=tiny.folder, env=env, stdout=subprocess.PIPE, check=True).stdout)

    kernels = library(tmp_path / "lib.so", NVCC_FATBIN.read_bytes()).read_bytes()
    tiny_index.add(make_wheel(tmp_path, "nvidia-nccl-cu12", "1.0", {"nvidia/nccl/lib/libnccl.so.2": kernels}))
    tiny_index.add(fake_wheel(tmp_path, "vllm", "0.19.0"))
    tiny.write("images/tiny/target.toml", TARGET + 'nvidia-nccl-cu12 = "1.0"\n')
    tiny("lock", "--target", "tiny")
    whole = benchmark(*(key for key, it in FIGURES.items() if cpu_image not in it.parts))  # That compiles vLLM.
    sizes = whole["bytes"]
    assert whole["reproducible"]
    assert 0 < sizes["slim_bump_pull"] < sizes["slim"] < sizes["packed"]
    assert sizes["bump_pull"] == sizes["bump_pull_empty_cache"] < 1 << 20
    assert max(sizes["podman_layered"], sizes["buildkit_layered"]) < sizes["conventional"]
    assert min(whole[key] for key in whole if key.endswith("_speedup")) > 0
    assert 0.02 < whole["worker_memory_gib"] < 2

    alone = benchmark("slim_bump_bytes_share")
    assert (alone["seconds"], alone["bytes"]["slim_bump_pull"]) == ({}, sizes["slim_bump_pull"])
