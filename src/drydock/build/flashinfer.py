"""Compiles the FlashInfer modules that a target names, so that no container has to."""

import tarfile
from collections.abc import Sequence
from pathlib import Path

from drydock import images, oci
from drydock.build.packer import layer_cache, plan
from drydock.build.packer.append import append_layers
from drydock.build.runtime import comments
from drydock.build.runtime.emulator import runnable
from drydock.build.runtime.in_image.install import INTERPRETER, site_packages
from drydock.build.sources.container import BUILD_SECONDS, default_jobs, explain
from drydock.engine import RunSpec
from drydock.errors import InputError
from drydock.oci import Compression
from drydock.oci.tar import TarWriter
from drydock.probes.static import flashinfer_modules
from drydock.project.target import Target
from drydock.project.workspace import Workspace
from drydock.schema import fingerprint

_INPUTS = ["flashinfer-*", "apache-tvm-ffi", "nvidia-*", "cuda-*"]
"""The wheels whose sources, headers or compilers go into a module. A new vLLM alone compiles nothing again."""
_FIX = "Change flashinfer_modules in the target."


def require_flashinfer(target: Target, wheels: Sequence[plan.Wheel]) -> None:
    if target.flashinfer_modules and not any(wheel.name == "flashinfer-python" for wheel in wheels):
        raise InputError(f"{target.name} has no flashinfer-python, so no module of it can be compiled.", _FIX)


def add_modules(
    ws: Workspace,
    target: Target,
    image: oci.Image,
    runtime: str,
    wheels: Sequence[plan.Wheel],
    compression: Compression,
) -> oci.Image:
    """`runtime` is the digest of the stage below the wheels."""
    if not (names := sorted(set(target.flashinfer_modules))):
        return image
    program = comments.bare_python(Path(flashinfer_modules.__file__).read_text())
    command = ["-c", program, " ".join(target.architectures), *names]
    inputs = sorted(wheel.sha256 for wheel in wheels if plan.matches(wheel.name, _INPUTS))
    key = fingerprint([command, runtime, inputs, target.env, compression])
    blob = layer_cache.ensure(ws.store, key, lambda: _compile(ws, target, image, command, compression))
    return append_layers(ws, image, [(f"FlashInfer's modules: {', '.join(names)}", blob)])


def _compile(ws: Workspace, target: Target, image: oci.Image, command: list[str], compression: Compression) -> oci.Blob:
    title = "Compiling FlashInfer's modules"
    with ws.cache.scratch() as scratch, (scratch / "modules.tar").open("w+b") as modules:
        with images.temporary_name(ws) as name:
            images.load(ws, image, name)
            spec = RunSpec(name, command, entrypoint=INTERPRETER, env={"MAX_JOBS": str(default_jobs())})
            with ws.report.task(title):
                done = ws.engine.run(runnable(ws, target.platform, spec), timeout=BUILD_SECONDS, stdout=modules)
        if done.returncode == flashinfer_modules.UNKNOWN:
            raise InputError(done.stderr.strip().splitlines()[-1], _FIX)
        if done.returncode:
            log = ws.cache.folder("sources", "logs") / f"{target.name}-flashinfer-modules.log"
            log.write_text(done.stderr)
            raise explain(title, done.returncode, log)
        modules.seek(0)
        with tarfile.open(fileobj=modules) as archive, ws.store.new_layer(compression) as layer:
            tar = TarWriter(layer)
            for member in archive:
                if file := archive.extractfile(member):
                    tar.add(
                        f"{site_packages(target.python)}/{flashinfer_modules.AHEAD}/{member.name}", file.read(), 0o755
                    )
            tar.close()
    return layer.blob
