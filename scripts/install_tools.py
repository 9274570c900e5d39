"""Installs the independent clients that the tests use from conda-forge, into .tools."""

import os
import platform
import shutil
import tarfile
import zipfile
from datetime import date
from pathlib import Path

import zstandard

from drydock.indexes.fetch import fetch_toolchain
from drydock.lock import solve_conda
from drydock.project.target import Target
from drydock.util import disk
from drydock.util.progress import Reporter
from drydock.workspace import Workspace

TOOLS = {"actionlint": "actionlint", "cosign": "cosign >=3", "crane": "crane", "oras": "oras"}
BIN = Path(__file__).parent.parent / ".tools" / "bin"


def extract(package, program):
    """Each is one Go binary, so nothing else of its package is needed."""
    with zipfile.ZipFile(package) as outer:
        inner = outer.open(next(name for name in outer.namelist() if name.startswith("pkg-")))
        with tarfile.open(fileobj=zstandard.ZstdDecompressor().stream_reader(inner), mode="r|") as tar:
            member = next(member for member in tar if member.name == f"bin/{program}")
            with disk.replacing(BIN / program) as file:
                shutil.copyfileobj(tar.extractfile(member), file)
    (BIN / program).chmod(0o755)


if missing := [program for program in TOOLS if not os.access(BIN / program, os.X_OK)]:
    ws = Workspace.here(Reporter())
    machine = "linux/arm64" if platform.machine() == "aarch64" else "linux/amd64"
    host = Target(name="host", accelerator="cpu", platform=machine, as_of=date.today(), pins={"vllm": "0"})
    packages = [p for p in solve_conda(ws, host, [TOOLS[name] for name in missing], "python") if p.name in missing]
    fetch_toolchain(ws, packages)
    for package in packages:
        extract(ws.cache.files.path(package.sha256), package.name)
