"""Real vLLM on engines that can't see the client's files."""

import os
from pathlib import Path

import pytest

from drydock.hardware.run_settings import run_settings
from scripts import services
from tests.support import engines
from tests.support.candidates import tool

TARGET = "cpu-source"


@pytest.fixture
def drydock(fresh_project):
    drydock = fresh_project(TARGET)
    drydock("build", "--target", TARGET)
    return drydock


@pytest.fixture
def offline(base_image):
    """The words that run a program in a network of its own, which has only loopback."""
    holder = tool("podman", "run", "--detach", "--network=none", base_image, "sleep", "3600").stdout.strip()
    yield "nsenter", "--net", "--target", tool("podman", "inspect", "--format={{.State.Pid}}", holder).stdout.strip()
    tool("podman", "rm", "--force", "--time=0", holder)


def test_a_detached_server_passes_at_its_url(drydock, offline):
    port, client = services.free_port(), engines.AsUser(drydock.folder, {"VLLM_API_KEY": "planted-key"}, prefix=offline)
    loopback = "".join(f'{name} = "{value}"\n' for name, value in run_settings().loopback_env.items())
    drydock.write("models/alone.toml", f'format = 1\nextends = "smollm2"\n[env]\n{loopback}')
    with engines.podman_service(os.environ["DRYDOCK_CACHE"], offline) as there:
        drydock.env |= there | client.env
        url = drydock.json(
            "serve", "--image", TARGET, "--model", "alone", "--host-network", "--port", port, "--detach"
        )["url"]
        try:
            checks = client.json("smoke", "--url", url, "--model", "smollm2")["checks"]
            assert {check["name"]: check["status"] for check in checks}.items() >= {
                ("case-japan", "pass"),
                ("long-prompt", "pass"),
            }
            assert "Put its key in" in client("smoke", "--url", url, env={"VLLM_API_KEY": ""}, status=3).stderr
        finally:
            log = drydock.json("serve", "--stop", "--port", port)["log"]
    assert "/v1/chat/completions" in Path(log).read_text()


def test_it_is_served_on_docker_over_tls(drydock):
    with engines.docker(hidden=os.environ["DRYDOCK_CACHE"]) as (_, over_tls):
        env = over_tls | {"PATH": "/nonexistent"}
        assert (
            drydock.json("smoke", "--image", TARGET, "--model", "smollm2", "--on", "docker", env=env)["level"]
            == "served"
        )
