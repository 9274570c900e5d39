"""What goes into a first lock. uv and rattler are real; the index and the channel are on loopback."""

import hashlib
import random

import pytest

from drydock.build.lock import resolve_wheels, toolchain_lock
from drydock.errors import CheckError, HostError
from tests.support.locking import CUDA


def test_each_file_is_locked_by_size_and_hash_with_no_address(site):
    wheel = site.publish("vllm", "1.0", "dep>=1", 'sound; extra == "audio"', 'other; extra == "x"', extras=["audio"])
    site.publish("dep", "1.0")
    site.publish("sound", "3")
    site.write('[pins]\nvllm = { version = "1.0", extras = ["audio"] }')
    lock = site.lock()
    assert lock.versions() == {"dep": "1.0", "sound": "3", "vllm": "1.0"}
    locked = lock.wheels[-1]
    assert (locked.filename, locked.size) == (wheel.name, wheel.stat().st_size)
    assert locked.sha256 == hashlib.sha256(wheel.read_bytes()).hexdigest()
    assert [(it.prefix, it.name) for it in lock.toolchain] == [("installer", "micromamba"), ("python", "python")]
    assert (lock.undated_indexes, lock.past_date) == ([], [])
    assert "127.0.0.1" not in site.lock_text


def test_the_date_ends_at_midnight_utc_in_any_time_zone(site, monkeypatch):
    monkeypatch.setenv("TZ", "Pacific/Kiritimati")
    site.publish("vllm", "1.0", "dep")
    site.publish("dep", "1", uploaded="2026-04-25T23:59:59Z")
    site.publish("dep", "2", uploaded="2026-04-26T00:00:00Z")
    site.channel.add("python", "3.12.99", "0_cpython", timestamp=1_790_000_000_000)
    site.write()
    lock = site.lock()
    assert (lock.versions()["dep"], lock.python) == ("1", "3.12.9")


@pytest.mark.parametrize(
    ("keys", "tag", "extra"),
    [
        ("", "cp312-cp312-manylinux_2_28_x86_64", set()),
        ('glibc = "2.39"', "cp312-cp312-manylinux_2_39_x86_64", set()),
        ('python = "3.10"', "cp38-abi3-manylinux2014_x86_64", {"old-python"}),
        ('platform = "linux/arm64"', "cp312-cp312-manylinux_2_28_aarch64", {"arm-only"}),
    ],
)
@pytest.mark.slow
def test_wheels_and_markers_follow_the_target_not_the_host(site, keys, tag, extra):
    needs = ['old-python; python_version < "3.11"', 'arm-only; platform_machine == "aarch64"', 'no; os_name == "nt"']
    for each in (
        "py3-none-any",
        "cp38-abi3-manylinux2014_x86_64",
        "cp311-cp311-manylinux_2_28_x86_64",
        "cp312-cp312-manylinux_2_28_x86_64",
        "cp312-cp312-manylinux_2_39_x86_64",
        "cp312-cp312-manylinux_2_28_aarch64",
        "cp312-cp312-musllinux_1_2_x86_64",
    ):
        site.publish("vllm", "1.0", *needs, tag=each)
    site.publish("old-python", "1")
    site.publish("arm-only", "1")
    site.write(f'{keys}\n[pins]\nvllm = "1.0"')
    lock = site.lock()
    assert lock.wheels[-1].filename == f"vllm-1.0-{tag}.whl"
    assert set(lock.versions()) == {"vllm", *extra}
    assert {it.subdir for it in lock.toolchain} == {"linux-aarch64" if "arm" in keys else "linux-64"}
    cross = {(it.subdir, it.version) for it in lock.cross_python if it.name == "python"}
    assert cross == ({("linux-64", lock.python)} if "arm" in keys else set())


def test_yanked_releases_and_those_for_a_later_python_are_passed_over(site):
    site.publish("vllm", "1.0", "dep")
    site.publish("dep", "1")
    site.publish("dep", "2", yanked=True)
    site.publish("dep", "3", python=">=3.13")
    site.write()
    assert site.lock().versions()["dep"] == "1"


def test_an_override_replaces_or_leaves_out(site):
    site.publish("vllm", "1.0", "torch==2.10.0+cpu", "unwanted")
    site.publish("torch", "2.10.0")
    site.write(
        '[pins]\nvllm = "1.0"\n[overrides]\n'
        'torch = { version = "2.10.0", reason = "no +cpu here" }\nunwanted = { reason = "unused" }'
    )
    assert site.lock().versions() == {"torch": "2.10.0", "vllm": "1.0"}


def test_a_ready_wheel_stands_in_for_a_dependency_given_by_address(site):
    site.publish("vllm", "1.0", f"triton @ {site.index.origin}/elsewhere/triton-3.8-py3-none-any.whl")
    site.write()
    with pytest.raises(CheckError, match=r"(?s)triton by its URL.*\[sources.triton\]"):
        site.lock()
    assert not site.index.asked("elsewhere")
    wheel = site.publish("triton", "3.8", "dep")
    site.publish("dep", "1")
    site.write(f'[pins]\nvllm = "1.0"\n[sources.triton]\nwheel = "{wheel}"')
    lock = site.lock()
    assert [it.name for it in lock.wheels] == ["dep", "vllm"]
    assert lock.versions()["triton"] == "3.8"


@pytest.mark.parametrize(
    ("need", "hint"),
    [
        ("absent", "absent is not on the default index"),
        ("late>=2", "late 2 came out on 2026-05-01, after the target's date of 2026-04-25"),
        ("windows", "windows 1 has wheels on .* but none for Python 3.12 on linux/amd64"),
        ("archive", r"add \[sources.archive\]"),
        ("late==7", "Its latest wheels are of 1."),
        ("vllm<1", r"under \[overrides\]"),
    ],
)
@pytest.mark.slow
def test_a_refusal_says_why_and_writes_nothing(site, tmp_path, need, hint):
    site.publish("vllm", "1.0")
    site.publish("vllm", "0.9")
    site.publish("late", "1")
    site.publish("late", "2", uploaded="2026-05-01")
    site.publish("windows", "1", tag="cp312-cp312-win_amd64")
    (tmp_path / "archive-1.tar.gz").write_bytes(b"never run")
    site.index.add(tmp_path / "archive-1.tar.gz")
    site.write(f'packages = ["{need}"]\n[pins]\nvllm = "1.0"')
    with pytest.raises(CheckError, match=f"(?s)can't be resolved.*{hint}"):
        site.lock()
    assert not site.ws.project.lock_path("t").exists()
    assert not site.index.asked("tar.gz")


@pytest.mark.parametrize("way", ["metadata file", "broken promise", "ranges", "whole"])
@pytest.mark.slow
def test_metadata_is_read_the_cheapest_way_that_works(site, way):
    site.index.metadata_files, site.index.ranges = way in ("metadata file", "broken promise"), way != "whole"
    site.publish("vllm", "1.0", "dep", files={"big": random.Random(0).randbytes(1_000_000)})
    site.publish("dep", "1")
    if way == "broken promise":
        site.index.fail(r"\.metadata", 404)
    site.write()
    lock = site.lock()
    assert "dep" in lock.versions()
    assert len(site.index.asked(r"vllm.*whl$")) == {"metadata file": 0, "whole": 2}.get(way, 1)
    assert site.ws.cache.files.has(lock.wheels[-1].sha256) == (way == "whole")


def test_a_file_that_is_no_wheel_is_named(site):
    wheel = site.publish("vllm", "1.0")
    wheel.write_text("<html>Sign in</html>")
    site.index.add(wheel)
    site.write()
    with pytest.raises(HostError, match=r"vllm-1\.0-py3-none-any\.whl on .* is not a valid wheel"):
        site.lock()


def test_build_requirements_get_nothing_of_the_image(site):
    for version in ("1", "2", "3"):
        site.publish("tool", version, python=">=3.12.2", uploaded=f"2026-0{int(version) + 2}-01")
    site.write()
    assert [it.version for it in resolve_wheels(site.ws, site.target, ["tool"], [])] == ["2"]
    assert [it.version for it in resolve_wheels(site.ws, site.target, ["tool"], ["tool<2"])] == ["1"]


def test_the_toolchain_alone_needs_no_index(site):
    site.write('[pins]\nvllm = "1.0"', head=CUDA.replace(" }", ", forward_compatibility = true }"))
    lock = toolchain_lock(site.ws, site.target)
    assert {it.prefix for it in lock.toolchain} == {"installer", "python", "cuda", "cuda-compat"}
    assert all(it.version.startswith("12.9") for it in lock.toolchain if it.name.startswith("cuda"))
    assert not site.index.requests


@pytest.mark.parametrize(
    ("package", "dragged"), [("cuda-nvcc-impl", "gcc_impl"), ("cuda-nvrtc-dev", "libcublas"), ("micromamba", "libsolv")]
)
def test_a_toolchain_that_drags_in_too_much_is_refused(site, package, dragged):
    site.channel.add(dragged, "1")
    site.channel.add(package, "99", depends=[dragged])
    site.write(head=CUDA)
    with pytest.raises(CheckError, match=f"would bring in {dragged}"):
        site.lock()


def test_a_toolchain_package_with_no_hash_is_an_error(site):
    del site.channel.add("python", "3.12.10", "0_cpython")["sha256"]
    site.write()
    with pytest.raises(CheckError, match=r"no sha256 or size for python-3\.12\.10"):
        site.lock()


def test_a_python_that_does_not_exist_is_named(site):
    site.write('python = "3.99"\n[pins]\nvllm = "1.0"')
    with pytest.raises(CheckError, match=r"can't supply python 3\.99"):
        site.lock()
