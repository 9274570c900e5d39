"""The checks that need neither an accelerator nor a model. One that does not apply to the stack is left out."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

from drydock.probes import installed
from drydock.probes.harness import Result, Settings, Step
from drydock.probes.static import account, imports, jit, kernels, native, tpu


def plan(settings: Settings) -> list[Step]:
    def step(name: str, check: Callable[[Settings], Result], *after: str, **options: Any) -> Step:
        return Step(name, partial(check, settings), after=after, **options)

    family = settings["family"]
    cuda, gpu = family == "cuda", family in ("cuda", "rocm")
    torch = installed.folder_of("torch")
    compiles = gpu or (family == "cpu" and torch and (torch / "_inductor").is_dir())
    flashinfer = cuda and installed.folder_of("flashinfer")
    deep_gemm = cuda and imports.wants_deep_gemm(settings)
    steps = [
        (True, step("user", account.user)),
        (True, step("writable", account.writable)),
        (True, step("entrypoint", account.entrypoint)),
        (cuda, step("library-path", native.library_path, fresh=True)),
        (torch or family != "cpu", step("torch", imports.torch)),
        (gpu or native.extension_files(), step("extensions", native.extensions, "torch")),
        (cuda, step("kernels", kernels.cuda, "torch")),
        (family == "rocm", step("kernels", kernels.rocm, "torch")),
        (compiles, step("compiler", jit.compiler)),
        (flashinfer or deep_gemm, step("nvcc", jit.nvcc, "compiler")),
        (flashinfer or deep_gemm, step("cuobjdump", jit.cuobjdump, "nvcc")),
        (flashinfer, step("flashinfer-jit", jit.flashinfer, "torch", "nvcc", "writable", seconds=1200)),
        (deep_gemm, step("deep-gemm", imports.deep_gemm, "torch")),
        (True, step("vllm", imports.vllm, "torch", "extensions", "user", "writable")),
        (family == "tpu", step("tpu-backend", tpu.backend, "vllm")),
        (family == "tpu", step("tpu-compile", tpu.compile_on_cpu, "torch")),
        (True, step("decode-image", imports.image, "vllm")),
        (True, step("decode-audio", imports.audio, "vllm")),
    ]
    return [step for applies, step in steps if applies]
