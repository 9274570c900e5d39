"""torch, vLLM and DeepGEMM import, and vLLM's own code decodes media."""

from __future__ import annotations

import os

from drydock.probes import installed, media, pretend
from drydock.probes.harness import FailureError, Result, Settings, describe, passed, warned

_BUNDLED_DEEP_GEMM = "vllm.third_party.deep_gemm"
# The fused MoE layer imports optional plug-ins if they are installed, and nearly every model imports that layer.
_LAZY_MODULES = ("model_executor/layers/fused_moe", "model_executor/models/llama.py")


def torch(settings: Settings) -> Result:
    family = settings["family"]
    pretend.no_accelerator(family)
    module = pretend.load("torch")
    built = {"cuda": module.version.cuda, "rocm": module.version.hip}
    kind = f"HIP {built['rocm']}" if built["rocm"] else f"CUDA {built['cuda']}" if built["cuda"] else "the CPU"
    if family in built and not built[family]:
        raise FailureError(
            f"torch {module.__version__} is built for {kind}, and this image is for {family}.",
            "Take torch from the vendor's index, and pin its local version.",
        )
    if installed.folder_of("torchvision"):
        pretend.load("torchvision")
    return passed(f"{module.__version__}, built for {kind}")


def _prepare(settings: Settings) -> None:
    pretend.no_accelerator(settings["family"])
    if settings["family"] == "cuda":
        pretend.use_platform("cuda", *settings["architectures"][:1])


def vllm(settings: Settings) -> Result:
    _prepare(settings)
    root = installed.folder_of("vllm")
    lazy = [path for path in _LAZY_MODULES if root and (root / path).exists()]
    names = ["entrypoints.openai.api_server", *(path.removesuffix(".py").replace("/", ".") for path in lazy)]
    for name in names:
        pretend.load(f"vllm.{name}")
    return passed(f"{pretend.load('vllm').__version__} imports {', '.join(names)}")


def _deep_gemm_module() -> str | None:
    """The one that vLLM would take."""
    root = installed.folder_of("vllm")
    if installed.folder_of("deep_gemm"):
        return "deep_gemm"
    return _BUNDLED_DEEP_GEMM if root and (root / "third_party/deep_gemm").is_dir() else None


def wants_deep_gemm(settings: Settings) -> bool:
    if settings["ours"]:
        return bool(settings["deep_gemm"] != "off")
    return settings["deep_gemm"] in ("bundled", "source") or _deep_gemm_module() is not None


def deep_gemm(settings: Settings) -> Result:
    fix = 'Install a DeepGEMM that was built for this torch, and set CUDA_HOME. Or set deep_gemm = "off".'
    if not (name := _deep_gemm_module()):
        if settings["ours"]:
            raise FailureError("The target has DeepGEMM, but neither vLLM nor the image holds it.", fix)
        return warned("The image has no DeepGEMM, so FP8 models run slower on Hopper.", fix)
    pretend.no_accelerator("cuda")
    pretend.load("torch")
    switched_off = os.environ.get("VLLM_USE_DEEP_GEMM") == "0"
    try:
        module = pretend.load(name)
        if not any(hasattr(module, gemm) for gemm in ("fp8_gemm_nt", "gemm_fp8_fp8_bf16_nt")):
            raise FailureError(f"{name} imports, but has no FP8 GEMM.")
    except FailureError as failure:
        if settings["ours"] or (settings["deep_gemm"] in ("bundled", "source") and not switched_off):
            raise FailureError(failure.detail, fix) from failure
        return warned(f"{failure.detail}\nOn Hopper and later, vLLM then runs without it or dies in warm-up.", fix)
    found = f"{name} {getattr(module, '__version__', '')}".strip()
    if switched_off:
        return warned(f"{found} imports, but VLLM_USE_DEEP_GEMM=0 turns it off.", "Remove that variable.")
    return passed(f"{found} imports")


def image(settings: Settings) -> Result:
    _prepare(settings)
    reader = pretend.find("vllm.multimodal.media.image:ImageMediaIO", "vllm.multimodal.image:ImageMediaIO")
    try:
        picture = reader().load_bytes(media.png(48, 32, "red"))
        seen = picture.size, picture.getpixel((40, 30))[:3]
        if seen != ((48, 32), media.COLOURS["red"]):
            raise ValueError(f"a red picture of 48 by 32 came back as {seen}")
    except Exception as error:
        needed = settings["ours"] or "image" in settings["needs"]
        return _optional(needed, f"vLLM can't decode a PNG: {describe(error)}", "Install pillow.")
    return passed("vLLM decodes a PNG")


def audio(settings: Settings) -> Result:
    _prepare(settings)
    reader = pretend.find("vllm.multimodal.media.audio:AudioMediaIO", "vllm.multimodal.audio:AudioMediaIO")
    resampler = pretend.find("vllm.multimodal.audio:AudioResampler")
    try:
        samples, rate = reader().load_bytes(media.wav(0.5, rate=22050))
        count = len(resampler(target_sr=media.RATE).resample(samples, orig_sr=rate))
        if abs(count - media.RATE // 2) > 100:
            raise ValueError(f"half a second at {media.RATE} Hz came back as {count} samples")
    except Exception as error:
        detail = f"vLLM can't decode and resample audio: {describe(error)}"
        return _optional("audio" in settings["needs"], detail, 'Install vllm[audio]: pin vllm with extras = ["audio"].')
    return passed("vLLM decodes and resamples a WAV")


def _optional(needed: bool, detail: str, fix: str) -> Result:
    return Result("fail" if needed else "warn", detail, fix)
