"""What a recipe's flags switch on, and models that write no text, on real vLLM."""

import shutil
from pathlib import Path

import pytest

from tests.support.adapters import lora

ON_A_CPU = 'format = 1\nenv.VLLM_CPU_KVCACHE_SPACE = "1"\nserve.dtype = "float32"\nserve.enforce-eager = true\n'


@pytest.fixture
def smoke(cpu_source, stacks_cache, drydock):
    def run(recipe):
        drydock.write("models/it.toml", ON_A_CPU + recipe)
        drydock.write("build.json", cpu_source.to_json())
        found = drydock.json(
            "smoke", "--image", "build.json", "--model", "it", "--cache", stacks_cache.root, status=None
        )
        print(*(f"{check['name']}: {check['status']}: {check['detail']}" for check in found["checks"]), sep="\n")
        return {check["name"]: check["status"] for check in found["checks"]}

    return run


def test_tools_schemas_reasoning_and_adapters(smoke, drydock):
    lora(drydock.folder / "tuned")
    lora(drydock.folder / "idle", scale=0)
    shutil.copy(Path(__file__).with_name("examples.jinja"), drydock.folder)
    found = smoke("""
repository = "HuggingFaceTB/SmolLM2-135M-Instruct"
chat_template = "examples.jinja"
adapters = { tuned.folder = "tuned", idle.folder = "idle" }
serve.max-model-len = 1024
serve.enable-auto-tool-choice = true
serve.tool-call-parser = "hermes"
serve.reasoning-parser = "olmo3"
""")
    assert {found[name] for name in ("tool-call", "structured-output", "reasoning", "adapter-tuned")} == {"pass"}
    assert [name for name, status in found.items() if status == "fail"] == ["adapter-idle"]


def test_a_reranker(smoke):
    found = smoke("""
repository = "cross-encoder/ms-marco-MiniLM-L6-v2"
cases = [{ name = "raw", path = "/classify", body.input = "Hello", expect_json.data = [{ num_classes = 1 }] }]
""")
    assert {found[name] for name in ("rerank", "classify", "case-raw", "speed", "drift")} == {"pass"}


def test_an_embedding_model(smoke):
    found = smoke('repository = "sentence-transformers/all-MiniLM-L6-v2"')
    assert {found[name] for name in ("embedding", "speed", "drift")} == {"pass"}
