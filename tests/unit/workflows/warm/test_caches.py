"""What goes into a warm layer, how it is put in place, and how smoke tells that it was enough."""

import io
import json
import os
import tarfile
from dataclasses import replace

import pytest

from drydock.build.runtime.in_image import warm_start
from drydock.errors import CheckError
from drydock.probes.live import caches
from drydock.serving.compile_caches import compile_caches
from drydock.workflows.warm import layer

GRAPH = "vllm/torch_compile_cache/1/graph.py"


def write(root, files):
    for name, text in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(text)
    return root


@pytest.fixture
def shipped(tmp_path):
    return write(tmp_path / "shipped", {"cpu-flags": "", f"caches/{GRAPH}": "compiled", "caches/triton/a/k.cubin": "k"})


def check(shipped, live):
    return caches.check(replace(compile_caches().settings, live=str(live), shipped=str(shipped / "caches")))


def test_only_compile_caches_are_listed(shipped, tmp_path):
    others = ["vllm/outlines/cache.db", "vllm/torch_compile_cache/1/cache_key_factors.json", "inductor/locks/a.lock"]
    live = write(tmp_path / "live", dict.fromkeys([GRAPH, "vllm/modelinfos/llama.json", *others], "x"))
    (live / "inductor/weights").symlink_to(live / GRAPH)
    listed = check(shipped, live).found.cache_files
    assert listed == {GRAPH: "torch.compile", "vllm/modelinfos/llama.json": "model inspection"}


def test_flashinfers_fp8_kernels_are_written_where_they_are_collected(shipped, tmp_path):
    kernel = f"{compile_caches().variables['TRTLLM_DG_CACHE_DIR']}/cache/gemm_fp8/nvcc_kernel.cubin"
    assert check(shipped, write(tmp_path / "live", {kernel: "x"})).found.cache_files == {kernel: "FlashInfer"}


def test_smoke_tells_a_hit_from_a_miss_and_from_a_start_without_them(shipped, tmp_path):
    live = tmp_path / "live"
    assert check(shipped, live)[:2] == ("warn", "The server started without the image's compile caches.")
    assert warm_start.seed(shipped, live) == ""
    assert check(shipped, live)[:2] == ("pass", "The server compiled nothing anew.")
    os.utime(live / GRAPH, (2**32, 0))
    assert check(shipped, live).detail.endswith("and read 1 file of torch.compile.")
    write(live, {"triton/b/k.cubin": "", "triton/b/k.json": ""})
    assert check(shipped, live)[:2] == ("warn", "The server compiled anew: 2 files of Triton.")


def test_a_restarted_container_keeps_what_it_has_compiled(shipped, tmp_path):
    live = write(tmp_path / "live", {GRAPH: "newer"})
    assert warm_start.seed(shipped, live) == ""
    assert (live / GRAPH).read_text() == "newer"


def test_a_cache_that_no_variable_moves_is_linked_unless_its_place_is_taken(shipped, tmp_path):
    free, taken, unused = tmp_path / "new/free", write(tmp_path / "taken", {"mine": ""}), tmp_path / "unused"
    links = {str(free): "headers", str(taken): "headers", str(unused): "never-made"}
    write(shipped, {"links.json": json.dumps(links), "caches/headers/a.h.gch": "precompiled"})
    warm_start.seed(shipped, tmp_path / "live")
    warm_start.link(shipped, tmp_path / "live")
    assert [*free.iterdir(), *taken.iterdir()] == [free / "a.h.gch", taken / "mine"]
    assert not unused.is_symlink()
    write(free, {"b.h.gch": ""})
    assert check(shipped, tmp_path / "live").detail == "The server compiled anew: 1 file of torch.compile."


def test_it_starts_cold_on_a_lesser_cpu_or_with_nowhere_to_write(shipped, tmp_path, monkeypatch):
    assert "can't be copied" in warm_start.seed(shipped, tmp_path / "missing/live")
    (shipped / "cpu-flags").write_text("avx9000")
    assert warm_start.seed(shipped, tmp_path / "live") == "this CPU lacks avx9000"
    assert not (tmp_path / "live").exists()
    (shipped / "cpu-flags").write_text("")
    monkeypatch.setattr(os, "getuid", lambda: 54321)
    assert "belongs to another user" in warm_start.seed(shipped, tmp_path / "live")


def packed(ws, tmp_path, files, cpu_infos=()):
    with tarfile.open(tmp_path / "caches.tar", "w") as archive:
        for name, content in files.items():
            member = tarfile.TarInfo(name)
            member.size, member.mtime = len(content), 1_700_000_000
            archive.addfile(member, io.BytesIO(content))
    prompts = ["Hello", "Summarise our merger plans"]
    blob = layer.pack(ws.store, [tmp_path / "caches.tar"] * 2, cpu_infos, prompts, ["start"], "zstd")
    return tarfile.open(fileobj=io.BytesIO(b"".join(ws.store.read_layer(blob.digest))))


def test_the_layer_keeps_times_and_the_instructions_that_matter(ws, tmp_path):
    tar = packed(ws, tmp_path, {GRAPH: b"Hello", "../../etc/passwd": b""}, ["flags\t: fpu avx2 hypervisor fma"])
    files = {member.name.removeprefix("opt/drydock/warm/"): member for member in tar if member.isfile()}
    assert list(files)[1:] == ["start.py", "cpu-flags", "links.json", f"caches/{GRAPH}"]
    assert files[f"caches/{GRAPH}"].mtime == 1_700_000_000
    assert tar.extractfile(files["cpu-flags"]).read() == b"avx2 fma"


@pytest.mark.parametrize(
    ("name", "content", "kind"),
    [
        (GRAPH, b"\x00# Summarise our merger plans\xff", "a prompt"),
        (GRAPH, b"key = hf_" + b"a1" * 17, "a Hugging Face token"),
        ("inductor/frozen.safetensors", b"", "weights"),
        ("inductor/pytorch_model-00001.bin", b"", "weights"),
    ],
)
def test_a_private_file_stops_it(ws, tmp_path, name, content, kind):
    with pytest.raises(CheckError, match=f"{name} holds {kind}"):
        packed(ws, tmp_path, {name: content})
