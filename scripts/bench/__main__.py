"""Measures drydock against the conventional ways to build. docs/concepts/performance.md has the method."""

import argparse
import json
import os
import platform
import re
from pathlib import Path

from drydock.errors import DrydockError
from drydock.project.workspace import Workspace
from drydock.util import disk
from drydock.util.parallel import cores
from drydock.util.progress import Reporter
from scripts import host
from scripts.bench import buildkit
from scripts.bench.baselines import buildkit_layered
from scripts.bench.figures import FIGURES, SIDES
from scripts.bench.run import Run, own_podman_storage

_ROOM = 8
"""The free disk that a run needs, in multiples of the size of its wheels."""


def arguments():
    parser = argparse.ArgumentParser(prog="scripts/benchmark", description=__doc__)
    parser.add_argument("keys", nargs="*", metavar="KEY", help=f"the figures to measure, of {', '.join(FIGURES)}")
    parser.add_argument("--json", action="store_true", help="print one JSON object")
    parser.add_argument("--target", default="cuda-a100", help="a locked target whose vLLM is a pinned wheel")
    parser.add_argument("--old", default="0.19.0", help="the vLLM from which the upgrade starts")
    given = parser.parse_args()
    if unknown := [key for key in given.keys if key not in FIGURES]:
        parser.error(f"there is no figure called {unknown[0]}. Choose from {', '.join(FIGURES)}")
    return given


def measure(figures, target, old):
    parts = dict.fromkeys(part for figure in figures.values() for part in figure.parts)
    if buildkit_layered in parts and (os.geteuid() or not buildkit.ROOT.is_dir()):
        raise SystemExit("best_peer_speedup needs root, and Debian to fetch its BuildKit. Name the other figures.")
    os.environ["DRYDOCK_ENGINE"] = "podman"
    for name in ("DRYDOCK_REPO", "DRYDOCK_UPLOAD", "DRYDOCK_BUILDER", "DRYDOCK_COMPRESSION"):
        os.environ.pop(name, None)
    ws = Workspace.here(Reporter())
    if "vllm" not in ws.project.target(target).pins or not (lock := ws.project.lock(target)):
        raise SystemExit(f"{target} is not a locked target with a pin of vLLM.")
    disk.require_space(ws.cache.root, _ROOM * sum(wheel.size for wheel in lock.wheels), "The benchmark")
    with ws.using_cache(), ws.cache.scratch() as folder, own_podman_storage(folder, host.prepare(folder)):
        run = Run(folder, Workspace.here(Reporter()), target, old)  # Now with the base that `prepare` chose.
        for part in parts:
            part(run)
    values = {key: round(figure.value(run), 4) for key, figure in figures.items()}
    return values | run.facts | {"seconds": run.seconds, "bytes": run.bytes} | processor()


def processor():
    """Hashing is several times slower without the SHA extensions, so the ratios depend on it."""
    about = Path("/proc/cpuinfo").read_text()
    name = re.search(r"^model name\s*: (.*)", about, re.MULTILINE)
    sha = bool(re.search(r"\b(sha_ni|sha2)\b", about))
    return {"processor": name[1] if name else platform.machine(), "sha_extensions": sha, "cores": cores()}


def main():
    given = arguments()
    figures = {key: figure for key, figure in FIGURES.items() if key in given.keys or not given.keys}
    try:
        result = measure(figures, given.target, given.old)
    except DrydockError as error:
        raise SystemExit(str(error)) from None
    if given.json:
        print(json.dumps(result, indent=2))
        return
    print(
        f"{result['processor']}, {result['cores']} cores, {'with' if result['sha_extensions'] else 'no'} SHA extensions"
    )
    for key, (_, _, side, goal) in figures.items():
        print(f"{key:22}{result[key]:8.3f}  {side} {goal}: {'met' if SIDES[side](result[key], goal) else 'missed'}")


main()
