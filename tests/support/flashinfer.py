"""The files of a FlashInfer whose modules are one line of C, which gcc compiles."""

_SPECS = """
import ctypes, os, pathlib, subprocess, tempfile

class Spec:
    def __init__(self, name, source):
        self.name, self.source = name, source
        self.aot_path = pathlib.Path(__file__).parents[1] / f"data/aot/{name}/{name}.so"
        self.is_aot = self.aot_path.exists()
        self.jit_library_path = pathlib.Path(tempfile.gettempdir(), f"{name}.so")

    def build(self, verbose):
        print("ninja: no work to do")
        source = self.source % os.environ["FLASHINFER_CUDA_ARCH_LIST"]
        command = ["gcc", "-shared", "-fPIC", "-xc", "-", "-o", self.jit_library_path]
        subprocess.run(command, input=source, text=True, check=True)

    def load(self, path):
        return ctypes.CDLL(str(path))

def gen_sampling_module():
    return Spec("sampling", 'const char *architectures = "%s";')

def gen_broken_module():
    return Spec("broken", '#include <curand.h> // %s')
"""

FLASHINFER = {"flashinfer/__init__.py": "", "flashinfer/jit/__init__.py": "", "flashinfer/jit/specs.py": _SPECS}
