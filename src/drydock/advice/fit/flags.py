"""The flags of `vllm serve` that bear on memory."""

import json
import re
from collections.abc import Mapping
from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field

from drydock.util import files

AUTO = -1
"""`--max-model-len auto`: as long as fits."""

_DTYPES = {"half": "float16", "float": "float32"}
_UNMODELLED = (
    "speculative-config",
    "enable-lora",
    "kv-transfer-config",
    "num-gpu-blocks-override",
    "decode-context-parallel-size",
    "offload-group-size",
    "rope-scaling",
    "config",
)


def _amount(value: Any) -> Any:
    """As vLLM reads it: `32k` is 32,000 and `32K` is 32,768."""
    if value == "auto":
        return AUTO
    if isinstance(value, str) and (found := re.fullmatch(r"(\d{1,12}(?:\.\d+)?)([kmg])", value.strip(), re.IGNORECASE)):
        return int(float(found[1]) * (1024 if found[2].isupper() else 1000) ** ("kmg".index(found[2].lower()) + 1))
    return value


def _length(value: Any) -> Any:
    if _amount(value) in (0, "0"):
        raise ValueError("give a number of tokens above 0, or auto")
    return _amount(value)


Table = Annotated[dict[str, Any], BeforeValidator(lambda value: json.loads(value) if isinstance(value, str) else value)]
Amount = Annotated[int, BeforeValidator(_amount), Field(gt=0, lt=2**50)]
Degree = Annotated[int, Field(gt=0, le=4096)]
Dtype = Annotated[Literal["auto", "float16", "bfloat16", "float32"], BeforeValidator(lambda v: _DTYPES.get(str(v), v))]


class Flags(BaseModel):
    model_config = ConfigDict(
        frozen=True, defer_build=True, allow_inf_nan=False, alias_generator=lambda name: name.replace("_", "-")
    )

    tensor_parallel_size: Degree = 1
    pipeline_parallel_size: Degree = 1
    data_parallel_size: Degree = 1
    nnodes: Degree = 1
    max_model_len: Annotated[int, BeforeValidator(_length), Field(ge=AUTO, lt=2**40)] | None = None
    gpu_memory_utilization: Annotated[float, Field(gt=0, le=1)] | None = None
    dtype: Dtype = "auto"
    kv_cache_dtype: Annotated[str, Field(pattern=r"^(auto|b?float16|fp8\w*|\w+_\w+|nvfp4)$")] = "auto"
    kv_cache_memory_bytes: Amount | None = None
    quantization: str | None = None
    max_num_seqs: Amount | None = None
    max_num_batched_tokens: Amount | None = None
    cpu_offload_gb: Annotated[float, Field(ge=0)] = 0
    enforce_eager: bool = False
    disable_hybrid_kv_cache_manager: bool = False
    language_model_only: bool = False
    limit_mm_per_prompt: Table = {}
    mm_encoder_tp_mode: str = "weights"
    hf_overrides: Table = {}
    allow_long: bool = False
    unmodelled: list[str] = []
    """Flags that were given and change memory in ways that `fit` does not follow."""

    @classmethod
    def of(cls, serve: Mapping[str, object], env: Mapping[str, str]) -> Self:
        given = {name: value for name, value in serve.items() if value is not False}
        derived = {
            "allow-long": env.get("VLLM_ALLOW_LONG_MAX_MODEL_LEN", "").lower() in ("1", "true"),
            "unmodelled": [name for name in _UNMODELLED if name in given],
        }
        return files.parse(cls, given | derived, "flags")

    @property
    def devices(self) -> int:
        return self.tensor_parallel_size * self.pipeline_parallel_size * self.data_parallel_size

    def takes(self, modality: str) -> bool:
        limit = self.limit_mm_per_prompt.get(modality)
        return not self.language_model_only and (limit.get("count") if isinstance(limit, dict) else limit) != 0
