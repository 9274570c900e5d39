"""Reads the Python packages that a target takes from conda-forge, so that wheels can supply what they need."""

from packaging.version import Version

from drydock.build.indexes.fetch import unpack_conda
from drydock.build.sources.wheels import Metadata
from drydock.errors import CheckError
from drydock.project.lock_file import Lock
from drydock.project.package import FromConda
from drydock.project.target import Target
from drydock.project.workspace import Workspace


def read_from_conda(ws: Workspace, target: Target, partial: Lock, previous: Lock | None) -> list[FromConda]:
    same = previous and previous.toolchain == partial.toolchain
    known = {package.name: package for package in previous.from_conda} if previous and same else {}
    return [known.get(name) or _read(ws, target, partial, name) for name in target.conda_specs]


def _read(ws: Workspace, target: Target, partial: Lock, name: str) -> FromConda:
    conda_name, version = target.conda_specs[name].split()[0], str(target.overrides[name].version)
    package = next(it for it in partial.toolchain if (it.prefix, it.name) == ("python", conda_name))
    with ws.cache.scratch() as folder:
        unpack_conda(ws, [package], folder)
        files = folder.glob("**/site-packages/*.dist-info/METADATA")
        held = {it.name: it for it in (Metadata.parse(path.read_bytes(), package.filename) for path in files)}
    if name not in held or Version(held[name].version).public != version:
        holds = ", ".join(f"{it.name} {it.version}" for it in held.values()) or "no Python package"
        fix = f"Correct overrides.{name}.conda."
        raise CheckError(f"{package.filename} does not install {name} {version}. It holds {holds}.", fix)
    return FromConda(name=name, version=held[name].version, requires=held[name].needs(name, [], target, partial))
