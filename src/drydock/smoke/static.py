"""The checks of an image that need neither an accelerator nor a model."""

from collections.abc import Callable, Set
from dataclasses import replace
from functools import partial
from pathlib import Path

from drydock.build.runtime.in_image.drydock_start import ENTRYPOINT_FILE
from drydock.images import leaks
from drydock.images.layer_notes import Notes
from drydock.probes.shared.installed import listed
from drydock.probes.shared.messages import LeaksSettings, StaticSettings
from drydock.probes.static.checks import CHECKS
from drydock.project.workspace import Workspace
from drydock.records.evidence import Check
from drydock.serving.image_under_test import ARBITRARY_UID, ImageUnderTest
from drydock.serving.probe_once import probe_once
from drydock.serving.run_probe import Probed, run_probe
from drydock.serving.runners import Runner
from drydock.serving.workload import Workload
from drydock.smoke import packages

LIMIT_SECONDS = 3600
_KEPT = "The image's own checks have passed on this digest, and are not run again."


def static_checks(
    ws: Workspace,
    runner: Runner,
    image: ImageUnderTest,
    *,
    needs: Set[str] = frozenset(),
    only: Set[str] = frozenset(),
    log: Path | None = None,
) -> list[Check]:
    """`needs` are the modalities that must work. Tracebacks are added to `log`.

    `only` chooses among `NAMES`, and has them run again even if the digest has passed them.
    """
    chosen = set(only or NAMES)
    found = [check(ws, runner, image) for name, check in _JUDGED_HERE.items() if name in chosen]
    checks = [check for check in found if check]
    if names := [name for name in CHECKS if name in chosen]:
        probed = (_probe if only else _probe_once)(ws, runner, image, image.offline(), names)
        probed.keep_log(log)
        checks += probed.checks
    pin = image.target.pins.get(image.target.vllm_package) if image.target and image.ours else None
    needed = {f"decode-{kind}" for kind in (*needs, *(pin.extras if pin else ()), *["image"] * image.ours)}
    return [it.updated(status="fail") if it.name in needed and it.status == "warn" else it for it in checks]


def _probe_once(ws: Workspace, runner: Runner, image: ImageUnderTest, workload: Workload, names: list[str]) -> Probed:
    """No recipe bears on these checks, so one pass serves all."""
    question = [_settings(image).to_json(names), workload.user, dict(workload.env)]
    probe = partial(_probe, ws, runner, image, workload, names)
    return probe_once(ws, runner, image.digest, question, probe, if_kept=_KEPT)


def _probe(ws: Workspace, runner: Runner, image: ImageUnderTest, workload: Workload, names: list[str]) -> Probed:
    with ws.report.task("Checking the image"):
        return run_probe(ws, runner, workload, image.python, _settings(image), timeout=LIMIT_SECONDS, only=names)


def _settings(image: ImageUnderTest) -> StaticSettings:
    target = image.target
    return StaticSettings(
        family=image.family,
        ours=image.ours,
        architectures=image.architectures,
        deep_gemm=target.deep_gemm if target else None,
        entrypoint=image.entrypoint,
        entrypoint_file=ENTRYPOINT_FILE if image.ours else "",
        flashinfer_modules=target.flashinfer_modules if target else [],
    )


def _any_user(ws: Workspace, runner: Runner, image: ImageUnderTest) -> Check | None:
    if image.ours:
        return None  # drydock's own images run every check as this user.
    probed = _probe(ws, runner, image, replace(image.offline(), user=ARBITRARY_UID), ["user", "writable"])
    if problems := [check for check in probed.checks if check.status != "pass"]:
        detail = "\n".join(
            ["The image won't run under an arbitrary UID, as on OpenShift.", *(c.detail for c in problems)]
        )
        return Check(name="any-user", status="warn", detail=detail, fix=" ".join(check.fix for check in problems))
    return Check(name="any-user", status="pass", detail="an arbitrary UID has a name, a home and caches")


def _secrets(ws: Workspace, runner: Runner, image: ImageUnderTest) -> Check:
    found, homes = leaks.in_settings(image.config, image.history), leaks.homes(image.config)
    if layers := _layers(ws, image):
        found, read = found + leaks.in_files(layers, homes), "any layer"
    else:
        # As root, since whoever pulls the image can read every home in it.
        workload = replace(image.offline(), user="0:0")
        probed = run_probe(ws, runner, workload, image.python, LeaksSettings(homes), timeout=LIMIT_SECONDS)
        if probed.found.secrets is None and not found:
            return probed.checks[0].model_copy(update={"name": "secrets"})
        found += probed.found.secrets or []
        read = "homes" if runner.allows_root else "homes, as far as a user other than root can read them"
    if found := list(dict.fromkeys(found)):
        return Check(name="secrets", status="fail", detail=f"Found {listed(found)}.", fix=leaks.FIX)
    return Check(name="secrets", status="pass", detail=f"no token or key in the environment, labels, history or {read}")


def _layers(ws: Workspace, image: ImageUnderTest) -> list[Notes] | None:
    """None if they are not on this host. `push` reads them then, or has done."""
    if (image.build or image.remote) and (stored := ws.store.image(image.digest)):
        return leaks.in_store(ws, stored)
    return leaks.in_engine(ws, image.reference)


_JUDGED_HERE: dict[str, Callable[[Workspace, Runner, ImageUnderTest], Check | None]] = {
    "pins": lambda _ws, _runner, image: packages.pins(image),
    "dependencies": lambda _ws, _runner, image: packages.dependencies(image),
    "flashinfer-versions": lambda _ws, _runner, image: packages.flashinfer(image),
    "secrets": _secrets,
    "any-user": _any_user,
}
NAMES = (*_JUDGED_HERE, *CHECKS)
