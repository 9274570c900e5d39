"""Changes vLLM as a bug or an upgrade might. An image imports this through a .pth file, and CHANGE names one."""

import importlib.machinery
import os
import sys


def _position_encoding(module):
    sound = module.RotaryEmbeddingBase._compute_inv_freq
    module.RotaryEmbeddingBase._compute_inv_freq = lambda self, base: sound(self, 0.3 * base)


def _tensor(module):
    """Half of one matrix is lost, as when a shard is loaded to the wrong place."""
    sound = module.LlamaForCausalLM.load_weights

    def load_weights(self, weights):
        loaded = sound(self, weights)
        self.model.layers[15].mlp.down_proj.weight.data[:, 768:] = 0
        return loaded

    module.LlamaForCausalLM.load_weights = load_weights


def _template(module):
    sound = module._compile_jinja_template
    module._compile_jinja_template = lambda text: sound(text.replace("<|im_start|>system", "system"))


def _slowdown(module):
    """The same numbers, from a kernel that takes longer on a batch of two."""
    sound = module.LlamaMLP.forward
    module.LlamaMLP.forward = lambda self, x: [sound(self, x) for _ in range(12 if len(x) == 2 else 1)][-1]


def _bfloat16(module):
    module._get_and_verify_dtype = lambda *_, **__: module.torch.bfloat16


CHANGES = {
    "position-encoding": ("vllm.model_executor.layers.rotary_embedding.base", _position_encoding),
    "tensor": ("vllm.model_executor.models.llama", _tensor),
    "template": ("transformers.utils.chat_template_utils", _template),
    "slowdown": ("vllm.model_executor.models.llama", _slowdown),
    "bfloat16": ("vllm.config.model", _bfloat16),
}


class _Finder:
    @staticmethod
    def find_spec(name, path=None, target=None):
        wanted, change = CHANGES[os.environ["CHANGE"]]
        if name != wanted:
            return None
        spec = importlib.machinery.PathFinder.find_spec(name, path)
        execute = spec.loader.exec_module
        spec.loader.exec_module = lambda module: (execute(module), change(module))
        return spec


if "CHANGE" in os.environ:
    sys.meta_path.insert(0, _Finder)
