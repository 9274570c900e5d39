"""Builds a model's modules, towers included, on torch's meta device, where tensors take no memory."""

from __future__ import annotations

import math
import tempfile
import traceback
from pathlib import PurePath
from typing import Any

from drydock.probes.shared import installed
from drydock.probes.shared.harness import FailureError, Result, describe, passed, skipped
from drydock.probes.shared.messages import Findings, LayerCache
from drydock.probes.static import pretend


def check(model_config: Any) -> Result:
    """Fails only for a fault that an accelerator would not cure."""
    if installed.folder_of("tpu_inference"):
        return skipped("tpu-inference has models of its own, and builds them only on a chip.")
    try:
        model, config = _build(model_config)
    except Exception as error:
        traceback.print_exc()
        if fix := _certain_fix(error):
            raise FailureError(f"vLLM can't build the model: {describe(error)}", fix) from None
        return skipped(f"The model can't be built here, with no accelerator and no weights: {describe(error)}")
    count = sum(parameter.numel() for parameter in model.parameters())
    parts = installed.listed(name for name, _ in model.named_children())
    return passed(f"{type(model).__name__}, with {count:,} parameters in {parts}", Findings(kv_cache=_cache(config)))


def _cache(config: Any) -> list[LayerCache] | None:
    """What each layer asks of the KV cache, or None if this vLLM does not let its layers say."""
    try:
        layers = config.compilation_config.static_forward_context.values()
        own = (layer for layer in layers if not getattr(layer, "kv_sharing_target_layer_name", None))
        return [found for layer in own if (found := _layer_cache(layer, config))] or None
    except Exception:
        traceback.print_exc()
        return None


def _layer_cache(layer: Any, config: Any) -> LayerCache | None:
    if hasattr(layer, "get_kv_cache_config"):  # In vLLM 0.36, a window is no part of the spec.
        asked = layer.get_kv_cache_config(config)
        spec, policy = asked and asked.spec, asked and asked.manager_config.params
    else:
        spec = policy = layer.get_kv_cache_spec(config) if hasattr(layer, "get_kv_cache_spec") else None
    if not spec:
        return None
    if hasattr(spec, "shapes"):
        state = sum(math.prod(shape) * spec.dtypes[index].itemsize for index, shape in enumerate(spec.shapes))
        return LayerCache(per_token=0, heads=0, window=0, state_bytes=state)
    window = getattr(policy, "sliding_window", None) or getattr(policy, "attention_chunk_size", None) or 0
    values = spec.page_size_bytes // spec.block_size // spec.dtype.itemsize
    return LayerCache(per_token=values, heads=spec.num_kv_heads, window=window, state_bytes=0)


def _build(model_config: Any) -> tuple[Any, Any]:
    """With the engine's defaults, whatever the flags say of parallelism, caches and compiling."""
    torch, configs, distributed = map(pretend.load, ("torch", "vllm.config", "vllm.distributed"))
    initialize = pretend.find("vllm.model_executor.model_loader.utils:initialize_model")
    model_config.enforce_eager = True
    config = configs.VllmConfig(model_config=model_config, device_config=configs.DeviceConfig(device="cpu"))
    # As vLLM's argument parser does, where the layers don't choose their own window.
    text = model_config.hf_text_config
    if len(set(getattr(text, "layer_types", None) or ())) < 2:
        config.cache_config.sliding_window = getattr(text, "sliding_window", None)
    with configs.set_current_vllm_config(config), tempfile.TemporaryDirectory() as folder:
        distributed.init_distributed_environment(1, 0, f"file://{folder}/store", 0, "gloo")
        distributed.initialize_model_parallel()
        torch.set_default_dtype(model_config.dtype)
        with torch.device("meta"):
            return initialize(vllm_config=config), config


def _certain_fix(error: Exception) -> str:
    """vLLM's layers choose kernels by platform, so their errors may be the rehearsal's own. A model's file does not."""
    paths = [PurePath(frame.filename).as_posix() for frame in traceback.extract_tb(error.__traceback__)]
    # vllm.utils raises on behalf of whoever uses an optional package that is missing.
    in_vllm = [path for path in paths if "/vllm/" in path and "/vllm/utils" not in path]
    if not in_vllm or "/vllm/model_executor/models/" not in in_vllm[-1]:
        return ""
    if isinstance(error, ImportError) and not (error.name or "").startswith("vllm"):
        return "Add the package that the model needs to the target's `packages`, and lock again."
    owner = type(getattr(error, "obj", None))
    if isinstance(error, AttributeError) and owner.__module__.startswith("transformers") and "Config" in owner.__name__:
        return "Pin a transformers that this vLLM was released with, and check the model's config.json."
    return ""
