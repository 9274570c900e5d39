"""One smoke run, from an image's name to a recorded result."""

import shlex
from dataclasses import dataclass, field
from datetime import UTC, datetime
from pathlib import Path

from drydock import build_records, oci
from drydock.attachments.signing import signer_from
from drydock.errors import HostError, InputError, suggest
from drydock.fit.flags import Flags
from drydock.hardware.accelerators import is_one_of
from drydock.images import OpenImage, open_image
from drydock.probes.messages import Findings
from drydock.project.evidence import Check, Level, ModelUsed, SmokeResult
from drydock.project.folder import ModelChoice
from drydock.project.recipe import Recipe, Serving
from drydock.publish.push import attach_smoke
from drydock.serving.image_under_test import Subject, examine
from drydock.serving.model import ServedModel, baked_model, described, obtain
from drydock.serving.placement import NoHardwareError, Placement, assume, parse_gpus, place
from drydock.serving.plan import FORCE, foresee
from drydock.serving.server import ENGINE_LOG, SERVER_LOG, append_log, log_folder
from drydock.smoke import rehearsal, static
from drydock.smoke.live import Seen, check_devices, check_server
from drydock.smoke.reports import METRICS
from drydock.util import disk
from drydock.workspace import Workspace

CHECKS_LOG = "checks.log"


@dataclass(frozen=True)
class SmokeOptions:
    model: str = ""
    target: str = ""
    gpus: str = ""
    require_hardware: bool = False
    force: bool = False
    """Start the server although the preflight foresees a failure."""
    only: frozenset[str] = frozenset()
    logs: Path | None = None
    attach: bool = False
    key: str = ""
    keyless: bool = False


@dataclass(frozen=True)
class SmokeRun:
    result: SmokeResult
    reproduce: str
    logs: Path
    not_evidence: str
    """Why the result was not recorded, or nothing if it was."""


def run_smoke(ws: Workspace, name: str, options: SmokeOptions) -> SmokeRun:
    """A fault of the environment raises `HostError`, and leaves no result."""
    _validate(ws, name, options)
    choice = ws.project.model(options.model) if options.model else None
    if options.target:
        ws.project.target(options.target)
    image = open_image(ws, name)
    if options.attach and not image.remote:
        fix = "Give --image the image's name in a registry. `drydock push` attaches a local build's results itself."
        raise InputError(f"--attach has nowhere to attach to: {name} did not come from a registry.", fix)
    logs = options.logs or log_folder(ws, "smoke", image.digest, choice.recipe.name if choice else "")
    for stale in (CHECKS_LOG, ENGINE_LOG, SERVER_LOG):
        (logs / stale).unlink(missing_ok=True)
    logs.mkdir(parents=True, exist_ok=True)
    reproduce = _reproduce(ws, image, options)
    try:
        trial = _Trial(ws, examine(ws, image, options.target), options, logs)
        result = trial.run(choice)
    except HostError as error:
        append_log(logs / ENGINE_LOG, error.message)
        lines = [error.fix, f"No result was recorded. Logs: {logs}", f"Reproduce: {reproduce}"]
        raise HostError(error.message, "\n".join(filter(None, lines))) from error
    if not trial.not_evidence:
        _record(ws, image, result, options)
    return SmokeRun(result, reproduce, logs, trial.not_evidence)


@dataclass
class _Trial:
    ws: Workspace
    subject: Subject
    options: SmokeOptions
    logs: Path
    checks: list[Check] = field(default_factory=list)
    found: Findings = field(default_factory=Findings)
    hardware: str | None = None
    answered: bool = False
    not_evidence: str = ""

    @property
    def failed(self) -> bool:
        return any(check.status == "fail" for check in self.checks)

    def run(self, choice: ModelChoice | None) -> SmokeResult:
        ws, subject, only, log = self.ws, self.subject, self.options.only, self.logs / CHECKS_LOG
        wanted = baked_model(ws, described(ws, subject.image), subject.image.inspected.config, choice) or choice
        placement, absent = self._place(wanted.recipe if wanted else None)
        modalities = _taken(wanted.recipe.needs if wanted else frozenset(), placement.serving)
        self.checks += static.static_checks(ws, subject, needs=modalities, only=only, log=log)
        model = None
        if wanted:
            model, snapshot = obtain(ws, subject.image, wanted, config_only=bool(absent or self.failed))
            rehearsed = rehearsal.rehearse(
                ws, subject, snapshot, placement.serving, needs=modalities, only=only, log=log
            )
            self.checks += rehearsed.checks
            modalities |= _taken(frozenset(rehearsed.modalities), placement.serving)
            if not only and not self.failed:
                self.checks += foresee(ws, subject, placement, snapshot, force=self.options.force, here=not absent)
                self.not_evidence = "the failure was foreseen, not seen" if self.failed else ""
        if only:
            self.not_evidence = "--only ran some of the checks"
        elif self.not_evidence:
            self._skip_live("The preflight foresees a failure.", FORCE)
        elif self.failed or absent:
            self._skip_live("An earlier check failed." if self.failed else absent)
        else:
            self._live(placement, model, modalities)
        return self._result(placement, model)

    def _place(self, recipe: Recipe | None) -> tuple[Placement, str]:
        """The devices to use, or else the hardware to assume and the reason why there is none."""
        subject, options = self.subject, self.options
        if options.only:
            absent = "--only runs no live case."
        elif not (recipe or options.gpus or options.require_hardware):
            absent = "No model was named."
        else:
            try:
                return place(subject.family, subject.architectures, recipe, options.gpus), ""
            except NoHardwareError as error:
                if options.require_hardware or options.gpus:
                    raise
                absent = error.message
        return assume(subject.family, subject.target.hardware if subject.target else None, recipe), absent

    def _live(self, placement: Placement, model: ServedModel | None, modalities: frozenset[str]) -> None:
        ws, subject = self.ws, self.subject
        self.hardware = placement.hardware
        self._add(check_devices(ws, subject, placement, self.logs))
        if self.failed or not model:
            self._skip_live("A device check failed." if self.failed else "No model was named.")
        else:
            self._add(check_server(ws, subject, placement, model, modalities, self.logs))
            self.answered = not self.failed
        if other := next((a for a in placement.accelerators if not is_one_of(a, subject.architectures)), None):
            detail = (
                f"{other.product} ({other.architecture}) is not what the image is meant for, so this is not `served`."
            )
            self.checks.append(Check(name="hardware", status="warn", detail=detail))
            self.answered = False
            self.not_evidence = "it failed on hardware that the image is not meant for" if self.failed else ""

    def _add(self, seen: Seen) -> None:
        self.checks += seen.checks
        self.found |= seen.found

    def _skip_live(self, why: str, fix: str = "") -> None:
        self.checks.append(Check(name="live", status="skip", detail=why, fix=fix))

    def _result(self, placement: Placement, model: ServedModel | None) -> SmokeResult:
        subject = self.subject
        level: Level = "failed" if self.failed else "served" if self.answered else "checked"
        used = None
        if model:
            recipe, flags = model.recipe, placement.serving.arguments()
            used = ModelUsed(
                recipe=recipe.name,
                recipe_sha256=recipe.sha256,
                repository=recipe.repository,
                revision=model.revision,
                flags=flags,
            )
        pins = [*(subject.target.pins if subject.target else ()), "vllm", "torch", "transformers"]
        return SmokeResult(
            digest=subject.image.digest,
            level=level,
            checks=self.checks,
            target=subject.target.name if subject.target else None,
            model=used,
            hardware=self.hardware,
            devices=self.found.devices or [],
            versions={name: subject.versions[name] for name in pins if name in subject.versions},
            metrics={name: round(value, 3) for name, value in self.found.known().items() if name in METRICS},
            finished_at=datetime.now(UTC),
        )


def _taken(modalities: frozenset[str], serving: Serving) -> frozenset[str]:
    """Those that the flags don't switch off."""
    try:
        return frozenset(filter(Flags.of(serving.serve, serving.env).takes, modalities))
    except InputError:
        return modalities  # The rehearsal has vLLM's own parser say what is wrong.


def _validate(ws: Workspace, name: str, options: SmokeOptions) -> None:
    if not name:
        raise InputError("Name an image with --image: a target, or an image reference.")
    if options.gpus:
        parse_gpus(options.gpus)
    known = [*static.NAMES, *rehearsal.NAMES]
    for check in sorted(options.only):
        if check not in known:
            raise InputError(f"--only: there is no check called {check!r}.", suggest(check, known))
        if check not in static.NAMES and not options.model:
            raise InputError(f"--only: {check} needs a model.", "Name one with --model.")
    if options.only and (options.attach or options.require_hardware or options.gpus):
        raise InputError(
            "--only uses no hardware and gives no evidence.", "Leave out --attach, --gpus and --require-hardware."
        )
    if (options.key or options.keyless) and not options.attach:
        raise InputError("--key and --keyless sign what --attach attaches.", "Add --attach.")
    if options.attach:
        signer_from(ws.settings, options.key, options.keyless)  # A mistake here should not cost a whole run.


def _reproduce(ws: Workspace, image: OpenImage, options: SmokeOptions) -> str:
    """By content where it can be, since a target's name moves on to its next build."""
    words = ["drydock", "smoke", "--image", image.remote or image.reference]
    values = {
        "model": options.model,
        "target": options.target,
        "gpus": options.gpus,
        "only": ",".join(sorted(options.only)),
    }
    words += [word for flag, value in values.items() if value for word in (f"--{flag}", value)]
    words += ["--require-hardware"] * options.require_hardware + ["--force"] * options.force
    return shlex.join([*words, "--engine", ws.engine.name])


def _record(ws: Workspace, image: OpenImage, result: SmokeResult, options: SmokeOptions) -> None:
    if not build_records.add_smoke(ws, result) or image.remote:
        name = f"smoke-{oci.short(result.digest)}-{result.finished_at:%Y%m%dT%H%M%S%fZ}.json"
        disk.write_text(ws.project.manifests / name, result.to_json())
    if options.attach and image.remote:
        attach_smoke(ws, image.remote, result, options.key, options.keyless)
