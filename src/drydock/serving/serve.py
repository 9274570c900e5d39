"""Runs a server until it is interrupted, and says why if it stops by itself."""

import time
from dataclasses import replace
from typing import NoReturn

from drydock.errors import CheckError
from drydock.project.evidence import Check
from drydock.serving.devices import choose_devices
from drydock.serving.image_under_test import examine
from drydock.serving.model import prepare_model, wanted_model
from drydock.serving.options import ServeOptions, the_model, warn_if_untested
from drydock.serving.plan import plan
from drydock.serving.preflight import FORCE, describe, run_preflight
from drydock.serving.runners import Runner
from drydock.serving.server import SERVER_LOG, log_folder, start_server
from drydock.workspace import Workspace

_WATCH_SECONDS = 2


def serve(ws: Workspace, options: ServeOptions, runner: Runner) -> NoReturn:
    choice = ws.project.model(options.model) if options.model else None
    runner.claim(options.address)
    opened = runner.open_image(options.image)
    wanted = the_model(wanted_model(ws, opened, choice, options.vllm_args))
    image, recipe = examine(ws, runner, opened, options.target), wanted.recipe
    placement = choose_devices(ws, runner, image, recipe, options.gpus)
    model, snapshot = prepare_model(ws, runner, image, wanted)
    warn_if_untested(ws, image.build, model)

    foreseen = run_preflight(runner, image, placement, snapshot, force=options.force)
    if certain := [check for check in foreseen if check.status == "fail"]:
        raise CheckError(f"The server would fail.\n{describe(certain)}", FORCE)
    if doubts := [check for check in foreseen if check.status == "warn"]:
        ws.report.warn(describe(doubts))

    launch = options.exposed(ws, plan(ws, image, placement, model, purpose="serve"))
    launch, name = replace(launch, address=runner.claim(launch.address)), model.name(placement.serving)
    logs = log_folder(ws, "serve", image.digest, recipe.name)
    with start_server(ws, runner, launch, python=image.python, model=name, limits=recipe.limits, logs=logs) as server:
        ws.report.info(f"Its log: {runner.name} logs --follow {server.container.name}")
        with ws.report.task(f"Starting {name}"):
            check = server.await_ready(only=["health"]).checks[0]
        if check.status == "pass":
            ws.report.info(f"Serving {name} at http://{launch.address}/v1. Ctrl-C stops it.")
            while server.running():
                time.sleep(_WATCH_SECONDS)
            check = Check(name="serving", status="fail")
        check = server.explain(check, dying=False)
    raise CheckError(check.detail, f"{check.fix}\nIts log is in {logs / SERVER_LOG}".strip())
