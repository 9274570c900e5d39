"""The release workflow's own commands, job by job, against a registry with a password."""

import subprocess
from pathlib import Path

import pytest

from drydock.oci.registry import resolve_digest
from drydock.settings import Settings
from tests.support import candidates as made
from tests.support import repos
from tests.support.actions import Run
from tests.support.credentials import PASSWORD
from tests.support.serving import model_files
from tests.support.tiny import TARGET, fake_wheel

TOKEN = "hf_plantedPlantedPlanted"


@pytest.fixture
def new_run(tiny, repo, hub, tmp_path):
    """Makes runs in a user's project, where `own` has a wheel of its own and `broken` can't be built."""
    hub.publish("acme/good", model_files())
    hub.gated["acme/good"] = TOKEN
    tiny.write("models/good.toml", 'format = 1\nrepository = "acme/good"\n')
    wheel = fake_wheel(tiny.folder / "images/own", "vllm", "0.19.1")
    tiny.write(
        "images/own/target.toml", f'recipes = ["good"]\n{TARGET}[sources.vllm]\nwheel = "images/own/{wheel.name}"\n'
    )
    tiny("build", "--target", "own", "--no-load")
    tiny.write("images/broken/target.toml", TARGET.replace("2.10.0", "2.9.0"))
    tiny.write("images/broken/lock.json", (tiny.folder / "images/tiny/lock.json").read_text())
    # An earlier release left its runtime stage in the registry, which spares each empty cache a minute.
    tiny("smoke", "--image", "tiny")
    key, _ = made.key_pair(tiny.folder, "cosign")
    tiny("push", "--image", "tiny", "--repo", repo, "--key", key, env={"COSIGN_PASSWORD": made.KEY_PASSWORD})
    secrets = {"REGISTRY_PASSWORD": PASSWORD, "HF_TOKEN": TOKEN}
    secrets |= {"COSIGN_KEY": Path(key).read_text(), "COSIGN_PASSWORD": made.KEY_PASSWORD}
    Path(key).unlink()
    repos.commit(tiny.folder, {".gitignore": "manifests/\n"})
    variables = {"DRYDOCK_REQUIREMENT": "vllm-drydock", "DRYDOCK_REPO": repo, "DRYDOCK_TRUST_KEY": "cosign.pub"}
    env = tiny.env | {"DOCKER_CONFIG": tmp_path / "nothing"}
    runs = []

    def new(**options):
        more = options.pop("variables", {})
        runs.append(Run(tiny.folder, tmp_path, variables=variables | more, secrets=secrets, env=env, **options))
        return runs[-1]

    yield new
    for job in (job for run in runs for job in run.jobs if job.outputs.get("reference")):
        short = job.outputs["reference"].rpartition(":")[2][:12]
        names = [f"localhost/drydock/own:{short}", f"localhost/drydock-pulled:{short}"]
        subprocess.run(["podman", "rmi", *names], capture_output=True)


def candidate(run):
    return next(job.outputs["reference"] for job in run.jobs if (job.name, job.target) == ("image", "own"))


def test_a_tag_releases_and_a_later_run_reuses_its_wheel(new_run, repo, tiny):
    run = new_run(ref="refs/tags/v2026.12.1", variables={"DRYDOCK_TARGETS": "broken,own"}).start()
    assert run.results("own") == [(job, "success") for job in ("wheel", "image", "smoke", "promote")], run.log
    assert run.results("broken") == [("image", "failure")]
    assert [job.labels for job in run.jobs if job.name == "smoke"] == [["self-hosted", "cpu"]]

    digest, commit = candidate(run).partition("@")[2], repos.git(tiny.folder, "rev-parse", "HEAD")
    tags = ["own", "0.19.1-own", "2026.12.1-own", "own-1001", f"own-{commit}"]
    assert {resolve_digest(f"{repo}:{tag}", Settings.from_environment()) for tag in tags} == {digest}
    trust = ["--key", tiny.folder / "cosign.pub", "--insecure-ignore-tlog", "--allow-http-registry"]
    made.tool("cosign", "verify", *trust, f"{repo}:own")
    assert not [secret for secret in run.secrets.values() if secret in run.log]

    reason = 'it\'s "$(touch pwned)" `id`; ${{ x }}'
    inputs = {"targets": "own", "wheel-run": "1001", "smoke-runner": "none", "release": True, "reason": reason}
    again = new_run(id=1002).start(inputs | {"release-repository": f"{repo}-released"})
    assert again.results("own") == [("image", "success"), ("promote", "success")], again.log
    assert candidate(again) == candidate(run)
    assert (
        tiny.json("promote", "--image", f"{repo}-released:own", "--dry-run", "--reason", reason)["record"]["reason"]
        == reason
    )


@pytest.mark.parametrize("password", ["wrong", ""])
def test_credentials_that_cannot_push_stop_the_run_before_any_build(drydock, repo, tmp_path, password):
    drydock.write("images/tiny/target.toml", TARGET)
    repos.commit(drydock.folder, {})
    variables = {"DRYDOCK_REQUIREMENT": "vllm-drydock", "DRYDOCK_REPO": repo}
    env = {"DOCKER_CONFIG": tmp_path / "nothing"}
    _, job = (
        Run(drydock.folder, tmp_path, variables=variables, secrets={"REGISTRY_PASSWORD": password}, env=env)
        .start()
        .jobs
    )
    assert (job.name, job.result) == ("access", "failure")
    assert f"{repo} refused" in job.log
