from contextlib import nullcontext
from types import SimpleNamespace

DeviceConfig = ParallelConfig = SimpleNamespace
set_current_vllm_config = nullcontext


class VllmConfig(SimpleNamespace):
    cache_config = SimpleNamespace()
    compilation_config = SimpleNamespace(static_forward_context={})
