"""Checkpoints with headers and no weights.

No file here is a copy of a real one. Each config holds the published dimensions of its model, and the tensors are
rebuilt from those by the architecture's naming rules. `PARAMETERS` holds the result to the published totals.
"""

import json
import struct
from math import prod

BYTES = {"F32": 4, "I32": 4, "BF16": 2, "F16": 2, "F8_E4M3": 1, "U8": 1}
_LLAMA3_ROPE = {"rope_type": "llama3", "factor": 8.0, "original_max_position_embeddings": 8192}


def dense(model_type, layers, hidden, inner, heads, kv_heads, vocabulary, positions, **more):
    return {
        "model_type": model_type,
        "num_hidden_layers": layers,
        "hidden_size": hidden,
        "intermediate_size": inner,
        "num_attention_heads": heads,
        "num_key_value_heads": kv_heads,
        "vocab_size": vocabulary,
        "max_position_embeddings": positions,
        "rope_theta": 500000.0,
        "torch_dtype": "bfloat16",
    } | more


LLAMA_8B = dense("llama", 32, 4096, 14336, 32, 8, 128256, 131072, rope_scaling=_LLAMA3_ROPE)
LLAMA_70B = dense("llama", 80, 8192, 28672, 64, 8, 128256, 131072, rope_scaling=_LLAMA3_ROPE)
LLAMA_70B_FP8 = LLAMA_70B | {"quantization_config": {"quant_method": "compressed-tensors"}}
QWEN25_7B = dense("qwen2", 28, 3584, 18944, 28, 4, 152064, 32768, sliding_window=131072, use_sliding_window=False)
QWEN3_14B = dense("qwen3", 40, 5120, 17408, 40, 8, 151936, 40960, head_dim=128)
QWEN3_32B = dense("qwen3", 64, 5120, 25600, 64, 8, 151936, 40960, head_dim=128)
GPT_OSS_20B = dense("gpt_oss", 24, 2880, 2880, 64, 8, 201088, 131072, head_dim=64) | {
    "num_local_experts": 32,
    "num_experts_per_tok": 4,
    "sliding_window": 128,
    "layer_types": ["sliding_attention", "full_attention"] * 12,
    "rope_scaling": {"rope_type": "yarn", "factor": 32.0, "original_max_position_embeddings": 4096},
    "quantization_config": {"quant_method": "mxfp4"},
}
DEEPSEEK_V2_LITE = dense("deepseek_v2", 27, 2048, 10944, 16, 16, 102400, 163840) | {
    "kv_lora_rank": 512,
    "qk_rope_head_dim": 64,
    "qk_nope_head_dim": 128,
    "v_head_dim": 128,
    "n_routed_experts": 64,
    "n_shared_experts": 2,
    "num_experts_per_tok": 6,
    "moe_intermediate_size": 1408,
}
GEMMA3_27B = {
    "model_type": "gemma3",
    "torch_dtype": "bfloat16",
    "tie_word_embeddings": True,
    "vision_config": {"num_hidden_layers": 27, "hidden_size": 1152, "intermediate_size": 4304},
    "text_config": dense("gemma3_text", 62, 5376, 21504, 32, 16, 262208, 131072, head_dim=128)
    | {"sliding_window": 1024, "rope_scaling": {"rope_type": "linear", "factor": 8.0}},
}
GEMMA4_31B = {
    "model_type": "gemma4",
    "dtype": "bfloat16",
    "tie_word_embeddings": True,
    "audio_config": None,
    "vision_config": {"num_hidden_layers": 27, "hidden_size": 1152, "intermediate_size": 4304},
    "text_config": dense("gemma4_text", 60, 5376, 21504, 32, 16, 262144, 262144, head_dim=256)
    | {
        "layer_types": (["sliding_attention"] * 5 + ["full_attention"]) * 10,
        "sliding_window": 1024,
        "num_global_key_value_heads": 4,
        "global_head_dim": 512,
        "attention_k_eq_v": True,
        "rope_parameters": {
            "full_attention": {"rope_type": "proportional"},
            "sliding_attention": {"rope_type": "default"},
        },
    },
}
PARAMETERS = [
    (LLAMA_8B, 8.03e9),
    (LLAMA_70B, 70.6e9),
    (QWEN3_32B, 32.8e9),
    (DEEPSEEK_V2_LITE, 15.7e9),
    (GEMMA3_27B, 27.4e9),
    (GEMMA4_31B, 31.3e9),
]


def tensors(config):
    """{name: (dtype, shape)}"""
    text = config.get("text_config", config)
    hidden, vocabulary = text["hidden_size"], text["vocab_size"]
    prefix = "model.language_model" if "text_config" in config else "model"
    found = {f"{prefix}.embed_tokens.weight": ("BF16", [vocabulary, hidden])}
    if not config.get("tie_word_embeddings"):
        found["lm_head.weight"] = ("BF16", [vocabulary, hidden])
    method = config.get("quantization_config", {}).get("quant_method")
    for index in range(text["num_hidden_layers"]):
        layer = f"{prefix}.layers.{index}"
        found |= {f"{layer}.{name}_layernorm.weight": ("BF16", [hidden]) for name in ("input", "post_attention")}
        for name, shape in (_attention(text, index) | _mlp(text, index)).items():
            found |= _stored(f"{layer}.{name}", shape, method)
    vision = config.get("vision_config") or {}
    for index in range(vision.get("num_hidden_layers", 0)):
        width = vision["hidden_size"]
        shapes = {f"self_attn.{name}_proj": [width, width] for name in "qkvo"} | _gated(
            "mlp", width, vision["intermediate_size"]
        )
        if config["model_type"] == "gemma3":  # SigLIP's MLP has no gate
            del shapes["mlp.gate_proj"]
        found |= {f"model.vision_tower.encoder.layers.{index}.{n}.weight": ("BF16", s) for n, s in shapes.items()}
    return found


def write_checkpoint(folder, config, table=None, *, shards=1, sparse=False):
    """With `sparse`, each file has its whole length, as a hole."""
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "config.json").write_text(json.dumps(config))
    entries, weight_map = list((table or tensors(config)).items()), {}
    for shard in range(shards):
        name = f"model-{shard + 1:05d}-of-{shards:05d}.safetensors" if shards > 1 else "model.safetensors"
        header, end = {}, 0
        for tensor, (dtype, shape) in entries[shard::shards]:
            start, end = end, end + prod(shape) * BYTES[dtype]
            header[tensor] = {"dtype": dtype, "shape": shape, "data_offsets": [start, end]}
            weight_map[tensor] = name
        text = json.dumps(header).encode()
        with (folder / name).open("wb") as file:
            file.write(struct.pack("<Q", len(text)) + text)
            if sparse:
                file.truncate(file.tell() + end)
    if shards > 1:
        (folder / "model.safetensors.index.json").write_text(json.dumps({"weight_map": weight_map}))
    return folder


def _attention(text, index):
    hidden, heads, kv_heads = text["hidden_size"], text["num_attention_heads"], text["num_key_value_heads"]
    if rank := text.get("kv_lora_rank"):
        rope, plain, value = text["qk_rope_head_dim"], text["qk_nope_head_dim"], text["v_head_dim"]
        return {
            "self_attn.q_proj": [heads * (rope + plain), hidden],
            "self_attn.kv_a_proj_with_mqa": [rank + rope, hidden],
            "self_attn.kv_b_proj": [heads * (plain + value), rank],
            "self_attn.o_proj": [hidden, heads * value],
        }
    size, projections = text.get("head_dim", hidden // heads), "kv"
    if text.get("attention_k_eq_v") and text["layer_types"][index] == "full_attention":
        size, kv_heads, projections = text["global_head_dim"], text["num_global_key_value_heads"], "k"
    shapes = {"self_attn.q_proj": [heads * size, hidden], "self_attn.o_proj": [hidden, heads * size]}
    return shapes | {f"self_attn.{name}_proj": [kv_heads * size, hidden] for name in projections}


def _mlp(text, index):
    hidden, inner = text["hidden_size"], text["intermediate_size"]
    if experts := text.get("num_local_experts"):
        stacked = {"gate_up_proj": [experts, 2 * inner, hidden], "down_proj": [experts, hidden, inner]}
        return {"mlp.router": [experts, hidden]} | {f"mlp.experts.{name}": shape for name, shape in stacked.items()}
    if index and (experts := text.get("n_routed_experts")):
        inner = text["moe_intermediate_size"]
        shapes = {"mlp.gate": [experts, hidden]} | _gated(
            "mlp.shared_experts", hidden, inner * text["n_shared_experts"]
        )
        for expert in range(experts):
            shapes |= _gated(f"mlp.experts.{expert}", hidden, inner)
        return shapes
    return _gated("mlp", hidden, inner)


def _gated(name, hidden, inner):
    return {
        f"{name}.gate_proj": [inner, hidden],
        f"{name}.up_proj": [inner, hidden],
        f"{name}.down_proj": [hidden, inner],
    }


def _stored(name, shape, method):
    *outer, columns = shape
    if method == "mxfp4" and ".experts." in name:
        return {
            f"{name}_blocks": ("U8", [*outer, columns // 32, 16]),
            f"{name}_scales": ("U8", [*outer, columns // 32]),
            f"{name}_bias": ("BF16", outer),
        }
    if method == "compressed-tensors":
        return {f"{name}.weight": ("F8_E4M3", shape), f"{name}.weight_scale": ("BF16", [*outer, 1])}
    if method == "awq":
        return {
            f"{name}.qweight": ("I32", [columns, outer[0] // 8]),
            f"{name}.scales": ("F16", [columns // 128, *outer]),
        }
    return {f"{name}.weight": ("BF16", shape)}
