"""What the demo and the benchmark both need of this host: a podman that runs, and a base."""

import os
import subprocess
import sys

from drydock import engine as engines
from drydock.project.target import DEFAULT_BASE
from scripts import services


def drydock(*words, **options):
    """Run a command, and stop as it does if it fails."""
    done = subprocess.run([sys.executable, "-m", "drydock", *map(str, words)], text=True, **options)
    if done.returncode:
        raise SystemExit(done.returncode)
    return done.stdout


def find_engine():
    return engines.find_engine(os.environ.get("DRYDOCK_ENGINE"))


def prepare(folder):
    """Returns the base to build on. Settings go into this process's environment and nowhere else."""
    engine = find_engine()
    base = os.environ.get("DRYDOCK_BASE") or (services.BASE if engine.inspect(services.BASE) else DEFAULT_BASE)
    if not engine.inspect(base) and (
        base == services.BASE or engine.call("pull", base, timeout=900, check=False).returncode
    ):
        print(f"{base} can't be pulled, so a base is bootstrapped.", file=sys.stderr)
        drydock("base", stdout=sys.stderr)
        base = services.BASE
    runs = not engine.call("run", "--rm", "--network=none", base, "true", check=False).returncode
    if not runs and engine.name == "podman":
        settings = services.containers_conf(folder)
        os.environ["CONTAINERS_CONF"] = str(settings)
        print(f"podman can't run a container as it is set up. This run uses:\n{settings.read_text()}", file=sys.stderr)
    if base != DEFAULT_BASE:
        os.environ["DRYDOCK_BASE"] = base
    return base
