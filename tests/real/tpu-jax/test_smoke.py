from tests.support.layers import having, smoke
from tests.support.stacks import expect

TARGET = "tpu-jax"


def test_it_is_checked(real):
    checks = smoke(real(TARGET), TARGET, "--model", "smolvlm")
    assert having(checks, "pass") >= {"pins", "vllm", "decode-image", "model-processor", "model-render"}
    expect(checks["tpu-backend"], "pass", "simple_compile_backend is eager", "compilation_config.backend is eager")
    expect(checks["tpu-compile"], "pass", "jax.jit")
