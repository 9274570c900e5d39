"""The workflows as text, and the small commands that their steps call."""

import json
import os
import shutil
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import pytest

from drydock.errors import HostError, InputError
from drydock.oci.reference import Repository
from drydock.oci.registry.credentials import find_credentials
from drydock.workflows.ci.job import log_in, set_outputs
from drydock.workflows.ci.plan import PlanOptions, plan
from tests.support import ROOT, repos
from tests.support.actions import WORKFLOWS, Run, fill, load, read_commands
from tests.support.candidates import program

ZIZMOR = [Path(sys.executable).with_name("zizmor"), "--offline"]
TARGET = 'format = 1\nas_of = 2026-04-25\naccelerator = "{}"\n{}\n'
PINNED = '[pins]\nvllm = "0.19.1"'


@pytest.fixture
def project(drydock, monkeypatch):
    drydock.write("images/cpu/target.toml", TARGET.format("cpu", f'recipes = ["tiny"]\n{PINNED}'))
    drydock.write("images/tpu/target.toml", TARGET.format("tpu", 'hardware = "tpu-v6e"\nsources.vllm.sdist = "0.11.0"'))
    drydock.write("models/tiny.toml", 'format = 1\nrepository = "acme/tiny"\n')
    monkeypatch.setenv("GITHUB_REPOSITORY", "Acme/Images")
    monkeypatch.setenv("GITHUB_RUN_ID", "77")
    return drydock.folder


@pytest.mark.parametrize("linter", [["actionlint"], ZIZMOR], ids=["actionlint", "zizmor"])
def test_the_linters_pass_and_would_catch_an_injection(linter, tmp_path):
    def lint(root):
        return subprocess.run(
            [*linter, *root.glob(".github/workflows/*.yml")], capture_output=True, text=True, cwd=root
        )

    clean = lint(WORKFLOWS.parents[1])
    assert clean.returncode == 0, clean.stdout + clean.stderr
    copy = shutil.copytree(WORKFLOWS, tmp_path / ".github" / "workflows") / "test.yml"
    copy.write_text(
        copy.read_text().replace("CI scripts/test", "CI scripts/test ${{ github.event.pull_request.title }}")
    )
    assert "github.event.pull_request.title" in (broken := lint(tmp_path)).stdout
    assert broken.returncode


@pytest.mark.parametrize("name", sorted(path.name for path in WORKFLOWS.iterdir()))
def test_no_value_lands_in_shell_text_and_no_permission_is_implied(name):
    workflow = load(name)
    assert workflow["permissions"] == {}
    for job in workflow["jobs"].values():
        assert job["permissions"]["contents"] == "read"
        for step in job.get("steps", []):
            assert "${{" not in step.get("run", "")
            assert "\n" not in step.get("run", "")


def test_the_weekly_workflow_runs_every_real_stack_and_stays_out_of_projects(drydock, tmp_path):
    (step,) = [step for step in load("weekly.yml")["jobs"]["list"]["steps"] if "run" in step]
    env = {"PATH": os.defpath, "GITHUB_OUTPUT": tmp_path / "output"}
    subprocess.run(["bash", "-ec", step["run"]], cwd=ROOT, env=env, check=True)
    listed = json.loads((tmp_path / "output").read_text().removeprefix("stacks="))
    assert set(listed) == {path.parent.name for path in ROOT.glob("tests/real/*/test_*.py")} > {"cuda-a100"}
    drydock("init", "--target", "cuda-a100")
    copied = {path.stem for path in drydock.folder.glob(".github/workflows/*")}
    assert copied == {"release", "release-target", "upgrade"}


def test_the_job_that_compiles_other_peoples_code_can_write_nothing():
    wheel = load("release-target.yml")["jobs"]["wheel"]
    assert wheel["permissions"] == {"contents": "read"}
    assert "secrets." not in json.dumps(wheel)


def test_releases_of_one_target_queue_and_others_do_not():
    concurrency = load("release.yml")["jobs"]["target"]["concurrency"]
    groups = [fill(concurrency["group"], {"matrix": {"plan": {"target": name}}}) for name in ("a", "a", "b")]
    assert groups[0] == groups[1] != groups[2]
    assert concurrency["cancel-in-progress"] is False


@pytest.mark.parametrize(("inputs", "releases"), [({}, True), ({"release": True}, True), ({"release": False}, False)])
def test_a_tag_releases_and_a_caller_may_say_no(inputs, releases):
    assert fill(load("release.yml")["jobs"]["target"]["with"]["release"], {"inputs": inputs}) is releases


def test_another_project_is_told_to_name_its_drydock(project, tmp_path):
    repos.commit(project, {})
    (job,) = Run(project, tmp_path).start().jobs
    assert job.result == "failure"
    assert "::error::Set the repository variable DRYDOCK_REQUIREMENT" in job.log


def test_the_plan_follows_each_target(ws, project, monkeypatch):
    monkeypatch.setenv("GITHUB_REF", "refs/tags/v2026.12.1")
    cpu, tpu = plan(ws, "all", PlanOptions(build_runner="big, {accelerator}-{target}"))
    assert (cpu.repository, cpu.release_name, cpu.recipes) == ("ghcr.io/acme/images", "2026.12.1", ["tiny"])
    assert (cpu.build_wheel, cpu.wheel_run, tpu.build_wheel, tpu.wheel_run) == (False, "", True, "77")
    assert (cpu.smoke_runner, tpu.smoke_runner) == (["self-hosted", "cpu"], ["self-hosted", "tpu-v6e"])
    assert tpu.build_runner == ["big", "tpu-tpu"]
    (reused,) = plan(ws, "tpu", PlanOptions(wheel_run=" 42 "))
    assert (reused.build_wheel, reused.wheel_run) == (False, "42")
    assert plan(ws, "cpu", PlanOptions(smoke_runner="none"))[0].recipes == []


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"wheel_run": "42", "vllm_ref": "main"}, "finished build"),
        ({"wheel_run": "latest"}, "not a run's id"),
        ({"timeout_minutes": "0"}, "not a number of minutes"),
        ({"timeout_minutes": "9999"}, "not a number of minutes"),
        ({"smoke_runner": '["gpu"]'}, "not a list of runner labels"),
        ({"build_runner": "{gpu}"}, "not a list of runner labels"),
        ({"repo": "ghcr.io/acme/vllm:latest"}, "a repository is needed"),
    ],
)
def test_wrong_inputs_stop_the_plan(ws, project, options, message):
    with pytest.raises(InputError, match=message):
        plan(ws, "all", PlanOptions(**options))


def test_the_runners_flags_are_checked_by_the_plan_and_reach_smoke_as_words(drydock, project, tmp_path):
    def planned(flags, **options):
        return drydock.json("ci-plan", "--target", "cpu", f"--runner-flags={flags}", **options)

    assert "Did you mean --namespace" in planned("--on kubernetes --namespce ci", status=2)["error"]["message"]
    assert "not a quantity" in planned("--on kubernetes --limit memory=much", status=2)["error"]["message"]
    (plan,) = planned(" --on kubernetes\n--context $(id)*")["targets"]
    assert plan["smoke_runner"] == plan["build_runner"]

    (step,) = [
        step for step in load("release-target.yml")["jobs"]["smoke"]["steps"] if " smoke " in step.get("run", "")
    ]
    program(tmp_path / "bin", "drydock", 'import os, sys; print(sys.argv[4:8], open(os.environ["KUBECONFIG"]).read())')
    env = {"RUNNER_FLAGS": plan["runner_flags"], "KUBE_CONFIG": "a: b", "RUNNER_TEMP": tmp_path}
    env["PATH"] = f"{tmp_path / 'bin'}:{os.defpath}"
    said = subprocess.run(["bash", "-ec", step["run"]], env=env, capture_output=True, text=True).stdout
    assert said.startswith("['--on', 'kubernetes', '--context', '$(id)*'] a: b")
    assert (tmp_path / "kubeconfig").stat().st_mode & 0o077 == 0


def test_a_git_tag_that_makes_no_image_tag_stops_the_plan(ws, project, monkeypatch):
    monkeypatch.setenv("GITHUB_REF", "refs/tags/v1/rc")
    with pytest.raises(InputError, match="is not a tag"):
        plan(ws, "all", PlanOptions())


def test_a_value_cannot_set_another_output(tmp_path, monkeypatch):
    monkeypatch.setenv("GITHUB_OUTPUT", str(tmp_path / "output"))
    set_outputs(json.dumps({"note": "a\nEOF\nreference=other", "tags": ["x"]}))
    assert read_commands(tmp_path / "output") == {"note": "a\nEOF\nreference=other", "tags": '["x"]'}
    for wrong in ("", "[]", '{"a\\nb": 1}'):
        with pytest.raises(InputError, match="not a command's JSON"):
            set_outputs(wrong)


@pytest.fixture
def job(tmp_path, monkeypatch):
    """A job's environment, on a runner whose Docker keeps a password in a store, and whose podman has another."""
    docker = {"auths": {"base.test": {}, "ghcr.io": {}}, "credsStore": "vault", "currentContext": "gpu"}
    repos.write(tmp_path / "docker", {"config.json": json.dumps(docker), "contexts/meta": ""})
    repos.write(tmp_path, {"auth.json": json.dumps({"auths": {"other.test": {"auth": "YTpi"}}})})
    variables = {"RUNNER_TEMP": tmp_path, "GITHUB_ENV": tmp_path / "env", "REGISTRY_USERNAME": "ci"}
    variables |= {"GITHUB_PATH": tmp_path / "path", "PATH": os.environ["PATH"]}
    variables |= {"DOCKER_CONFIG": tmp_path / "docker", "REGISTRY_AUTH_FILE": tmp_path / "auth.json"}
    for name, value in (
        variables | {"REGISTRY_PASSWORD": "", "AWS_ECR_CACHE_DIR": "", "XDG_CONFIG_HOME": tmp_path}
    ).items():
        monkeypatch.setenv(name, str(value))
    return tmp_path


def test_a_jobs_credentials_are_private_and_hide_none_of_the_runners(ws, job, monkeypatch):
    assert log_in(ws.settings, "ghcr.io/acme/vllm") is None
    monkeypatch.setenv("REGISTRY_PASSWORD", "planted")
    stored = log_in(ws.settings, "ghcr.io/acme/vllm")
    assert read_commands(job / "env") == {"REGISTRY_AUTH_FILE": str(stored), "DOCKER_CONFIG": str(stored.parent)}
    assert stored.stat().st_mode & 0o077 == 0
    config = json.loads(stored.read_text())
    assert (config["credHelpers"], config["currentContext"]) == ({"base.test": "vault"}, "gpu")
    assert (stored.parent / "contexts/meta").exists()
    assert [find_credentials(Repository(host, "x")).secret for host in ("ghcr.io", "other.test")] == ["planted", "b"]


@pytest.mark.parametrize(
    ("host", "helper"),
    [
        ("1.dkr.ecr.eu-west-1.amazonaws.com", "ecr-login"),
        ("1.dkr.ecr-fips.us-east-1.amazonaws.com", "ecr-login"),
        ("1.dkr.ecr.cn-north-1.amazonaws.com.cn", "ecr-login"),
        ("1.dkr-ecr.eu-west-1.on.aws", "ecr-login"),
        ("us-docker.pkg.dev", "gcloud"),
    ],
)
def test_oidc_uses_the_clouds_credential_helper(ws, job, monkeypatch, host, helper):
    monkeypatch.setenv("REGISTRY_OIDC", "a role")
    monkeypatch.setenv("PATH", str(job / "bin"))
    assert log_in(ws.settings, "quay.io/acme/vllm") is None
    with pytest.raises(HostError, match=f"docker-credential-{helper} is not installed"):
        log_in(ws.settings, f"{host}/vllm")
    program(job / "bin", f"docker-credential-{helper}", "")
    assert json.loads(log_in(ws.settings, f"{host}/vllm").read_text())["credHelpers"][host] == helper


HELPER = """import json, os
token = os.environ.get("AWS_WEB_IDENTITY_TOKEN_FILE")
seen = [os.getenv(name) for name in ("AWS_ROLE_ARN", "AWS_ACCESS_KEY_ID", "CLOUDSDK_AUTH_CREDENTIAL_FILE_OVERRIDE")]
print(json.dumps({"Username": "u", "Secret": json.dumps([*seen, token and open(token).read()])}))
"""


@pytest.mark.slow
def test_only_the_registrys_helper_gets_its_identity_and_a_fresh_token_each_time(ws, job, monkeypatch):
    asked = []

    class Tokens(BaseHTTPRequestHandler):
        def do_GET(self):
            asked.append((self.path, self.headers["Authorization"]))
            self.send_response(200)
            self.end_headers()
            self.wfile.write(json.dumps({"value": f"token {len(asked)}"}).encode())

    ecr, google = Repository("1.dkr.ecr.eu-west-1.amazonaws.com", "vllm"), Repository("us-docker.pkg.dev", "a/vllm")
    for helper in ("ecr-login", "gcloud"):
        program(job / "bin", f"docker-credential-{helper}", HELPER)
    with HTTPServer(("127.0.0.1", 0), Tokens) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        variables = {"REGISTRY_OIDC": "1", "REGISTRY_AWS_ROLE": "role", "REGISTRY_GOOGLE_CREDENTIALS": "/key"}
        variables |= {"ACTIONS_ID_TOKEN_REQUEST_URL": f"http://127.0.0.1:{server.server_port}/?api=2"}
        variables |= {"ACTIONS_ID_TOKEN_REQUEST_TOKEN": "job", "AWS_ACCESS_KEY_ID": "the cluster's"}
        for name, value in (variables | {"PATH": str(job / "bin")}).items():
            monkeypatch.setenv(name, value)
        for repository in (ecr, google):
            log_in(ws.settings, str(repository))
        seen = [json.loads(find_credentials(each).secret) for each in (ecr, ecr, google)]
        server.shutdown()
    assert seen[:2] == [["role", None, None, "token 1"], ["role", None, None, "token 2"]]
    assert seen[2] == [None, "the cluster's", "/key", None]
    assert set(asked) == {("/?api=2&audience=sts.amazonaws.com", "Bearer job")}
    assert read_commands(job / "env").keys() == {"REGISTRY_AUTH_FILE", "DOCKER_CONFIG", "AWS_ECR_CACHE_DIR"}
    assert len((job / "path").read_text().splitlines()) == 2


def test_the_job_whose_output_is_json_is_given_no_secret():
    jobs = load("release.yml")["jobs"]
    assert ("secrets." in json.dumps(jobs["plan"]), "access" in jobs["target"]["needs"]) == (False, True)


def test_a_missing_scanner_stops_the_plan(ws, project, monkeypatch):
    monkeypatch.setenv("DRYDOCK_SCAN", "grype")
    monkeypatch.setenv("PATH", "/nowhere")
    with pytest.raises(HostError, match="grype is not installed"):
        plan(ws, "all", PlanOptions())


@pytest.mark.parametrize(
    ("has", "status", "installs"), [("envsubst", 0, True), ("cosign", 0, False), ("neither", 1, False)]
)
def test_a_runner_without_envsubst_brings_its_own_cosign_or_is_told(tmp_path, has, status, installs):
    (step,) = [step for step in load("release-target.yml")["jobs"]["image"]["steps"] if step.get("id") == "cosign"]
    program(tmp_path / "bin", has, "")
    env = {"PATH": tmp_path / "bin", "GITHUB_OUTPUT": tmp_path / "output"}
    done = subprocess.run([shutil.which("bash"), "-ec", step["run"]], env=env, capture_output=True, text=True)
    assert (done.returncode, (tmp_path / "output").exists(), "gettext" in done.stdout) == (status, installs, status)


@pytest.mark.parametrize(("repo", "password"), [("ghcr.io/acme/x", "token"), ("ghcr.io.example/x", "")])
def test_githubs_token_goes_to_ghcr_alone(repo, password):
    (step,) = [s for s in load("release-target.yml")["jobs"]["image"]["steps"] if "ci-login" in s.get("run", "")]
    context = {"env": {"REPO": repo}, "secrets": {}, "vars": {}, "steps": {}, "github": {"token": "token"}}
    assert fill(step["env"], context)["REGISTRY_PASSWORD"] == password


def test_the_password_that_writes_releases_reaches_no_accelerator_runner():
    jobs = load("release-target.yml")["jobs"]
    assert [name for name, job in jobs.items() if "RELEASE_REGISTRY_PASSWORD" in json.dumps(job)] == ["promote"]
