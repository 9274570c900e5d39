import pytest

from drydock.records.evidence import Check
from drydock.smoke.start_up import advice, stages

# Lines of vLLM 0.16.0 on a CPU, shortened, and moved to cross midnight.
LOG = """\
INFO 12-25 23:59:45 [importing.py:68] Triton not installed or not compatible
(APIServer pid=1) INFO 12-25 23:59:48 [utils.py:223] non-default args: {'model_tag': 'HuggingFaceTB/SmolLM2-135M'}
(APIServer pid=1) INFO 12-26 00:00:00 [model.py:529] Resolved architecture: LlamaForCausalLM
(EngineCore_DP0 pid=28) INFO 12-26 00:00:09 [core.py:97] Initializing a V1 LLM engine (v0.16.0) with config:
(EngineCore_DP0 pid=28) INFO 12-26 00:00:10 [default_loader.py:293] Loading weights took 0.46 seconds
(EngineCore_DP0 pid=28) INFO 12-26 00:00:13 [core.py:278] init engine (profile, create kv cache) took 3.01 seconds
(APIServer pid=1) INFO 12-26 00:00:14 [api_server.py:486] Starting vLLM API server 0 on http://127.0.0.1:8000
""".splitlines()


def test_the_stages_add_up_to_the_first_answer():
    assert stages(LOG, 34.2, 36) == {
        "imports": 8.2,
        "model inspection": 12,
        "engine start": 9,
        "weights": 1,
        "compiling and warm-up": 3,
        "API server": 1,
        "first request": 36,
    }


def test_a_stage_that_is_not_logged_counts_towards_the_next_and_a_late_repeat_not_at_all():
    spent = stages([line for line in LOG if "Resolved" not in line] + [LOG[2]], 34, 1)
    assert (spent["engine start"], "model inspection" in spent, sum(spent.values())) == (21, False, 35)
    assert stages(["no vLLM wrote this"], 5, 1) == {"start-up": 5, "first request": 1}


@pytest.mark.parametrize(
    ("spent", "warm", "said"),
    [
        ({"imports": 9, "engine start": 9, "compiling and warm-up": 9, "first request": 12}, False, "`drydock warm`"),
        ({"imports": 9, "engine start": 9, "first request": 30}, True, "imports + engine start (18 s)"),
        ({"imports": 9, "weights": 90, "first request": 30}, False, "weights (90 s). Put the weights"),
    ],
)
def test_the_advice_is_for_the_stages_that_a_remedy_shortens_most(spent, warm, said):
    assert said in advice(spent, [Check(name="warm-caches", status="pass")] * warm)


def test_there_is_no_advice_on_stages_that_were_not_logged():
    assert advice({"start-up": 50}, []) == ""
