"""The contract on each engine. Docker over SSH and Kubernetes are among the real tests."""

import pytest

from tests.support import engines
from tests.support.runner_contract import EngineContract


class TestPodman(EngineContract):
    @pytest.fixture
    def reach(self):
        return {}


class TestPodmanService(EngineContract):
    @pytest.fixture(scope="class")
    @classmethod
    def reach(cls, tiny_original, tmp_path_factory):
        with engines.podman_service(hidden=tmp_path_factory.getbasetemp()) as env:
            yield env


class TestDockerOverTls(EngineContract):
    @pytest.fixture(scope="class")
    @classmethod
    def reach(cls, tiny_original, tmp_path_factory):
        with engines.docker(hidden=tmp_path_factory.getbasetemp()) as (_, over_tls):
            yield over_tls | {"PATH": "/nonexistent"}  # It needs no docker program.
