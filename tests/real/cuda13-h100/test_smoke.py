from tests.support.layers import SITE, changed, having, image_of, smoke
from tests.support.stacks import expect

TARGET = "cuda13-h100"


def test_it_is_checked(real):
    checks = smoke(real(TARGET), TARGET, "--model", "smolvlm")
    assert having(checks, "warn") == {"kernels"}
    assert having(checks, "pass") >= {"extensions", "cuobjdump", "flashinfer-jit", "decode-audio", "model-render"}
    expect(checks["flashinfer-modules"], "pass", "sampling")
    expect(checks["deep-gemm"], "pass", "vllm.third_party.deep_gemm")
    expect(checks["kernels"], "warn", "_vllm_fa2_C has only PTX for sm_90", "CUDA 13.0")


def test_a_deep_gemm_that_cannot_import(real):
    drydock = real(TARGET)
    with changed(image_of(drydock, TARGET), f"rm {SITE}/vllm/third_party/deep_gemm/_C*.so") as broken:
        checks = smoke(drydock, broken, "--only", "deep-gemm", level="failed")
    expect(checks["deep-gemm"], "fail", "`import vllm.third_party.deep_gemm` fails", "_C")
