"""The checks of an image that need neither an accelerator nor a model."""

from collections.abc import Callable, Set
from dataclasses import replace
from pathlib import Path

from drydock.engine import RunSpec
from drydock.probes import secret_rules, static
from drydock.probes.installed import listed
from drydock.probes.messages import LeaksSettings, StaticSettings
from drydock.project.evidence import Check
from drydock.serving.image_under_test import ANY_USER, Subject
from drydock.serving.run_probe import Probed, run_probe
from drydock.smoke import packages
from drydock.workspace import Workspace

LIMIT_SECONDS = 3600


def static_checks(
    ws: Workspace,
    subject: Subject,
    *,
    needs: Set[str] = frozenset(),
    only: Set[str] = frozenset(),
    log: Path | None = None,
) -> list[Check]:
    """`needs` are the modalities that must work. `only` chooses among `NAMES`. Tracebacks are added to `log`."""
    chosen = set(only or NAMES)
    found = [check(ws, subject) for name, check in _JUDGED_HERE.items() if name in chosen]
    checks = [check for check in found if check]
    if names := [name for name in static.CHECKS if name in chosen]:
        with ws.report.task("Checking the image"):
            probed = _probe(ws, subject, subject.offline(ws.engine), names, needs)
        probed.keep_log(log)
        checks += probed.checks
    return checks


def _probe(ws: Workspace, subject: Subject, spec: RunSpec, names: list[str], needs: Set[str] = frozenset()) -> Probed:
    target = subject.target
    pin = target.pins.get(target.vllm_package) if target and subject.ours else None
    settings = StaticSettings(
        family=subject.family,
        ours=subject.ours,
        architectures=subject.architectures,
        deep_gemm=target.deep_gemm if target else None,
        needs=sorted({*needs, *(pin.extras if pin else [])}),
        entrypoint=subject.image.inspected.config.get("Entrypoint") or [],
    )
    return run_probe(ws, spec, subject.python, settings, timeout=LIMIT_SECONDS, only=names)


def _any_user(ws: Workspace, subject: Subject) -> Check | None:
    if subject.ours:
        return None  # drydock's own images run every check as this user.
    probed = _probe(ws, subject, replace(subject.offline(ws.engine), user=ANY_USER), ["user", "writable"])
    if problems := [check for check in probed.checks if check.status != "pass"]:
        detail = "\n".join(
            ["The image won't run under an arbitrary UID, as on OpenShift.", *(c.detail for c in problems)]
        )
        return Check(name="any-user", status="warn", detail=detail, fix=" ".join(check.fix for check in problems))
    return Check(name="any-user", status="pass", detail="an arbitrary UID has a name, a home and caches")


def _secrets(ws: Workspace, subject: Subject) -> Check:
    image, env = subject.image, subject.env
    history = ws.engine.call("history", "--no-trunc", "--format={{.CreatedBy}}", "--", image.reference).stdout
    texts = {f"the variable {name}": f"{name}={value}" for name, value in env.items()}
    texts |= {f"the label {name}": value for name, value in (image.inspected.config.get("Labels") or {}).items()}
    texts["the history"] = history
    found = [f"{kind} in {place}" for place, text in texts.items() for kind in secret_rules.secrets_in_command(text)]
    homes = ["/root", "/home", *(env[name] for name in ("HOME", "HF_HOME") if env.get(name))]
    # As root, since whoever pulls the image can read every home in it.
    spec = replace(subject.offline(ws.engine), user="0:0")
    probed = run_probe(ws, spec, subject.python, LeaksSettings(homes), timeout=LIMIT_SECONDS)
    if found := list(dict.fromkeys(found + (probed.found.secrets or []))):
        fix = "Revoke it. Then build again without it, passing secrets as build mounts or at run time."
        return Check(name="secrets", status="fail", detail=f"Found {listed(found)}.", fix=fix)
    if probed.found.secrets is None:
        return probed.checks[0].model_copy(update={"name": "secrets"})
    return Check(name="secrets", status="pass", detail="no token or key in the environment, labels, history or homes")


_JUDGED_HERE: dict[str, Callable[[Workspace, Subject], Check | None]] = {
    "pins": lambda _, subject: packages.pins(subject),
    "dependencies": lambda _, subject: packages.dependencies(subject),
    "flashinfer-versions": lambda _, subject: packages.flashinfer(subject),
    "secrets": _secrets,
    "any-user": _any_user,
}
NAMES = (*_JUDGED_HERE, *static.CHECKS)
