"""The real A100 stack without a GPU: whole, broken in one way at a time, and as someone else might have built it."""

import json
import re
import subprocess
import sys

import pytest

from drydock.probes.static import kernels
from tests.support.hub import tiny_model, write_model
from tests.support.layers import SITE, changed, having, image_of, smoke
from tests.support.stacks import expect

TARGET = "cuda-a100"


@pytest.fixture
def drydock(real):
    return real(TARGET)


@pytest.fixture
def image(drydock):
    return image_of(drydock, TARGET)


def test_it_is_checked(drydock):
    checks = smoke(drydock, TARGET, "--model", "smolvlm")
    assert not having(checks, "warn")
    assert having(checks, "pass") >= {
        *("pins", "dependencies", "flashinfer-versions", "secrets", "library-path", "extensions", "kernels"),
        *("compiler", "nvcc", "cuobjdump", "flashinfer-jit", "vllm", "decode-image", "decode-audio", "model-render"),
    }
    assert "deep-gemm" not in checks
    expect(checks["model-render"], "pass", "image (")


BREAKS = {
    "no libcudart": ("find /opt -name 'libcudart.so*' -delete", "torch", "libcudart.so"),
    "mismatched flashinfer-cubin": (
        f"sed -i 's/^Version: .*/Version: 0.6.1/' {SITE}/flashinfer_cubin-*.dist-info/METADATA",
        "flashinfer-versions",
        "flashinfer-cubin 0.6.1",
    ),
    "no nvcc": ("rm $CUDA_HOME/bin/nvcc", "nvcc", "nvcc is missing"),
    "no cuobjdump": ("rm $CUDA_HOME/bin/cuobjdump", "cuobjdump", "cuobjdump is missing"),
    "no g++": ("rm /usr/bin/*g++* /usr/lib/gcc/*/*/cc1plus", "compiler", "g++ is missing"),
    "no link stub": ("rm $CUDA_HOME/lib64/stubs/libcuda.so", "flashinfer-jit", "cannot find -lcuda"),
    "no audio extra": (f"cd {SITE}; rm -r av av[-.]* soundfile* resampy*", "decode-audio", "vllm[audio]"),
    "unwritable home": ("chmod -R go-w $HOME", "writable", "/home/vllm (HOME)"),
}


@pytest.mark.parametrize("fault", BREAKS)
def test_a_thin_layer_breaks_it(drydock, image, fault):
    shell, name, cause = BREAKS[fault]
    with changed(image, shell) as broken:
        expect(smoke(drydock, broken, "--only", name, level="failed")[name], "fail", cause)


def test_a_transformers_that_does_not_know_the_model(drydock, image, tmp_path):
    config = {"model_type": "gemma4_text", "architectures": ["Gemma4ForCausalLM"], "dtype": "bfloat16"}
    write_model(tmp_path / "model", tiny_model() | {"config.json": json.dumps(config).encode()})
    flags = "--model", tmp_path / "model", "--only", "model-config,model-architecture"
    expect(smoke(drydock, image, *flags)["model-architecture"], "pass", "Gemma4ForCausalLM")
    older = ["transformers==4.57.6", "huggingface_hub==0.36.0"]
    install = [sys.executable, "-m", "uv", "pip", "install", "--system-certs", "--no-deps", "--target"]
    subprocess.run([*install, tmp_path / "layer", *older], check=True, timeout=600)
    remove = f"cd {SITE}; rm -r transformers transformers-* huggingface_hub*"
    with changed(image, remove, f"COPY --chmod=755 . {SITE}/", context=tmp_path / "layer") as broken:
        checks = smoke(drydock, broken, *flags, level="failed")
    expect(checks["model-config"], "fail", "transformers 4.57.6 does not know the model type gemma4_text")


def test_as_pip_would_leave_it_running_as_root(drydock, image):
    """The same wheels, with none of drydock's record, toolchain, settings or entrypoint, and no audio extra."""
    strip = f"rm -r /opt/drydock /opt/cuda-toolchain /usr/local/cuda; cd {SITE}; rm -r av av[-.]* soundfile* resampy*"
    plain = "USER root", 'ENV HOME=/root USER="" CUDA_HOME=""', "ENTRYPOINT []", 'CMD ["bash"]'
    with changed(image, strip, *plain) as theirs:
        checks = smoke(drydock, theirs, "--target", TARGET)
    expect(checks["pins"], "skip", "vllm 0.19.1")
    assert having(checks, "warn") == {"any-user", "entrypoint", "nvcc", "decode-audio"}
    assert having(checks, "pass") >= {"extensions", "kernels", "compiler", "vllm"}


def test_our_reading_of_kernels_agrees_with_cuobjdump(image, tmp_path):
    def output(*words):
        command = ["podman", "run", "--rm", "--network=none", f"--entrypoint={words[0]}", image, *words[1:]]
        return subprocess.run(command, capture_output=True, check=True, timeout=600).stdout

    library = f"{SITE}/vllm/_moe_C.abi3.so"
    (tmp_path / "copy.so").write_bytes(output("cat", library))
    ours = [code for codes in kernels.modules_of(tmp_path / "copy.so") for code in codes]
    for flag, is_ptx in (("-lelf", False), ("-lptx", True)):
        theirs = re.findall(r"\.sm_(\d+[af]?)\.", output("/usr/local/cuda/bin/cuobjdump", flag, library).decode())
        assert theirs
        assert [f"{code.architecture}{code.suffix}" for code in ours if bool(code.ptx) == is_ptx] == theirs
