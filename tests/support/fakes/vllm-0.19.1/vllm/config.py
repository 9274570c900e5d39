from contextlib import nullcontext
from types import SimpleNamespace

VllmConfig = DeviceConfig = SimpleNamespace
set_current_vllm_config = nullcontext
