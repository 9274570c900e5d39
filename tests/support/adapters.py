"""A LoRA adapter for SmolLM2-135M, of random numbers."""

import json
import random
import struct

_WIDTH, _RANK, _LAYERS = 576, 8, 30


def lora(folder, scale=0.05):
    """With a scale of 0, it changes nothing."""
    numbers, header, data = random.Random(0), {}, b""
    for layer in range(_LAYERS):
        for part, shape in (("A", [_RANK, _WIDTH]), ("B", [_WIDTH, _RANK])):
            values = struct.pack(f"<{_RANK * _WIDTH}f", *(numbers.gauss(0, scale) for _ in range(_RANK * _WIDTH)))
            name = f"base_model.model.model.layers.{layer}.self_attn.q_proj.lora_{part}.weight"
            header[name] = {"dtype": "F32", "shape": shape, "data_offsets": [len(data), len(data) + len(values)]}
            data += values
    encoded = json.dumps(header).encode()
    config = {"peft_type": "LORA", "r": _RANK, "lora_alpha": _RANK, "target_modules": ["q_proj"], "bias": "none"}
    folder.mkdir(parents=True)
    (folder / "adapter_model.safetensors").write_bytes(struct.pack("<Q", len(encoded)) + encoded + data)
    (folder / "adapter_config.json").write_text(json.dumps(config))
    return folder
