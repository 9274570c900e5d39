"""torch, vLLM and DeepGEMM import, and vLLM's own code decodes media."""

from __future__ import annotations

import os
import re
from typing import Any, NoReturn

from drydock.probes.shared import installed, media
from drydock.probes.shared.harness import FailureError, Result, describe, passed, warned
from drydock.probes.shared.messages import StaticSettings
from drydock.probes.static import pretend

_BUNDLED_DEEP_GEMM = "vllm.third_party.deep_gemm"
_CALLED_DIRECTLY = ("get_num_sms", "set_num_sms")
# The fused MoE layer imports optional plug-ins if they are installed, and nearly every model imports that layer.
_LAZY_MODULES = ("model_executor/layers/fused_moe", "model_executor/models/llama.py")


def torch(settings: StaticSettings) -> Result:
    family = settings.family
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


def vllm(settings: StaticSettings) -> Result:
    pretend.as_deployed(settings.family, settings.architectures)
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


def wants_deep_gemm(settings: StaticSettings) -> bool:
    if settings.ours:
        return bool(settings.deep_gemm != "off")
    return _target_has_deep_gemm(settings) or _deep_gemm_module() is not None


def _target_has_deep_gemm(settings: StaticSettings) -> bool:
    return settings.deep_gemm not in (None, "off")


def _resolved_by_vllm(settings: StaticSettings, module: Any) -> str:
    """Has vLLM's wrapper look its functions up. It keeps None for one that is missing, and fails only on its use."""
    root = installed.folder_of("vllm")
    if not (root and (root / "utils/deep_gemm.py").is_file()):
        return ""
    pretend.as_deployed(settings.family, settings.architectures)
    wrapper = pretend.load("vllm.utils.deep_gemm")
    if not hasattr(wrapper, "_lazy_init"):
        return ""
    if not wrapper.has_deep_gemm():
        raise FailureError(f"{module.__name__} imports, but this vLLM does not look for it there.")
    missed = []

    def note_a_miss(name: str) -> NoReturn:
        missed.append(name)
        raise AttributeError(name)

    vars(module).setdefault("__getattr__", note_a_miss)
    wrapper._lazy_init()
    functions = {name: value for name, value in vars(wrapper).items() if re.fullmatch(r"_\w+_impl", name)}
    functions |= {name: getattr(module, name, None) for name in _CALLED_DIRECTLY}
    # A miss alone is no fault: vLLM tries two spellings of some names.
    if unresolved := [name for name, value in functions.items() if value is None]:
        names = [name for name in missed if not name.startswith("__")] or unresolved
        raise FailureError(f"{module.__name__} lacks what this vLLM looks up: {installed.listed(names)}.")
    return f", and vLLM finds all {len(functions)} functions that it looks up"


def deep_gemm(settings: StaticSettings) -> Result:
    fix = 'Install a DeepGEMM that was built for this torch and vLLM, and set CUDA_HOME. Or set deep_gemm = "off".'
    if not (name := _deep_gemm_module()):
        if settings.ours:
            raise FailureError("The target has DeepGEMM, but neither vLLM nor the image holds it.", fix)
        return warned("The image has no DeepGEMM, so FP8 models run slower on Hopper.", fix)
    pretend.no_accelerator("cuda")
    pretend.load("torch")
    switched_off = os.environ.get("VLLM_USE_DEEP_GEMM") == "0"
    try:
        module = pretend.load(name)
        if not any(hasattr(module, gemm) for gemm in ("fp8_gemm_nt", "gemm_fp8_fp8_bf16_nt")):
            raise FailureError(f"{name} imports, but has no FP8 GEMM.")
        resolved = _resolved_by_vllm(settings, module)
    except FailureError as failure:
        if settings.ours or (_target_has_deep_gemm(settings) and not switched_off):
            raise FailureError(failure.detail, fix) from failure
        return warned(f"{failure.detail}\nOn Hopper and later, vLLM then runs without it or dies in warm-up.", fix)
    found = f"{name} {getattr(module, '__version__', '')}".strip()
    if switched_off:
        return warned(f"{found} imports, but VLLM_USE_DEEP_GEMM=0 turns it off.", "Remove that variable.")
    return passed(f"{found} imports{resolved}")


def image(settings: StaticSettings) -> Result:
    pretend.as_deployed(settings.family, settings.architectures)
    reader = pretend.find("vllm.multimodal.media.image:ImageMediaIO", "vllm.multimodal.image:ImageMediaIO")
    try:
        picture = reader().load_bytes(media.png(48, 32, "red"))
        seen = picture.size, picture.getpixel((40, 30))[:3]
        if seen != ((48, 32), media.COLOURS["red"]):
            raise ValueError(f"a red picture of 48 by 32 came back as {seen}")
    except Exception as error:
        return warned(f"vLLM can't decode a PNG: {describe(error)}", "Install pillow.")
    return passed("vLLM decodes a PNG")


def audio(settings: StaticSettings) -> Result:
    pretend.as_deployed(settings.family, settings.architectures)
    reader = pretend.find("vllm.multimodal.media.audio:AudioMediaIO", "vllm.multimodal.audio:AudioMediaIO")
    resampler = pretend.find("vllm.multimodal.audio:AudioResampler")
    try:
        samples, rate = reader().load_bytes(media.wav(0.5, rate=22050))
        count = len(resampler(target_sr=media.RATE).resample(samples, orig_sr=rate))
        if abs(count - media.RATE // 2) > 100:
            raise ValueError(f"half a second at {media.RATE} Hz came back as {count} samples")
    except Exception as error:
        detail = f"vLLM can't decode and resample audio: {describe(error)}"
        return warned(detail, 'Install vllm[audio]: pin vllm with extras = ["audio"].')
    return passed("vLLM decodes and resamples a WAV")
