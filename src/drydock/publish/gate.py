"""Whether an image's evidence is enough to release it."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta

from drydock.project.build_info import BuildInfo
from drydock.project.evidence import SmokeResult
from drydock.project.release_record import ReleaseRecord, Waiver

ANY_MODEL = "any model"
"""Stands in for the recipes of a target that names none: something must have been served."""

_CLOCK_SKEW = timedelta(minutes=10)


@dataclass(frozen=True)
class GateResult:
    served: dict[str, SmokeResult] = field(default_factory=dict)
    """The pass that counts, for each required recipe that has one."""
    missing: dict[str, str] = field(default_factory=dict)
    """Why each of the others has none."""
    failed: dict[str, SmokeResult] = field(default_factory=dict)
    """The failure that stands against a missing recipe, where one does."""
    failures: list[SmokeResult] = field(default_factory=list)
    """Failed runs that no later run has made good."""
    passes: list[SmokeResult] = field(default_factory=list)
    """Passed runs that no later failure has undone, oldest first."""
    latest: SmokeResult | None = None

    @property
    def latest_failure(self) -> SmokeResult | None:
        """The newest run, if it failed something that the release needs, or left nothing that has passed."""
        blocks = self.latest in self.failed.values() or not self.passes
        return self.latest if blocks and self.latest in self.failures else None

    @property
    def unserved(self) -> list[str]:
        return [name for name in self.missing if name != ANY_MODEL]

    @property
    def waivers(self) -> list[Waiver]:
        """What a release must record to go ahead as things are."""
        failed_at = {name: run.finished_at for name, run in self.failed.items()}
        return [Waiver(requirement=name, failed_at=failed_at.get(name)) for name in self.missing]

    def is_waived(self, name: str, record: ReleaseRecord) -> bool:
        """A waiver excuses missing evidence, and no failure that came after it."""
        failure = self.failed.get(name)
        return any(
            waiver.requirement == name
            and (not failure or (waiver.failed_at and failure.finished_at <= waiver.failed_at))
            for waiver in record.all_waivers
        )

    @property
    def shortfalls(self) -> list[str]:
        return [f"{name}: {why}" for name, why in self.missing.items()]


def merged_build_info(builds: Sequence[BuildInfo]) -> BuildInfo | None:
    """The newest of one digest's build-info, with every recipe that any of them requires: none can lower the bar."""
    ordered = sorted(builds, key=lambda build: build.built_at)
    recipes = {name: sha256 for build in ordered for name, sha256 in build.recipes.items()}
    return ordered[-1].model_copy(update={"recipes": recipes}) if ordered else None


def evaluate(build: BuildInfo, results: Iterable[SmokeResult]) -> GateResult:
    # A pass from a clock that runs ahead would outlast every real failure until then.
    horizon = datetime.now(UTC) + _CLOCK_SKEW
    runs = [r for r in results if r.digest == build.digest and r.target in (None, build.target)]
    runs = [run for run in runs if run.level == "failed" or run.finished_at <= horizon]
    runs.sort(key=lambda run: (run.finished_at, run.level == "failed"))
    passes = [run for run in runs if run.level != "failed"]
    failures = [run for run in runs if run.level == "failed" and not any(_makes_good(p, run) for p in passes)]
    passes = [run for run in passes if not any(_outranks(failure, run) for failure in failures)]
    verdict = GateResult(failures=failures, passes=passes, latest=runs[-1] if runs else None)
    for name, sha256 in build.recipes.items() or [(ANY_MODEL, None)]:
        tried = [run for run in runs if run.model and sha256 in (None, run.model.recipe_sha256)]
        served = [run for run in tried if run.level == "served"]
        if good := [run for run in served if run in passes]:
            verdict.served[name] = good[-1]
        elif against := [f for f in failures if f in tried or any(_outranks(f, run) for run in served)]:
            verdict.missing[name], verdict.failed[name] = describe(against[-1]), against[-1]
        elif tried:
            verdict.missing[name] = "checked, but never served on the target's hardware"
        elif any(run.model and run.model.recipe == name for run in runs):
            verdict.missing[name] = "tested only with another version of this recipe than the image was built with"
        else:
            verdict.missing[name] = "no smoke result with a model" if name == ANY_MODEL else "no smoke result"
    return verdict


def describe(run: SmokeResult) -> str:
    where = f" on {run.hardware}" if run.hardware else ""
    failed = ", ".join(check.name for check in run.checks if check.status == "fail")
    when = run.finished_at.astimezone(UTC).strftime("%Y-%m-%d %H:%M UTC")
    return f"{run.level}{where} at {when}" + (f" ({failed})" if failed else "")


def _covers(passed: SmokeResult, failure: SmokeResult) -> bool:
    """Whether a pass ran what a failure ran. One that named no model, or reached no hardware, concerns them all."""
    same_recipe = not failure.model or (passed.model and passed.model.recipe_sha256 == failure.model.recipe_sha256)
    same_hardware = not failure.hardware or (passed.hardware == failure.hardware and passed.level == "served")
    return bool(same_recipe and same_hardware)


def _makes_good(passed: SmokeResult, failure: SmokeResult) -> bool:
    return passed.finished_at > failure.finished_at and _covers(passed, failure)


def _outranks(failure: SmokeResult, passed: SmokeResult) -> bool:
    return failure.finished_at >= passed.finished_at and _covers(passed, failure)
