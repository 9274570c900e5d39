"""The load that a recipe calls for, and the least noise that its number format makes."""

import json
from pathlib import Path
from typing import Any, NamedTuple

from drydock.advice.fit.flags import Flags
from drydock.errors import InputError
from drydock.probes.shared.messages import Findings, LoadSettings, ServerSettings
from drydock.project.recipe import Recipe, Serving
from drydock.util import files


class Scale(NamedTuple):
    batch: int
    step_tokens: int
    """vLLM's own defaults, or the largest that it picks."""
    budget: int
    answer_tokens: int
    lone_requests: int
    readings: int
    inputs: int
    echo_values: int
    """Tokens times vocabulary. A prompt's log probabilities take memory that vLLM has not set aside."""


_GPU = Scale(1024, 8192, 4_000_000, 64, 16, 256, 16, 2**27)
SCALES = {
    "cuda": _GPU,
    "rocm": _GPU,
    "cpu": Scale(128, 2048, 8192, 8, 6, 32, 3, 2**29),
    # One of the TPU's runners gives no log probabilities for a prompt, and the other may die of them.
    "tpu": _GPU._replace(echo_values=0),
}
_LARGEST_VOCABULARY = 2**18


class NumberFormat(NamedTuple):
    """The measured noise is never taken as less than these, since a few lone requests may happen to round alike."""

    name: str
    least_noise: float
    least_from_reference: float


_FLOAT32 = NumberFormat("float32", 0.01, 0.004)
_16_BITS = NumberFormat("16 bits", 0.06, 0.05)
_8_BITS = NumberFormat("8 bits", 0.15, 0.15)
_FEWER_BITS = NumberFormat("fewer bits", 0.15, 0.5)

DEVELOPMENT_MODE = {"cpu": {"VLLM_SERVER_DEV_MODE": "1"}}
"""It lets a check ask for preemption, where filling the cache would take minutes."""


def load_settings(
    server: ServerSettings,
    found: Findings,
    recipe: Recipe,
    serving: Serving,
    modalities: frozenset[str],
    seed: int,
    family: str = "",
    config: dict[str, Any] | None = None,
) -> LoadSettings:
    """`config` is the model's config.json. With no `family`, the server is someone else's, and gets a light load."""
    scale, flags, serve = SCALES[family or "cpu"], _flags(serving), serving.serve
    return LoadSettings(
        **vars(server),
        apis=found.apis or [],
        max_model_len=found.max_model_len,
        seed=seed,
        batch=(flags.max_num_seqs or scale.batch) * flags.data_parallel_size,
        step_tokens=flags.max_num_batched_tokens or scale.step_tokens,
        chunked=not serve.get("no-enable-chunked-prefill"),
        budget=recipe.limits.load_tokens or scale.budget,
        answer_tokens=min(scale.answer_tokens, max((found.max_model_len or 2048) // 16, 4)),
        lone_requests=scale.lone_requests,
        readings=scale.readings,
        inputs=scale.inputs,
        echo_tokens=echo_tokens(serving, family, config),
        least_noise=number_format(serving, config).least_noise,
        modalities=sorted(modalities),
        adapters=list(serving.adapters()),
        adapters_at_once=int(str(serve.get("max-loras") or 1)),
        on_cpu=family == "cpu",
        shared=not family,
    )


def echo_tokens(serving: Serving, family: str, config: dict[str, Any] | None) -> int:
    """The longest prompt whose log probabilities the server is asked for."""
    if not family or serving.serve.get("logprobs-mode", "raw_logprobs") != "raw_logprobs":
        return 0
    vocabulary = _text_part(config).get("vocab_size") or _LARGEST_VOCABULARY
    return SCALES[family].echo_values // int(vocabulary)


def number_format(serving: Serving, config: dict[str, Any] | None) -> NumberFormat:
    """The reference shares a checkpoint's rounding, but not what vLLM rounds by itself."""
    flags = _flags(serving)
    packed = any("quantization_config" in part for part in (config or {}, _text_part(config)))
    own = [flags.kv_cache_dtype] if flags.kv_cache_dtype not in ("auto", "float16", "bfloat16") else []
    own += [flags.quantization] if flags.quantization and not packed else []
    if own or packed:
        return _8_BITS if all("8" in name for name in own) else _FEWER_BITS
    return _FLOAT32 if flags.dtype == "float32" else _16_BITS


def model_config(folder: Path) -> dict[str, Any]:
    """Empty for a model in Mistral's own format, which has none."""
    path = folder / "config.json"
    return dict(json.loads(files.read_text(path))) if path.exists() else {}


def _flags(serving: Serving) -> Flags:
    try:
        return Flags.of(serving.serve, serving.env)
    except InputError:
        return Flags()  # vLLM has started with them, so they are a spelling that we don't know.


def _text_part(config: dict[str, Any] | None) -> dict[str, Any]:
    return dict((config or {}).get("text_config") or config or {})
