"""A model takes images if its config.json has `vision_config`, and audio if it has `audio_config` or transcribes."""

import json
from types import SimpleNamespace

from vllm.entrypoints.openai.api_server import model_folder
from vllm.model_executor.models import registry


class AsyncEngineArgs:
    def __init__(self, flags):
        self.flags = flags

    @classmethod
    def from_cli_args(cls, flags):
        return cls(flags)

    def create_speculative_config(self, model_config, parallel_config):
        if (method := self.flags.speculative_config["method"]) != "ngram":
            raise NotImplementedError(f"Unsupported speculative method: '{method}'")

    def create_model_config(self):
        config = json.loads((model_folder(self.flags.model) / "config.json").read_text())
        kind, task = config.get("model_type", "llama"), config.get("fake_task", "generate")
        architectures = config.get("architectures", ["LlamaForCausalLM"])
        if not kind.startswith(("llama", "qwen3", "gemma", "idefics3", "whisper")):
            raise ValueError(f"The checkpoint has model type `{kind}` but Transformers does not recognize it.")
        if architectures[0] not in registry.get_supported_archs():
            raise ValueError(f"Model architectures {architectures} are not supported for now.")
        takes = {"image": "vision_config" in config, "audio": "audio_config" in config or task == "transcription"}
        limits = self.flags.limit_mm_per_prompt
        return SimpleNamespace(
            hf_config=SimpleNamespace(model_type=kind),
            hf_text_config=SimpleNamespace(),
            architecture=architectures[0],
            registry=registry,
            dtype="bfloat16",
            max_model_len=self.flags.max_model_len or 512,
            runner_type="pooling" if task == "embed" else "generate",
            is_encoder_decoder=task == "transcription",
            is_multimodal_model=any(takes.values()),
            multimodal_config=SimpleNamespace(get_limit_per_prompt=lambda name: limits.get(name, 1)),
            skip_tokenizer_init=self.flags.skip_tokenizer_init,
            takes=[name for name in takes if takes[name]],
            chats=task == "generate",
            fault=config.get("fake_fault"),
        )
