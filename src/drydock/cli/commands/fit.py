from __future__ import annotations

from typing import TYPE_CHECKING, Any

from drydock.cli.command import Outcome, command
from drydock.errors import CheckError

if TYPE_CHECKING:
    from drydock.project.workspace import Workspace


@command(
    "inspect",
    uses_cache=False,
    model="A recipe, a Hub id, a folder or a config.json. A recipe's flags are the defaults for those below.",
    gpu="A device such as h100-80gb. Default: the target's.",
    tp="Tensor-parallel size.",
    pp="Pipeline-parallel size.",
    max_model_len="Tokens of context, such as 8192, 32K or auto. Default: the model's own limit.",
    gpu_memory_utilization="The share of each GPU that vLLM may use. Default: vLLM's.",
    dtype="auto, bfloat16, float16 or float32.",
    kv_cache_dtype="auto or fp8.",
    quantization="fp8 or bitsandbytes, to quantise plain weights as they load.",
    max_num_seqs="Sequences in one step.",
    max_num_batched_tokens="Tokens in one step.",
    enforce_eager="Use no CUDA graphs.",
    target="Take vLLM's version and the device from this target.",
    vllm="vLLM's version. Default: the target's, else the release that leaves least room.",
    memory_gib="The device's memory, for a card that is not listed: name its nearest relative with --gpu.",
)
def fit(
    ws: Workspace,
    model: str = "",
    gpu: str = "",
    tp: str = "",
    pp: str = "",
    max_model_len: str = "",
    gpu_memory_utilization: str = "",
    dtype: str = "",
    kv_cache_dtype: str = "",
    quantization: str = "",
    max_num_seqs: str = "",
    max_num_batched_tokens: str = "",
    enforce_eager: bool = False,
    target: str = "",
    vllm: str = "",
    memory_gib: str = "",
) -> Outcome:
    """Predict each GPU's weights, KV cache and longest context, without downloading the weights.

    Exits 1 if the model would not start, and suggests flags with which it would.

        drydock fit --model Qwen/Qwen3-32B --gpu h100-80gb --max-model-len 16000
        drydock fit --model gemma-4-31b --target cuda-a100
    """
    from drydock.advice.fit import request

    flags = {
        "tensor-parallel-size": tp,
        "pipeline-parallel-size": pp,
        "max-model-len": max_model_len,
        "gpu-memory-utilization": gpu_memory_utilization,
        "dtype": dtype,
        "kv-cache-dtype": kv_cache_dtype,
        "quantization": quantization,
        "max-num-seqs": max_num_seqs,
        "max-num-batched-tokens": max_num_batched_tokens,
        "enforce-eager": enforce_eager,
    }
    given: dict[str, Any] = {name: value for name, value in flags.items() if value}
    result = request.fit(ws, model, given, gpu=gpu, memory_gib=memory_gib, target=target, vllm=vllm)
    figures = result.figures()
    return Outcome(figures, _report(figures), 0 if result.fits else CheckError.exit_code)


def _report(figures: dict[str, Any]) -> list[object]:
    from drydock.cli.terminal import table

    verdict = {True: "Fits", False: "Does not fit", None: "May fit"}[figures["fits"]]
    if figures["fits"] is None and figures["problems"]:
        verdict = "May not fit"
    most, least = ("at most ", "at least ") if figures["not_understood"] else ("", "")
    cost = "" if most else f", at {figures['kv_bytes_per_token']:,} bytes a token"
    rows = [
        (f"budget ({figures['gpu_memory_utilization']:g} of its memory)", figures["budget_gib"]),
        (f"weights (served as {figures['dtype']})", figures["weights_gib"]),
        ("activations", figures["activations_gib"]),
        ("outside torch", figures["outside_torch_gib"]),
        ("KV cache", figures["kv_cache_gib"]),
    ]
    nodes = f" in {figures['nodes']} nodes," if figures["nodes"] > 1 else ""
    lines: list[object] = [
        f"{verdict} on {figures['gpus']} x {figures['gpu']}{nodes} with a context of {figures['context']:,} tokens.",
        "",
        table(("each GPU", "   GiB"), [(label, "     ?" if size is None else f"{size:6.2f}") for label, size in rows]),
        "",
        f"One request needs {most}{figures['kv_gib_per_request']:.2f} GiB of KV cache{cost}."
        if figures["max_model_len"] is None
        else f"Longest context: {least}{figures['max_model_len']:,} tokens{cost}.",
    ]
    if figures["fits"] and figures["concurrent_requests"]:
        lines.append(
            f"Requests of {figures['context']:,} tokens held at once: {least}{figures['concurrent_requests']:,}"
        )
    for title, key in (
        ("Problems:", "problems"),
        ("Any one of these would work:", "suggestions"),
        ("Note:", "unknowns"),
    ):
        lines += ["", title, *(f"  {item}" for item in figures[key])] if figures[key] else []
    return lines
