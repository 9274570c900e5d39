"""A current BuildKit, in the Docker daemon that `need_buildkit` unpacks, on a containerd of its own."""

import json
import os
import re
import subprocess
from contextlib import contextmanager
from pathlib import Path

from scripts import services

ROOT = Path(__file__).parents[2] / ".tools/buildkit"
_NO_KUBERNETES = 'version = 3\ndisabled_plugins = ["io.containerd.grpc.v1.cri", "io.containerd.internal.v1.opt"]\n'


@contextmanager
def buildkit(data):
    """Yields the environment that reaches it. Only with containerd's image store does BuildKit push by itself."""
    with services.short_folder() as folder:
        path = os.pathsep.join([str(ROOT / "usr/bin"), str(ROOT / "usr/sbin"), os.environ["PATH"]])
        plugins = {"cliPluginsExtraDirs": [str(ROOT / "usr/libexec/docker/cli-plugins")]}
        (folder / "config.json").write_text(json.dumps(plugins))
        (folder / "containerd.toml").write_text(_NO_KUBERNETES)
        socket = folder / "containerd.sock"
        argv = [ROOT / "usr/bin/containerd", f"--config={folder}/containerd.toml", f"--address={socket}"]
        argv += [f"--root={data}/containerd", f"--state={folder}/state"]
        options = [f"--data-root={data}/docker", f"--containerd={socket}", "--feature=containerd-snapshotter=true"]
        with services.daemon(argv, folder / "log"):
            services.wait_until(socket.exists, "containerd")
            with services.dockerd(*options, under=["env", f"PATH={path}"]) as env:
                yield os.environ | env | {"PATH": path, "DOCKER_CONFIG": str(folder)}


def version(env):
    said = subprocess.run(["docker", "buildx", "inspect"], env=env, capture_output=True, text=True, check=True).stdout
    docker = subprocess.run(["dockerd", "--version"], env=env, capture_output=True, text=True, check=True).stdout
    return f"{''.join(re.findall(r'BuildKit version: +(.*)', said))}, in {docker.strip()}"
