"""The runtime stage: everything but the wheels.

Installing OS packages never gives the same bytes twice, and engines key a layer by its parents. So the stage
is keyed by its inputs, built once, and then taken from the store, or from the registry if a trusted signature
vouches for it.
"""

import io
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from drydock import images, oci
from drydock.advice.diagnose import diagnose_build
from drydock.build.runtime import base as bases
from drydock.build.runtime import context
from drydock.build.runtime.comments import instructions
from drydock.build.runtime.emulator import emulator_for
from drydock.build.runtime.render import render
from drydock.engine import transfer
from drydock.errors import CheckError, HostError
from drydock.oci import Compression, zstd
from drydock.oci.cosign import Trust
from drydock.oci.registry import RefusedError, pull_image
from drydock.project.lock_file import Lock
from drydock.project.target import Target
from drydock.project.workspace import Workspace
from drydock.records.attachments.runtime_cache import built_record, fetch_stage
from drydock.schema import fingerprint
from drydock.util import disk

_UNVOUCHED = (
    "No key or identity is trusted, so the runtime stage is built here and not taken from {}, where any writer could "
    "have replaced it. To share one stage between hosts, sign your pushes and set DRYDOCK_TRUST_KEY."
)


@dataclass(frozen=True)
class Runtime:
    key: str
    image: oci.Image
    base: bases.ChosenBase

    @property
    def compression(self) -> Compression:
        return "gzip" if self.image.layers[-1].media_type.endswith("gzip") else "zstd"

    def in_engine(self, ws: Workspace) -> str:
        return images.load(ws, self.image, _engine_name(self.image))


def ensure_runtime(
    ws: Workspace,
    target: Target,
    lock: Lock,
    compression: Compression = "zstd",
    repo: str | None = None,
    trust: Trust | None = None,
) -> Runtime:
    chosen = bases.choose(ws, target, lock)
    key = stage_key(ws, target, lock, chosen, compression)
    image = _found_or_built(ws, target, key, repo, trust, lambda: _build(ws, target, lock, chosen, compression))
    return Runtime(key, image, chosen)


def ensure_os_fixes(
    ws: Workspace, target: Target, lock: Lock, runtime: Runtime, repo: str | None, trust: Trust | None
) -> Runtime | None:
    """The runtime stage with one more layer, which brings OS packages up to the lock's least versions."""
    if not lock.base.least_versions:
        return None
    steps = instructions(render(ws.project, target, lock, stages=["fixes"]))
    key = fingerprint([runtime.image.digest, steps, context.os_fixes_script()])

    def build() -> oci.Image:
        text = render(ws.project, target, lock, stages=["fixes"], parent=runtime.in_engine(ws))
        with images.temporary_name(ws) as built:
            build_stage(ws, target, "Upgrading OS packages", text, built, context.add_os_fixes, network=True)
            return transfer.save(ws.engine, built, ws.store, runtime.compression, runtime.image.layers)

    return Runtime(key, _found_or_built(ws, target, key, repo, trust, build), runtime.base)


def _found_or_built(
    ws: Workspace, target: Target, key: str, repo: str | None, trust: Trust | None, build: Callable[[], oci.Image]
) -> oci.Image:
    record = built_record(ws, key)
    with ws.cache.lock(f"runtime-{key}", waiting=lambda: ws.report.info("Waiting for another build's runtime stage.")):
        # The registry's copy goes first, because that is the one which the nodes hold.
        image = fetch_stage(ws, repo, key, target.platform, trust) if repo and trust else None
        if not image and record.exists():
            image = ws.store.image(record.read_text()) or _pushed(ws, repo, record.read_text(), target)
        if not image:
            if repo and not trust:
                ws.report.warn(_UNVOUCHED.format(repo))
            image = build()
            disk.write_text(record, image.digest)
    return image


def _pushed(ws: Workspace, repo: str | None, digest: str, target: Target) -> oci.Image | None:
    """A stage that was built here and pruned since. Its digest vouches for it."""
    if repo:
        with suppress(RefusedError):
            return pull_image(ws.store, f"{repo}@{digest}", target.platform, ws.settings, ws.report)
    return None


def stage_key(ws: Workspace, target: Target, lock: Lock, base: bases.ChosenBase, compression: Compression) -> str:
    steps = instructions(render(ws.project, target, lock, base=base.identity, stages=["os", "runtime"]))
    toolchain = sorted((package.prefix, package.sha256) for package in lock.toolchain)
    return fingerprint([steps, toolchain, context.runtime_files(ws, target), target.platform, compression])


def build_stage(
    ws: Workspace, target: Target, title: str, text: str, tag: str, fill: Callable[[Path], None], *, network: bool
) -> None:
    """Have the engine build `text`, in a context with the target's own files and what `fill` adds."""
    with ws.cache.scratch() as folder:
        context.add_own_files(ws, target, folder)
        fill(folder)
        if emulator := emulator_for(ws, target.platform):
            text = emulator.in_build(text, folder)
        context.write(folder / "Containerfile", text.encode())
        with ws.report.task(title):
            done = transfer.build(ws.engine, folder, tag, target.platform, network=network)
    if done.returncode:
        said = "\n".join([*done.stdout.splitlines()[-12:], *done.stderr.splitlines()[-20:]])
        finding = diagnose_build(io.BytesIO(f"{done.stdout}\n{done.stderr}".encode()))
        # A download that fails in the stage without a network is the template's fault.
        ours = not finding or not finding.environment or (finding.id == "download-failed" and not network)
        hint = "" if network else "This stage has no network. Steps that need one belong in the os_steps block."
        if finding and finding.confidence != "low":
            said += f"\nRoot cause: {finding.evidence}\n{finding.cause}"
            hint = finding.fix if network or finding.id != "download-failed" else hint
        raise (CheckError if ours else HostError)(f"{title} failed:\n{said}", hint)


def _engine_name(image: oci.Image) -> str:
    return f"{images.NAMESPACE}-runtime:{oci.short(image.digest)}"


def _build(ws: Workspace, target: Target, lock: Lock, base: bases.ChosenBase, compression: Compression) -> oci.Image:
    bases.check(ws, target, base)
    text = render(ws.project, target, lock, base=base.reference, stages=["os"])
    own = {name: disk.sha256_of(path) for name, path in context.own_files(ws, target).items()}
    key = fingerprint([instructions(text), base.identity, own])
    with_packages = f"{images.NAMESPACE}-os:{images.cache_mark(ws)}{key[:12]}"
    if not ws.engine.inspect(with_packages):
        build_stage(ws, target, "Installing OS packages", text, with_packages, lambda _: None, network=True)
    text = render(ws.project, target, lock, stages=["runtime"], parent=with_packages)
    with images.temporary_name(ws) as built:
        title = "Building the runtime stage"
        build_stage(ws, target, title, text, built, lambda folder: context.add_runtime(ws, lock, folder), network=False)
        with ws.report.task("Storing the runtime stage"):
            image = transfer.save(ws.engine, built, ws.store, compression, [], effort=zstd.THOROUGH)
        ws.engine.call("tag", built, _engine_name(image))
    return image
