"""The checks under load, on a fake vLLM that goes wrong under one condition at a time."""

import json
import shlex
from dataclasses import replace

import pytest

from drydock.probes.shared.client import Client
from drydock.probes.shared.messages import LoadSettings
from tests.support.fake_vllm import fake_vllm
from tests.support.in_process import having, run_probes

SMALL = {"batch": 24, "step_tokens": 256, "chunked": True, "budget": 4096, "answer_tokens": 4, "lone_requests": 5}
SMALL |= {"readings": 8, "inputs": 2, "echo_tokens": 512, "least_noise": 0.01}
APIS = {"generate": ["completion", "chat"], "base": ["completion"], "embed": ["embedding"], "score": ["rerank"]}


def settings(server, **more):
    apis = APIS.get(server.task, [server.task])
    return replace(LoadSettings("127.0.0.1", server.server_port, "m", 9, 9, apis, 400, 7, **SMALL), **more)


def loaded(fault=None, only=(), task="generate", blocks=10**6, **more):
    with fake_vllm(fault, task, length=400, shifts={"a": 1, "b": 2}) as server:
        server.engine.blocks = blocks
        return run_probes(settings(server, **more), only)


@pytest.mark.parametrize(
    ("fault", "task", "echo_tokens"),
    [(None, "generate", 512), ("dies-on-echo", "generate", 0), ("no-echo", "base", 512)],
)
@pytest.mark.slow
def test_a_sound_server_passes_with_or_without_the_log_probabilities_of_a_prompt(fault, task, echo_tokens):
    more = {"adapters": ["a", "b"], "adapters_at_once": 2, "modalities": ["image", "audio", "video"]}
    checks, found = loaded(fault, task=task, blocks=30, echo_tokens=echo_tokens, **more)
    assert having(checks, "pass") == list(checks)
    assert "read in chunks" in checks["mixed-lengths"].detail
    assert "repeats 4 of 4 passwords" in checks["long-context"].detail
    assert (found.gaps["seed"], found.gaps["noise"], found.gaps["by_load"]["preemption"]) == (7, 0, [0, 0])
    assert {"text", "adapter", "tops"} <= {key for passage in found.passages for key in passage}


@pytest.mark.parametrize(
    ("fault", "name", "more"),
    [
        ("decodes-badly", "own-noise", {}),
        ("nan", "own-noise", {}),
        ("bad-in-a-crowd", "full-batch", {}),
        ("bad-once-in-20", "full-batch", {}),
        ("bad-once-in-20", "full-batch", {"echo_tokens": 0}),
        ("bad-late-in-an-answer", "long-answer", {}),
        ("bad-when-long", "mixed-lengths", {}),
        ("bad-after-a-hit", "shared-prefixes", {}),
        ("key-lacks-last", "shared-prefixes", {}),
        ("key-lacks-cache_salt", "shared-prefixes", {}),
        ("key-lacks-parent", "shared-prefixes", {}),
        ("key-lacks-model", "mixed-adapters", {"adapters": ["a"]}),
        ("bad-with-two-adapters", "mixed-adapters", {"adapters": ["a", "b"]}),
        ("bad-when-preempted", "preemption", {"blocks": 30}),
        ("short-when-preempted", "preemption", {"blocks": 30}),
        ("bad-in-a-second-turn", "shared-prefixes", {}),
        ("lost-when-deep", "long-context", {}),
        ("lost-when-deep", "long-context", {"echo_tokens": 0}),
        ("bad-with-pictures", "distinct-image", {"modalities": ["image"]}),
        ("bad-in-a-crowd", "distinct-audio", {"task": "transcription"}),
        ("bad-in-a-crowd", "mixed-lengths", {"task": "embed"}),
        ("bad-in-a-crowd", "mixed-lengths", {"task": "score"}),
    ],
)
@pytest.mark.slow
def test_a_fault_fails_the_check_of_its_condition(fault, name, more):
    assert having(loaded(fault, [name], **more)[0], "fail") == [name]


@pytest.mark.parametrize(
    ("fault", "on_cpu", "named"),
    [
        ("base-beside-adapters", True, True),
        ("base-beside-adapters", False, False),
        ("bad-with-two-adapters", True, False),
    ],
)
@pytest.mark.slow
def test_a_base_model_that_gets_an_adapter_is_told_to_leave_a_slot_empty(fault, on_cpu, named):
    check = loaded(fault, ["mixed-adapters"], adapters=["a", "b"], adapters_at_once=2, on_cpu=on_cpu)[0][
        "mixed-adapters"
    ]
    assert (check.status, "max-loras to 3" in check.fix) == ("fail", named)


@pytest.mark.parametrize("task", ["transcription", "embed", "score"])
def test_a_sound_model_that_writes_no_text_passes(task):
    checks, _ = loaded(task=task)
    assert [check.status for check in checks.values()] == ["pass"]


@pytest.mark.parametrize(
    ("fault", "name", "more"),
    [
        ("never-hits", "shared-prefixes", {}),
        ("never-batches", "full-batch", {"budget": 1}),
        ("never-batches", "mixed-lengths", {"budget": 1}),
        ("never-batches", "mixed-lengths", {"task": "embed"}),
        ("never-batches", "mixed-adapters", {"adapters": ["a"]}),
        ("no-metrics", "full-batch", {}),
        ("no-development-mode", "preemption", {"blocks": 500}),
        ("no-logprobs", "own-noise", {}),
        (None, "own-noise", {"least_noise": 0.7}),
    ],
)
def test_what_did_not_arise_or_cannot_be_told_is_no_pass(fault, name, more):
    check = loaded(fault, [name], **more)[0][name]
    assert (check.status, check.inconclusive) == ("warn", True)


def test_a_cache_that_is_too_large_to_fill_is_emptied_on_demand_unless_it_cannot_be_full():
    assert "1 preemptions, on demand" in loaded(only=["preemption"], blocks=500)[0]["preemption"].detail
    assert loaded(only=["preemption"])[0]["preemption"].status == "skip"


def test_noise_widens_the_limit():
    assert having(loaded("bad-once-in-20", ["full-batch"], least_noise=0.3)[0], "pass") == ["full-batch"]


def test_a_failure_gives_requests_that_the_server_takes_and_the_seed_repeats_them():
    def first_request(seed):
        with fake_vllm("bad-after-a-hit", length=400) as server:
            detail = run_probes(settings(server, seed=seed), ["shared-prefixes"])[0]["shared-prefixes"].detail
            bodies = [json.loads(shlex.split(line)[-1]) for line in detail.splitlines()[1:]]
            assert Client(server.server_port, 9).post("/v1/completions", bodies[0])["choices"]
            assert f"The seed is {seed}." in detail
            return bodies[0]["prompt"]

    assert first_request(1) == first_request(1) != first_request(2)
