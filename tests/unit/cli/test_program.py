"""What holds for every command."""

import json
import os
import pty
import subprocess
import sys

import pytest

from tests.support.candidates import program
from tests.support.tiny import TARGET

NO_ENGINE = {"PATH": "", "DRYDOCK_ENGINE": ""}


@pytest.mark.parametrize(
    ("words", "said"),
    [
        ("biuld", "Did you mean build?"),
        ("build --targt x", "Did you mean --target?"),
        ("build --target", "--target"),
        ("build --target x --jobs many", "many"),
        ("build --target x --builder pak", "Did you mean pack?"),
        ("build", "Name a target"),
        ("diff --old x", "--new"),
        ("--help biuld", "Did you mean build?"),
        ("prune -- --dry-run", "--dry-run"),
        ("base --mirror http://me:pw@127.0.0.1:1/", "holds credentials"),
    ],
)
def test_bad_input_is_status_2_with_no_traceback(drydock, words, said):
    done = drydock(*words.split(), status=2)
    assert said in done.stderr
    assert "Traceback" not in done.stderr


@pytest.mark.parametrize(
    "words",
    [
        "targets --cache",
        "diagnose --log",
        "fit --gpu h100-80gb --model",
        "smoke --image tiny --logs",
        "smoke --image tiny --junit",
        "build --target tiny --wheel",
        "render --target tiny --context",
    ],
)
def test_the_home_of_an_unknown_user_is_bad_input(drydock, words):
    drydock.write("images/tiny/target.toml", TARGET)
    said = drydock(*words.split(), "~nouser/x", env=NO_ENGINE, status=2).stderr
    assert "~nouser/x starts with ~nouser, but this host knows no such home folder" in said


def test_an_error_is_json_too_and_a_traceback_comes_when_asked(drydock):
    done = drydock("build", "--json", "--traceback", status=2)
    assert json.loads(done.stdout)["error"]["exit_code"] == 2
    assert "Traceback" in done.stderr


@pytest.mark.parametrize(
    "words",
    [
        "build --target tiny",
        "base",
        "smoke --image tiny --model acme/x",
        "serve --image tiny --model acme/x",
        "release --target tiny --repo 127.0.0.1:1/x",
    ],
)
def test_with_no_engine_the_status_is_3_before_any_download(drydock, tmp_path, words):
    drydock.write("images/tiny/target.toml", TARGET)
    assert "No container engine" in drydock(*words.split(), env=NO_ENGINE, status=3).stderr
    assert not (tmp_path / "cache/files").exists()
    assert not (drydock.folder / "images/tiny/lock.json").exists()


def test_init_overwrites_nothing_and_invoke_is_the_same_program(drydock):
    mine = [drydock.write(name, "format = 1\n") for name in ("models/smollm2.toml", "images/rocm/target.toml")]
    started = drydock.json("init", env=NO_ENGINE)
    assert {"tasks.py", "images/cuda-a100/lock.json", ".github/workflows/release.yml"} <= set(started["written"])
    assert [path.read_text() for path in mine] == ["format = 1\n"] * 2
    assert not (drydock.folder / "images/rocm/Containerfile").exists()
    assert drydock.json("init")["written"] == []

    words = ["render", "--target", "cuda-a100", "--check", "--json"]
    invoke = [sys.executable, "-m", "invoke", *words]
    done = subprocess.run(invoke, cwd=drydock.folder / "models", env=os.environ | drydock.env, capture_output=True)
    assert json.loads(done.stdout) == json.loads(drydock(*words, env=NO_ENGINE).stdout)


def test_prune_leaves_a_folder_that_was_someone_elses(drydock):
    mine = drydock.write("disk/weights/model.safetensors", "mine")
    drydock("targets", "--cache", "disk", status=None)
    assert "Nothing was removed" in drydock("prune", "--all", "--cache", "disk", env=NO_ENGINE, status=2).stderr
    assert mine.read_text() == "mine"


def test_an_engine_that_is_too_old_is_refused(drydock, tmp_path):
    host = {"security": {"rootless": False}, "arch": "amd64"}
    info = {"host": host, "version": {"Version": "3.4.4"}, "store": {"graphRoot": "/"}}
    program(tmp_path / "bin", "podman", f"print({json.dumps(info)!r})")
    assert "podman 3.4.4 is too old" in drydock("base", env={"PATH": tmp_path / "bin"}, status=3).stderr


def test_a_terminal_gets_a_bar_and_a_pipe_gets_lines():
    code = "from drydock.cli.terminal import reporter\nwith reporter().task('Work [x]', 2048) as advance: advance(1024)"
    assert subprocess.run([sys.executable, "-c", code], capture_output=True).stderr.startswith(b"Work [x] ...\n")
    ours, theirs = pty.openpty()
    subprocess.run([sys.executable, "-c", code], stderr=theirs, env=os.environ | {"TERM": "xterm"}, check=True)
    drawn = os.read(ours, 1 << 16)
    assert b"\x1b[" in drawn
    assert b"of 2 KiB" in drawn


def test_init_copies_a_targets_patches_so_that_its_lock_is_current(drydock):
    written = drydock.json("init", "--target", "cpu-source")["written"]
    assert "images/cpu-source/patches/protoc-apart.patch" in written
    drydock("lock", "--target", "cpu-source", "--check")
