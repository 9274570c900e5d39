import pytest

from tests.support.fake_runner import FakeRunner
from tests.support.runner_contract import RunnerContract


class TestFakeRunner(RunnerContract):
    @pytest.fixture
    def runner(self, tmp_path):
        return FakeRunner(tmp_path / "root", scripted={})

    @pytest.fixture
    def image(self, runner):
        return runner.open_image("fake")
