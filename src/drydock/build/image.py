"""From a target to an image in the store and its build-info."""

import shutil
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from pathlib import Path

from drydock import __version__, images, oci
from drydock.build import binaries, flashinfer, origin, prune
from drydock.build.context import add_wheels
from drydock.build.indexes.fetch import fetch_wheels
from drydock.build.lock import ensure_lock
from drydock.build.overlap import Overlap
from drydock.build.overlay import overlay
from drydock.build.packer import plan
from drydock.build.packer.append import append_layers, describe_layers
from drydock.build.packer.pack import pack_layers
from drydock.build.packer.slim.rules import devices_of, slimming
from drydock.build.runtime import base as bases
from drydock.build.runtime import context
from drydock.build.runtime.emulator import emulator_for
from drydock.build.runtime.licences import with_toolchain_licences
from drydock.build.runtime.render import changes_the_wheels_stage, entrypoint, labels, render, update
from drydock.build.runtime.stage import Runtime, build_stage, ensure_os_fixes, ensure_runtime
from drydock.build.sources import build_sources
from drydock.build.target_files import target_files
from drydock.engine import transfer
from drydock.errors import CheckError, InputError, one_of
from drydock.images import inventory
from drydock.oci import Compression
from drydock.oci.cosign import Trust
from drydock.project.lock_file import Lock
from drydock.project.target import Target
from drydock.project.workspace import Workspace
from drydock.records import build_records
from drydock.records.attachments.signing import trust_from
from drydock.records.build_info import Base, Builder, BuildInfo, BuiltWheel, Inventory, PartialWheel, RuntimeStage, Slim
from drydock.records.requirements import release_requirements
from drydock.settings import Settings
from drydock.weights import bake


@dataclass(frozen=True)
class BuildOptions:
    builder: Builder = "pack"
    load: bool = True
    compression: Compression = "zstd"
    repo: str | None = None
    """Where to look for a runtime stage that was pushed before."""
    upload: bool = False
    """Send each layer to `repo` as soon as it is packed."""
    trust: Trust | None = None
    """Who must have signed the runtime stage in `repo`."""
    model: str | None = None
    """A model whose weights are baked in."""
    slim: bool = False
    """Build as if the target said `slim = true`. The project's files stay as they are."""
    lock: Lock | None = None
    """A derived lock, used in place of the target's own."""
    record: bool = True
    """If not, nothing in the project is written, the build is no target's latest, and `prune` may take it."""

    @classmethod
    def from_settings(cls, settings: Settings, *, load: bool = True, model: str = "") -> "BuildOptions":
        bases.override(settings)  # A mistake in it should not wait for the lock.
        if settings.upload and not settings.repo:
            raise InputError("There is no repository to upload the layers to.", "Give --repo, or set DRYDOCK_REPO.")
        return cls(
            builder=one_of("builder", settings.builder, ("pack", "containerfile")),
            load=load,
            compression=one_of("compression", settings.compression, ("zstd", "gzip")),
            repo=settings.repo or None,
            upload=settings.upload,
            trust=trust_from(settings) if settings.repo else None,
            model=model or None,
        )


def build(ws: Workspace, target: Target, options: BuildOptions) -> BuildInfo:
    if not options.repo:  # A repository may hold the runtime stage, from a host of that platform.
        emulator_for(ws, target.platform)
    target_files(ws, target)  # A mistake in them should not wait for the wheels.
    if options.slim or target.slim:
        devices_of(target)  # Nor should a lack of architectures.
    choice = ws.project.model(options.model) if options.model else None
    requirements = release_requirements(ws.project, target, choice)
    lock = options.lock or (_own_lock(ws, target) if options.record else ensure_lock(ws, target, write=False))
    target = target.updated(slim=target.slim or options.slim)
    builder = options.builder
    if builder == "pack" and changes_the_wheels_stage(ws.project, target, lock):
        ws.report.info("The template has steps after the wheels, so the Containerfile builder is used.")
        builder = "containerfile"

    baked = bake(ws, choice, options.compression) if choice else None
    runtime = ensure_runtime(ws, target, lock, options.compression, options.repo or None, options.trust)
    fixed = ensure_os_fixes(ws, target, lock, runtime, options.repo or None, options.trust)
    built, groups = _wheels(ws, target, lock, runtime)
    wheels = [wheel for group in groups for wheel in group.wheels]
    flashinfer.require_flashinfer(target, wheels)
    with Overlap(ws, runtime.image, load=options.load, upload_to=options.repo if options.upload else None) as overlap:
        if builder == "pack":
            image = _packed(ws, target, lock, groups, runtime, fixed, options.compression, overlap)
        else:
            image = _built_by_engine(ws, target, lock, groups, fixed or runtime, options)
        found = with_toolchain_licences(ws, lock, inventory.read(ws.store, image))
        if target.vllm_package not in found.packages:
            raise CheckError(f"The image that was built has no {target.vllm_package}.", "Look at the template's steps.")
        for name in sorted(lock.base.least_versions.keys() - found.os_packages.keys()):
            ws.report.warn(f"The lock has a least version for {name}, and {target.name} has no such OS package.")
        if target.platform != ws.engine.platform:  # Smoke, which loads the libraries, needs another host.
            binaries.check(ws, target, image)
        image = flashinfer.add_modules(ws, target, image, runtime.image.digest, wheels, options.compression)
        if baked:
            image = append_layers(ws, image, list(zip(baked.contents, baked.layers, strict=True)), env=baked.env)

        info = BuildInfo(
            target=target.name,
            digest=image.digest,
            image=images.engine_name(target.name, image.digest),
            platform=target.platform,
            vllm_version=found.packages[target.vllm_package],
            vllm_commit=next((wheel.commit for wheel in built if wheel.name == target.vllm_package), None),
            pins=_pins(target, found),
            lock_sha256=lock.sha256,
            base=Base(reference=runtime.base.reference, digest=runtime.base.digest),
            builder=builder,
            drydock_version=__version__,
            runtime=RuntimeStage(key=runtime.key, digest=runtime.image.digest),
            os_fixes=RuntimeStage(key=fixed.key, digest=fixed.image.digest) if fixed else None,
            layers=describe_layers(image),
            inventory=found,
            built_wheels=built,
            partial_wheels=_partial(groups),
            slim=_slim(ws, target, image) if target.slim else None,
            deep_gemm_from=target.deep_gemm_package,
            baked_model=baked.model if baked else None,
            project=origin.project_state(ws.project.root),
            ci_run=origin.ci_run(),
            built_at=datetime.now(UTC),
            **requirements,
        )
        if options.record:
            prune.keep(ws, info, lock)
            info = build_records.save(ws, info)
        overlap.finish(image)
        if options.load:
            images.load(ws, image, info.image)
    return info


def write_context(ws: Workspace, target: Target, folder: Path) -> None:
    """The Containerfile and all that it mounts, for any other builder."""
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise InputError(f"{folder} is not an empty folder.", "Name a new folder for the context.")
    lock = _own_lock(ws, target)
    _, groups = _wheels(ws, target, lock)
    partial = folder.with_name(f".{folder.name}.partial")
    shutil.rmtree(partial, ignore_errors=True)
    context.add_own_files(ws, target, partial)
    context.add_runtime(ws, lock, partial)
    if lock.base.least_versions:
        context.add_os_fixes(partial)
    _add_wheels(ws, target, lock, groups, partial)
    context.write(
        partial / "Containerfile", render(ws.project, target, lock, base=bases.override(ws.settings)).encode()
    )
    partial.replace(folder)


def _own_lock(ws: Workspace, target: Target) -> Lock:
    lock = ensure_lock(ws, target)
    update(ws.project, target, lock)
    return lock


def _wheels(
    ws: Workspace, target: Target, lock: Lock, runtime: Runtime | None = None
) -> tuple[list[BuiltWheel], list[plan.Group]]:
    built = build_sources(ws, target, lock, runtime) if lock.sources else []
    wheels = [plan.Wheel(w.name, w.filename, w.sha256, w.size) for w in lock.wheels]
    wheels += [
        plan.Wheel(w.name, w.filename, w.sha256, ws.cache.files.path(w.sha256).stat().st_size, True) for w in built
    ]
    wheels = [replace(w, only=target.paths_of(w.name), slim=slimming(target, w.name)) for w in wheels]
    return built, plan.group(wheels, last=target.vllm_package)


def _pins(target: Target, found: Inventory) -> dict[str, str]:
    named = (*target.pins, *target.overrides, *target.sources)
    deep_gemm = found.deep_gemm or ("wheel" if target.deep_gemm == "wheel" else "off")
    return {name: found.packages[name] for name in named if name in found.packages} | {"deep_gemm": deep_gemm}


def _partial(groups: list[plan.Group]) -> list[PartialWheel]:
    wheels = (wheel for group in groups for wheel in group.wheels if wheel.only)
    return [PartialWheel(name=w.name, filename=w.filename, sha256=w.sha256, paths=list(w.only)) for w in wheels]


def _slim(ws: Workspace, target: Target, image: oci.Image) -> Slim:
    kept = target.torch_architectures.split() if target.cuda else []
    return Slim(architectures=kept, wheels=inventory.slimmed(ws.store, image))


def _add_wheels(ws: Workspace, target: Target, lock: Lock, groups: list[plan.Group], folder: Path) -> None:
    fetch_wheels(ws, target, lock.wheels)
    wheels = [wheel for group in groups for wheel in group.wheels]
    add_wheels(ws, target, wheels, overlay(ws, target, lock), folder)


def _packed(
    ws: Workspace,
    target: Target,
    lock: Lock,
    groups: list[plan.Group],
    runtime: Runtime,
    fixed: Runtime | None,
    compression: Compression,
    overlap: Overlap,
) -> oci.Image:
    blobs = pack_layers(ws, target, lock, groups, runtime, compression, ready=overlap.ready, bottom_up=overlap.loads)
    layers = [(group.title, blob) for group, blob in zip(groups, blobs, strict=True)]
    layers += [("OS fixes", blob) for blob in (fixed or runtime).image.layers[len(runtime.image.layers) :]]
    layers.append(("record of inputs", overlay(ws, target, lock).pack(ws.store, compression)))
    env = dict(sorted(target.env.items()))
    if target.path:
        below = dict(entry.split("=", 1) for entry in runtime.image.config["config"]["Env"]) | env
        env["PATH"] = ":".join([*target.path, below["PATH"]])
    more = labels(target, lock)
    return append_layers(ws, runtime.image, layers, env=env, more_labels=more, entrypoint=entrypoint(target))


def _built_by_engine(
    ws: Workspace, target: Target, lock: Lock, groups: list[plan.Group], runtime: Runtime, options: BuildOptions
) -> oci.Image:
    text = render(ws.project, target, lock, stages=["image"], parent=runtime.in_engine(ws))
    with images.temporary_name(ws) as name:
        title = f"Installing the wheels with {ws.engine.name}"
        build_stage(ws, target, title, text, name, lambda to: _add_wheels(ws, target, lock, groups, to), network=False)
        with ws.report.task("Storing the image"):
            image = transfer.save(ws.engine, name, ws.store, options.compression, runtime.image.layers)
        if options.load:
            ws.engine.call("tag", name, images.engine_name(target.name, image.digest))
    return image
