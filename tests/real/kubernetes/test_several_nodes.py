"""One server as a group of pods, on the tiny image."""

import pytest

from drydock.engine.container import exit_status
from drydock.errors import HostError
from drydock.project.recipe import Recipe
from drydock.serving.placement import assume
from drydock.serving.workload import Launch
from scripts.services import wait_until
from tests.support.runner_contract import log_of

TWO = assume("cpu", "cpu", Recipe(name="two", repository="acme/model", serve={"pp": 2, "nnodes": 2}))
RANK = """
import os, socket, sys, time
flags = dict(zip(sys.argv, sys.argv[1:]))
address = flags["--master-addr"], 29501
assert os.environ["VLLM_HOST_IP"] == socket.gethostbyname(socket.gethostname())
if "--headless" not in sys.argv:
    peer = socket.create_server(address).accept()[0]
    print("joined by", peer.recv(9).decode())
    while not os.path.exists("/tmp/crash"):
        time.sleep(0.1)
    peer.send(b"x")
    time.sleep(3600)
while (peer := socket.socket()).connect_ex(address):
    time.sleep(0.1)
peer.send(flags["--node-rank"].encode())
peer.recv(1)
sys.exit("the worker's last words")
"""


def launch(image):
    return Launch(image.reference, TWO, ["python", "-uc", RANK], env={"VLLM_HOST_IP": "127.0.0.1"}, network="none")


def test_the_ranks_find_each_other_and_the_first_to_fail_is_named(runner, image, namespace):
    with runner.start(launch(image)) as group:
        wait_until(lambda: "joined by 1" in log_of(group), "the worker")
        assert [check.name for check in runner.container_checks(group)] == ["image-id", "offline"]
        policy = namespace.items("networkpolicies")[0]["spec"]
        peers = policy["egress"][0]["to"][0]["podSelector"]["matchLabels"].items()
        assert [peers <= pod["metadata"]["labels"].items() for pod in namespace.items("pods")] == [True, True]
        done = group.exec(["sh", "-c", "touch /tmp/crash; sleep 3600"], timeout=300)
        assert (done.returncode > 0, exit_status(group, 0), group.state()["Rank"]) == (True, 1, 1)
        assert log_of(group).startswith("drydock: the log of rank 1\nthe worker's last words")


def test_a_group_that_has_no_room_for_every_rank_is_given_up(runner_with, image, namespace):
    namespace.kubectl("create", "quota", "one", "--hard=pods=1")
    with pytest.raises(HostError, match="quota"), runner_with(wait_seconds=5).start(launch(image)):
        pass
