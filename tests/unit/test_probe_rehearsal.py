import json

import pytest

from drydock.steps.smoke.rehearsal import NAMES
from tests.support.stacks import Stack, expect

SEES = {"vision_config": {}, "audio_config": {}}


@pytest.fixture
def stack(ws, tmp_path):
    return Stack(ws, tmp_path / "stack")


def rehearse(stack, config, **settings):
    model = stack.write("../model/config.json", json.dumps(config)).parent
    return stack.probe("rehearsal", model=str(model), **settings)


def test_a_good_model_passes_every_stage(stack):
    probed = rehearse(stack, SEES, flags=["--max-model-len", "64"])
    assert [(check.name, check.status) for check in probed.checks] == [(name, "pass") for name in NAMES]
    assert probed.data["modalities"] == ["audio", "image"]
    expect(probed.checks[-1], "pass", "completion (", "chat (", "image (", "audio (")


@pytest.mark.parametrize(
    ("config", "settings", "name", "words"),
    [
        ({}, {"flags": ["--max-modle-len", "1"]}, "model-flags", "unrecognized arguments: --max-modle-len"),
        ({}, {"flags": ["--gpu-memory-utilization", "85"]}, "model-flags", "at most 1"),
        ({"model_type": "novel"}, {}, "model-config", "does not know the model type novel"),
        ({"architectures": ["NovelForCausalLM"]}, {}, "model-architecture", "NovelForCausalLM"),
        ({"standin_fault": "mangles-spaces"}, {}, "model-tokenizer", "came back as"),
        ({}, {"flags": ["--chat-template", "{role}"]}, "model-chat-template", "drops the user's message"),
        (SEES | {"standin_fault": "no-processor"}, {}, "model-processor", "num2words"),
        ({}, {"needs": ["audio"]}, "model-processor", "needs audio"),
        ({"standin_fault": "no-render-server"}, {}, "model-render", "invalid tool call parser"),
        (SEES | {"standin_fault": "cannot-render"}, {}, "model-render", "500: Failed to apply the processor"),
        (SEES | {"standin_fault": "drops-media"}, {}, "model-render", "no tokens for the audio"),
    ],
)
def test_one_fault_fails_one_stage(stack, config, settings, name, words):
    (failure,) = [check for check in rehearse(stack, config, **settings).checks if check.status == "fail"]
    assert failure.name == name
    expect(failure, "fail", words)


def test_flags_can_turn_a_modality_off(stack):
    assert rehearse(stack, SEES, flags=["--limit-mm-per-prompt", '{"image": 0}']).data["modalities"] == ["audio"]


def test_what_a_model_or_a_vllm_lacks_is_skipped(stack):
    (stack.site / "vllm/entrypoints/cli/launch.py").unlink()
    checks = rehearse(stack, {"standin_task": "base"}).checks
    assert [check.status for check in checks] == ["pass"] * 4 + ["skip"] * 3
