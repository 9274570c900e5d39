"""A registry as 803eabd left it: three signed releases, `one` to `three`, and a rollback to `two`."""

import subprocess

import pytest

from scripts import services
from tests.support import ROOT, measured
from tests.support.candidates import pointed

SAMPLES = ROOT / "tests/formats/803eabd"
TRUST = "--trust-key", SAMPLES / "release.pub"
pytestmark = pytest.mark.registry


@pytest.fixture
def repo(tmp_path):
    (tmp_path / "registry").mkdir()
    subprocess.run(["tar", "-xf", SAMPLES / "registry.tar.gz"], cwd=tmp_path / "registry", check=True)
    with services.registry(tmp_path / "registry") as host:
        yield f"{host}/acme/vllm"


def test_its_releases_verify_and_roll_back(drydock, repo):
    drydock("verify", "--image", f"{repo}:gpu", "--released", *TRUST)
    drydock("verify", "--image", f"{repo}:three-gpu", "--released", *TRUST, status=1)
    (first,) = pointed(repo, "one-gpu")
    assert drydock.json("rollback", "--target", "gpu", "--repo", repo, *TRUST)["digest"] == first
    assert pointed(repo, "gpu", "0.19.1-gpu") == [first, first]


def test_its_current_release_is_the_next_baseline(drydock, ws, repo):
    (current,) = pointed(repo, "gpu")
    assert "drift" in drydock("promote", "--image", measured.candidate(ws, repo, "bad", shift=1), status=1).stderr
    record = drydock.json("promote", "--image", measured.candidate(ws, repo, "good"))["record"]
    assert [each["baseline"] for each in record["comparisons"]] == [current]
