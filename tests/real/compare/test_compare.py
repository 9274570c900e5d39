"""`compare` on real vLLM: sound servers are never worse, and bad ones always are. Run with -s to see the figures."""

import json
import os
import shlex
import shutil
import subprocess
import sys
from contextlib import contextmanager, nullcontext

import pytest

from scripts import host, services
from scripts.bad_image import vendors_image
from tests.support import ROOT
from tests.support.cli import Drydock

EXIT = {"no-worse": 0, "worse": 1, "inconclusive": 3}
SPEED = {"time_to_first_token", "time_per_token", "throughput", "capacity"}
RECIPE = """format = 1
repository = "HuggingFaceTB/SmolLM2-135M-Instruct"
requests = "traffic.jsonl"
chat_template = "examples.jinja"

[serve]
max-model-len = 640
dtype = "float32"
enforce-eager = true
enable-auto-tool-choice = true
tool-call-parser = "hermes"

[env]  # One thread, since threads that are bound to every core all wait whenever anything else runs.
VLLM_CPU_KVCACHE_SPACE = "1"
VLLM_CPU_OMP_THREADS_BIND = "nobind"
OMP_NUM_THREADS = "1"
TORCH_COMPILE_DISABLE = "1"
"""
CITY = {"type": "object", "properties": {"city": {"type": "string"}}, "required": ["city"]}
WEATHER = [
    {
        "messages": [{"role": "user", "content": f"What is the weather in {city}? Use the tool."}],
        "tools": [{"type": "function", "function": {"name": "weather", "parameters": CITY}}],
        **{"stream": True, "temperature": 0, "max_tokens": 32},
    }
    for city in ("Rome", "Cairo", "Paris")
]
NEIGHBOUR = """
import random, time
while True:
    until = time.monotonic() + random.uniform(0, 20)
    while time.monotonic() < until: pass
    time.sleep(random.uniform(0, 20))
"""


@pytest.fixture(scope="module")
def sound(real):
    """The engine's name for cpu-source."""
    return real("cpu-source").json("build", "--target", "cpu-source")["image"]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """It has a recipe and requests, and no target."""
    drydock = Drydock(tmp_path_factory.mktemp("compare"))
    drydock.write("models/m.toml", RECIPE)
    drydock.write("traffic.jsonl", (ROOT / "scripts/demo.jsonl").read_text() + "\n".join(map(json.dumps, WEATHER)))
    shutil.copy(ROOT / "scripts/faults/examples.jinja", drydock.folder)
    return drydock


@pytest.fixture
def compare(folder, request):
    def run(old, new, *flags):
        words = ["compare", "--old", old, "--new", new, "--model", "m", "--out", f"{request.node.name}.html", *flags]
        command = [sys.executable, "-m", "drydock", *words, "--json"]
        done = subprocess.run(command, cwd=folder.folder, stdout=subprocess.PIPE, text=True)
        found = json.loads(done.stdout)
        rows = [f"{each['name']} {each['status']} {each['change']}" for each in found["figures"]]
        print(f"\n{shlex.join(words)}\nload {os.getloadavg()[0]:.1f}: {found['verdict']}", *rows, sep="\n  ")
        assert done.returncode == EXIT[found["verdict"]]
        return found | {"failing": {each["name"] for each in found["figures"] if each["status"] == "fail"}}

    return run


@contextmanager
def served(folder, image):
    port = str(services.free_port())
    url = folder.json("serve", "--image", image, "--model", "m", "--port", port, "--host-network", "--detach")["url"]
    try:
        yield url
    finally:
        folder("serve", "--stop", "--port", port)


def vendors(base, *faults):
    return vendors_image(host.find_engine(), base, f"localhost/drydock-test-vendor:{os.getpid()}", *faults)


@pytest.mark.parametrize("seed", range(10))
def test_an_image_is_never_worse_than_itself_even_with_a_busy_neighbour(compare, sound, tmp_path, seed):
    with services.daemon([sys.executable, "-c", NEIGHBOUR], tmp_path / "log") if seed % 2 else nullcontext():
        found = compare(sound, sound, "--seed", str(seed), *["--concurrency", "2"] * bool(seed))
    assert found["verdict"] != "worse"
    # A busy host may leave speed in doubt, and nothing else.
    assert {each["name"] for each in found["figures"] if each["status"] != "pass"} <= SPEED


def test_a_url_against_a_plain_dockerfiles_image(compare, folder, sound):
    with served(folder, sound) as url, vendors(sound) as image:
        found = compare(url, image)
    assert (found["verdict"] != "worse", len(found["sweeps"]["old"][0])) == (True, 1)


@pytest.mark.parametrize(
    ("fault", "figures"),
    [
        ("slower-steps", {"time_per_token", "throughput"}),
        ("lost-weights", {"drift", "cross_reading"}),
        ("streamed-tool-call", {"tool_calls"}),
    ],
)
def test_a_bad_server_is_worse(compare, sound, fault, figures):
    with vendors(sound, fault) as image:
        found = compare(sound, image, "--concurrency", "2")
    assert found["failing"] & figures
    assert {"kind": "environment", "name": "PLANTED", "old": None, "new": fault} in found["differences"]


def test_another_version_of_vllm_gets_a_true_account(compare, real, sound):
    found = compare(sound, real("vllm-cpu").json("build", "--target", "vllm-cpu")["image"], "--concurrency", "2")
    statuses = {each["name"]: each["status"] for each in found["figures"]}
    assert {statuses[name] for name in ("drift", "cross_reading", "errors", "tool_calls")} == {"pass"}
    moved = {each["name"]: (each["old"], each["new"]) for each in found["differences"]}
    assert (moved["transformers"][1][0], moved["version"][0][:4], moved["version"][1][:6]) == ("5", "0.16", "0.19.1")
    assert any(each["kind"] == "vLLM's settings, from its log" for each in found["differences"])
