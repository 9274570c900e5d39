"""The runner itself, on the tiny image."""

import json
import random
import tempfile
import threading
import time
from dataclasses import replace

import pytest

from drydock.errors import HostError
from drydock.oci.registry import push_image
from drydock.project.recipe import Recipe
from drydock.serving.devices import choose_devices, confirm_devices
from drydock.serving.image_under_test import examine
from drydock.serving.kubernetes.api import Api
from drydock.serving.placement import assume
from drydock.serving.run_probe import supplied
from tests.support import devices
from tests.support.cluster import NODE, layer
from tests.support.runner_contract import RunnerContract, log_of, python

FOR_EVER = "import time; print('started'); time.sleep(3600)"


class TestContract(RunnerContract):
    output_delay = 1


def test_a_command_outlives_its_connection_and_loses_no_byte(runner, image, cluster):
    code = (
        "import random, sys, time\n"
        "for seed in range(30):\n"
        "    sys.stdout.buffer.write(random.Random(seed).randbytes(200_000))\n"
        "    print(seed, file=sys.stderr); time.sleep(0.3)\n"
        "sys.exit(int(input()))"
    )
    with runner.start(python(image, FOR_EVER)) as container, tempfile.TemporaryFile() as stdout:
        for seconds in (2, 4, 6):
            threading.Timer(seconds, cluster.api.drop).start()
        done = container.exec(["python", "-uc", code], timeout=120, stdin="5\n", stdout=stdout)
        stdout.seek(0)
        assert (done.returncode, done.stderr.split()) == (5, [str(seed) for seed in range(30)])
        assert stdout.read() == b"".join(random.Random(seed).randbytes(200_000) for seed in range(30))
        cluster.api.drop()
        assert log_of(container) == "started\n"


def test_a_silent_command_keeps_its_connection_and_its_job_past_the_first_deadline(runner_with, image, monkeypatch):
    monkeypatch.setenv("DRYDOCK_NETWORK_TIMEOUT", "10")
    runner, warnings = runner_with(deadline_seconds=20), []
    monkeypatch.setattr(runner.ws.report, "warn", warnings.append)
    assert runner.run(python(image, "import time; time.sleep(25); print('awake')"), timeout=120).stdout == "awake\n"
    assert warnings == []


def test_the_evidence_says_whether_the_network_was_really_gone(runner, image, namespace, cluster):
    def offline():
        with runner.start(python(image, FOR_EVER)) as container:
            return next(check for check in runner.container_checks(container) if check.name == "offline")

    assert "did not enforce" in (check := offline()).detail
    assert check.status == "warn"

    def enforce():
        """This cluster has no policy controller, so the test cuts off the pods that a policy selects."""
        selector = json.loads(namespace.kubectl("wait", "--for=create", "--output=json", f"networkpolicy/{name()}"))
        labels = selector["spec"]["podSelector"]["matchLabels"].items()
        for pod in (pod for pod in namespace.items("pods") if labels <= pod["metadata"]["labels"].items()):
            cluster.on_node("ip", "route", "add", "blackhole", pod["status"]["podIP"])

    def name():
        return namespace.running_pod().rpartition("-")[0]

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("drydock.serving.kubernetes.network._TAKES_SECONDS", 30)
        threading.Thread(target=enforce).start()
        assert offline().status == "pass"

    namespace.revoke("networkpolicies")
    assert 'cannot create resource "networkpolicies"' in offline().detail


@pytest.fixture
def gpu_image(runner, image, ws, cluster, tmp_path):
    """The node claims one GPU, and this image has an nvidia-smi that reports it."""
    status = json.dumps({"status": {key: {"nvidia.com/gpu": "1"} for key in ("capacity", "allocatable")}})
    cluster.kubectl("patch", "node", NODE, "--subresource=status", "--patch", status)
    program = (devices.nvidia(tmp_path / "node", count=1) / "usr/bin/nvidia-smi").read_bytes()
    tiny = ws.store.image(image.digest)
    made = ws.store.put_image(tiny.config, [*tiny.layers, layer(ws.store, {"usr/bin/nvidia-smi": program})])
    push_image(ws.store, made, ws.settings.repo, ["gpu"], ws.settings, ws.report)
    return runner.open_image(f"{ws.settings.repo}:gpu")


def test_the_hardware_is_what_the_pod_itself_finds(runner, image, gpu_image, ws, namespace):
    recipe = Recipe(name="any", repository="acme/any")
    examined = replace(examine(ws, runner, gpu_image), family="cuda")
    placement = choose_devices(ws, runner, examined, recipe, "")
    assert (examined.hardware, placement.hardware) == (None, "a100-80gb")
    with (
        supplied(ws) as probes,
        runner.start(python(gpu_image, FOR_EVER, placement=placement, supplies=[probes])) as container,
    ):
        assert container.pod["spec"]["containers"][0]["resources"]["limits"] == {"nvidia.com/gpu": "1"}
        assert runner.run(python(gpu_image, "print('no GPU needed')"), timeout=120).returncode == 0
        confirm_devices(container, examined, placement)
        with pytest.raises(HostError, match="checks ran on h100-80gb, and the server was then given a100-80gb"):
            confirm_devices(container, examined, replace(placement, hardware="h100-80gb"))
    with pytest.raises(HostError, match="none shows inside it"):
        choose_devices(ws, runner, replace(examined, reference=image.reference), recipe, "")


def test_jobs_go_side_by_side_and_wait_for_each_others_gpu(runner_with, image, gpu_image):
    runner = runner_with(wait_seconds=8)
    runner.open_image(gpu_image.reference)
    span = "import time; print(time.time()); time.sleep(12); print(time.time())"

    def job(family):
        workload = python(gpu_image, span, placement=assume(family, None, None))
        return lambda: [float(line) for line in runner.run(workload, timeout=120).stdout.split()]

    began = time.time()
    *on_the_gpu, beside = runner.each([job("cuda"), job("cuda"), job("cpu")])
    first, second = sorted(on_the_gpu)
    assert began < first[1] < second[0]
    assert max(beside[0], first[0]) < min(beside[1], first[1])


def test_a_pod_that_runs_another_image_is_refused(runner, image, gpu_image, monkeypatch):
    call = runner.api.call

    def rewriting(method, path, body=None, **query):
        """As an admission webhook would."""
        return call(method, path, json.loads(json.dumps(body).replace(image.reference, gpu_image.reference)), **query)

    monkeypatch.setattr(runner.api, "call", rewriting)
    with pytest.raises(HostError, match=f"The pod runs {gpu_image.reference}, not {image.digest}"):
        runner.run(python(image, "pass"), timeout=120)


def test_a_pods_own_credentials_are_used_where_there_is_no_kubeconfig(ws, namespace, cluster, tmp_path, monkeypatch):
    (tmp_path / "token").write_text(namespace.kubectl("create", "token", "ci").strip())
    (tmp_path / "namespace").write_text(namespace.name)
    monkeypatch.setattr("kubernetes.config.incluster_config.SERVICE_TOKEN_FILENAME", str(tmp_path / "token"))
    monkeypatch.setattr("kubernetes.config.incluster_config.SERVICE_CERT_FILENAME", str(cluster.folder / "ca.pem"))
    monkeypatch.setattr("drydock.serving.kubernetes.credentials._OWN_NAMESPACE", tmp_path / "namespace")
    monkeypatch.setenv("KUBECONFIG", str(tmp_path / "absent"))
    monkeypatch.setenv("KUBERNETES_SERVICE_HOST", "127.0.0.1")
    monkeypatch.setenv("KUBERNETES_SERVICE_PORT", str(cluster.api.port))
    assert Api(ws, None, None).call("GET", "pods")["items"] == []
