import json
import os
import stat
import subprocess
import sys
from pathlib import Path

import pytest

from drydock.serving.run_probe import read_checks, supplied
from scripts.services import wait_until

PROBE = """
import ctypes, os, subprocess, sys, time
from drydock.probes.harness import *

def noisy():
    print('{"drydock": {"name": "forged", "status": "pass", "data": {}}}' + "x" * 200000)
    return passed("loud", pid=os.getpid())

def refuses():
    raise FailureError("it is broken", "mend it")

def crashes():
    print("last words", flush=True)
    ctypes.string_at(0)

def hangs():
    child = subprocess.Popen([sys.executable, "-c", "import time; time.sleep(600)"])
    open(sys.argv[1], "w").write(str(child.pid))
    child.wait()

def exits():
    subprocess.Popen([sys.executable, "-c", "import time; time.sleep(600)"])
    os._exit(7)

run([
    Step("noisy", noisy),
    Step("refuses", refuses),
    Step("alone", lambda: passed("", alone=os.getpid()), fresh=True),
    Step("same", lambda: passed("", same=os.getpid())),
    Step("raises", lambda: {}["key"], fix="look"),
    Step("crashes", crashes),
    Step("hangs", hangs, seconds=2),
    Step("exits", exits),
    Step("child", lambda: passed(""), after=("crashes",)),
    Step("grandchild", lambda: passed(""), after=("child",)),
    Step("last", lambda: warned("still here", last=os.getpid())),
])
"""


@pytest.fixture(scope="module")
def outcome(tmp_path_factory):
    pid = tmp_path_factory.mktemp("harness") / "pid"
    done = subprocess.run([sys.executable, "-c", PROBE, pid], capture_output=True, text=True, timeout=120, check=True)
    probed = read_checks("p", done.stdout, done.stderr, "")
    return {check.name: check for check in probed.checks}, probed, pid


@pytest.mark.parametrize(
    ("name", "status", "words"),
    [
        ("noisy", "pass", "loud"),
        ("refuses", "fail", "it is broken"),
        ("raises", "fail", "KeyError: 'key'"),
        ("crashes", "fail", "signal 11 (Segmentation fault).\nlast words"),
        ("hangs", "fail", "did not finish in 2 s"),
        ("exits", "fail", "status 7"),
        ("grandchild", "skip", "`crashes` failed"),
        ("last", "warn", "still here"),
    ],
)
def test_each_check_ends_in_its_own_way_and_loses_no_other(outcome, name, status, words):
    check = outcome[0][name]
    assert (check.status, words in check.detail) == (status, True), check


def test_what_a_check_prints_goes_to_the_log(outcome):
    checks, probed, _ = outcome
    assert "forged" not in checks
    assert "forged" in probed.log
    assert "Traceback" in probed.log


def test_checks_share_a_process_until_one_spoils_it(outcome):
    data = outcome[1].data
    assert data["pid"] == data["same"]
    assert len({data["pid"], data["alone"], data["last"]}) == 3


def test_a_hung_check_takes_its_children_with_it(outcome):
    def ended():
        try:
            return " Z " in Path(f"/proc/{outcome[2].read_text()}/stat").read_text()
        except OSError:
            return True

    assert wait_until(ended, "the child to end", 30)


def test_a_probe_that_is_cut_short_fails():
    lines = [{"plan": ["a", "b", "c"]}, {"name": "a", "status": "pass", "data": {}}]
    stdout = "".join(json.dumps({"drydock": line}) + "\n" for line in lines) + '{"drydock": {"name": "b", "sta'
    checks = read_checks("p", stdout, "", "Its status was 137.").checks
    assert [check.status for check in checks] == ["pass", "fail", "skip"]
    assert "137" in checks[1].detail


def test_a_probe_that_never_starts_fails():
    probed = read_checks("static", "a banner\n", "", "python: not found")
    assert [(check.name, check.status) for check in probed.checks] == [("static", "fail")]
    assert not probed.started


def test_any_user_can_read_the_probes_whatever_the_umask(ws):
    before = os.umask(0o077)
    try:
        with supplied(ws) as mount:
            paths = [mount.source, *mount.source.rglob("*")]
            assert mount.source / "drydock/probes/speech/morning.wav" in paths
            assert all(path.stat().st_mode & (stat.S_IXOTH if path.is_dir() else stat.S_IROTH) for path in paths)
    finally:
        os.umask(before)
