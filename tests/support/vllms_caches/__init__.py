"""What a real vLLM makes of a config.json, for `fit` to be held against.

`published-configs.json` has the keys that each model's publisher wrote, less `auto_map` and the lists of modules that
are not quantised. They were read from the copies in ai-dynamo/aiconfigurator.
"""

import json
from pathlib import Path

from drydock.advice.fit.estimate import Checkpoint, estimate
from drydock.advice.fit.flags import Flags
from drydock.engine import Mount, RunSpec
from drydock.hardware.devices import device_named
from tests.support import ROOT

HERE = Path(__file__).parent
ENV = {"GLOO_SOCKET_IFNAME": "lo", "VLLM_HOST_IP": "127.0.0.1", "VLLM_LOGGING_LEVEL": "ERROR", "OMP_NUM_THREADS": "1"}


def configs(name):
    return json.loads((HERE / f"{name}-configs.json").read_text())


def ask(engine, image, script, given):
    """A line of JSON for each config that this vLLM could build."""
    mounts = [Mount(HERE, "/ask"), Mount(ROOT / "src/drydock/probes", "/probes/drydock/probes")]
    env = ENV | {"VLLM_CPU_KVCACHE_SPACE": "1", "PYTHONPATH": "/probes"}
    done = engine.run(
        RunSpec(image, [f"/ask/{script}"], "python", env, mounts=mounts), timeout=3000, stdin=json.dumps(given)
    )
    assert done.returncode == 0, done.stderr
    return [line for line in done.stdout.splitlines() if line.startswith('{"name"')]


def recorded(version):
    return list(map(json.loads, (ROOT / f"tests/unit/advice/fit/vllm-{version}.jsonl").read_text().splitlines()))


def require_agreement(answer, version):
    """A figure is near what vLLM asks for a request, and a bound is not below it. The backend's block size varies."""
    flags = Flags.of({"dtype": "bfloat16", "max-num-batched-tokens": answer["batch_tokens"]}, {})
    found = estimate(Checkpoint(answer["config"], []), flags, device_named("b200"), version)
    least, most = (0.99, 4) if found.not_understood else (0.95, 1.12)
    assert found.length == answer["max_model_len"], answer["name"]
    assert least <= found.cache.needs(found.length) / answer["needs"] <= most, answer["name"]
