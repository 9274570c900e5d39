"""Each check that runs inside an image, on a stack where it passes and on one where it must not."""

import shutil

import pytest
from hypothesis import given
from hypothesis import strategies as st

from drydock.probes.shared import elf, ptx
from drydock.probes.shared.fatbin import read as read_fatbins
from tests.support.flashinfer import FLASHINFER
from tests.support.stacks import Stack, expect, fatbin

A100, H100 = {"family": "cuda", "architectures": ["8.0"]}, {"family": "cuda", "architectures": ["9.0"]}
ROCM = {"family": "rocm", "architectures": ["gfx942"]}


@pytest.fixture
def stack(ws, tmp_path):
    return Stack(ws, tmp_path / "stack")


def test_checks_that_do_not_apply_are_left_out(stack):
    checks = stack.probe("static", entrypoint=["sh"]).checks
    assert [check.name for check in checks] == [
        *("user", "writable", "entrypoint", "torch", "vllm", "decode-image", "decode-audio", "plugins")
    ]
    assert {check.status for check in checks} == {"pass"}


def with_plugin(stack, group, code):
    stack.write("acme-1.dist-info/METADATA", "Name: acme\nVersion: 1\n")
    stack.write("acme-1.dist-info/entry_points.txt", f"[{group}]\nrouter = acme:register\n")
    stack.write("acme.py", code)


@pytest.mark.parametrize("group", ["general_plugins", "platform_plugins", "io_processor_plugins", "logits_processors"])
@pytest.mark.slow
def test_a_plugin_must_import(stack, group):
    with_plugin(stack, f"vllm.{group}", "import absent")
    expect(stack.check("plugins"), "fail", f"router (vllm.{group}, from acme)", "'absent'")
    stack.write("acme.py", "register = print")
    expect(stack.check("plugins"), "pass", "loaded router")


@pytest.mark.parametrize(
    ("group", "options", "status"),
    [
        ("vllm.general_plugins", {"ours": False}, "warn"),
        ("vllm.general_plugins", {"env": {"VLLM_PLUGINS": "other"}}, "pass"),
        ("vllm.logits_processors", {"env": {"VLLM_PLUGINS": ""}}, "fail"),
        ("vllm.endpoint_plugins", {}, "pass"),
        ("vllm.endpoint_plugins", {"env": {"VLLM_PLUGINS": "other,router"}}, "fail"),
        ("console_scripts", {}, "pass"),
    ],
)
@pytest.mark.slow
def test_only_the_plugins_that_vllm_would_load_count(stack, group, options, status):
    with_plugin(stack, group, "")
    expect(stack.check("plugins", **options), status)


@pytest.mark.parametrize(
    ("switch", "known", "loaded"),
    [("1", True, "True True"), (" True", True, "True True"), ("0", True, "False False"), ("1", False, "False False")],
)
@pytest.mark.slow
def test_the_device_probe_takes_the_compatibility_driver_when_vllm_would(stack, switch, known, loaded):
    stack.write("vllm/env_override.py", "# VLLM_ENABLE_CUDA_COMPATIBILITY" * known)
    folder = stack.library("compat/libcuda.so.1").parent
    seen = f"{str(folder)!r} in open('/proc/self/maps').read(), 'compat' in os.environ.get('LD_LIBRARY_PATH', '')"
    stack.write("torch/__init__.py", f"import os\nraise RuntimeError('%s %s' % ({seen}))")
    env = {"VLLM_ENABLE_CUDA_COMPATIBILITY": switch, "VLLM_CUDA_COMPATIBILITY_PATH": folder}
    (check,) = stack.probe("devices", "devices", family="cuda", count=1, env=env).checks
    assert check.detail == f"RuntimeError: {loaded}"


EXCLUSIVE_GPU = """
import fcntl, os, types
_to, _held = Tensor.to, []
def _take(*_):
    if not _held:
        _held.append(open(os.environ["TMPDIR"] + "/gpu", "w"))
        fcntl.flock(_held[0], fcntl.LOCK_EX | fcntl.LOCK_NB)
Tensor.to = lambda self, where: (where == "cuda:0" and _take()) or _to(self, where)
class _Sum:
    __eq__ = all = lambda self, *_: self
full = lambda *_, **__: _Sum()
cuda = types.SimpleNamespace(set_device=_take, get_device_capability=lambda _: (8, 0))
distributed = types.SimpleNamespace(init_process_group=lambda *_, **__: 0, all_reduce=id, destroy_process_group=int)
"""


def test_the_matmul_lets_go_of_a_gpu_that_takes_one_process(stack):
    stack.write("torch/__init__.py", (stack.site / "torch/__init__.py").read_text() + EXCLUSIVE_GPU)
    checks = stack.probe("devices", "matmul", "all-reduce", family="cuda", count=1).checks
    assert [(check.name, check.status) for check in checks] == [("matmul", "pass"), ("all-reduce", "pass")], checks


def test_the_ptx_of_an_image_is_discovered(stack):
    stack.write("torch/version.py", "cuda = '12.8'")
    stack.library("vllm/_C.abi3.so", section=(".nv_fatbin", fatbin("sm_80", "sm_90a") + fatbin("sm_80", "compute_80")))
    assert stack.probe("discover", inputs="/absent").found.installation["ptx"] == {"sm_80 compute_80": "12.9"}


def test_a_cache_that_cannot_be_made(stack):
    expect(stack.check("writable", env={"TRITON_CACHE_DIR": "/proc/triton"}), "fail", "/proc/triton (TRITON_CACHE_DIR)")


def test_an_entrypoint_that_cannot_start(stack):
    expect(stack.check("entrypoint", entrypoint=["/no/such"]), "fail", "/no/such is missing")
    script = stack.write("start", "#!/bin/sh\r\nexec vllm\r\n")
    expect(stack.check("entrypoint", entrypoint=[str(script)]), "fail", r"'/bin/sh\r'")


@pytest.mark.slow
def test_torch_must_be_built_for_the_accelerator(stack):
    expect(stack.check("torch", **A100), "fail", "built for the CPU")
    stack.write("torch/version.py", "cuda, hip = '12.8', None")
    expect(stack.check("torch", **A100), "pass", "CUDA 12.8")
    expect(stack.check("torch", **ROCM), "fail", "built for CUDA 12.8")
    stack.write("torchvision/__init__.py", "raise RuntimeError('operator torchvision::nms does not exist')")
    expect(stack.check("torch", **A100), "fail", "torchvision::nms", "another torch")


@pytest.mark.slow
def test_extensions_load_with_a_stub_for_the_driver(stack, tmp_path):
    expect(stack.check("extensions", **A100), "fail", "no _C extension")
    driver = stack.library("../elsewhere/libcuda.so", "void cuLaunchKernel() {}", "-Wl,-soname,libcuda.so.1")
    stack.library("vllm/_C.abi3.so", "void cuLaunchKernel(); void f() { cuLaunchKernel(); }", driver)
    gone = stack.library("../elsewhere/libucp.so", "void ucp() {}", "-Wl,-soname,libucp.so.0")
    stack.library("plugin/transport.so", "void ucp(); void f() { ucp(); }", gone)
    stack.library("vllm/_C.cpython-27-x86_64-linux-gnu.so", "void ucp(); void f() { ucp(); }", gone)
    expect(stack.check("extensions", **A100), "pass", "1 of")


def test_an_extension_without_its_library_or_symbol(stack):
    runtime = stack.library("../elsewhere/libcudart.so", "void cudaFree() {}", "-Wl,-soname,libcudart.so.99")
    stack.library("vllm/_C.abi3.so", "void cudaFree(); void f() { cudaFree(); }", runtime)
    stack.library("vllm/_moe_C.abi3.so", "void c10_check(); void f() { c10_check(); }")
    stack.library("vllm/_x.abi3.so", "#include <stdlib.h>\n__attribute__((constructor)) void f() { abort(); }")
    words = "_C.abi3.so: libcudart.so.99: cannot open", "undefined symbol: c10_check", "_x.abi3.so: crashes"
    expect(stack.check("extensions", **A100), "fail", *words)


@pytest.mark.slow
def test_a_driver_or_a_second_cublas_on_the_library_path(stack):
    stub = stack.library("../cuda/stubs/libcuda.so.1").parent
    expect(stack.check("library-path", **A100, ours=False, env={"LD_LIBRARY_PATH": stub}), "fail", "stubs/libcuda")
    own, second = (stack.write(f"{at}/libcublas.so.12", "").parent for at in ("nvidia/cublas/lib", "../cuda/lib"))
    expect(stack.check("library-path", **A100, env={"LD_LIBRARY_PATH": second}), "fail", "cuda/lib/libcublas.so.12")
    assert "cuBLAS that torch" not in stack.check("library-path", **A100, env={"LD_LIBRARY_PATH": own}).detail


@pytest.mark.slow
def test_kernels_cover_the_architectures(stack):
    expect(stack.check("kernels", **A100), "fail", "no library")
    both = ".nv_fatbin", fatbin("sm_80") + bytes(8) + fatbin("sm_90a")
    stack.library("torch/lib/libtorch_cuda.so", section=both)
    stack.library("vllm/_C.abi3.so", section=both)
    stack.library("vllm/vllm_flash_attn/_vllm_fa2_C.abi3.so", section=(".nv_fatbin", fatbin("sm_80", "compute_80")))
    stack.library("vllm/vllm_flash_attn/_vllm_fa3_C.abi3.so", section=(".nv_fatbin", fatbin("sm_90a")))
    expect(stack.check("kernels", **A100), "pass")
    expect(stack.check("kernels", **H100), "warn", "_vllm_fa2_C has only PTX for sm_90", "CUDA 12.9")
    expect(stack.check("kernels", family="cuda", architectures=["12.0"]), "fail", "_C has no code for sm_120")
    expect(stack.check("kernels", family="cuda"), "warn", "_C: sm_80 sm_90a", "--target")


@pytest.mark.parametrize(
    ("entry", "devices"),
    [("sm_80", [80, 86]), ("sm_86", [86]), ("compute_86", [86, 90, 100, 103, 120]), ("compute_90a", [90])]
    + [(f"{kind}_100f", [100, 103]) for kind in ("sm", "compute")],
)
def test_where_code_runs(entry, devices):
    (((_, _, code),),) = (found.entries for found in read_fatbins(fatbin(entry), 0, 1000))
    assert [device for device in (75, 80, 86, 90, 100, 103, 120) if code.runs_on(device)] == devices


def test_the_driver_that_ptx_needs():
    found = [ptx.cuda_for(version) for version in [(7, 8), (8, 4), (8, 7), (8, 8), (9, 0)]]
    assert found == ["11.8", "12.4", "12.8", "12.9", "13.0"]


@given(st.binary(max_size=200), st.integers(0, 88))
def test_a_damaged_fat_binary_hides_nothing_before_it(noise, cut):
    content = fatbin("sm_80") + fatbin("sm_90")[:cut] + noise
    assert str(next(read_fatbins(content, 0, 10**6)).entries[0].code) == "sm_80"
    assert len(list(read_fatbins(content, 0, 10**6))) <= len(content) // 16


def test_a_truncated_library_has_no_sections(stack):
    path = stack.library("whole.so", "int puts(const char*); void f() { puts(0); }")
    with elf.opened(path) as library:
        assert ("puts" in library.undefined(), library.needed()) == (True, ["libc.so.6"])
    content = path.read_bytes()
    for size in (0, 7, 64, len(content) - 1):
        path.write_bytes(content[:size])
        with elf.opened(path) as library:
            assert library.needed() == []


def test_rocm_kernels(stack):
    stack.write("torch/__init__.py", "class _C:\n    _cuda_getArchFlags = lambda: 'gfx90a gfx942'")
    stack.library("vllm/_C.abi3.so", section=(".hip_fatbin", b"hipv4-amdgcn-amd-amdhsa--gfx942\0"))
    expect(stack.check("kernels", **ROCM), "pass", "_C: gfx942")
    expect(stack.check("kernels", family="rocm", architectures=["gfx90a"]), "fail", "_C has no code for gfx90a")
    expect(stack.check("kernels", family="rocm", architectures=["gfx1103"]), "fail", "torch has no code for gfx1103")


def test_the_compilers(stack):
    expect(stack.check("compiler", **A100, ours=False, env={"PATH": "/none"}), "fail", "gcc is missing")
    broken = stack.write("cc", "#!/bin/sh\necho 'fatal error: Python.h: No such file' >&2; exit 1")
    expect(stack.check("compiler", **A100, env={"CC": broken}), "fail", "Python.h: No such file")
    expect(stack.check("compiler", **A100, env={"CXX": "/no/g++"}), "fail", "g++ is missing")


@pytest.mark.slow
def test_missing_cuda_tools_fail_unless_vllm_can_do_without(stack):
    env = {"CUDA_HOME": stack.site / "cuda"}
    stack.write("flashinfer/__init__.py", "")
    stack.write("vllm/envs.py", "VLLM_USE_FLASHINFER_SAMPLER = None")
    expect(stack.check("nvcc", **A100, env=env), "fail", "cuda/bin/nvcc is missing")
    expect(stack.check("nvcc", **A100, env=env, ours=False), "warn", "nvcc is missing")
    expect(stack.check("flashinfer-jit", **A100, env=env, ours=False), "skip")
    stack.write("vllm/envs.py", "VLLM_USE_FLASHINFER_SAMPLER = True")
    expect(stack.check("nvcc", **A100, env=env, ours=False), "fail", "nvcc is missing")
    stack.write("cuda/bin/nvcc", "#!/bin/sh\n")
    expect(stack.check("cuobjdump", **A100, env=env), "fail", "cuobjdump is missing")
    stack.write("cuda/bin/cuobjdump", "#!/bin/sh\n")
    expect(stack.check("cuobjdump", **A100, env=env), "fail", "does not list")


def test_a_failed_jit_build_is_quoted_without_ninjas_noise(stack):
    said = "Ninja build failed\n" + "nvcc -Werror " * 99 + "\n/usr/bin/ld: cannot find -lcuda: No such file\n"
    stack.write("flashinfer/__init__.py", "")
    source = f"class gen_page_module:\n  name = 'page'\n  def build_and_load(self): raise RuntimeError({said!r})"
    stack.write("flashinfer/page.py", source)
    check = stack.check("flashinfer-jit", **H100)
    expect(check, "fail", "cannot find -lcuda", "lib64/stubs")
    assert "Werror" not in check.detail


def test_modules_that_were_compiled_ahead(stack):
    wanted = H100 | {"flashinfer_modules": ["sampling"]}
    for name, source in FLASHINFER.items():
        stack.write(name, source)
    expect(stack.check("flashinfer-modules", **wanted), "warn", "does not find its module sampling")
    stack.write("flashinfer/data/aot/sampling/sampling.so", "cut short")
    expect(stack.check("flashinfer-modules", **wanted), "fail", "sampling.so does not load")
    stack.library("flashinfer/data/aot/sampling/sampling.so")
    expect(stack.check("flashinfer-modules", **wanted), "pass", "sampling")


@pytest.mark.slow
def test_deep_gemm(stack):
    bundled = H100 | {"deep_gemm": "bundled"}
    expect(stack.check("deep-gemm", **bundled), "fail", "neither vLLM nor the image")
    stack.write("vllm/third_party/deep_gemm/__init__.py", "__version__ = '2.8.0'\ndef fp8_gemm_nt(): ...")
    expect(stack.check("deep-gemm", **bundled), "pass", "vllm.third_party.deep_gemm 2.8.0")
    expect(stack.check("deep-gemm", **bundled, env={"VLLM_USE_DEEP_GEMM": "0"}), "warn", "turns it off")
    assert not stack.probe("static", "deep-gemm", **H100).checks
    stack.write("deep_gemm/__init__.py", "assert None is not None, 'no CUDA home'")
    expect(stack.check("deep-gemm", **bundled), "fail", "`import deep_gemm`", "no CUDA home")
    expect(stack.check("deep-gemm", **H100, ours=False, deep_gemm=None), "warn", "no CUDA home")


DEEP_GEMM_WRAPPER = """
import importlib.util
_gemm_impl = _masked_impl = None
def has_deep_gemm():
    return importlib.util.find_spec("deep_gemm") is not None
def _lazy_init():
    global _gemm_impl, _masked_impl
    import deep_gemm
    _gemm_impl = getattr(deep_gemm, "fp8_gemm_nt", None)
    _masked_impl = getattr(deep_gemm, "masked", None) or getattr(deep_gemm, "masked_as_it_was", None)
"""


@pytest.mark.parametrize(
    ("package", "names", "status", "said"),
    [
        ("deep_gemm", "masked_as_it_was = get_num_sms = set_num_sms", "pass", "vLLM finds all 4 functions"),
        ("deep_gemm", "get_num_sms = set_num_sms", "fail", "looks up: masked, masked_as_it_was"),
        ("deep_gemm", "masked = get_num_sms", "fail", "looks up: set_num_sms"),
        ("vllm/third_party/deep_gemm", "masked = get_num_sms = set_num_sms", "fail", "does not look for it there"),
    ],
)
def test_vllm_itself_looks_deep_gemm_up(stack, package, names, status, said):
    stack.write("vllm/utils/__init__.py", "")
    stack.write("vllm/utils/deep_gemm.py", DEEP_GEMM_WRAPPER)
    stack.write("vllm/platforms/__init__.py", "")
    stack.write("vllm/platforms/cuda.py", "DeviceCapability = slice\nclass NonNvmlCudaPlatform: ...")
    stack.write(f"{package}/__init__.py", f"fp8_gemm_nt = {names} = print")
    expect(stack.check("deep-gemm", **H100 | {"deep_gemm": "bundled"}), status, said)


def test_a_plug_in_that_every_model_imports(stack):
    stack.write("vllm/model_executor/layers/fused_moe/__init__.py", "import nixl_ep")
    stack.write("nixl_ep.py", "raise ImportError('libcudart.so.12: cannot open shared object file')")
    vllm, image = stack.probe("static", "vllm", "decode-image").checks
    expect(vllm, "fail", "libcudart.so.12", "provides this library")
    expect(image, "skip", "`vllm` failed")


@pytest.mark.parametrize(
    ("simple", "configured", "status"),
    [
        ("openxla", "openxla", "pass"),
        ("inductor", "openxla", "fail"),
        ("eager", "inductor", "fail"),
        ("eager", "", "fail"),
    ],
)
def test_tpu_backends(stack, simple, configured, status):
    platform = f"class current_platform:\n  is_tpu = lambda: True\n  simple_compile_backend = {simple!r}"
    stack.write("vllm/platforms.py", platform)
    config = (
        f"def VllmConfig(compilation_config):\n  compilation_config.backend = {configured!r}\n  raise OSError('chip')"
    )
    stack.write("vllm/config.py", f"class CompilationConfig:\n  backend = ''\n{config}")
    expect(stack.check("tpu-backend", family="tpu"), status, configured and f"simple_compile_backend is {simple}")


def test_a_tpu_compiler_that_is_wrong(stack):
    stack.write("jax/numpy.py", "array = list")
    stack.write("jax/__init__.py", "import array\njit = lambda function: lambda x: array.array('f', x)")
    expect(stack.check("tpu-compile", family="tpu"), "fail", "computed [1.0, 2.0]")


def test_media_that_does_not_decode_is_a_warning_for_the_host_to_weigh(stack):
    for kind in ("audio", "image"):
        source = f"class {kind.title()}MediaIO:\n  def load_bytes(self, _): raise ImportError('no codec')"
        stack.write(f"vllm/multimodal/{kind}.py", source + "\nAudioResampler = None")
        expect(stack.check(f"decode-{kind}", ours=False), "warn", "no codec")


def test_a_check_whose_code_has_moved_does_not_pass(stack):
    shutil.rmtree(stack.site / "vllm/multimodal")
    expect(stack.check("decode-image"), "fail", "has none of", "Upgrade drydock")


def test_a_tpu_build_has_helper_extensions_but_no_kernels(stack):
    stack.library("vllm/spinloop.abi3.so")
    expect(stack.check("extensions", family="tpu"), "pass", "1 of")


def test_a_library_path_without_gkes_driver_folder_warns(stack):
    expect(stack.check("library-path", **A100, env={"LD_LIBRARY_PATH": "/opt/lib"}), "warn", "GKE")
    expect(stack.check("library-path", **A100, env={"LD_LIBRARY_PATH": "/opt/lib:/usr/local/nvidia/lib64/"}), "pass")
