"""Locks each source by its inputs, and asks it what it needs."""

import json
from collections.abc import Collection, Sequence
from pathlib import Path

from packaging.requirements import Requirement
from packaging.version import Version

from drydock.build.lock.toolchain import solve_conda
from drydock.build.lock.wheels import resolve_wheels
from drydock.build.sources import binaries, content, inputs, wheels
from drydock.build.sources.backend import Backend
from drydock.build.sources.container import Builder
from drydock.errors import CheckError, InputError
from drydock.project.lock_file import Lock
from drydock.project.package import DEFAULT_INDEX, LockedWheel
from drydock.project.source import Content, LockedSource
from drydock.project.target import Target
from drydock.project.workspace import Workspace
from drydock.schema import fingerprint
from drydock.util import disk, files


def lock_sources(
    ws: Workspace,
    target: Target,
    partial: Lock,
    previous: Lock | None,
    upgrade: Collection[str] = (),
) -> list[LockedSource]:
    """`partial` needs only its base and toolchain. A source keeps its commit unless `upgrade` names it."""
    before = {source.name: source for source in previous.sources} if previous else {}
    locked = []
    for name, source in sorted(target.sources.items()):
        old = None if name in upgrade else before.get(name)
        if old and old.inputs == inputs.inputs_of(ws, target, name):
            locked.append(old)
            continue
        if not source.wheel:
            ws.require_engine()
        found = content.find_content(ws, target, name, old.content if old else None)
        if source.wheel:
            locked.append(_lock_wheel(ws, target, partial, name, found))
        else:
            locked.append(_remembered(Builder(ws, target, partial), name, found, afresh=name in upgrade))
    return locked


def _lock_wheel(ws: Workspace, target: Target, partial: Lock, name: str, found: Content) -> LockedSource:
    filename = str(found.filename)
    wheels.require_fit(filename, target)
    path = ws.cache.files.path(content.fetch_file(ws, target, name, found.sha256))
    metadata, built = wheels.read(path, filename)
    requires = metadata.needs(name, _extras(target, name), target, partial)
    if built:
        fix = f"Build it with `drydock wheel --target {target.name}`."
        # A package that is built against torch is bound to its accelerator, and vLLM always is.
        if built.accelerator != target.accelerator and (built.torch or name == target.vllm_package):
            raise CheckError(f"{filename} was built for {built.accelerator}, not {target.accelerator}.", fix)
        if built.architectures and not set(target.architectures) <= set(built.architectures):
            compiled, needed = (", ".join(each.architectures) for each in (built, target))
            raise CheckError(f"{filename} was compiled for {compiled}, and {target.name} needs {needed}.", fix)
        requires += [f"torch=={built.torch}"] if built.torch else []
    return LockedSource(
        name=name,
        version=metadata.version,
        stands_for=target.sources[name].stands_for or (built.stands_for if built else None),
        inputs=inputs.inputs_of(ws, target, name),
        content=found.model_copy(update={"commit": built.commit if built else None}),
        requires=sorted(set(requires)),
    )


def _remembered(builder: Builder, name: str, found: Content, *, afresh: bool) -> LockedSource:
    """A lock derived from the command line is never written, so what its hook said is kept in the cache."""
    ws = builder.ws
    key = fingerprint([inputs.RECIPE, name, inputs.inputs_of(ws, builder.target, name), found, builder.lock.toolchain])
    path = ws.cache.folder("sources", "locked") / f"{key}.json"
    if path.exists() and not afresh:
        try:
            return files.parse(LockedSource, files.read_json(path), path)
        except InputError:
            ws.report.warn(f"{path} is damaged, and will be made again.")
    with ws.cache.scratch() as scratch:
        content.lay_out(ws, builder.target, name, found, scratch / "tree")
        locked = _lock_tree(builder, name, found, scratch / "tree")
    disk.write_text(path, locked.model_dump_json())
    return locked


def _lock_tree(builder: Builder, name: str, found: Content, tree: Path) -> LockedSource:
    ws, target, partial = builder.ws, builder.target, builder.lock
    source = target.sources[name]
    backend = Backend.of(tree / source.subdirectory, name)
    donor = _pinned_wheel(ws, target, name) if binaries.can_reuse(ws, target, name, found, tree) else None
    stands_for = source.stands_for or (Version(donor.version).public if donor else None)
    tools = ["git"] if source.git or source.network else []
    if not donor and not (name == target.vllm_package and target.accelerator == "tpu"):
        tools += ["ccache", "make", *(["rust"] if backend.uses_rust else [])]
    tools += source.build_tools
    if source.build_tools and target.cuda:
        tools.append(f"cuda-version={target.cuda.version}")
    needs = wheels.settle([*backend.requires, *source.build_requires], partial, name)
    draft = LockedSource(
        name=name,
        version="0",
        stands_for=stands_for,
        inputs=inputs.inputs_of(ws, target, name),
        content=found,
        patches=inputs.patch_hashes(ws, target, name),
        env=_environment(target, name, found, tree / source.subdirectory, stands_for),
        binaries_from=donor,
        build_tools=solve_conda(ws, target, tools, "build") if tools else [],
    )
    draft, metadata = _ask(builder, draft, needs, tree)
    requires = metadata.needs(name, _extras(target, name), target, partial)
    requires += [f"torch=={draft.torch_version}"] if draft.torch_version else []
    return draft.model_copy(update={"version": metadata.version, "requires": sorted(set(requires))})


def _ask(
    builder: Builder, draft: LockedSource, needs: list[Requirement], tree: Path, *, again: bool = True
) -> tuple[LockedSource, wheels.Metadata]:
    """Run the metadata hook. A backend may first name more build requirements, and then it runs once more."""
    from_conda = {package.name: package.version for package in builder.lock.from_conda}
    torch = from_conda.get("torch") if any(need.name == "torch" for need in needs) else None
    draft = draft.model_copy(update={"build_wheels": _build_wheels(builder, draft.name, needs), "conda_torch": torch})
    with builder.ws.cache.scratch() as out:
        try:
            builder.call("metadata", draft, tree, out)
        except CheckError:
            if not (again and _unmet(out, draft, builder.lock)):
                raise
        if again and (more := _unmet(out, draft, builder.lock)):
            return _ask(builder, draft, [*needs, *more], tree, again=False)
        if not (written := next(out.glob("*.dist-info/METADATA"), None)):
            raise CheckError(f"The metadata hook of {draft.name} wrote no metadata.")
        return draft, wheels.Metadata.parse(written.read_bytes(), draft.name)


def _unmet(out: Path, draft: LockedSource, partial: Lock) -> list[Requirement]:
    named = json.loads((out / "requires.json").read_text()) if (out / "requires.json").exists() else []
    have = {package.name: package.version for package in partial.from_conda}
    have |= {wheel.name: wheel.version for wheel in draft.build_wheels}
    return [
        need
        for need in wheels.settle(named, partial, draft.name)
        if need.name not in have or need.extras or not need.specifier.contains(have[need.name], prereleases=True)
    ]


def _build_wheels(builder: Builder, name: str, needs: Sequence[Requirement]) -> list[LockedWheel]:
    """Whatever torch a package asks for, it is built against the one that it will run with."""
    ws, target = builder.ws, builder.target
    torch = inputs.torch_version(target)
    texts = {str(need) for need in needs if need.name != "torch" or not torch}
    for need in (need for need in needs if need.name == "torch" and torch):
        texts.add(f"torch=={torch}")
        if not need.specifier.contains(str(torch), prereleases=True):
            ws.report.warn(f"{name} asks to be built with {need}, and gets the target's torch {torch}.")
    if any(need.name in target.conda_specs for need in needs):
        texts |= {text for package in builder.lock.from_conda for text in package.requires}
    constraints = [f"torch=={torch}"] if torch else []
    found = resolve_wheels(ws, target, sorted(texts), constraints) if texts else []
    if not torch and name != target.vllm_package and any(wheel.name == "torch" for wheel in found):
        raise InputError(f"{name} is built against torch, which {target.name} does not pin.", "Add torch to [pins].")
    return found


def _pinned_wheel(ws: Workspace, target: Target, name: str) -> LockedWheel:
    """The release's wheel, as this target or one that it extends has locked it, or else from its index."""
    version = target.pins[name].version
    index = next((key for key, entry in target.indexes.items() if name in entry.packages), DEFAULT_INDEX)
    for lock in filter(None, map(ws.project.lock, ws.project.lineage(target.name))):
        same_stack = (lock.platform, lock.inputs.get("python")) == (target.platform, target.python)
        for wheel in filter(None, [*lock.wheels, *(source.binaries_from for source in lock.sources)]):
            if same_stack and (wheel.name, wheel.version, wheel.index) == (name, version, index):
                return wheel
    found = resolve_wheels(ws, target.model_copy(update={"sources": {}}), [f"{name}=={version}"])
    return next(wheel for wheel in found if wheel.name == name)


def _environment(target: Target, name: str, found: Content, folder: Path, stands_for: str | None) -> dict[str, str]:
    env = {"VLLM_TARGET_DEVICE": str(target.accelerator)} if name == target.vllm_package else {}
    if not found.commit and name in target.pins:
        stands_for = stands_for or Version(target.pins[name].version).public
    if stands_for and not found.tags and not (folder / "PKG-INFO").exists():
        # With neither tags nor PKG-INFO, setuptools-scm fails or calls it 0.1.
        local = f"g{found.commit[:9]}" if found.commit else f"h{str(found.sha256)[:9]}"
        env["SETUPTOOLS_SCM_PRETEND_VERSION"] = f"{Version(stands_for).public}+{local}"
    return env | target.sources[name].env


def _extras(target: Target, name: str) -> list[str]:
    return [*target.sources[name].extras, *(target.pins[name].extras if name in target.pins else [])]
