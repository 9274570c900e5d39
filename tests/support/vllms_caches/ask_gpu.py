"""Asks vLLM 0.36, which is told that it has a B200. Whatever it puts on that GPU goes to torch's meta device."""

import traceback
from unittest import mock

from drydock.probes.static import build, pretend

pretend.as_deployed("cuda", ["10.0"])
torch, planning, builders = map(
    pretend.load, ("torch", "vllm.v1.core.kv_cache_planning", "vllm.v1.core.kv_cache_config_builder")
)


class OnMeta(torch.overrides.TorchFunctionMode):
    def __torch_function__(self, function, types, args=(), kwargs=None):
        device = (kwargs or {}).get("device")
        on_gpu = device == 0 or "cuda" in str(device)
        return function(*args, **(kwargs or {}) | ({"device": "meta"} if on_gpu else {}))


def needs(config):
    """The bytes for one request of the whole context, and the size of a step that vLLM counted with."""
    pretend.load("vllm.platforms").current_platform.update_block_size_for_backend(config)
    layers = pretend.load("vllm.v1.worker.gpu.attn_utils").get_kv_cache_layer_configs(config)
    worker = pretend.load("vllm.v1.worker.worker_base").WorkerBase
    layouts = worker.get_supported_kv_cache_layouts(mock.Mock(vllm_config=config))
    pretend.load("vllm.v1.attention.backends.utils").resolve_kv_cache_layout(config, [layouts], layers.values())
    builder = builders.get_kv_cache_config_builder(config)
    groups = planning.get_kv_cache_groups_from_builder(builder, config, layers)
    total = planning._max_memory_usage_bytes_from_groups(builder, config, groups)
    return {"needs": total, "batch_tokens": config.scheduler_config.max_num_batched_tokens}


def ask(model):
    if model.hf_config.model_type != "deepseek_v4":
        model.quantization = None  # Its kernels want a real GPU, and it does not bear on the cache.
    _, config = build._build(model)
    found = {"layers": build._cache(config)}
    try:
        with pretend.load("vllm.config").set_current_vllm_config(config):
            return found | needs(config)
    except Exception:
        traceback.print_exc()
        return found


properties = mock.Mock(multi_processor_count=148, total_memory=180 << 30, major=10, minor=0)
gpu = dict.fromkeys(("Stream", "Event", "current_stream"), mock.MagicMock())
with (
    OnMeta(),
    mock.patch.multiple(torch.cuda, current_device=lambda: 0, get_device_properties=lambda *_: properties, **gpu),
):
    pretend.load("vllm.v1.worker.workspace").init_workspace_manager(torch.device("meta"))
    pretend.load("asking").main(ask)
