"""Lays out what each stage of the Containerfile mounts or copies. Modes never depend on the umask."""

import json
import os
import shutil
import tarfile
from collections.abc import Sequence
from pathlib import Path

import installer

from drydock import guest
from drydock.adapters import disk
from drydock.ground.errors import InputError
from drydock.ground.lock import Lock
from drydock.ground.target import Target
from drydock.steps.build import plan
from drydock.steps.build.overlay import Overlay
from drydock.steps.fetch import fetch_toolchain
from drydock.steps.workspace import Workspace

GUEST = Path(guest.__file__).parent


def write(path: Path, content: bytes, mode: int = 0o644) -> None:
    _make_room(path)
    path.write_bytes(content)
    path.chmod(mode)


def own_files(ws: Workspace, target: Target) -> dict[str, Path]:
    """What lies in `files/` of the target and of those it extends, for a template to COPY."""
    lineage = ws.project.lineage(target.name) if target.name in ws.project.target_names() else []
    folders = [ws.project.target_folder(name) for name in reversed(lineage)]
    return {
        str(path.relative_to(folder)): path
        for folder in folders
        for path in sorted(folder.glob("files/**/*"))
        if path.is_file()
    }


def mode_of(path: Path) -> int:
    return 0o755 if path.stat().st_mode & 0o100 else 0o644


def add_own_files(ws: Workspace, target: Target, folder: Path) -> None:
    for name, path in own_files(ws, target).items():
        write(folder / name, path.read_bytes(), mode_of(path))


def runtime_files(ws: Workspace, target: Target) -> dict[str, object]:
    """What the runtime stage takes from its context, apart from the locked packages."""
    ours = {name: GUEST / name for name in ("entrypoint.py", "conda_install.sh")}
    own = {name: (disk.sha256_of(path), mode_of(path)) for name, path in own_files(ws, target).items()}
    return {**{name: disk.sha256_of(path) for name, path in ours.items()}, **own}


def add_runtime(ws: Workspace, lock: Lock, folder: Path) -> None:
    fetch_toolchain(ws, lock.toolchain)
    write(folder / "entrypoint.py", (GUEST / "entrypoint.py").read_bytes())
    tools = folder / "toolchain"
    write(tools / "install", (GUEST / "conda_install.sh").read_bytes())
    lists: dict[str, str] = {}
    for package in lock.toolchain:
        file = ws.cache.files.path(package.sha256)
        if package.prefix == "installer":
            write(tools / "micromamba", _micromamba(file), 0o755)
        else:
            name = f"conda-forge/{package.subdir}/{package.filename}"
            _link(file, tools / name)
            lists[package.prefix] = lists.get(package.prefix, "@EXPLICIT\n") + f"file:///mnt/{name}\n"
    for prefix, text in lists.items():
        write(tools / f"{prefix}.txt", text.encode())


def add_wheels(ws: Workspace, target: Target, wheels: Sequence[plan.Wheel], overlay: Overlay, folder: Path) -> None:
    """`wheels` are in the cache already, and in the order to install them."""
    for wheel in wheels:
        _link(ws.cache.files.path(wheel.sha256), folder / "wheels" / wheel.filename)
    steps = {"python": target.python, "writable": plan.writable(target), "wheels": [w.filename for w in wheels]}
    write(folder / "wheels" / "plan.json", json.dumps(steps, indent=1).encode())
    for name in ("install.py", "bytecode.py"):
        write(folder / "wheels" / name, (GUEST / name).read_bytes())
    library = Path(installer.__file__).parent
    for path in library.rglob("*.py"):
        write(folder / "wheels" / path.relative_to(library.parent), path.read_bytes())
    for name, content in overlay.files.items():
        write(folder / "overlay" / name.lstrip("/"), content)
    for name, destination in overlay.links.items():
        link = folder / "overlay" / name.lstrip("/")
        _make_room(link)
        link.symlink_to(destination)


def _micromamba(archive: Path) -> bytes:
    try:
        with tarfile.open(archive) as tar:
            if program := tar.extractfile("bin/micromamba"):
                return program.read()
    except (tarfile.TarError, KeyError):
        pass
    raise InputError("The lock's installer package holds no bin/micromamba.", "Delete the lock, and lock again.")


def _make_room(path: Path) -> None:
    for folder in reversed([folder for folder in path.parents if not folder.exists()]):
        folder.mkdir()
        folder.chmod(0o755)
    path.unlink(missing_ok=True)


def _link(source: Path, path: Path) -> None:
    _make_room(path)
    try:
        os.link(source, path)
    except OSError:
        shutil.copyfile(source, path)
        path.chmod(0o644)
