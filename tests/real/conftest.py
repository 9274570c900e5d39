"""Real vLLM stacks, in the user's own engine. `scripts/test --real` takes them one at a time."""

import os
from functools import cache

import pytest

from tests.support import bed
from tests.support.cli import Drydock
from tests.support.tiny import ensure_base

CACHE = os.environ.get("REAL_STACKS_CACHE", "")


def pytest_collection_modifyitems(items):
    for item in items:
        if item.path.is_relative_to(bed.ROOT / "tests/real"):
            item.add_marker(pytest.mark.timeout(3600))


@pytest.fixture(scope="session")
def real(_environment):
    """`real(name)` builds that target if need be, and returns the program in its project."""

    @cache
    def built(name):
        folder = bed.ROOT if (bed.ROOT / "images" / name).is_dir() else bed.ROOT / "tests/real/project"
        drydock = Drydock(folder, {"DRYDOCK_CACHE": CACHE})
        ensure_base(drydock)
        drydock("build", "--target", name)
        return drydock

    return built
