"""The parts of the packer that need no engine."""

import base64
import csv
import hashlib
import io
import os
import posixpath
import subprocess
import sys
import tarfile
import tracemalloc
import zipfile
from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from drydock.build.packer import layer, plan
from drydock.build.runtime.in_image import bytecode, entrypoint, install
from drydock.oci.tar import TarWriter
from drydock.project.folder import Project
from tests.support import ROOT
from tests.support.index import make_wheel

SHIPPED = Project(ROOT)
SITE = install.site_packages("3.12")


def wheels_of(name):
    return [plan.Wheel(w.name, w.filename, w.sha256, w.size) for w in SHIPPED.lock(name).wheels]


def unpacked(wheel):
    found = {}
    install.unpack(
        wheel, wheel.name, "3.12", lambda path, mode, _, content, __: found.update({path: (mode, b"".join(content))})
    )
    return found


@pytest.mark.parametrize("name", ["cuda-a100", "cuda129-h100", "cuda13-h100", "tpu-jax"])
def test_real_locks_fit_the_layer_limit_with_vllm_last(name):
    wheels, last = wheels_of(name), SHIPPED.target(name).vllm_package
    groups = plan.group(wheels, last)
    assert sorted(wheel for group in groups for wheel in group.wheels) == sorted(wheels)
    assert groups == plan.group(wheels[::-1], last)
    assert [wheel.name for wheel in groups[-1].wheels] == [last]
    assert len(groups) <= 30


def test_many_large_wheels_still_fit():
    wheels = [plan.Wheel(f"p{n}", f"p{n}.whl", str(n), (100 + n) << 20, built_here=n < 5) for n in range(90)]
    assert len(plan.group(wheels, "p50")) <= 30


@pytest.mark.slow
def test_a_bump_or_a_new_package_changes_one_layer():
    wheels = wheels_of("cuda-a100")
    before = set(plan.group(wheels, "vllm"))
    for bumped in wheels:
        after = [replace(wheel, sha256="new") if wheel == bumped else wheel for wheel in wheels]
        assert len(set(plan.group(after, "vllm")) - before) == 1
    assert len(set(plan.group([*wheels, plan.Wheel("added", "added.whl", "new", 10)], "vllm")) - before) == 1


def test_record_lists_every_file_with_its_true_hash(tmp_path):
    files = {"p/a.py": "", "p-1.data/scripts/run": "#!python -x\npass\n", "p-1.data/data/share/x": "x"}
    files |= {"p/large.so": "x" * install.CHUNK, "p-1.data/scripts/large": "#!python\n" + "#" * install.CHUNK}
    found = unpacked(make_wheel(tmp_path, "p", "1", files, scripts={"cli": "p.a:main"}))
    assert found["/opt/python/bin/run"] == (0o755, b"#!/opt/python/bin/python\npass\n")
    record = found.pop(f"{SITE}/p-1.dist-info/RECORD")[1].decode()
    listed = {posixpath.normpath(f"{SITE}/{row[0]}"): row[1] for row in csv.reader(io.StringIO(record)) if row[1]}
    assert listed == {
        path: "sha256=" + base64.urlsafe_b64encode(hashlib.sha256(content).digest()).decode().rstrip("=")
        for path, (_, content) in found.items()
    }


@given(st.lists(st.sampled_from(["..", ".", "", "a", "p-1.data", "data", "scripts", ".wh.a"]), min_size=1, max_size=6))
def test_no_path_leaves_the_prefix(tmp_path_factory, parts):
    wheel = make_wheel(tmp_path_factory.mktemp("wheel"), "p", "1", {"/".join([*parts, "x"]): "x"})
    try:
        paths = unpacked(wheel)
    except ValueError:
        return
    assert all(path.startswith("/opt/python/") and ".wh." not in path and ".." not in path for path in paths)


def test_a_script_name_cannot_escape(tmp_path):
    with pytest.raises(ValueError, match="escapes"):
        unpacked(make_wheel(tmp_path, "p", "1", scripts={"../../../bin/sh": "p:main"}))


def test_memory_does_not_grow_with_a_wheel(tmp_path, ws):
    path = make_wheel(tmp_path, "big", "1", {"big/data": ""})
    with (
        zipfile.ZipFile(path, "a", zipfile.ZIP_DEFLATED, compresslevel=1) as wheel,
        wheel.open("big/lib.so", "w") as file,
    ):
        for _ in range(128):
            file.write(bytes(1 << 20))
    sha256 = hashlib.sha256(path.read_bytes()).hexdigest()
    wheel = plan.Wheel("big", path.name, sha256, 0)
    ws.cache.files.adopt(path, sha256)
    tracemalloc.start()
    blob = layer.pack(layer.Job(plan.Group("big", (wheel,)), "3.12.1", "", [], "zstd"), ws.cache, None)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert sum(map(len, ws.store.read_layer(blob.digest))) > 128 << 20
    assert peak < 16 << 20


@given(st.dictionaries(st.from_regex(r"([a-zé ,]{1,70}/){0,3}[A-Z]{1,120}", fullmatch=True), st.binary(max_size=600)))
@pytest.mark.slow
def test_tarfile_reads_what_was_written(files):
    stream = io.BytesIO()
    tar = TarWriter(stream)
    for path, content in files.items():
        tar.add(path, content)
    tar.close()
    with tarfile.open(fileobj=io.BytesIO(stream.getvalue())) as read:
        assert {entry.name: read.extractfile(entry).read() for entry in read if entry.isfile()} == files
        assert len(read.getnames()) == len(set(read.getnames()))


@given(st.dictionaries(st.text("abé/", min_size=1), st.binary()), st.integers(1, 40))
def test_frames_round_trip_and_a_cut_is_noticed(files, cut):
    stream = io.BytesIO()
    for item in [*files.items(), ()]:
        bytecode.write_frame(stream, *item)
    assert dict(bytecode.read_frames(io.BytesIO(stream.getvalue()))) == files
    with pytest.raises(EOFError):
        list(bytecode.read_frames(io.BytesIO(stream.getvalue()[:-cut])))


@pytest.mark.parametrize("given", ["m --port 1", "--model m --port 1", "--port 1 --model=m", "--port 1"])
def test_the_entrypoint_takes_a_model_in_either_form(given):
    baked = "other" if "m" in given else "m"
    assert entrypoint.command("serve", given.split(), baked) == ["vllm", "serve", "m", "--port", "1"]
    assert entrypoint.command("api_server", given.split(), baked)[3:] == ["--model", "m", "--port", "1"]


def test_the_entrypoint_asks_for_a_model():
    with pytest.raises(SystemExit, match="Name a model"):
        entrypoint.command("serve", [], None)


@pytest.mark.parametrize(
    ("libraries", "set_by_user", "preloaded"),
    [("/absent.so", None, None), (f"/absent.so {__file__}", None, __file__), (__file__, "", "")],
)
def test_the_entrypoint_preloads_what_the_image_has(monkeypatch, libraries, set_by_user, preloaded):
    monkeypatch.setattr(entrypoint.os, "environ", {} if set_by_user is None else {"LD_PRELOAD": set_by_user})
    entrypoint.preload(libraries)
    assert entrypoint.os.environ.get("LD_PRELOAD") == preloaded


def test_a_path_that_the_wheel_lacks_is_an_error_and_lists_what_it_has(tmp_path):
    wheel = make_wheel(tmp_path, "kernels", "1.0", {"deep_gemm/__init__.py": ""})
    with pytest.raises(ValueError, match=r"names deep, which it does not hold. At its top are deep_gemm"):
        install.unpack(wheel, wheel.name, "3.12", print, ["deep"])


def test_taking_other_paths_of_a_wheel_gives_another_layer():
    wheel = plan.Wheel("kernels", "kernels.whl", "0" * 64, 1)
    assert len({repr(replace(wheel, only=only).content) for only in [(), ("a",), ("a", "b")]}) == 3


def test_a_source_build_shares_its_large_layers_with_the_image_from_the_bottom_up():
    image = wheels_of("cuda-a100")
    needed = [it for it in image if plan.matches(it.name, ["nvidia-*-cu12", "triton", "torch", "sympy", "ninja"])]
    *large, small = plan.group_for_a_build(needed)
    assert large == plan.group(image, "vllm")[: len(large)]
    assert large[-1].title == "torch"
    assert sorted(wheel for group in (*large, small) for wheel in group.wheels) == sorted(needed)


def compile_on(cores, sources, prelude=""):
    stream = io.BytesIO()
    for frame in (*sources.items(), ()):
        bytecode.write_frame(stream, *frame)
    script = f"import os; from drydock.build.runtime.in_image import bytecode; bytecode._BATCH = 100; {prelude}\n"
    script += f"os.sched_getaffinity = lambda _: range({cores}); bytecode.main()"
    env = os.environ | {"PYTHONHASHSEED": "0"}
    return subprocess.run([sys.executable, "-c", script], input=stream.getvalue(), capture_output=True, env=env)


def test_bytecode_is_the_same_on_any_number_of_cores():
    sources = {f"/m{n}.py": f"def f{n % 7}(x):\n    return x in {{'a b', '-', {n}}}\n".encode() for n in range(40)}
    one, many = (compile_on(cores, sources).stdout for cores in (1, 5))
    assert one == many
    assert [name for name, _ in bytecode.read_frames(io.BytesIO(one))] == [
        bytecode.compiled(*source)[0] for source in sources.items()
    ]


def test_a_compiling_process_that_dies_leaves_no_whole_stream():
    done = compile_on(2, {"/m.py": b""}, "bytecode.compiled = lambda *_: os.kill(os.getpid(), 9)")
    assert b"status -9" in done.stderr
    with pytest.raises(EOFError):
        list(bytecode.read_frames(io.BytesIO(done.stdout)))
