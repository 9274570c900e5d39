"""A small model of Gemma 3n's architecture, without weights. The real one is gated."""

import json
import string

_MEDIA = {
    "image_token": "<image_soft_token>",
    "boi_token": "<start_of_image>",
    "eoi_token": "<end_of_image>",
    "audio_token": "<audio_soft_token>",
    "boa_token": "<start_of_audio>",
    "eoa_token": "<end_of_audio>",
}
_CONTROL = {"pad_token": "<pad>", "eos_token": "<eos>", "bos_token": "<bos>", "unk_token": "<unk>"}
_SPECIAL = [*_CONTROL.values(), *_MEDIA.values()]
# vLLM looks up runs of line breaks as single tokens.
_IDS = {token: n for n, token in enumerate([*_SPECIAL, *string.printable, "\n\n", "\n\n\n", "\n\n\n\n"])}

_CONFIG = {
    "architectures": ["Gemma3nForConditionalGeneration"],
    "model_type": "gemma3n",
    "torch_dtype": "bfloat16",
    **{f"{name}_id": _IDS[token] for name, token in _MEDIA.items()},
    "text_config": {
        "model_type": "gemma3n_text",
        "vocab_size": 512,
        "vocab_size_per_layer_input": 256,
        "hidden_size": 64,
        "hidden_size_per_layer_input": 16,
        "intermediate_size": [128, 128],
        "num_hidden_layers": 2,
        "num_attention_heads": 2,
        "num_key_value_heads": 1,
        "head_dim": 64,
        "num_kv_shared_layers": 0,
        "layer_types": ["sliding_attention", "full_attention"],
        "activation_sparsity_pattern": [0.0, 0.0],
        "max_position_embeddings": 2048,
    },
    "vision_config": {"model_type": "gemma3n_vision", "architecture": "mobilenetv5_300m_enc", "vocab_offset": 256},
    "audio_config": {
        "model_type": "gemma3n_audio",
        "hidden_size": 64,
        "conf_num_hidden_layers": 1,
        "vocab_offset": 384,
    },
}
_TEMPLATE = (
    "{% set content = messages[0]['content'] %}{% if content is string %}{{ content }}{% else %}"
    "{% for part in messages[0]['content'] %}"
    "{{ {'image': image_token, 'audio': audio_token}.get(part['type']) or part['text'] }}{% endfor %}{% endif %}"
)


def write_gemma3n(folder):
    flags = dict.fromkeys(("single_word", "lstrip", "rstrip", "normalized"), False) | {"special": True}
    files = {
        "config.json": _CONFIG,
        "tokenizer.json": {
            "version": "1.0",
            "added_tokens": [{"id": _IDS[token], "content": token} | flags for token in _SPECIAL],
            "model": {"type": "BPE", "vocab": _IDS, "merges": [], "unk_token": "<unk>"},
            "decoder": {"type": "Fuse"},
        },
        "tokenizer_config.json": {
            "tokenizer_class": "PreTrainedTokenizerFast",
            "extra_special_tokens": _MEDIA,
            **_CONTROL,
            **_MEDIA,
        },
        "preprocessor_config.json": {
            "processor_class": "Gemma3nProcessor",
            "image_processor_type": "SiglipImageProcessor",
            "feature_extractor_type": "Gemma3nAudioFeatureExtractor",
            "size": {"height": 768, "width": 768},
        },
    }
    folder.mkdir(parents=True, exist_ok=True)
    for name, content in files.items():
        (folder / name).write_text(json.dumps(content))
    (folder / "chat_template.jinja").write_text(_TEMPLATE)
    return folder
