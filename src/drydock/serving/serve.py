"""Runs a server until it is interrupted, and says why if it stops by itself."""

import time
from dataclasses import replace
from typing import NoReturn

from drydock.errors import CheckError
from drydock.images import open_image
from drydock.project.evidence import Check
from drydock.serving.image_under_test import examine
from drydock.serving.launch import run_spec
from drydock.serving.model import baked_model, described, obtain
from drydock.serving.options import ServeOptions, the_model, warn_if_untested
from drydock.serving.placement import place
from drydock.serving.plan import FORCE, describe, foresee, plan
from drydock.serving.server import SERVER_LOG, claim, log_folder, start_server
from drydock.workspace import Workspace

_WATCH_SECONDS = 2


def serve(ws: Workspace, options: ServeOptions) -> NoReturn:
    choice = ws.project.model(options.model) if options.model else None
    claim(options.address)
    image = open_image(ws, options.image)
    wanted = the_model(baked_model(ws, described(ws, image), image.inspected.config, choice), choice)
    subject, recipe = examine(ws, image, options.target), wanted.recipe
    placement = place(subject.family, subject.architectures, recipe, options.gpus)
    model, snapshot = obtain(ws, image, wanted)
    warn_if_untested(ws, image.build, model)

    foreseen = foresee(ws, subject, placement, snapshot, force=options.force)
    if certain := [check for check in foreseen if check.status == "fail"]:
        raise CheckError(f"The server would fail.\n{describe(certain)}", FORCE)
    if doubts := [check for check in foreseen if check.status == "warn"]:
        ws.report.warn(describe(doubts))

    start = subject.server_command(model.argument)
    launch = options.exposed(ws, plan(ws, image.reference, start, placement, model, purpose="serve"))
    engine, name = ws.engine, model.name(placement.serving)
    logs = log_folder(ws, "serve", image.digest, recipe.name)
    spec = run_spec(replace(launch, address=claim(launch.address)), engine.name, engine.rootless)
    with start_server(
        ws, spec, python=subject.python, address=launch.listens_on, model=name, limits=recipe.limits, logs=logs
    ) as server:
        ws.report.info(f"Its log: {engine.name} logs --follow {server.container.name}")
        with ws.report.task(f"Starting {name}"):
            check = server.await_ready(only=["health"]).checks[0]
        if check.status == "pass":
            ws.report.info(f"Serving {name} at http://{launch.address}/v1. Ctrl-C stops it.")
            while server.running():
                time.sleep(_WATCH_SECONDS)
            check = Check(name="serving", status="fail")
        check = server.explain(check, dying=False)
    raise CheckError(check.detail, f"{check.fix}\nIts log is in {logs / SERVER_LOG}".strip())
