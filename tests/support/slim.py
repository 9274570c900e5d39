"""Libraries and cubins to slim, and a driver that reports made-up GPUs."""

import struct
import subprocess

from tests.support import ROOT

NVCC_FATBIN = ROOT / "tests/support/kernels/scale.fatbin"

_DRIVER = """
#include <stdlib.h>
#include <string.h>
/* GPUS=8090 is a GPU of compute capability 8.0 and one of 9.0. */
int cuInit(int flags) { return getenv("GPUS") ? 0 : 100; }
int cuDeviceGetCount(int *count) { *count = strlen(getenv("GPUS")) / 2; return 0; }
int cuDeviceGet(int *device, int number) { *device = number; return 0; }
int cuDeviceGetName(char *name, int size, int device) { strcpy(name, "NVIDIA X"); return 0; }
int cuDeviceGetAttribute(int *value, int which, int device) {
    *value = getenv("GPUS")[2 * device + which - 75] - '0';
    return 0;
}
"""


def compiled(path, source, *flags):
    path.parent.mkdir(parents=True, exist_ok=True)
    command = ["gcc", "-shared", "-fPIC", "-xc", "-", "-o", path, *flags]
    subprocess.run(command, input=source, text=True, check=True, timeout=120)
    return path


def library(path, kernels, *flags, section=".nv_fatbin"):
    """A real shared library that holds these fat binaries, and whose `answer()` returns 42."""
    source = f'__attribute__((section("{section}"), used, aligned(8))) static const unsigned char blob[] = '
    return compiled(path, source + "{" + ",".join(map(str, kernels)) + "}; int answer() { return 42; }", *flags)


def driver(folder):
    """A folder for LD_LIBRARY_PATH."""
    return compiled(folder / "libcuda.so.1", _DRIVER).parent


def cubin(architecture, abi=(0x41, 8)):
    flags = architecture << 8 if abi[1] == 8 else architecture
    return b"\x7fELF\x02\x01\x01" + struct.pack("<BB7xHH28xI12x", *abi, 2, 190, flags) + b"code"
