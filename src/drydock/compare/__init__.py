"""Holds one smoke run's measurements against those of earlier runs. docs/concepts/comparison.md has the method."""

from collections.abc import Sequence

from drydock.compare.accuracy import accuracy
from drydock.compare.drift import drift
from drydock.compare.speed import speed
from drydock.project.evidence import SmokeResult
from drydock.project.limits import Limits
from drydock.project.measurements import Comparison, Figure, Measurements


def obstacle(run: SmokeResult, earlier: SmokeResult) -> str:
    """Why an earlier run is no baseline for this one, or nothing if it is.

    The flags may differ. A change to them can damage a model just as a change of image can.
    """
    ours, theirs = run.model, earlier.model
    if not ours or not theirs or (ours.recipe != theirs.recipe and not ours.is_same_test(theirs)):
        return "did not serve this recipe"
    if run.hardware != earlier.hardware:
        return f"served it on {earlier.hardware}"
    if not earlier.measurements:
        return "has no measurements"
    return "" if ours.weights == theirs.weights else "served other weights"


def compare(run: SmokeResult, limits: Limits, earlier: Sequence[SmokeResult] = (), note: str = "") -> Comparison:
    """The first of `earlier` is the baseline, and the last is the oldest. With none, only absolute limits apply."""
    assert run.model
    baseline, oldest = earlier[0] if earlier else None, earlier[-1] if len(earlier) > 1 else None
    if baseline and baseline.model and (changed := _changed_flags(baseline.model.flags, run.model.flags)):
        note = f"{note} These flags differ from the baseline's: {', '.join(changed)}.".strip()
    # What each release on the way accepted is not refused again, so the sum of it only warns.
    since = [_at_most_warn(each) for each in figures(run, oldest, limits) if each.change] if oldest else []
    return Comparison(
        recipe=run.model.recipe,
        weights=run.model.weights,
        hardware=run.hardware,
        baseline=baseline.digest if baseline else None,
        note=note,
        figures=figures(run, baseline, limits),
        oldest=oldest.digest if oldest else None,
        since_oldest=since,
    )


def figures(run: SmokeResult, baseline: SmokeResult | None, limits: Limits) -> list[Figure]:
    now, before = run.measurements or Measurements(), (baseline and baseline.measurements) or Measurements()
    found = [drift(now.drift, before.drift, limits.drift), accuracy(now.accuracy, before.accuracy, limits.accuracy)]
    return [each for each in [*found, *speed(run, baseline, limits)] if each]


def _at_most_warn(figure: Figure) -> Figure:
    return figure.model_copy(update={"status": "warn"}) if figure.status == "fail" else figure


def _changed_flags(old: Sequence[str], new: Sequence[str]) -> list[str]:
    before, after = ({flag.partition(" ")[0]: flag for flag in f" {' '.join(w)}".split(" --")[1:]} for w in (old, new))
    return sorted(name for name in before | after if before.get(name) != after.get(name))
