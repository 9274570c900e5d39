"""Locks Python, the CUDA compiler and their installer from conda-forge."""

from collections.abc import Sequence
from fnmatch import fnmatchcase

from drydock.build.indexes.platform import CONDA_SUBDIRS, cutoff
from drydock.build.indexes.target_indexes import conda_channel
from drydock.build.lock import state
from drydock.errors import CheckError
from drydock.project.lock_file import Lock
from drydock.project.package import LockedConda, Prefix
from drydock.project.target import Target
from drydock.project.workspace import Workspace
from drydock.schema import Document, Line, Model
from drydock.util import files


class Contents(Model):
    specs: list[Line]
    never: list[Line] = []
    alone: bool = False


class Toolchain(Document):
    prefixes: dict[Prefix, Contents]


def lock_toolchain(ws: Workspace, target: Target, previous: Lock | None) -> list[LockedConda]:
    """A prefix is kept whole while the target still asks the same of it."""
    known = files.load_data(Toolchain, "toolchain.toml").prefixes
    wanted: dict[Prefix, dict[str, str]] = {"installer": {}, "python": {"python": target.python}}
    wanted["python"]["conda"] = state.inputs(target).get("conda", "")
    if target.cuda:
        wanted["cuda"] = {"cuda.version": target.cuda.version}
        if target.cuda.forward_compatibility:
            wanted["cuda-compat"] = wanted["cuda"]
    locked = []
    for prefix, inputs in wanted.items():
        inputs = inputs | {"platform": target.platform, "glibc": target.glibc}
        before = previous.inputs if previous and previous.as_of <= target.as_of else {}
        same = all(before.get(key, "") == value for key, value in inputs.items())
        kept = [package for package in previous.toolchain if package.prefix == prefix] if previous and same else []
        locked += kept or _solve_prefix(ws, target, prefix, known[prefix])
    return locked


def lock_cross_python(ws: Workspace, target: Target, python: str, previous: Lock | None) -> list[LockedConda]:
    if target.platform == "linux/amd64":
        return []
    if previous and previous.python == python and previous.cross_python:
        return previous.cross_python
    with ws.report.task("Solving the same Python for x86-64"):
        return solve_conda(ws, target.updated(platform="linux/amd64"), [f"python =={python} *_cpython"], "python")


def solve_conda(
    ws: Workspace, target: Target, specs: Sequence[str], prefix: Prefix, *, beside_wheels: bool = False
) -> list[LockedConda]:
    """`beside_wheels` leaves out the Python packages that `specs` don't name."""
    from drydock.build.indexes import conda

    with conda_channel(ws) as channel:
        records = conda.solve(channel, specs, CONDA_SUBDIRS[target.platform], target.glibc, cutoff(target))
    locked = []
    for record in conda.without_python_packages(records, specs) if beside_wheels else records:
        if not record.sha256 or not record.size:
            fix = "Set DRYDOCK_CONDA_CHANNEL to a mirror that keeps them."
            raise CheckError(f"The conda channel gives no sha256 or size for {record.file_name}.", fix)
        entry = {
            "prefix": prefix,
            "name": record.name.normalized,
            "version": str(record.version),
            "subdir": str(record.subdir),
            "filename": record.file_name,
            "size": record.size,
            "sha256": record.sha256.hex(),
        }
        locked.append(files.parse(LockedConda, entry, "The conda channel"))
    return sorted(locked, key=lambda package: package.name)


def _solve_prefix(ws: Workspace, target: Target, prefix: Prefix, contents: Contents) -> list[LockedConda]:
    specs = [spec.format(python=target.python, cuda=target.cuda and target.cuda.version) for spec in contents.specs]
    more = list(target.conda_specs.values()) if prefix == "python" else []
    with ws.report.task(f"Solving the {prefix} toolchain"):
        packages = solve_conda(ws, target, [*specs, *more], prefix, beside_wheels=bool(more))
    asked = {spec.split()[0] for spec in specs}
    never = ["*"] if contents.alone else contents.never
    unwanted = [p.name for p in packages if p.name not in asked and any(fnmatchcase(p.name, n) for n in never)]
    if unwanted:
        raise CheckError(
            f"As of {target.as_of}, the {prefix} toolchain would bring in {', '.join(unwanted)}, which it must not.",
            "Choose another as_of date, and report this to drydock's maintainers.",
        )
    return packages
