"""The checks that need the hardware: the devices alone, then a real server."""

from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import cast

from drydock.engine import RunSpec
from drydock.errors import HostError
from drydock.hardware.run_settings import run_settings
from drydock.probes.messages import DevicesSettings, Findings, LiveSettings, RecipeCase
from drydock.project.evidence import Check
from drydock.serving.image_under_test import Subject, unknown_user
from drydock.serving.launch import Address, Launch, run_spec
from drydock.serving.model import ServedModel
from drydock.serving.placement import Placement
from drydock.serving.plan import plan
from drydock.serving.run_probe import Probed, run_probe
from drydock.serving.server import ENGINE_LOG, Server, append_log, claim, start_server
from drydock.workspace import Workspace

_DEVICE_SECONDS = 3600
_MOST_REQUESTS = 30


@dataclass(frozen=True)
class Seen:
    checks: list[Check]
    found: Findings = field(default_factory=Findings)


def under_test(launch: Launch, subject: Subject) -> Launch:
    """The only ways in which smoke's container differs from serve's: network, loopback settings and user."""
    env = {**run_settings().loopback_env, **launch.env}
    if launch.settings.host_network:
        return replace(launch, env=env, user=subject.user, network="host", address=claim(Address(port=0)))
    return replace(launch, env=env, user=subject.user, network="none")


def check_devices(ws: Workspace, subject: Subject, placement: Placement, logs: Path) -> Seen:
    launch = Launch(subject.image.reference, placement, env={**run_settings().env, **placement.serving.env})
    target = subject.target
    count = len(placement.accelerators) or placement.serving.device_count()
    settings = DevicesSettings(placement.family, count, target.deep_gemm if target and subject.ours else None)
    with ws.report.task("Checking the devices"):
        spec = _spec(ws, under_test(launch, subject))
        probed = run_probe(ws, spec, subject.python, settings, timeout=_DEVICE_SECONDS)
    append_log(logs / ENGINE_LOG, probed.log)
    if (first := probed.checks[0]).status == "fail":
        # The earlier checks have shown that the image holds the right stack, so it is the host that withholds them.
        raise HostError(f"The container can't use its devices: {first.detail}", "`drydock doctor` checks this host.")
    return Seen(probed.checks, probed.found)


def check_server(
    ws: Workspace, subject: Subject, placement: Placement, model: ServedModel, modalities: frozenset[str], logs: Path
) -> Seen:
    start = subject.server_command(model.argument)
    launch = under_test(plan(ws, subject.image.reference, start, placement, model, purpose="smoke"), subject)
    recipe, name = model.recipe, model.name(placement.serving)
    with start_server(
        ws,
        _spec(ws, launch),
        python=subject.python,
        address=launch.listens_on,
        model=name,
        limits=recipe.limits,
        logs=logs,
    ) as server:
        with ws.report.task(f"Starting {name}"):
            ready = server.await_ready()
        if any(check.status == "fail" for check in ready.checks):
            rest = Check(name="live", status="skip", detail="Not run: the server did not get as far as an answer.")
            return Seen([*_explained(server, ready), rest], ready.found)
        settings = LiveSettings(
            **vars(server.settings),
            apis=ready.found.apis or [],
            max_model_len=ready.found.max_model_len,
            modalities=sorted(modalities),
            cases=[cast(RecipeCase, case.model_dump()) for case in recipe.cases],
        )
        with ws.report.task("Running the live cases"):
            cases = server.probe(settings, (_MOST_REQUESTS + len(recipe.cases)) * recipe.limits.request_seconds)
        return Seen([*ready.checks, *_explained(server, cases)], ready.found | cases.found)


def _spec(ws: Workspace, launch: Launch) -> RunSpec:
    spec = run_spec(launch, ws.engine.name, ws.engine.rootless)
    return replace(spec, options=[*spec.options, *unknown_user(ws.engine)])


def _explained(server: Server, probed: Probed) -> list[Check]:
    """The log speaks of what stopped the server, which is the last failure if it did stop, and else the first."""
    checks = probed.checks
    if not (failed := [check for check in checks if check.status == "fail"]):
        return checks
    blamed = failed[-1] if checks[-1].status != "pass" else failed[0]
    dying = bool(probed.found.server_lost)
    return [server.explain(check, dying=dying) if check is blamed else check for check in checks]
