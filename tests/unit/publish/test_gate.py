import pytest

from drydock.attachments import tags
from drydock.project.release_record import ReleaseRecord
from drydock.publish import gate
from drydock.schema import fingerprint
from tests.support.candidates import START, build_info, result

DIGEST, OTHER = "sha256:" + "1" * 64, "sha256:" + "2" * 64
BUILD = build_info(DIGEST)


def run(level="served", **details):
    return result(DIGEST, level, **details)


@pytest.mark.parametrize(
    "runs",
    [
        [run()],
        [run("failed"), run(minute=1)],
        [run(), run("checked", minute=1)],
        [run(), run("failed", hardware="a100-40gb", minute=1)],
        [run(), run("failed", recipe="tiny", minute=1)],
        [run(), run("failed", edition="an experiment", minute=1)],
        [run(), run("failed", recipe=None, hardware=None, minute=1), run("checked", recipe=None, minute=2)],
    ],
)
def test_enough(runs):
    assert gate.evaluate(BUILD, runs).shortfalls == gate.evaluate(BUILD, reversed(runs)).shortfalls == []


@pytest.mark.parametrize(
    ("runs", "why"),
    [
        ([], "no smoke result"),
        ([run(recipe="tiny")], "no smoke result"),
        ([result(OTHER)], "no smoke result"),
        ([run().model_copy(update={"target": "cpu"})], "no smoke result"),
        ([run(minute=10**8)], "no smoke result"),
        ([run("checked")], "never served"),
        ([run(edition="on one chip")], "another version of this recipe"),
        ([run(), run("failed")], "failed on a100-80gb"),
        ([run(), run("failed", minute=1), run("checked", minute=2)], "failed on a100-80gb"),
        ([run(), run("failed", minute=1), run(recipe="tiny", minute=2)], "failed on a100-80gb"),
        ([run(), run("failed", hardware=None, minute=1)], "failed at"),
        ([run(), run("failed", recipe=None, hardware=None, minute=1)], "failed at"),
    ],
)
def test_not_enough(runs, why):
    assert why in gate.evaluate(BUILD, runs).missing["gemma"]
    assert why in gate.evaluate(BUILD, reversed(runs)).missing["gemma"]


def test_every_required_recipe_is_needed():
    build = build_info(DIGEST, recipes={name: fingerprint(name) for name in ("gemma", "tiny")})
    assert gate.evaluate(build, [run(recipe="tiny")]).unserved == ["gemma"]


def test_a_target_with_no_recipes_must_still_have_served_something():
    build = build_info(DIGEST, recipes={})
    assert gate.evaluate(build, [run("checked")]).shortfalls
    assert not gate.evaluate(build, [run(recipe="tiny")]).shortfalls


def test_later_build_info_cannot_drop_a_recipe():
    assert (
        gate.merged_build_info([build_info(DIGEST, recipes={}), build_info(DIGEST, built_at=START)]).recipes
        == BUILD.recipes
    )


@pytest.mark.parametrize(
    ("runs", "failed"),
    [
        ([run(), run("failed")], True),
        ([run("failed", recipe="tiny")], True),
        ([run(), run("failed", recipe="tiny", minute=1)], False),
        ([run("failed"), run("checked", minute=1)], False),
    ],
)
def test_whether_the_latest_run_failed(runs, failed):
    assert bool(gate.evaluate(BUILD, runs).latest_failure) == failed


@pytest.mark.parametrize("stored", ["waivers", "waived"])
def test_a_waiver_covers_what_was_known_whether_stored_as_data_or_as_the_first_sentence(stored):
    known = [run("failed", minute=0.5)]
    forms = {
        "waivers": gate.evaluate(BUILD, known).waivers,
        "waived": ["gemma: failed on a100-80gb at 2025-01-01 00:00 UTC (chat)"],
    }
    record = ReleaseRecord(action="promote", line="gpu", digest=DIGEST, tags={}, at=START, **{stored: forms[stored]})
    assert gate.evaluate(BUILD, known).is_waived("gemma", record)
    assert not gate.evaluate(BUILD, known).is_waived("tiny", record)
    assert not gate.evaluate(BUILD, [*known, run("failed", minute=1)]).is_waived("gemma", record)


def test_tags_of_a_fork_with_weights_in_a_rerun():
    build = build_info(
        DIGEST,
        vllm_version="0.18.1.dev517+rhaiv.2",
        vllm_commit="b" * 40,
        project={"commit": "a" * 40, "clean": True},
        ci_run={"id": "245", "attempt": 2},
        baked_model={"recipe": "gemma", "repository": "acme/gemma", "revision": None},
    )
    assert tags.content(build) == "0.18.1.dev517_rhaiv.2-gpu-gemma-111111111111"
    assert (tags.ci_run(build), tags.commit(build)) == ("gpu-gemma-245-2", "gpu-gemma-" + "b" * 40)
    assert tags.release_name(build, "2026.12.1") == "2026.12.1-gpu-gemma"


def test_a_changed_checkout_gets_no_commit_tag():
    assert tags.commit(build_info(DIGEST, project={"commit": "a" * 40, "clean": False})) is None
