"""What one request needs of the KV cache, after vLLM's `kv_cache_interface` and `kv_cache_utils`."""

import re
from bisect import bisect_right
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from math import ceil
from typing import Literal

from drydock.advice.fit.config import MAX_LAYERS, Config
from drydock.advice.fit.keys import unknown_keys
from drydock.errors import InputError
from drydock.probes.shared.messages import LayerCache

BLOCK = 16
_LOOPS = re.compile(r"loops$|^loop_num$|ut_steps$")

Kind = Literal["full", "window", "state", "hybrid", "none"]
_KINDS: dict[str, Kind] = {
    **dict.fromkeys(("full_attention", "attention", "*"), "full"),
    **dict.fromkeys(("sliding_attention", "chunked_attention"), "window"),
    **dict.fromkeys(("linear_attention", "mamba", "mamba2", "conv", "M"), "state"),
    **dict.fromkeys(("mlp", "moe", "-", "E"), "none"),
    "hybrid": "hybrid",
}


@dataclass(frozen=True)
class CacheLayer:
    """One layer's cache on one GPU."""

    token_bytes: int = 0
    window: int = 0
    request_bytes: int = 0
    """Cross-attention's keys and values, which do not grow with the context."""
    state_bytes: int = 0
    """A recurrent layer's state for one sequence."""

    def needs(self, tokens: int, in_flight: int, block: int, states: int) -> int:
        if self.state_bytes:
            return states
        if self.window:
            # The tokens being computed are held as well, and a window may start inside a block.
            return (ceil(min(self.window - 1 + in_flight, tokens) / block) + 1) * block * self.token_bytes
        return ceil(tokens / block) * block * self.token_bytes + self.request_bytes


@dataclass(frozen=True)
class KvCache:
    layers: Counter[CacheLayer]
    in_flight: int
    share: float = 1
    """The part of the layers on the fullest stage of a pipeline."""
    states_per_request: int = 1

    def token_bytes(self, *, past_window: bool = False) -> int:
        layers = [(layer, count) for layer, count in self.layers.items() if not (past_window and layer.window)]
        return round(sum(layer.token_bytes * count for layer, count in layers) * self.share)

    @cached_property
    def _group(self) -> int:
        """vLLM manages unlike layers in groups of one size, and pads each kind up to whole groups."""
        counts = list(self.layers.values()) or [1]
        return max(counts) if max(counts) < 1.5 * min(counts) else min(counts)

    @cached_property
    def _pages(self) -> tuple[int, int]:
        """The tokens in a block, and the bytes that a state takes. Blocks grow until one can hold a state."""
        state = max((layer.state_bytes for layer in self.layers), default=0)
        token = max((layer.token_bytes for layer in self.layers), default=0)
        if not state or not token:
            return BLOCK, state
        block = ceil(state / token / BLOCK) * BLOCK
        return block, block * token

    def needs(self, tokens: int) -> int:
        kinds = {(layer.window, bool(layer.request_bytes), bool(layer.state_bytes)) for layer in self.layers}
        group = 1 if len(kinds) == 1 else self._group
        padded = ((layer, ceil(count / group) * group) for layer, count in self.layers.items())
        block, states = self._pages[0], self._pages[1] * self.states_per_request
        total = sum(layer.needs(tokens, self.in_flight, block, states) * count for layer, count in padded)
        return round(total * self.share)

    def state_blocks(self, available: float) -> int | None:
        """How many blocks there is room for, in a model with recurrent layers."""
        page = self._pages[1]
        return int(max(available, 0) / (page * self._group * self.share)) if page else None

    def longest(self, available: float, limit: int) -> int:
        return bisect_right(range(1, min(limit, 2**40) + 1), available, key=self.needs)

    def without_windows(self) -> "KvCache":
        layers = Counter(replace(layer, window=0) for layer in self.layers.elements())
        return replace(self, layers=layers)


def layer_kinds(config: Config) -> list[Kind]:
    """Families spell their pattern of layers in different ways."""
    count, text = config.layers, config.text
    indices = range(count)
    if names := config.listed("layer_types", "layers_block_type") or text.get("hybrid_override_pattern"):
        names = names if isinstance(names, list) else list(str(names))
        if set(map(str, names)) == {"full_attention"} and config.text.get("sliding_window") and _window(config):
            return ["window"] * count  # vLLM reads the types only where they differ.
        return [_KINDS.get(str(names[index % len(names)]), "full") for index in indices]
    if (attending := _attending(config)) is not None:
        return ["full" if index in attending else "state" for index in indices]
    if not _window(config):
        return ["full"] * count
    if isinstance(text.get("sliding_window_pattern"), int) and (period := config.number("sliding_window_pattern")):
        return ["window" if (index + 1) % period else "full" for index in indices]
    return ["window" if index >= config.number("max_window_layers") else "full" for index in indices]


def unfamiliar(config: Config) -> list[str]:
    """The kinds of layer and the keys that are not followed here. With any, the cache is only bounded from above."""
    names = config.listed("layer_types", "layers_block_type") or str(config.text.get("hybrid_override_pattern") or "")
    return sorted(set(map(str, names)) - _KINDS.keys()) + unknown_keys(config) if config.kind.kv_cache else []


def cache_layers(
    config: Config, tp: int, element_bytes: float, model_bytes: int, head_multiple: int
) -> Counter[CacheLayer]:
    if config.listed("compress_ratios"):
        return _compressed_bound(config)
    kinds = layer_kinds(config) * config.kind.attentions_per_layer if config.kind.kv_cache else []
    bound = bool(unfamiliar(config))
    if bound:
        # A looped model keeps a cache for each pass through its layers.
        loops = [key for key, value in config.text.items() if _LOOPS.search(key) and type(value) is int and value > 0]
        kinds *= min(config.number(*loops, default=1), MAX_LAYERS)
    else:
        # The last layers of some models read an earlier layer's cache.
        kinds = kinds[: max(len(kinds) - config.number("num_kv_shared_layers"), 0)]
    layers: Counter[CacheLayer] = Counter()
    both: tuple[Kind, ...] = ("state", "full")
    parts = (part for each in kinds for part in (both if each == "hybrid" else [each]))
    for kind, count in Counter(parts).items():
        if kind == "state":
            layers[CacheLayer(state_bytes=_state_bytes(config, model_bytes) // tp)] += count
        elif kind != "none":
            size = _latent_bytes(config, element_bytes)
            size = size or int(_token_elements(config, kind, tp, head_multiple) * element_bytes)
            layers[CacheLayer(size, _window(config) if kind == "window" and not bound else 0)] += count
            if config.text.get("is_encoder_decoder"):
                layers[CacheLayer(request_bytes=size * config.number("max_source_positions"))] += count
    return layers


def reported_layers(reported: Sequence[LayerCache], tp: int, element_bytes: float) -> Counter[CacheLayer]:
    """From what vLLM's own layers asked for on a single device."""

    def split(layer: LayerCache) -> CacheLayer:
        values = layer["per_token"] / min(tp, layer["heads"] or 1)
        return CacheLayer(int(values * element_bytes), layer["window"], state_bytes=layer["state_bytes"] // tp)

    return Counter(map(split, reported))


def _compressed_bound(config: Config) -> Counter[CacheLayer]:
    """DeepSeek-V4's layout, whole on every GPU. vLLM packs unlike layers together, so each counts as the costliest."""
    ratios = [ratio for ratio in config.listed("compress_ratios") or () if type(ratio) is int and ratio > 0] or [1]
    head, index = config.attention(full=True)[1], config.number("index_head_dim")
    recent = CacheLayer(2 * head, _window(config))
    compressed = CacheLayer(ceil((2 * head + _scaled_fp8(index)) / min(ratios)))
    # Until they are compressed, tokens keep values and scores in float32, for two overlapping spans.
    pending = CacheLayer(16 * (head + index), 2 * max(ratios))
    return Counter([recent, compressed, pending] * config.layers)


def _latent_bytes(config: Config, element_bytes: float) -> int:
    """Latent attention keeps one vector a token, whole on every GPU. A sparse one adds its indexer's key."""
    if not (rank := config.latent_rank):
        return 0
    rotary, index = config.number("qk_rope_head_dim"), config.number("index_head_dim")
    if index and element_bytes < 2:
        return _scaled_fp8(rank) + 2 * rotary + _scaled_fp8(index)
    return int((rank + rotary) * element_bytes) + _scaled_fp8(index)


def _scaled_fp8(values: int) -> int:
    """With a float32 scale for every 128."""
    return values + 4 * ceil(values / 128)


def _token_elements(config: Config, kind: Kind, tp: int, head_multiple: int) -> int:
    heads, size = config.attention(full=kind == "full")
    if not heads or not size:
        raise InputError("config.json does not give the number and size of the attention heads.")
    sizes = size, config.number("v_head_dim", default=size)
    if config.number("kv_lora_rank"):
        # Every head's key is rebuilt from the latent vector, and its value is padded to the same size.
        size = config.number("qk_nope_head_dim") + config.number("qk_rope_head_dim") or size
        heads, sizes = config.heads, (size, size)
    return max(heads // tp, 1) * sum(ceil(size / head_multiple) * head_multiple for size in sizes)


def _window(config: Config) -> int:
    if config.text.get("use_sliding_window") is False or config.text.get("sliding_window") == -1:
        return 0
    return config.number("sliding_window", "attention_chunk_size")


def _attending(config: Config) -> list[int] | range | None:
    """The layers with attention, in a model whose others are recurrent."""
    if (listed := config.listed("attn_layer_indices", "full_attn_idxs")) is not None:
        return listed
    if "attn_layer_indices" in config.text:
        return []
    if flags := config.listed("attn_type_list"):
        return [index for index, flag in enumerate(flags) if flag]
    if isinstance(linear := config.text.get("linear_attn_config"), dict):
        from_one = linear.get("full_attn_layers")
        return [n - 1 for n in from_one if type(n) is int] if isinstance(from_one, list) else None
    if period := config.number("attn_layer_period"):
        return range(config.number("attn_layer_offset"), config.layers, period)
    if period := config.number("full_attention_interval"):
        return range(period - 1, config.layers, period)
    return [] if not config.heads and config.number("state_size") else None


def _state_bytes(config: Config, model_bytes: int) -> int:
    convolved, recurrent = _state_elements(config)
    wide = "float32" in (config.text.get("mamba_ssm_dtype"), config.text.get("mamba_ssm_cache_dtype"))
    return convolved * model_bytes + recurrent * (4 if wide else model_bytes)


def _state_elements(config: Config) -> tuple[int, int]:
    """The inputs that a layer's convolution still needs, and its recurrent state."""
    number = config.number
    if heads := number("linear_num_value_heads"):
        keys, values = number("linear_key_head_dim"), heads * number("linear_value_head_dim")
        convolved = 2 * keys * number("linear_num_key_heads") + values
        return convolved * (number("linear_conv_kernel_dim", default=4) - 1), values * keys
    if state := number("mamba_d_state", "ssm_state_size", "state_size"):
        width = number("mamba_d_ssm") or number("mamba_num_heads", "mamba_n_heads") * number("mamba_head_dim")
        width = width or number("mamba_expand", "expand", default=2) * number("hidden_size")
        convolved = width + 2 * number("mamba_n_groups", "n_groups", "mamba_ngroups") * state
        return convolved * (number("mamba_d_conv", "conv_kernel", default=4) - 1), width * state
    if taps := number("conv_L_cache"):
        return number("hidden_size") * (taps - 1), 0
    return 0, config.heads * int(config.attention(full=True)[1] ** 2)
