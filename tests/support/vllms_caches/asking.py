"""Runs in an image. For each config.json, prints it and what vLLM makes of it, as a line of JSON.

The configs are those on stdin, and the defaults of transformers' and vLLM's classes. Arguments choose among them.
"""

import itertools
import json
import sys
import tempfile
import traceback
from pathlib import Path

import torch
from transformers.models.auto import CONFIG_MAPPING, modeling_auto
from vllm.config import ModelConfig
from vllm.distributed import destroy_model_parallel
from vllm.model_executor.models import registry


def default_configs():
    tables = ("CAUSAL_LM", "IMAGE_TEXT_TO_TEXT", "SEQ_TO_SEQ_CAUSAL_LM")
    names = {}
    for table in tables:
        names |= getattr(modeling_auto, f"MODEL_FOR_{table}_MAPPING_NAMES")
    for model_type, architecture in names.items():
        if architecture in registry._TEXT_GENERATION_MODELS | registry._MULTIMODAL_MODELS:
            try:
                yield model_type, json.loads(CONFIG_MAPPING[model_type](architectures=[architecture]).to_json_string())
            except Exception:
                traceback.print_exc()


def answer(ask, config):
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "config.json").write_text(json.dumps(config))
        model = ModelConfig(folder, skip_tokenizer_init=True, dtype="bfloat16")
        destroy_model_parallel()
        found = {"max_model_len": model.max_model_len} | ask(model)
    rows = sorted(tuple(layer.values()) for layer in found["layers"])
    return found | {"layers": [[len(list(same)), *row] for row, same in itertools.groupby(rows)]}


def main(ask):
    """`ask` takes vLLM's ModelConfig, and gives at least `layers`."""
    torch.distributed.init_process_group("gloo", store=torch.distributed.HashStore(), rank=0, world_size=1)
    registry._run_in_subprocess = lambda function: function()
    for name, config in itertools.chain(json.load(sys.stdin).items(), default_configs()):
        if sys.argv[1:] and name not in sys.argv:
            continue
        try:
            print(json.dumps({"name": name, **answer(ask, config), "config": config}), flush=True)
        except Exception as error:
            print(f"Left out {name}: {error!r:.300}", file=sys.stderr)
