"""The stages of a smoke run, in order. They record nothing, and write only their logs."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from functools import partial
from pathlib import Path

from drydock.advice.fit.flags import Flags
from drydock.errors import InputError
from drydock.hardware.accelerators import is_one_of
from drydock.hardware.platforms import platform_of
from drydock.probes.shared.messages import Findings
from drydock.project.folder import ModelChoice
from drydock.project.recipe import Recipe, Serving
from drydock.project.workspace import Workspace
from drydock.records.actor import Actor
from drydock.records.evidence import Check, Level, ModelUsed, SmokeResult
from drydock.serving.devices import choose_devices
from drydock.serving.image_under_test import ImageUnderTest
from drydock.serving.model import project_of, wanted_model
from drydock.serving.placement import NoHardwareError, Placement, assume
from drydock.serving.preflight import FORCE, run_preflight
from drydock.serving.prepare import Prepared, prepare
from drydock.serving.runners import Runner
from drydock.serving.server import SERVER_LOG, Server
from drydock.smoke import rehearsal, requests, start_up, static
from drydock.smoke.live import Seen, check_devices, check_server
from drydock.smoke.reports import metrics

CHECKS_LOG = "checks.log"


@dataclass(frozen=True, kw_only=True)
class TrialOptions:
    gpus: str = ""
    require_hardware: bool = False
    force: bool = False
    """Start the server although the preflight foresees a failure."""
    only: frozenset[str] = frozenset()
    image_checks: frozenset[str] = frozenset()
    """Of the image's own checks, run just these. The other stages stay as they are."""
    vllm_args: str = ""


@dataclass
class Trial:
    """One image and one model on one runner. A fault of the environment raises `HostError`."""

    ws: Workspace
    runner: Runner
    image: ImageUnderTest
    options: TrialOptions
    logs: Path
    env: Mapping[str, str] = field(default_factory=dict)
    """More variables for the server, which are no part of its recipe."""
    at_end: Callable[[Server], None] | None = None
    ready_seconds: int = 0
    """How long the server may take to start, where the recipe allows less."""
    checks: list[Check] = field(default_factory=list)
    found: Findings = field(default_factory=Findings)
    hardware: str | None = None
    answered: bool = False
    no_hardware: NoHardwareError | None = None
    foreseen: bool = False
    """The preflight stopped the run."""
    on_other_hardware: bool = False

    @property
    def failed(self) -> bool:
        return any(check.status == "fail" for check in self.checks)

    @property
    def not_evidence(self) -> str:
        """Why the result must not be recorded, or nothing if it may be."""
        if self.options.only:
            return "--only ran some of the checks"
        if self.foreseen:
            return "the failure was foreseen, not seen"
        return "it failed on hardware that the image is not meant for" if self.failed and self.on_other_hardware else ""

    def run(self, choice: ModelChoice | None) -> SmokeResult:
        self.logs.mkdir(parents=True, exist_ok=True)
        ws, runner, image, only = self.ws, self.runner, self.image, self.options.only
        if choice := wanted_model(ws, image, choice, self.options.vllm_args):
            requests.check_files(project_of(ws, choice), choice.recipe)
        recipe = choice.recipe if choice else None
        devices = self._devices(recipe)
        placement = devices or assume(image.family, image.hardware, recipe)
        needs = _taken(recipe.needs if recipe else frozenset(), placement.serving)
        prepared = used = None
        rehearsed = self._check_and_rehearse(choice, placement, needs)
        if choice and rehearsed:
            config_only = not devices or self.failed
            prepared = prepare(ws, runner, image, choice, placement, config_only=config_only, env=self.env)
            used = prepared.used  # Now, since a folder may change while the server runs.
            if self.ready_seconds > (limits := choice.recipe.limits).ready_seconds:
                patient = prepared.recipe.updated(limits=limits.updated(ready_seconds=self.ready_seconds))
                prepared = replace(prepared, recipe=patient)
            needs |= self._foresee(prepared, rehearsed, here=bool(devices))
        if not only:
            self._live(devices, prepared, needs)
        return self._result(used, recipe)

    def _devices(self, recipe: Recipe | None) -> Placement | None:
        """None if the run needs none, or has to do without."""
        options = self.options
        if options.only or not (recipe or options.gpus or options.require_hardware):
            return None
        try:
            return choose_devices(self.ws, self.runner, self.image, recipe, options.gpus)
        except NoHardwareError as error:
            if options.require_hardware or options.gpus:
                raise
            self.no_hardware = error
            return None

    def _check_and_rehearse(
        self, choice: ModelChoice | None, placement: Placement, needs: frozenset[str]
    ) -> rehearsal.Rehearsal | None:
        """Side by side, since neither needs the other's result, the weights or an accelerator."""
        ws, runner, image, only, log = self.ws, self.runner, self.image, self.options.only, self.logs / CHECKS_LOG

        def check() -> None:
            chosen = only or self.options.image_checks
            self.checks += static.static_checks(ws, runner, image, needs=needs, only=chosen, log=log)

        def rehearse(choice: ModelChoice) -> rehearsal.Rehearsal:
            small = prepare(ws, runner, image, choice, placement, config_only=True, env=self.env)
            return rehearsal.rehearse(ws, runner, small, needs=needs, only=only, log=log)

        if not choice:
            check()
            return None
        jobs: list[Callable[[], rehearsal.Rehearsal | None]] = [check, partial(rehearse, choice)]
        return runner.each(jobs, devices=False)[1]

    def _foresee(self, prepared: Prepared, rehearsed: rehearsal.Rehearsal, *, here: bool) -> frozenset[str]:
        """Adds the rehearsal and the preflight. Returns what the model turns out to take besides text."""
        only, force = self.options.only, self.options.force
        self.checks += rehearsed.checks
        if not only and not self.failed:
            self.checks += run_preflight(self.runner, prepared, force=force, here=here, kv_cache=rehearsed.kv_cache)
            self.foreseen = self.failed
        return _taken(frozenset(rehearsed.modalities), prepared.placement.serving)

    def _live(self, devices: Placement | None, prepared: Prepared | None, modalities: frozenset[str]) -> None:
        if self.foreseen:
            self._skip_live("The preflight foresees a failure.", FORCE)
        elif self.failed:
            self._skip_live("An earlier check failed.")
        elif not devices:
            self._skip_live(self.no_hardware.message if self.no_hardware else "No model was named.")
        else:
            self.hardware = devices.hardware
            self._add(check_devices(self.ws, self.runner, self.image, devices, self.logs))
            if self.failed or not prepared:
                self._skip_live("A device check failed." if self.failed else "No model was named.")
            else:
                self._add(check_server(self.ws, self.runner, prepared, modalities, self.logs, self.at_end))
                self.answered = not self.failed and not any(check.inconclusive for check in self.checks)
            self._check_hardware(devices)

    def _check_hardware(self, devices: Placement) -> None:
        if other := next((a for a in devices.accelerators if not is_one_of(a, self.image.architectures)), None):
            detail = (
                f"{other.product} ({other.architecture}) is not what the image is meant for, so this is not `served`."
            )
            self.checks.append(Check(name="hardware", status="warn", detail=detail))
            self.answered, self.on_other_hardware = False, True

    def _add(self, seen: Seen) -> None:
        self.checks += seen.checks
        self.found |= seen.found

    def _skip_live(self, why: str, fix: str = "") -> None:
        self.checks.append(Check(name="live", status="skip", detail=why, fix=fix))

    def _result(self, used: ModelUsed | None, recipe: Recipe | None) -> SmokeResult:
        image = self.image
        level: Level = "failed" if self.failed else "served" if self.answered else "checked"
        pins = [*(image.target.pins if image.target else ()), "vllm", "torch", "transformers"]
        return SmokeResult(
            digest=image.digest,
            level=level,
            checks=self.checks,
            target=image.target.name if image.target else None,
            model=used,
            hardware=self.hardware,
            platform=platform_of(image.markers.get("platform_machine", "")),
            devices=self.found.devices or [],
            versions={name: image.versions[name] for name in pins if name in image.versions},
            metrics=metrics(self.found),
            start_up=start_up.read(self.logs / SERVER_LOG, self.checks, self.found.ready_seconds),
            finished_at=datetime.now(UTC),
            by=Actor.current(self.ws.settings.variables),
            measurements=requests.measurements(self.found, recipe) if recipe and self.found.apis else None,
        )


def _taken(modalities: frozenset[str], serving: Serving) -> frozenset[str]:
    """Those that the flags don't switch off."""
    try:
        return frozenset(filter(Flags.of(serving.serve, serving.env).takes, modalities))
    except InputError:
        return modalities  # The rehearsal has vLLM's own parser say what is wrong.
