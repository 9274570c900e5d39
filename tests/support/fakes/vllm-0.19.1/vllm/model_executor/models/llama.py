from vllm.model_executor.layers import attention


class LlamaForCausalLM:
    def parameters(self):
        return []

    def named_children(self):
        return [("model", self.attention)]


def build():
    model = LlamaForCausalLM()
    model.attention = attention.build()
    return model
