import pytest

from drydock.serving.runners.engine import EngineRunner
from tests.support.runner_contract import RunnerContract


class TestPodman(RunnerContract):
    @pytest.fixture
    def runner(self, tiny, ws):
        return EngineRunner(ws)

    @pytest.fixture
    def image(self, runner):
        return runner.open_image("tiny")
