"""A model's config.json, under one spelling of each key and with its language model brought to the top."""

from typing import Any

from drydock.advice.fit.knowledge import ModelType, is_since, knowledge
from drydock.errors import InputError

MAX_LAYERS = 4096

_PLAIN = ModelType()
_NESTS = ("thinker_config", "text_config", "llm_config", "language_config")
_PARTS = ("attn_config", "ffn_config")
_SPELLINGS = {
    "num_hidden_layers": ("decoder_layers", "num_hidden_layers", "n_layer", "n_layers", "num_layers"),
    "num_attention_heads": ("decoder_attention_heads", "num_attention_heads", "n_head", "n_heads"),
    "num_key_value_heads": (
        *("n_head_kv", "num_kv_heads", "num_key_value_heads"),
        *("multi_query_group_num", "kv_n_heads", "num_attention_groups"),
    ),
    "hidden_size": ("hidden_size", "n_embd", "n_embed", "d_model"),
    "head_dim": ("head_dim", "hidden_size_per_head", "attention_head_dim", "kv_channels"),
    "intermediate_size": ("intermediate_size", "decoder_ffn_dim", "ffn_hidden_size", "n_inner"),
    "vocab_size": ("vocab_size", "padded_vocab_size"),
}
_KV_SCHEMES = ("kv_cache_scheme", "kv_cache_quant_algo")
_LENGTHS = (
    "max_position_embeddings",
    "n_positions",
    "max_seq_len",
    "seq_length",
    "max_target_positions",
    "max_sequence_length",
    "max_seq_length",
    "seq_len",
)


class Config:
    def __init__(self, data: object, overrides: dict[str, Any] | None = None, version: str | None = None) -> None:
        if not isinstance(data, dict):
            raise InputError("config.json does not hold a JSON object.")
        self.whole = _merged(data, overrides or {})
        self._yarn_extends = not (version and is_since(knowledge().since.yarn_leaves_context, version))
        levels = [self.whole]
        for key in _NESTS:
            if isinstance(levels[-1].get(key), dict):
                levels.append(levels[-1][key])
        self.model_types = [str(level["model_type"]) for level in levels if level.get("model_type")]
        known = knowledge().model_type
        if not self.model_types and isinstance(classes := self.whole.get("architectures"), list):
            self.model_types = [name for name, kind in known.items() if any(c in classes for c in kind.architectures)]
        spellings = [name + end for name in reversed(self.model_types) for end in ("", "_text")]
        self.kind = next((known[name] for name in spellings if name in known), _PLAIN)
        self.text: dict[str, Any] = self.kind.defaults | levels[-1]
        for part in _PARTS:
            if isinstance(self.text.get(part), dict):
                self.text = self.text[part] | self.text
        self.dtype = str(_first(levels, "dtype", "torch_dtype") or "").removeprefix("torch.")
        self.tied = bool(_first([*levels, self.text], "tie_word_embeddings"))
        quantization = _first(levels, "quantization_config", "compression_config")
        self.quantization: dict[str, Any] = quantization if isinstance(quantization, dict) else {}
        self.towers = {
            modality
            for modality, keys in {"image": ("vision_config", "visual"), "audio": ("audio_config",)}.items()
            if _first(levels, *keys)
        }

    def number(self, *keys: str, default: int = 0) -> int:
        """The first of these keys that is set. Of a list with an entry for each layer, the largest."""
        for key in (spelling for name in keys for spelling in _SPELLINGS.get(name, (name,))):
            value = self.text.get(key)
            if isinstance(value, list) and all(type(item) is int for item in value):
                value = max(value, default=None)
            if not value:
                continue
            if type(value) not in (int, float) or not 1 <= value < 2**63:
                raise InputError(f"config.json: {key}: {str(value)[:40]!r} is not a positive number.")
            return int(value)
        return default

    def listed(self, *keys: str) -> list[Any] | None:
        return next((self.text[key] for key in keys if isinstance(self.text.get(key), list)), None)

    @property
    def layers(self) -> int:
        count = self.number("num_hidden_layers") or len(self.listed("layer_types", "layers_block_type") or ())
        if self.kind.attentions_per_layer > 1:
            # transformers saves the number of attention modules as `num_hidden_layers`.
            count = self.number("num_layers") or count // self.kind.attentions_per_layer
        if not 0 < count <= MAX_LAYERS:
            raise InputError(
                f"config.json: num_hidden_layers: a count from 1 to {MAX_LAYERS} is required.",
                "fit reads the transformers config of a language model.",
            )
        return count

    @property
    def is_checked(self) -> bool:
        """Whether each layer's cache was compared with vLLM's own for this model type."""
        return bool(self.model_types) and self.model_types[-1] in knowledge().checked

    @property
    def heads(self) -> int:
        return self.number("num_attention_heads")

    @property
    def quant_method(self) -> str:
        return str(self.quantization.get("quant_method") or "").lower()

    @property
    def latent_rank(self) -> int:
        """The size of the one vector that stands for a token's keys and values, or 0."""
        return self.number("kv_lora_rank") if self.kind.latent else 0

    @property
    def declared_kv_cache(self) -> str:
        """`fp8` or `nvfp4` if the checkpoint was quantized for such a KV cache, else nothing."""
        inner = self.quantization.get("quantization")
        scheme = _first([inner if isinstance(inner, dict) else {}, self.quantization], *_KV_SCHEMES)
        if isinstance(scheme, dict):
            return "nvfp4" if scheme.get("num_bits") == 4 else "fp8"
        return name if (name := str(scheme).lower()) in ("fp8", "nvfp4") else ""

    def attention(self, *, full: bool) -> tuple[int, int]:
        """The KV heads of a full or sliding layer, and the size of one."""
        single = self.text.get("multi_query") and not self.text.get("new_decoder_architecture")
        single = single or self.text.get("attn_type") == "multiquery_attention"
        heads = 1 if single else self.number("num_key_value_heads", default=self.heads)
        size = self.number("head_dim") or self.number("hidden_size") // max(self.heads, 1)
        if own := self._own_sizes("full_attention" if full else "sliding_attention"):
            return own.number("num_key_value_heads", default=heads), own.number("head_dim", default=size)
        if full:
            return self.number("num_global_key_value_heads", default=heads), self.number("global_head_dim") or size
        return self.number("swa_num_key_value_heads", default=heads), self.number("swa_head_dim") or size

    def _own_sizes(self, layer_type: str) -> "Config | None":
        """Newer transformers saves what differs in a layer under that layer's number."""
        table, types = self.text.get("per_layer_config"), self.listed("layer_types") or []
        if not isinstance(table, dict) or layer_type not in types:
            return None
        number = str(types.index(layer_type)).lstrip("0")
        return next((Config(own) for key, own in table.items() if key.lstrip("0") == number), None)

    def ropes(self) -> dict[str, dict[str, Any]]:
        """The rotary embedding of each kind of layer that has its own."""
        rope = self.text.get("rope_parameters") or self.text.get("rope_scaling")
        rope = rope if isinstance(rope, dict) else {}
        if rope and all(isinstance(value, dict) for value in rope.values()):
            return rope
        local: dict[str, dict[str, Any]] = {"sliding_attention": {}} if "rope_local_base_freq" in self.text else {}
        return {"full_attention": rope} | local if rope or local or "rope_theta" in self.text else {}

    def positions(self, rope: dict[str, Any]) -> int:
        """The context that a rotary embedding covers, or 0 where the config does not say."""
        length = self.number("model_max_length") or min(filter(None, map(self.number, _LENGTHS)), default=0)
        style, factor = _style(rope), rope.get("factor")
        if style in ("su", "longrope", "llama3") or not isinstance(factor, int | float) or not 0 < factor < 1e6:
            return length
        original = rope.get("original_max_position_embeddings")
        return int((original if style == "yarn" and type(original) is int and original > 0 else length) * factor)

    @property
    def longest(self) -> int:
        """The most that vLLM accepts for --max-model-len, or 0 for no limit."""
        ropes = self.ropes().values() if self.kind.rope_extends_context else []
        extending = (rope for rope in ropes if self._yarn_extends or "yarn" not in _style(rope))
        return max(map(self.positions, extending), default=self.positions({}))

    @property
    def default_length(self) -> int:
        longrope = any(_style(rope) in ("su", "longrope") for rope in self.ropes().values())
        return (self.number("original_max_position_embeddings") if longrope else 0) or self.longest or 2048


def _style(rope: dict[str, Any]) -> str:
    return str(rope.get("rope_type") or rope.get("type"))


def _first(levels: list[dict[str, Any]], *keys: str) -> Any:
    return next((level[key] for level in levels for key in keys if level.get(key) is not None), None)


def _merged(base: dict[str, Any], overrides: dict[str, Any]) -> dict[str, Any]:
    merged = dict(base)
    for key, value in overrides.items():
        nested = key in _NESTS and isinstance(value, dict) and isinstance(base.get(key), dict)
        merged[key] = _merged(base[key], value) if nested else value
    return merged
