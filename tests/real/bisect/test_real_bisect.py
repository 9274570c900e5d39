"""vLLM 0.16.0 with the web stack of eight months later, of which one package breaks it."""

import shutil

from tests.support.cli import Drydock

TARGET = "cpu-source"
UPGRADES = """
aiohttp==3.14.5 anthropic==2.25.0 anyio==4.16.0 cachetools==8.0.5 click==8.5.1 fastapi==0.163.2 idna==3.22 mcp==2.4.1
openai==3.76.1 prometheus-client==0.27.0 pydantic==2.14.4 requests==2.34.2 sentry-sdk==3.1.0 tqdm==4.70.2 typer==0.29.5
urllib3==2.8.1 uvicorn==0.58.0 watchfiles==1.3.0 websockets==17.4
"""
QUICK = """format = 1
extends = "smollm2"
env.TORCH_COMPILE_DISABLE = "1"
env.VLLM_CPU_OMP_THREADS_BIND = "nobind"
env.OMP_NUM_THREADS = "1"
"""


def test_it_finds_the_fastapi_that_answers_500(real, tmp_path):
    real(TARGET)
    drydock = Drydock(tmp_path)
    drydock("init", "--target", TARGET)
    drydock.write("models/quick.toml", QUICK)
    lock = tmp_path / "images" / TARGET / "lock.json"
    shutil.copy(lock, tmp_path / "good.json")
    drydock("lock", "--target", TARGET, *(f"--upgrade={pin}" for pin in UPGRADES.split()), status=1)
    bad = lock.read_bytes()
    # With --force a server must really fail. The preflight knows this pair, and would stop each trial before that.
    found = drydock.json("bisect", "--target", TARGET, "--good", "good.json", "--model", "quick", "--force")
    print(found["check"], found["detail"], len(found["changes"]), found["culprits"], found["needed"], sep="\n")
    print(*((len(trial["changes"]), trial["verdict"], trial["detail"]) for trial in found["trials"]), sep="\n")
    assert ([culprit["name"] for culprit in found["culprits"]], found["exact"]) == (["fastapi"], True)
    assert (len(found["changes"]) >= 35, len(found["trials"]) <= 8, lock.read_bytes()) == (True, True, bad)
