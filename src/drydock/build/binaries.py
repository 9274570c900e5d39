"""Checks an image's programs and libraries without running any, for a processor that this host does not have.

Wheels rely on torch to load their libraries first, so a search path says little. A library counts as found wherever
in the image it lies. `smoke` on the real processor is stricter.
"""

import json
import posixpath
import re
import shutil
import tarfile
from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import NamedTuple

from drydock import oci
from drydock.build.runtime.in_image.install import INTERPRETER, site_packages
from drydock.errors import CheckError
from drydock.hardware.platforms import MACHINES
from drydock.oci.store import CHUNK, Store
from drydock.probes.shared import elf
from drydock.probes.shared.installed import listed
from drydock.project.target import Target
from drydock.project.workspace import Workspace
from drydock.util import disk

_NOT_IN_IMAGES = re.compile(r"lib(cuda|nvidia-[\w-]+|nvcuvid|X11)\.so.*")
"""The node's driver, and what only Python's Tk needs."""


class Binary(NamedTuple):
    machine: str
    soname: str
    needed: list[str]


def check(ws: Workspace, target: Target, image: oci.Image) -> None:
    """Many wheels hold plug-ins that are never loaded, so only what Python, torch and vLLM need can fail a build."""
    with ws.report.task(f"Checking the image's binaries for {target.platform}"):
        binaries = read(ws.store, image)
    faults, needed = _faults(binaries, MACHINES[target.platform]), _needed(binaries, target)
    if fatal := [f"{path} {fault}" for path, fault in faults.items() if path in needed]:
        fix = f"Pin a release that has a wheel for {target.platform}, or add the library's package to the target."
        raise CheckError(f"{target.name} would not run on {target.platform}:\n" + listed(fatal, 8, "\n"), fix)
    if faults:
        others = listed([f"{path} {fault}" for path, fault in faults.items()], 8, "\n")
        ws.report.warn(f"{len(faults)} of {len(binaries)} binaries can't load. vLLM links against none:\n{others}")


def read(store: Store, image: oci.Image) -> dict[str, Binary]:
    """Every ELF file for a processor. Those for a GPU are left out."""
    found: dict[str, Binary] = {}
    for layer in image.layers:
        noted = _noted(store, layer.digest)
        gone = tuple(f"{path}/" for path, binary in noted.items() if not binary)
        found = {path: binary for path, binary in found.items() if not f"{path}/".startswith(gone)}
        found |= {path: Binary(*binary) for path, binary in noted.items() if binary}
    return found


def _providers(binaries: Mapping[str, Binary], machine: str) -> dict[str, str]:
    """The path of each library, by the names under which it can be asked for."""
    usable = {path: binary for path, binary in binaries.items() if binary.machine == machine}
    return {name: path for path, binary in usable.items() for name in (posixpath.basename(path), binary.soname)}


def _faults(binaries: Mapping[str, Binary], machine: str) -> dict[str, str]:
    offered = _providers(binaries, machine)
    faults = {}
    for path, binary in binaries.items():
        lacking = [name for name in binary.needed if name not in offered and not _NOT_IN_IMAGES.fullmatch(name)]
        if binary.machine != machine:
            faults[path] = f"is for {binary.machine}"
        elif lacking:
            faults[path] = f"needs {', '.join(lacking)}, which the image lacks"
    return faults


def _needed(binaries: Mapping[str, Binary], target: Target) -> set[str]:
    """What every server loads, and any extension for another processor that Python would try to import."""
    site, machine = re.escape(site_packages(target.python)), MACHINES[target.platform]
    roots = re.compile(rf"{INTERPRETER}[\d.]*|{site}/(vllm(/vllm_flash_attn)?/[^/]+|torch/_C\.[^/]+)\.so")
    waiting = [path for path in binaries if roots.fullmatch(path)]
    importable = (".abi3.so", f"-{machine}-linux-gnu.so")
    found = {path for path, binary in binaries.items() if binary.machine != machine and path.endswith(importable)}
    providers = _providers(binaries, machine)
    while waiting:
        found.add(path := waiting.pop())
        waiting += {providers[name] for name in binaries[path].needed if name in providers} - found
    return found


def _noted(store: Store, digest: str) -> dict[str, Binary | None]:
    record = store.cache.folder("binaries") / digest.removeprefix("sha256:")
    with suppress(FileNotFoundError, ValueError):
        return dict(json.loads(record.read_text()))
    noted = dict(_in_layer(store, digest))
    disk.write_text(record, json.dumps(noted))
    return noted


def _in_layer(store: Store, digest: str) -> Iterator[tuple[str, Binary | None]]:
    """None is for a path that the layer deletes."""
    with (
        store.cache.scratch() as scratch,
        store.open_layer(digest) as stream,
        tarfile.open(fileobj=stream, mode="r|", bufsize=1 << 16) as tar,
    ):
        for member in tar:
            path = posixpath.normpath(f"/{member.name.lstrip('/')}")
            if gone := oci.deleted_by(path):
                yield gone, None
            elif file := member.isfile() and tar.extractfile(member):
                if not (machine := elf.processor(head := file.read(elf.HEAD))):
                    continue
                with (scratch / "binary").open("wb") as copy:
                    copy.write(head)
                    shutil.copyfileobj(file, copy, CHUNK)
                with elf.opened(scratch / "binary") as library:
                    yield path, Binary(machine, library.soname(), list(map(posixpath.basename, library.needed())))
