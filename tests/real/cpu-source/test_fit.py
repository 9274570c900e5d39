"""The recorded answers that `fit` is held to are still what this image's vLLM says."""

from tests.support import ROOT
from tests.support.layers import image_of
from tests.support.vllms_caches import ask, configs


def test_vllm_gives_the_recorded_answers(real, ws, tmp_path):
    answers = ask(ws.engine, image_of(real("cpu-source"), "cpu-source"), "ask_cpu.py", configs("sparse"))
    (fresh := tmp_path / "answers.jsonl").write_text("".join(f"{line}\n" for line in answers))
    recorded = ROOT / "tests/unit/advice/fit/vllm-0.16.0.jsonl"
    assert answers == recorded.read_text().splitlines(), f"If vLLM is right, copy {fresh} to {recorded}."
