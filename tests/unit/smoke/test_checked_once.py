"""The checks that depend only on the digest run once for it."""

from dataclasses import replace

import pytest

from drydock.serving.image_under_test import examine
from drydock.smoke.static import static_checks
from tests.support.fake_runner import FakeRunner, says


@pytest.fixture
def runner(tmp_path):
    return FakeRunner(tmp_path / "root")


@pytest.fixture
def check(ws, runner):
    """The statuses of the checks in the image, and whether they were run."""

    def run(*answers, **options):
        runner.scripted["static"], runner.ran = list(answers), []
        image = replace(examine(ws, runner, runner.image), ours=True)
        found = {it.name: it.status for it in static_checks(ws, runner, image, **options)}
        return [found[it["name"]] for it in answers], any(it.entrypoint[-1] == "static" for it in runner.ran)

    return run


def test_a_pass_is_kept_for_its_digest_and_its_probes(check, runner, monkeypatch):
    assert [check(says("torch")), check(says("torch"))] == [(["pass"], True), (["pass"], False)]
    assert check(says("torch"), only={"torch"}) == (["pass"], True)
    runner.image = replace(runner.image, digest="sha256:" + "e" * 64)
    assert check(says("torch")) == (["pass"], True)
    monkeypatch.setattr("drydock.serving.probe_once.probes_sha256", lambda: "newer")
    assert check(says("torch", "fail")) == (["fail"], True)


def test_what_an_image_holds_is_asked_once_for_its_digest(ws, runner):
    assert examine(ws, runner, runner.image) == examine(ws, runner, runner.image)
    assert len(runner.ran) == 1
    examine(ws, runner, replace(runner.image, digest="sha256:" + "e" * 64))
    assert len(runner.ran) == 2


def test_a_failure_is_not_kept(check):
    assert [check(says("torch", "fail")), check(says("torch"))] == [(["fail"], True), (["pass"], True)]


def test_a_kept_warning_fails_the_recipe_that_needs_what_is_missing(check):
    no_audio = says("decode-audio", "warn")
    assert [check(no_audio), check(no_audio, needs={"audio"})] == [(["warn"], True), (["fail"], False)]


def test_an_image_that_drydock_built_must_decode_pictures(check):
    assert check(says("decode-image", "warn")) == (["fail"], True)


def test_a_damaged_record_is_no_pass(ws, check):
    check(says("torch"))
    for record in ws.cache.folder("checked").iterdir():
        record.write_text("{")
    assert check(says("torch", "fail")) == (["fail"], True)
