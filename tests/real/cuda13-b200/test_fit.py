"""`fit` beside what this image's vLLM asks for one request."""

import json

from tests.support.layers import image_of
from tests.support.vllms_caches import ask, configs, recorded, require_agreement


def test_fit_agrees_with_vllm_and_the_recorded_answers_are_current(real, ws):
    old = recorded("0.36.0")
    given = {each["name"]: each["config"] for each in old} | configs("published") | configs("sparse")
    answers = list(map(json.loads, ask(ws.engine, image_of(real("cuda13-b200"), "cuda13-b200"), "ask_gpu.py", given)))
    assert [each for each in old if each not in answers] == []
    assert len(answers) >= 95
    for answer in answers:
        require_agreement(answer, "0.36.0")
