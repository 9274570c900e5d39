import pytest

from tests.support.layers import SITE, changed, having, image_of, smoke
from tests.support.stacks import expect

TARGET = "tpu"


def test_it_is_checked(real):
    checks = smoke(real(TARGET), TARGET, "--model", "smolvlm")
    assert having(checks, "pass") >= {"pins", "vllm", "decode-image", "model-chat-template", "model-processor"}
    expect(checks["tpu-backend"], "pass", "simple_compile_backend is openxla", "compilation_config.backend is openxla")
    expect(checks["tpu-compile"], "pass", "openxla")


@pytest.mark.parametrize("setting", ["simple_compile_backend", "compilation_config.backend"])
def test_inductor_on_tpu(real, setting):
    drydock = real(TARGET)
    edit = f"sed -i '/{setting}/s/openxla/inductor/' {SITE}/vllm/platforms/tpu.py; rm {SITE}/vllm/platforms/*/tpu.*.pyc"
    with changed(image_of(drydock, TARGET), edit) as broken:
        checks = smoke(drydock, broken, "--only", "tpu-backend", level="failed")
    expect(checks["tpu-backend"], "fail", f"{setting} is inductor")
