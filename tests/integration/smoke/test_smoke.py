"""`smoke` from the command line, on a real engine, with the fake server."""

import json
import os
import shlex
import shutil
import signal
import subprocess
from dataclasses import replace
from pathlib import Path
from xml.etree import ElementTree

import pytest

from drydock.errors import HostError
from drydock.serving import launch
from drydock.smoke import run
from drydock.smoke.live import Seen
from drydock.smoke.rehearsal import Rehearsal
from scripts import services
from tests.support import devices
from tests.support.cli import Drydock
from tests.support.serving import MEDIA, cached_model, containers_of, model_folder

SMOKE = ("smoke", "--image", "tiny")


def recorded(drydock):
    return [
        entry
        for path in drydock.folder.glob("manifests/tiny-*.json")
        for entry in json.loads(path.read_text())["smoke"]
    ]


def named(result, name):
    return next(check for check in result["checks"] if check["name"] == name)


def test_a_recipe_is_served_offline_and_reported_everywhere(tiny, tmp_path):
    commit = cached_model(tmp_path / "hub, é:1", "acme/tiny", **MEDIA)
    tiny.write("models/mine.toml", 'format = 1\nrepository = "acme/tiny"\n[hardware.cpu.serve]\nmax-model-len = 300\n')
    env = {"HF_HUB_CACHE": tmp_path / "hub, é:1", "HF_HUB_OFFLINE": 1, "GITHUB_STEP_SUMMARY": tmp_path / "summary"}
    result = tiny.json(*SMOKE, "--model", "mine", "--require-hardware", "--junit", tmp_path / "out/junit.xml", env=env)

    assert (result["level"], result["hardware"], result["model"]["revision"]) == ("served", "cpu", commit)
    assert result["model"]["flags"] == ["--max-model-len", "300"]
    assert {named(result, name)["status"] for name in ("matmul", "concurrent-image", "concurrent-audio")} == {"pass"}
    assert "acme/tiny, with up to 300 tokens" in named(result, "model-list")["detail"]
    assert result["metrics"].keys() == {"ready_seconds", "first_token_seconds", "tokens_per_second"}
    assert '"uid": 54321' in Path(result["logs"], "server.log").read_text()
    assert recorded(tiny)[-1]["checks"] == result["checks"]
    assert ElementTree.parse(tmp_path / "out/junit.xml").getroot().get("tests") == str(len(result["checks"]))
    assert "is `served`" in (tmp_path / "summary").read_text()


def test_with_no_model_the_level_is_checked_and_a_partial_run_is_not_evidence(tiny):
    before = recorded(tiny)
    assert "Not recorded as evidence" in tiny(*SMOKE, "--only", "pins").stdout
    assert recorded(tiny) == before
    result = tiny.json(*SMOKE)
    assert (result["level"], result["hardware"], named(result, "live")["status"]) == ("checked", None, "skip")
    assert len(recorded(tiny)) == len(before) + 1


def test_a_server_that_dies_at_start_has_its_root_cause_quoted(tiny, tmp_path):
    folder = model_folder(tmp_path / "my model", "dies")
    shown = tiny(*SMOKE, "--model", folder, status=1).stdout
    assert "The server exited with status 1" in shown
    assert "of server.log): KeyError: 'layers.0.mlp.gate_up_proj.weight'" in shown
    logs, reproduce = (line.partition(": ")[2] for line in shown.splitlines()[-2:])
    assert "See root cause above" in Path(logs, "server.log").read_text()
    assert str(folder) in shlex.split(reproduce)
    failure = recorded(tiny)[-1]
    assert (failure["level"], failure["hardware"]) == ("failed", "cpu")
    assert tiny.json(*shlex.split(reproduce)[1:], "--only", "pins")["digest"] == failure["digest"]


def test_a_healthy_server_that_dies_on_mixed_requests_fails(tiny, tmp_path):
    result = tiny.json(*SMOKE, "--model", model_folder(tmp_path / "m", "dies-on-mixed", audio_config={}), status=1)
    assert [check["name"] for check in result["checks"] if check["status"] == "fail"] == ["concurrent-audio"]
    assert "'list' object has no attribute 'squeeze'" in named(result, "concurrent-audio")["detail"]
    assert named(result, "still-healthy")["status"] == "skip"


def test_a_fault_of_the_host_is_not_evidence(tiny, tmp_path):
    before = recorded(tiny)
    (junit := tmp_path / "junit.xml").write_text("an earlier run's")
    done = tiny(*SMOKE, "--model", model_folder(tmp_path / "m", "disk-full"), "--junit", junit, status=3)
    assert "No space left on device" in done.stderr
    assert "Reproduce: drydock smoke" in done.stderr
    assert (recorded(tiny), junit.exists()) == (before, False)


def test_the_preflight_stops_early_unless_forced(tiny, tmp_path):
    cached_model(tmp_path / "hub", "acme/tiny")
    tiny.write("models/long.toml", 'format = 1\nrepository = "acme/tiny"\n[serve]\nmax-model-len = 4000\n')
    env = {"HF_HUB_CACHE": tmp_path / "hub", "HF_HUB_OFFLINE": 1}
    stopped = tiny.json(*SMOKE, "--model", "long", status=1, env=env)
    assert (named(stopped, "fit")["status"], stopped["recorded"]) == ("fail", False)
    assert not Path(stopped["logs"], "server.log").exists()
    forced = tiny.json(*SMOKE, "--model", "long", "--force", env=env)
    assert (named(forced, "fit")["status"], forced["level"]) == ("warn", "served")


@pytest.mark.parametrize("sent", [signal.SIGINT, signal.SIGKILL])
def test_no_container_outlives_an_interrupted_run(tiny, tmp_path, sent):
    before = recorded(tiny)
    with tiny.start(*SMOKE, "--model", model_folder(tmp_path / "m", "hangs"), "--logs", tmp_path / "logs") as child:
        assert any(line.startswith("Starting") for line in child.stderr)
        assert services.wait_until(lambda: containers_of(child.pid), "the server")
        child.send_signal(sent)
        status = child.wait(120)
    if sent == signal.SIGKILL:
        tiny(*SMOKE, "--only", "pins")
    else:
        assert (status, (tmp_path / "logs/server.log").exists()) == (130, True)
    assert (containers_of(child.pid), recorded(tiny)) == ([], before)


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["--only", "pinz"], "Did you mean pins?"),
        (["--only", "model-flags"], "needs a model"),
        (["--gpus", "0-3"], "not a list of devices"),
        (["--attach", "--key", "k", "--keyless"], "not both"),
        (["--attach"], "did not come from a registry"),
    ],
)
def test_bad_flags(tiny, words, message):
    assert message in tiny(*SMOKE, *words, status=2).stderr


@pytest.fixture
def for_a100(tiny, ws, tmp_path, monkeypatch):
    """Runs smoke as if `tiny` were a sound CUDA image. The GPUs are made up, so the engine is given none."""
    examine = run.examine
    monkeypatch.setattr(run, "examine", lambda *a: replace(examine(*a), family="cuda", architectures=["8.0"]))
    monkeypatch.setattr(run.static, "static_checks", lambda *_, **__: [])
    monkeypatch.setattr(run.rehearsal, "rehearse", lambda *_, **__: Rehearsal([], set()))
    monkeypatch.setattr(launch, "device_options", lambda *_: [])
    monkeypatch.setenv("PATH", f"{tmp_path / 'usr/bin'}:{os.environ['PATH']}")
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)

    def smoke(fault=None, **options):
        return run.run_smoke(ws, "tiny", run.SmokeOptions(str(model_folder(tmp_path / "m", fault)), **options))

    return smoke


def test_with_no_accelerator_the_level_is_checked_unless_one_is_required(for_a100, tiny, tmp_path):
    devices.nvidia_smi(tmp_path, "exit 6")
    result = for_a100().result
    assert (result.level, result.hardware, result.checks[-1].detail) == (
        "checked",
        None,
        "This host has no cuda device.",
    )
    before = recorded(tiny)
    with pytest.raises(HostError, match="no cuda device"):
        for_a100(require_hardware=True)
    devices.nvidia(tmp_path)
    with pytest.raises(HostError, match="can't use its devices"):
        for_a100(force=True)
    assert recorded(tiny) == before


def test_other_hardware_neither_releases_an_image_nor_blocks_it(for_a100, tiny, tmp_path, monkeypatch):
    devices.nvidia(tmp_path, product="NVIDIA H100 80GB HBM3", architecture="9.0")
    monkeypatch.setattr(run, "check_devices", lambda *_: Seen([]))
    passed = for_a100(gpus="0", force=True).result
    assert (passed.level, passed.hardware, passed.checks[-2].name) == ("checked", "h100-80gb", "still-healthy")
    assert for_a100("bangs", gpus="0", force=True).result.level == "failed"
    assert recorded(tiny)[-1]["level"] == "checked"


def test_another_host_tests_a_baked_candidate_and_attaches_its_result(tiny, registry, tmp_path):
    commit = cached_model(tmp_path / "hub", "acme/tiny", vision_config={})
    env = {"HF_HUB_CACHE": tmp_path / "hub", "HF_HUB_OFFLINE": 1}
    built = tiny.json("build", "--target", "tiny", "--model", "acme/tiny", env=env)
    shutil.rmtree(tmp_path / "hub")
    repo, pulled = f"{registry}/smoke-baked", f"localhost/drydock-pulled:{built['digest'][7:19]}"

    def attachments():
        index = subprocess.check_output(["crane", "manifest", f"{repo}:{built['digest'].replace(':', '-')}"])
        return {entry["digest"] for entry in json.loads(index)["manifests"]}

    try:
        tiny("smoke", "--image", built["image"], env=env)
        tiny("push", "--image", built["image"], "--repo", repo)
        pushed = attachments()
        (other := tmp_path / "other").mkdir()
        runner = Drydock(other, tiny.env)
        result = runner.json("smoke", "--image", f"{repo}@{built['digest']}", "--attach", env=env)
    finally:
        subprocess.run(["podman", "rmi", built["image"], pulled], capture_output=True)
    assert (result["level"], result["digest"], result["model"]["revision"]) == ("served", built["digest"], commit)
    assert named(result, "image")["status"] == "pass"
    assert len(list(other.glob("manifests/smoke-*.json"))) == 1
    assert len(attachments() - pushed) == 1
