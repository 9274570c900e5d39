"""Each fault that one node can show: explained in the cluster's words, with nothing left behind."""

import json
import signal
import threading
import time
from functools import partial

import pytest

from drydock.errors import HostError
from drydock.oci.registry import push_image
from drydock.serving.placement import assume
from scripts import services
from tests.support.cluster import NODE, layer
from tests.support.runner_contract import python
from tests.support.serving import model_folder

FOR_EVER = "import time; time.sleep(3600)"
SMOKE = ("smoke", "--image", "tiny", "--on", "kubernetes")


def refused(tiny, *flags):
    """What smoke says as it exits with 3. It must have recorded nothing."""
    said = tiny(*SMOKE, "--wait-seconds", 3, *flags, status=3).stderr
    assert not list((tiny.folder / "manifests").glob("smoke-*"))
    return said


def test_a_pod_that_fits_no_node(tiny, namespace):
    said = refused(tiny, "--node-selector", "pool=absent")
    assert "0/1 nodes are available: 1 node(s) didn't match Pod's node affinity/selector" in said
    assert "--on kubernetes --node-selector pool=absent" in said


def test_devices_that_no_node_has(runner_with, image):
    with pytest.raises(HostError, match=r"Pending: .* Insufficient amd\.com/gpu"):
        runner_with(wait_seconds=3).run(python(image, "pass", placement=assume("rocm", None, None)), timeout=60)


def test_a_quota(tiny, namespace):
    namespace.kubectl("create", "quota", "small", "--hard=requests.cpu=1")
    services.wait_until(lambda: namespace.items("quota")[0]["status"], "the quota")
    assert "exceeded quota: small, requested: requests.cpu=2" in refused(tiny, "--request", "cpu=2")
    assert "must specify requests.cpu" in refused(tiny)


def test_runs_take_turns_under_a_quota(runner, image, namespace):
    namespace.kubectl("create", "quota", "one", "--hard=pods=1")
    services.wait_until(lambda: namespace.items("quota")[0]["status"], "the quota")
    job = partial(runner.run, python(image, "import time; time.sleep(32)"), timeout=120)
    assert [done.returncode for done in runner.each([job, job])] == [0, 0]


def test_a_missing_role(tiny, namespace):
    namespace.revoke("pods/exec")
    assert 'resource "pods/exec"' in refused(tiny)
    said = refused(tiny, "--namespace", "default")
    assert 'cannot list resource "pods" in API group "" in the namespace "default"' in said
    assert "role.yaml" in said


def test_an_image_that_the_node_cannot_pull(tiny, ws, namespace, tmp_path):
    image = ws.store.put_image({"os": "linux", "architecture": "amd64"}, [layer(ws.store, {"file": b"text"})])
    with services.registry(tmp_path / "unreachable") as registry:
        push_image(ws.store, image, f"{registry}/vllm", ["1"], ws.settings, ws.report)
        said = refused(tiny, "--image", f"{registry}/vllm:1")
    assert "can't pull the image" in said
    assert "connection refused" in said


def test_a_claim_that_is_not_there(tiny, namespace, tmp_path):
    said = refused(tiny, "--model", model_folder(tmp_path / "model"), "--claim", "absent")
    assert 'persistentvolumeclaim "absent" not found' in said


@pytest.mark.parametrize("how", ["run", "start"])
def test_the_memory_limit(runner_with, image, how):
    runner, greedy = runner_with(limits={"memory": "64Mi"}), python(image, "b'x' * (1 << 30)")

    def start():
        with runner.start(greedy) as container:
            container.exec(["sleep", "60"], timeout=120)

    with pytest.raises(HostError, match="reached its memory limit of 64Mi: OOMKilled"):
        start() if how == "start" else runner.run(greedy, timeout=120)


def test_a_drain(runner, image, namespace):
    def evict():
        body = {"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": (pod := namespace.running_pod())}}
        place = f"/api/v1/namespaces/{namespace.name}/pods/{pod}/eviction"
        namespace.kubectl("create", "--raw", place, "-f", "-", stdin=body)

    threading.Timer(5, evict).start()
    with pytest.raises(HostError, match="evicted: EvictionByEvictionAPI: Eviction API: evicting"):
        runner.run(python(image, FOR_EVER), timeout=120)


def test_an_eviction_by_the_kubelet(runner_with, image):
    with pytest.raises(HostError, match=r"evicted: .*ephemeral local storage usage exceeds"):
        runner_with(limits={"ephemeral-storage": "1Mi"}).run(
            python(image, f"print('x' * 2**23); {FOR_EVER}"), timeout=180
        )


def test_a_queue_holds_the_job_and_then_admits_it(runner_with, image, namespace, monkeypatch):
    runner = runner_with(labels={"kueue.x-k8s.io/queue-name": "gpus"})
    call, told = runner.api.call, []

    def queueing(method, path, body=None, **query):
        """As Kueue's webhook does for a Job with its label."""
        if (method, path) == ("POST", "jobs") and "kueue.x-k8s.io/queue-name" in body["metadata"]["labels"]:
            body["spec"]["suspend"] = True
            admit = "patch", "job", body["metadata"]["name"], "--patch", json.dumps({"spec": {"suspend": False}})
            threading.Timer(18, namespace.kubectl, admit).start()
        return call(method, path, body, **query)

    monkeypatch.setattr(runner.api, "call", queueing)
    monkeypatch.setattr(runner.ws.report, "info", told.append)
    assert runner.run(python(image, "print('admitted')"), timeout=60).stdout == "admitted\n"
    assert "waits in its queue" in told[0]


@pytest.fixture
def stalling(tiny, tmp_path):
    """The words of a release whose two recipes' servers never become ready."""
    for name in ("one", "two"):
        tiny.write(f"models/{name}.toml", f'format = 1\nfolder = "{model_folder(tmp_path / name, "hangs")}"\n')
    return "release", "--target", "tiny", "--on", "kubernetes", "--model", "one", "--model", "two"


def await_servers(namespace, count):
    def serving():
        policies = {policy["metadata"]["name"] for policy in namespace.items("networkpolicies")}
        servers = [job for job in namespace.items("jobs") if "--model" in str(job["spec"])]
        return sum(job["metadata"]["name"] in policies for job in servers) == count

    services.wait_until(serving, "the servers", 600)
    time.sleep(8)  # They are let go once their network has been tried.


def test_ctrl_c_leaves_nothing_of_several_runs(tiny, namespace, stalling):
    child = tiny.start(*stalling)
    await_servers(namespace, 2)
    child.send_signal(signal.SIGINT)
    assert child.wait(60) == 130
    assert namespace.items("jobs,pods") == []
    assert list(tiny.folder.glob("manifests/logs/*/server.log"))


def test_after_sigkill_the_deadline_ends_the_pods_and_the_ttl_the_rest(tiny, namespace, stalling):
    tiny.write("kubernetes.toml", "format = 1\ndeadline_seconds = 20\n")
    child = tiny.start(*stalling[:-2])
    await_servers(namespace, 1)
    child.kill()
    child.wait()
    services.wait_until(lambda: not namespace.items("pods"), "the deadline", 40)
    assert "DeadlineExceeded" in str(namespace.items("jobs"))
    namespace.await_empty(100)


def test_a_lost_node(runner, image, cluster):
    def lose():
        with runner.start(python(image, FOR_EVER)) as container:
            threading.Timer(3, cluster.signal, ("kubelet", "STOP")).start()
            container.exec(["sleep", "300"], timeout=300)

    try:
        with pytest.raises(HostError, match=f"The node {NODE} was lost: NodeNotReady: Node is not ready"):
            lose()
    finally:
        cluster.signal("kubelet", "CONT")
        services.wait_until(cluster.is_ready, "the node")
