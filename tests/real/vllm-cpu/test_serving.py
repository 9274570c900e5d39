"""Real vLLM serves real models, on a CPU."""

import json
import secrets
import subprocess
from pathlib import Path

import pytest
from huggingface_hub import constants

from tests.support.serving import ASK, SMOLLM2

SMOKE = ("smoke", "--image", "vllm-cpu", "--require-hardware", "--model")


@pytest.mark.parametrize(
    ("recipe", "name", "said"),
    [("smollm2", "completion", "Paris"), ("smolvlm", "image", "red"), ("whisper-tiny", "audio", "weather")],
)
def test_it_reaches_served(real, recipe, name, said):
    result = real("vllm-cpu").json(*SMOKE, recipe)
    checks = {check["name"]: check for check in result["checks"]}
    assert result["level"] == "served"
    assert said.lower() in checks[name]["detail"].rpartition(": ")[2].lower()
    assert checks[f"concurrent-{name.replace('completion', 'text')}"]["status"] == "pass"


def test_an_option_that_kills_a_healthy_server_fails_with_its_root_cause(real):
    result = real("vllm-cpu").json(*SMOKE, "smolvlm-broken", status=1)
    checks = {check["name"]: check for check in result["checks"]}
    assert (checks["health"]["status"], checks["image"]["status"]) == ("pass", "fail")
    assert "Root cause" in checks["image"]["detail"]
    assert "RuntimeError: cannot reshape tensor of 0 elements" in checks["image"]["detail"]


def test_it_answers_when_started_by_hand(real):
    drydock = real("vllm-cpu")
    drydock("weights", "--model", "smollm2")
    image = drydock.json("serve", "--image", "vllm-cpu", "--model", "smollm2", "--print", "podman")["image"]
    name = f"by-hand-{secrets.token_hex(4)}"
    run = ["podman", "run", "--detach", f"--name={name}", "--network=none", "--security-opt=label=disable"]
    run += ["--shm-size=10g", "-v", f"{Path(constants.HF_HUB_CACHE).parent}:/hf:ro", "-e", "HF_HOME=/hf"]
    run += ["-e", "VLLM_CPU_KVCACHE_SPACE=1", "-e", "VLLM_HOST_IP=127.0.0.1", "-e", "GLOO_SOCKET_IFNAME=lo"]
    run += [image, "--model", SMOLLM2, "--max-model-len", "2048", "--dtype", "float32", "--enforce-eager"]
    run += ["--trust-remote-code", "--host", "0.0.0.0", "--port", "8000"]
    try:
        subprocess.run(run, check=True)
        answer = subprocess.run(["podman", "exec", name, "python", "-c", ASK], capture_output=True, text=True).stdout
        assert answer, subprocess.run(["podman", "logs", name], capture_output=True, text=True)
        assert "Paris" in json.loads(answer)["choices"][0]["text"]
    finally:
        subprocess.run(["podman", "rm", "--force", "--time=0", name], capture_output=True)
