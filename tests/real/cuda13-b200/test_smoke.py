from tests.support.layers import having, smoke
from tests.support.stacks import expect

TARGET = "cuda13-b200"


def test_it_is_checked(real):
    checks = smoke(real(TARGET), TARGET, "--model", "smolvlm")
    assert having(checks, "warn") == {"kernels"}
    assert having(checks, "pass") >= {"extensions", "flashinfer-jit", "flashinfer-modules", "deep-gemm", "model-build"}
    expect(checks["kernels"], "warn", "_vllm_fa2_C has only PTX for sm_100", "CUDA 13.2")
