"""A user compiles a source on rootless podman and on a Docker with its own disk, and owns all that it leaves."""

import os
import shutil
from contextlib import ExitStack
from pathlib import Path

import pytest

from tests.support import engines, repos


@pytest.mark.parametrize("engine", ["podman", "docker"])
def test_nothing_in_the_cache_belongs_to_someone_else(tiny_original, tmp_path, engine):
    with ExitStack() as stack:
        drydock = repos.with_real_index(stack.enter_context(engines.rootless(tiny_original)))
        cache = Path(drydock.env["DRYDOCK_CACHE"])
        user = cache.stat().st_uid
        if engine == "docker":
            drydock.env |= stack.enter_context(engines.docker(hidden=cache))[0]
            shutil.chown(drydock.env["DOCKER_HOST"].removeprefix("unix://"), user)
        commit = repos.small_fork(tmp_path)
        server = stack.enter_context(repos.served(tmp_path))
        drydock.write(
            "images/fork/target.toml",
            f'format = 1\nextends = "plain"\n[sources.vllm]\ngit = "{server.url}/fork/.git"\n',
        )
        os.chown(drydock.folder / "images/fork", user, -1)
        (built,) = drydock.json("wheel", "--target", "fork")["wheels"]
        assert (built["commit"], built["filename"].split("-")[2]) == (commit, "cp312")
        assert {path.lstat().st_uid for path in cache.rglob("*")} == {user}
        assert not list(cache.glob("tmp/*"))
