from vllm.model_executor.models import llama


def initialize_model(vllm_config):
    return llama.build()
