"""The part that measures a warm image's start."""

import json
import subprocess

from scripts import host

TARGET = "cpu-source"
COMPILED = """\
format = 1
extends = "smollm2"

[hardware.cpu]
serve = { enforce-eager = false }
"""


def warm(run):
    """On `cpu-source` whatever the target, since it is the one that serves with no accelerator."""
    with run.scratch() as folder:

        def drydock(*words):
            return json.loads(host.drydock(*words, "--json", cwd=folder, stdout=subprocess.PIPE))

        def first_answer():
            return round(sum(drydock("smoke", "--image", TARGET, "--model", "compiled")["start_up"].values()), 1)

        drydock("init", "--target", TARGET)
        (folder / "models/compiled.toml").write_text(COMPILED)
        drydock("build", "--target", TARGET)
        run.seconds["cold_first_answer"] = first_answer()
        run.bytes["warm_layer"] = drydock("warm", "--image", TARGET, "--model", "compiled")["layers"][-1]["size"]
        run.seconds["warm_first_answer"] = first_answer()
    run.forget_images()
