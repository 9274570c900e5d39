import pytest

from tests.support.cli import Drydock
from tests.support.tiny import ensure_base, one_at_a_time


@pytest.fixture(scope="session", autouse=True)
def _base(tmp_path_factory, _environment):
    folder = tmp_path_factory.mktemp("base")
    with one_at_a_time():
        ensure_base(Drydock(folder, {"DRYDOCK_CACHE": str(folder)}))
