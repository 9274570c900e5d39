"""The parts that serve. They use `cpu-source` whatever the target, since it needs no accelerator."""

import json
import subprocess
import sys
import time

from scripts import host

TARGET = "cpu-source"
COMPILED = """\
format = 1
extends = "smollm2"

[hardware.cpu]
serve = { enforce-eager = false }
"""


def cpu_image(run):
    (run.folder / TARGET).mkdir()
    _drydock(run, "init", "--target", TARGET)
    (run.folder / TARGET / "models/compiled.toml").write_text(COMPILED)
    run.bytes["cpu_image"] = sum(layer["size"] for layer in _drydock(run, "build", "--target", TARGET)["layers"])


def cold(run):
    run.seconds["cold_first_answer"] = _first_answer(run)


def second_recipe(run):
    """From the start of the command to the line that announces the server."""
    words = [sys.executable, "-m", "drydock", "smoke", "--image", TARGET, "--model", "smollm2", "--json"]
    started = time.monotonic()
    with (run.folder / "smoke.json").open("w+") as result:
        with subprocess.Popen(
            words, cwd=run.folder / TARGET, stdout=result, stderr=subprocess.PIPE, text=True
        ) as smoke:
            for line in smoke.stderr:
                sys.stderr.write(line)
                if line.startswith("Starting "):
                    run.seconds.setdefault("before_start", round(time.monotonic() - started, 1))
        if smoke.returncode:
            raise SystemExit(smoke.returncode)
        result.seek(0)
        stages = json.load(result)["start_up"]
    run.seconds["to_ready"] = round(sum(stages.values()) - stages["first request"], 1)


def warm(run):
    run.bytes["warm_layer"] = _drydock(run, "warm", "--image", TARGET, "--model", "compiled")["layers"][-1]["size"]
    run.seconds["warm_first_answer"] = _first_answer(run)


def _first_answer(run):
    return round(sum(_drydock(run, "smoke", "--image", TARGET, "--model", "compiled")["start_up"].values()), 1)


def _drydock(run, *words):
    return json.loads(host.drydock(*words, "--json", cwd=run.folder / TARGET, stdout=subprocess.PIPE))
