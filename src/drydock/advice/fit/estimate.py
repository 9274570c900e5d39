"""One GPU's memory, divided as vLLM divides it at start-up."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from math import ceil

from drydock.advice.fit.config import Config
from drydock.advice.fit.flags import AUTO, Flags
from drydock.advice.fit.knowledge import Release, is_since, knowledge
from drydock.advice.fit.kv_cache import KvCache, cache_layers, reported_layers, unfamiliar
from drydock.advice.fit.weights import weight_bytes
from drydock.hardware.devices import Device
from drydock.probes.shared.messages import LayerCache
from drydock.weights.safetensors import Tensor

GIB = 2**30

_TPU_BATCH_TOKENS = {"v5p": 256, "v5e": 512, "v6e": 1024}


@dataclass(frozen=True)
class Checkpoint:
    config: object
    """config.json, as it was read."""
    tensors: Sequence[Tensor]
    """Empty if only the config is at hand."""
    reported: Sequence[LayerCache] = ()
    """What an image's own vLLM said of the layers. It wins over what the config seems to say."""


@dataclass(frozen=True)
class Estimate:
    """Sizes are bytes on the fullest GPU."""

    config: Config
    flags: Flags
    device: Device
    release: Release
    dtype: str
    utilization: float
    weights: float
    activations: float
    outside_torch: float
    """The CUDA libraries, NCCL's buffers, and CUDA graphs where they come out of the budget."""
    cache: KvCache
    kv_cache_dtype: str
    sequences: int
    checkpoint: Checkpoint
    version: str | None

    @property
    def not_understood(self) -> list[str]:
        """What makes `cache` an upper bound, and not a figure."""
        return [] if self.checkpoint.reported else unfamiliar(self.config)

    @property
    def nodes(self) -> int:
        """The fewest that hold the devices in even shares, as vLLM wants them."""
        devices = self.flags.devices
        least = min(max(self.flags.nnodes, ceil(devices / self.device.per_node)), devices)
        return next(count for count in range(least, devices + 1) if not devices % count)

    @property
    def budget(self) -> float:
        return self.device.memory_gib * GIB * self.utilization

    @property
    def available(self) -> float:
        """What is left for the KV cache. Below zero where the rest already overflows."""
        taken = self.weights + self.activations + self.outside_torch
        if fixed := self.flags.kv_cache_memory_bytes:
            return min(fixed, self.device.memory_gib * GIB - taken)
        return self.budget - taken

    @property
    def limit(self) -> int:
        """The longest context that vLLM would accept, given the memory for it."""
        asked = self.flags.max_model_len or 0
        if self.flags.allow_long or not self.config.longest:
            return max(asked, self.config.longest or self.config.default_length)
        return self.config.longest

    @property
    def longest(self) -> int:
        return self.cache.longest(self.available, self.limit)

    @property
    def length(self) -> int:
        """The context that the server would start with."""
        if self.flags.max_model_len == AUTO:
            return max(self.longest, 1)
        return self.flags.max_model_len or self.config.default_length


def estimate(checkpoint: Checkpoint, flags: Flags, device: Device, version: str | None) -> Estimate:
    """With no version, the release that leaves the least room is assumed."""
    config = Config(checkpoint.config, flags.hf_overrides, version)
    dtype = _dtype(config, flags, device)
    size = 4 if dtype == "float32" else 2
    weights = weight_bytes(checkpoint.tensors, config, flags, device, size)
    tokens, sequences = _batch(flags, device, version)
    tp, stages = flags.tensor_parallel_size, flags.pipeline_parallel_size
    kv_dtype = _kv_cache_dtype(config, flags, device, version)
    # The layers were built on a CPU, whose backend neither pads heads as a TPU's does nor has latent attention.
    latent = config.latent_rank or config.listed("compress_ratios")
    if device.family == "tpu" or latent or config.text.get("is_encoder_decoder"):
        checkpoint = replace(checkpoint, reported=())
    if checkpoint.reported:
        layers = reported_layers(checkpoint.reported, tp, _kv_bytes(kv_dtype, size))
    else:
        layers = cache_layers(config, tp, _kv_bytes(kv_dtype, size), size, 128 if device.family == "tpu" else 1)
    utilization = flags.gpu_memory_utilization or knowledge().utilization(version)

    def under(release: Release) -> Estimate:
        hidden = config.number("hidden_size")
        # vLLM's trial run peaks in one layer's MLP or in the sampler, whose logits are whole on every GPU.
        forward = tokens * (3 * _mlp_width(config) / tp + 4 * hidden) * size
        sampler = sequences * config.number("vocab_size") * release.sampler_bytes + tokens * hidden * size
        outside = release.outside_torch_parallel_gib if tp > 1 else release.outside_torch_gib
        graphs = release.graphs_gib if device.family == "cuda" and not flags.enforce_eager else 0
        share = ceil(config.layers / stages) / config.layers
        cache = KvCache(layers, tokens * release.batches_in_flight, share, release.states_per_request)
        if device.family == "tpu" or flags.disable_hybrid_kv_cache_manager:
            cache = cache.without_windows()
        activations = max(forward, sampler if config.kind.kv_cache else 0)
        return Estimate(
            config=config,
            flags=flags,
            device=device,
            release=release,
            dtype=dtype,
            utilization=utilization,
            weights=weights,
            activations=activations,
            outside_torch=(outside + graphs) * GIB,
            cache=cache,
            kv_cache_dtype=dtype if kv_dtype == "auto" else kv_dtype,
            sequences=sequences,
            checkpoint=checkpoint,
            version=version,
        )

    return min(map(under, reversed(knowledge().releases(version))), key=lambda found: found.available)


def _dtype(config: Config, flags: Flags, device: Device) -> str:
    """What `--dtype auto` comes to: float32 is halved, and a dtype that won't work gives way to one that does."""
    if flags.dtype != "auto":
        return flags.dtype
    works = {"bfloat16": device.has_bfloat16, "float16": config.kind.float16 and device.family != "tpu"}
    usable = [name for name, allowed in works.items() if allowed]
    return config.dtype if config.dtype in usable else (*usable, "float32")[0]


def _kv_cache_dtype(config: Config, flags: Flags, device: Device, version: str | None) -> str:
    since = knowledge().since
    if flags.kv_cache_dtype == "auto" and is_since(since.declared_kv_cache, version):
        own = version and is_since(since.own_fp8_cache, version) and device.architecture in config.kind.fp8_cache_on
        return config.declared_kv_cache or ("fp8" if own else "auto")
    return flags.kv_cache_dtype


def _kv_bytes(kv_cache_dtype: str, model_bytes: int) -> float:
    # NVFP4 has a one-byte scale for every 16 values.
    return {"auto": model_bytes, "float16": 2, "bfloat16": 2, "nvfp4": 9 / 16}.get(kv_cache_dtype, 1)


def _batch(flags: Flags, device: Device, version: str | None) -> tuple[int, int]:
    """The tokens and sequences of one step, by default as in vLLM's `get_batch_defaults`."""
    large = device.memory_gib >= 70 and "a100" not in device.name
    usual = _TPU_BATCH_TOKENS.get(device.architecture, 8192 if large else 2048)
    if device.memory_gib >= 160 and is_since(knowledge().since.largest_batch, version):
        usual = 16384
    tokens = flags.max_num_batched_tokens or usual
    return tokens, min(flags.max_num_seqs or (1024 if large else 256), tokens)


def _mlp_width(config: Config) -> int:
    """How many values each token has inside an MLP, counting every expert that it visits."""
    dense = config.number("intermediate_size", default=4 * config.number("hidden_size"))
    experts = config.number("num_experts_per_tok", "top_k_experts", "moe_top_k")
    return max(dense, experts * config.number("moe_intermediate_size", default=dense))
