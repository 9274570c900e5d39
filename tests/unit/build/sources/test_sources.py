import io
import shutil
import tarfile
import zipfile

import pytest
from hypothesis import given
from hypothesis import strategies as st
from installer.sources import WheelFile

from drydock.build import sources
from drydock.build.lock.derive import derive
from drydock.build.lock.source_packages import lock_sources
from drydock.build.sources import binaries, container, content, inputs, wheels
from drydock.build.sources.backend import Backend
from drydock.errors import CheckError, HostError, InputError
from drydock.project.lock_file import Lock
from drydock.project.package import LockedWheel
from drydock.project.source import Provenance, Source
from drydock.project.target import Target
from drydock.util import files
from tests.support import repos
from tests.support.index import make_wheel

URL = "https://example.com/fork.git"
LOCK = Lock.model_validate(
    {
        "inputs": {},
        "platform": "linux/amd64",
        "python": "3.12.1",
        "as_of": "2026-01-01",
        "base": {"reference": "base", "refreshed": "2026-01-01"},
        "toolchain": [],
        "wheels": [],
    }
)


def target(name="vllm", more=(), **source):
    data = {"name": "t", "accelerator": "cuda", "cuda": {"version": "12.9"}, "architectures": ["8.0"]}
    data |= {"as_of": "2026-01-01", "pins": {"vllm": "1.0"}, "sources": {name: source}}
    return files.parse(Target, data | dict(more), "target.toml")


def laid_out(ws, chosen, folder, name="vllm"):
    found = content.find_content(ws, chosen, name, None)
    content.lay_out(ws, chosen, name, found, folder / "tree")
    return found, folder / "tree"


def locked_wheel(ws, path, name="vllm", more=(), **source):
    return lock_sources(ws, target(name, more, wheel=str(path), **source), LOCK, None)[0]


@pytest.mark.parametrize(
    ("table", "said"),
    [
        ({}, "exactly one of"),
        ({"git": URL, "path": "."}, "exactly one of"),
        ({"path": ".", "ref": "main"}, "ref goes with git"),
        ({"git": URL, "ref": "--all"}, "not a branch"),
        ({"git": URL, "ref": "a:b"}, "not a branch"),
        ({"git": URL, "ref": 1.10}, "in quotes"),
        ({"git": "--help"}, "not a URL"),
        ({"git": "ext::program"}, "not a URL"),
        ({"git": URL, "sha256": "0" * 64}, "sha256 goes with"),
        ({"git": URL, "subdirectory": "../up"}, "inside the source"),
        ({"git": URL, "patchs": []}, "Did you mean patches"),
        ({"wheel": "a.whl", "patches": ["p"]}, "no effect on a ready wheel"),
        ({"git": "https://me:hunter2@example.com/x"}, "holds credentials"),
        ({"git": "https://hunter2@example.com/x"}, "holds credentials"),
        ({"archive": "https://example.com/x.tgz?private_token=hunter2"}, "holds credentials"),
        ({"git": URL, "env": {"GH_TOKEN": "hunter2"}}, "looks like a secret"),
    ],
)
def test_a_wrong_source_is_refused_without_repeating_a_secret(table, said):
    with pytest.raises(InputError, match=said) as caught:
        target(**table)
    assert "hunter2" not in str(caught.value)


@pytest.mark.parametrize("url", ["git@example.com:a/b.git", "ssh://git@example.com/a/b", "../a fork, é"])
def test_ordinary_git_addresses_are_taken(url):
    assert Source(git=url, ref="team/fix-1.2").place == url


@given(st.text(), st.sampled_from(["", "https://", "https://[", "ssh://"]))
def test_any_address_is_taken_or_refused_by_name(text, prefix):
    try:
        outcome = target(git=prefix + text).sources["vllm"].place == prefix + text
    except InputError as error:
        outcome = "sources.vllm.git" in error.message
    assert outcome


def test_a_folders_fingerprint_follows_its_files_but_not_what_git_ignores(ws):
    folder = ws.project.root / "fork"
    repos.commit(folder, {"a.py": "1\n", ".gitignore": "build/\n"})
    chosen = target(path="fork")
    seen = [sources.source_inputs(ws, chosen)]
    repos.write(folder, {"build/a.o": "", "__pycache__/a.pyc": ""})
    assert sources.source_inputs(ws, chosen) == seen[0]
    for change in (
        lambda: repos.write(folder, {"a.py": "2\n"}),
        lambda: repos.write(folder, {"new.py": ""}),
        lambda: (folder / "a.py").chmod(0o755),
        lambda: (folder / "a.py").unlink(),
    ):
        change()
        seen.append(sources.source_inputs(ws, chosen))
        assert seen[-1] not in seen[:-1]


def test_a_folder_includes_its_submodules_with_or_without_their_git(ws, tmp_path):
    repos.small_fork(tmp_path)
    listed = inputs.folder_files(ws, tmp_path / "fork")
    assert "lib/answer.h" in listed
    (tmp_path / "fork/lib/.git").unlink()
    assert inputs.folder_files(ws, tmp_path / "fork") == listed


def test_a_project_that_is_its_own_source_does_not_count_its_lock(ws):
    repos.write(ws.project.root, {"setup.py": ""})
    before = sources.source_inputs(ws, target(path="."))
    repos.write(ws.project.root, {"images/t/lock.json": "{}", "manifests/t.json": "{}"})
    assert sources.source_inputs(ws, target(path=".")) == before


def test_patches_apply_in_order_to_a_copy_even_with_the_cache_inside_a_repository(ws, tmp_path):
    repos.commit(tmp_path, {"outer.txt": ""})
    patches = {"1.patch": repos.patch("a.py", "one", "two"), "2.patch": repos.patch("a.py", "two", "three")}
    repos.write(ws.project.root, {"fork/a.py": "one\n", **patches})
    _, tree = laid_out(ws, target(path="fork", patches=list(patches)), ws.cache.folder("work"))
    assert (tree / "a.py").read_text() == "three\n"
    assert (ws.project.root / "fork/a.py").read_text() == "one\n"
    with pytest.raises(CheckError, match=r"2\.patch does not apply"):
        laid_out(ws, target(path="fork", patches=["2.patch"]), ws.cache.folder("other"))


UNPACKS = pytest.mark.skipif(not hasattr(tarfile, "data_filter"), reason="archives need Python 3.11.4")


def test_a_python_that_cannot_unpack_safely_is_refused(tmp_path, monkeypatch):
    monkeypatch.delattr(tarfile, "data_filter", raising=False)
    with pytest.raises(HostError, match="safely"):
        content.unpack(tmp_path / "any.tar", tmp_path / "tree", "It")


@UNPACKS
@pytest.mark.parametrize("form", ["gztar", "xztar", "zip"])
def test_an_archive_loses_its_top_folder_and_is_held_to_its_hash(ws, tmp_path, form):
    repos.write(tmp_path / "packed", {"vllm-1.0/setup.py": "text"})
    archive = shutil.make_archive(ws.project.root / "vllm", form, tmp_path / "packed")
    _, tree = laid_out(ws, target(archive=archive), tmp_path)
    assert (tree / "setup.py").read_text() == "text"
    with pytest.raises(CheckError, match="was expected"):
        laid_out(ws, target(archive=archive, sha256="0" * 64), tmp_path)


@UNPACKS
def test_an_archive_by_url_is_locked_by_its_hash(ws, tmp_path):
    repos.write(tmp_path / "packed", {"setup.py": "text"})
    shutil.make_archive(tmp_path / "site/vllm", "gztar", tmp_path / "packed")
    with repos.served(tmp_path / "site") as server:
        chosen = target(archive=f"{server.url}/vllm.tar.gz")
        found, _ = laid_out(ws, chosen, tmp_path)
    assert "127.0.0.1" not in found.model_dump_json()
    content.lay_out(ws, chosen, "vllm", found, tmp_path / "offline")
    assert (tmp_path / "offline/setup.py").read_text() == "text"


@UNPACKS
def test_an_archive_stays_in_its_folder_and_under_the_limit(tmp_path, monkeypatch):
    with tarfile.open(tmp_path / "up.tar", "w") as tar:
        member = tarfile.TarInfo("../outside")
        member.size = 4
        tar.addfile(member, io.BytesIO(b"text"))
    with pytest.raises(InputError, match="outside the destination"):
        content.unpack(tmp_path / "up.tar", tmp_path / "a", "It")
    assert not (tmp_path / "outside").exists()
    monkeypatch.setattr(content, "MAX_UNPACKED_BYTES", 3)
    with pytest.raises(InputError, match="more than the limit"):
        content.unpack(tmp_path / "up.tar", tmp_path / "b", "It")
    (tmp_path / "page").write_text("<html>Sign in</html>")
    with pytest.raises(InputError, match="whole tar or zip"):
        content.unpack(tmp_path / "page", tmp_path / "c", "It")


@pytest.mark.parametrize(
    ("change", "wanted", "reused"),
    [
        ({"vllm/a.py": "new", "csrc/README.md": "new"}, "auto", True),
        ({"csrc/a.cu": "new"}, "auto", False),
        ({"cmake/more.cmake": "new"}, "auto", False),
        ({"csrc/a.cu": "new"}, "reuse", True),
        ({"vllm/a.py": "new"}, "compile", False),
    ],
)
@pytest.mark.slow
def test_binaries_are_reused_when_the_compiler_would_see_the_same(ws, tmp_path, change, wanted, reused):
    repos.commit(tmp_path / "fork", {"vllm/a.py": "", "csrc/a.cu": ""}, tag="v1.0")
    repos.commit(tmp_path / "fork", change)
    chosen = target(git=str(tmp_path / "fork"), binaries=wanted)
    assert binaries.can_reuse(ws, chosen, "vllm", *laid_out(ws, chosen, tmp_path)) is reused


def test_a_kernel_package_gets_the_torch_that_it_does_not_declare(tmp_path):
    with pytest.raises(InputError, match="subdirectory"):
        Backend.of(tmp_path, "demo")
    repos.write(tmp_path, {"setup.py": "import setuptools\n"})
    assert "torch" not in Backend.of(tmp_path, "demo").requires
    repos.write(tmp_path, {"setup.py": "from torch.utils.cpp_extension import CUDAExtension\n"})
    assert "torch" in Backend.of(tmp_path, "demo").requires


def test_requirements_are_settled_for_the_image_and_hold_no_address(ws, tmp_path):
    needs = ["Plain>=1", 'old; python_version < "3.12"', 'arm; platform_machine == "aarch64"', f"far @ git+{URL}"]
    needs += ['av; extra == "audio"', 'vllm[audio]; extra == "all"', 'plots; extra == "bench"']
    path = make_wheel(tmp_path, "vllm", "1.0", requires=needs, extras=["audio", "all", "bench"])
    assert locked_wheel(ws, path, extras=["all"]).requires == ["av", "far", "plain>=1"]
    with pytest.raises(InputError, match="Did you mean audio"):
        locked_wheel(ws, path, extras=["adio"])


@pytest.mark.parametrize(
    ("tag", "fits"),
    [
        ("cp38-abi3-linux_x86_64", True),
        ("cp312-cp312-manylinux_2_28_x86_64", True),
        ("cp312-cp312-manylinux_2_39_x86_64", False),
        ("cp311-cp311-linux_x86_64", False),
        ("cp38-abi3-linux_aarch64", False),
        ("cp312-cp312-musllinux_1_2_x86_64", False),
    ],
)
def test_a_ready_wheel_must_run_on_the_target(ws, tmp_path, tag, fits):
    path = make_wheel(tmp_path, "vllm", "1.0", tag=tag)
    if fits:
        assert locked_wheel(ws, path).content.filename == path.name
    else:
        with pytest.raises(CheckError, match="does not run on"):
            locked_wheel(ws, path)


def test_a_ready_wheel_must_be_whole_and_the_right_package(ws, tmp_path):
    with pytest.raises(InputError, match="is the package demo, not vllm"):
        locked_wheel(ws, make_wheel(tmp_path, "demo", "1.0"))
    with pytest.raises(CheckError, match="needs Python <3"):
        locked_wheel(ws, make_wheel(tmp_path, "vllm", "1.0", python="<3"))
    path = make_wheel(tmp_path, "vllm", "1.0")
    path.write_bytes(path.read_bytes()[:-30])
    with pytest.raises(InputError, match="not a whole wheel"):
        locked_wheel(ws, path)


def test_a_stamped_wheel_is_valid_and_brings_its_commit_and_limits(ws, tmp_path):
    path = make_wheel(tmp_path, "vllm", "1.0", files={"vllm/a.py": "text"})
    built = {"commit": "c" * 40, "stands_for": "0.9", "accelerator": "cuda", "architectures": ["8.0"], "torch": "2.1"}
    wheels.stamp(path, Provenance(key="0" * 64, **built))
    with WheelFile.open(path) as wheel:
        wheel.validate_record()
    with zipfile.ZipFile(path) as zipped:
        assert path.read_bytes().count(b"PK\x03\x04") == len(set(zipped.namelist())) == 5
    locked = locked_wheel(ws, path)
    assert (locked.commit, locked.upstream_version, locked.requires) == ("c" * 40, "0.9", ["torch==2.1"])
    with pytest.raises(CheckError, match=r"compiled for 8\.0, and t needs 9\.0a"):
        locked_wheel(ws, path, more={"architectures": ["9.0a"]})
    with pytest.raises(CheckError, match="built for cuda, not cpu"):
        locked_wheel(ws, path, more={"accelerator": "cpu", "cuda": None, "architectures": []})


def test_the_cache_key_follows_what_goes_into_a_wheel_and_nothing_else(ws, tmp_path):
    chosen, locked = target(git=URL), locked_wheel(ws, make_wheel(tmp_path, "vllm", "1.0"))
    torch = LockedWheel(name="torch", version="2", filename="torch.whl", size=1, sha256="0" * 64)
    key = inputs.wheel_key(ws, chosen, LOCK, locked)
    assert inputs.wheel_key(ws, chosen, LOCK.model_copy(update={"wheels": [torch]}), locked) == key
    changes = [{"patches": ["0" * 64]}, {"env": {"A": "1"}}, {"build_wheels": [torch]}, {"binaries_from": torch}]
    others = {inputs.wheel_key(ws, chosen, LOCK, locked.model_copy(update=change)) for change in changes}
    others.add(inputs.wheel_key(ws, target(git=URL, more={"architectures": ["9.0a"]}), LOCK, locked))
    others.add(inputs.wheel_key(ws.with_flags(base="another-base"), chosen, LOCK, locked))
    others.add(inputs.wheel_key(ws, target(git=URL, more={"os_packages": ["clang"]}), LOCK, locked))
    assert len(others - {key}) == 7


def test_a_build_against_another_torch_than_the_images_is_refused(ws, tmp_path):
    ours, theirs = (
        LockedWheel(name="torch", version=n, filename=f"torch-{n}.whl", size=1, sha256=n * 64) for n in "12"
    )
    locked = locked_wheel(ws, make_wheel(tmp_path, "vllm", "1.0")).model_copy(update={"build_wheels": [theirs]})
    with pytest.raises(CheckError, match=r"against torch-2\.whl, and run with torch-1\.whl"):
        sources.build_sources(ws, target(git=URL), LOCK.model_copy(update={"wheels": [ours], "sources": [locked]}))


@pytest.mark.parametrize(
    ("flags", "said"),
    [
        ({"wheel": "a.whl", "ref": "main"}, "does not go with"),
        ({"ref": "main"}, "needs --vllm-repo"),
        ({"network": True}, "goes with --vllm-repo"),
        ({"wheel": "missing.whl"}, "there is no wheel"),
        ({"repository": "https://me:hunter2@example.com/x"}, "holds credentials"),
    ],
)
def test_flags_that_make_no_source_are_refused(ws, flags, said):
    with pytest.raises(InputError, match=said):
        derive(ws, target(sdist="1.0"), **flags)


@pytest.mark.parametrize(
    ("line", "kind", "said"),
    [
        ("fatal: unable to access: Could not resolve host: example.com", CheckError, "network = true"),
        ("g++: fatal error: Killed signal terminated program cc1plus", HostError, "Lower --jobs"),
        ("urllib.error.URLError: <urlopen error [Errno 101] Network is unreachable>", CheckError, "network = true"),
        ("RuntimeError: odd", CheckError, "RuntimeError: odd"),
        ("OSError: No space left on device", HostError, "disk is full"),
        ("a.cu(3): error: identifier is undefined", CheckError, "identifier is undefined"),
    ],
)
def test_a_failed_build_names_its_cause_from_above_the_traceback(tmp_path, line, kind, said):
    (tmp_path / "log").write_text(line + "\n" + "  File 'setup.py'\n" * 80)
    error = container.explain("The build", 1, tmp_path / "log", "vllm")
    assert type(error) is kind
    assert said in str(error)
