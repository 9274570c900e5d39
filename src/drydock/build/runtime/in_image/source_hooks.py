"""Prepares a build environment and calls a package's build hooks. Runs in a container of the runtime stage.

Usage: source_hooks.py JOB.json. Needs only the standard library, and `pyproject_hooks` in lib/.
"""

from __future__ import annotations

import json
import os
import re
import subprocess
import sys
import sysconfig
from collections.abc import Iterable
from pathlib import Path
from typing import Any

Job = dict[str, Any]


def _link_into(folder: Path, origins: Iterable[Path]) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    for origin in origins:
        for entry in sorted(origin.iterdir()) if origin.is_dir() else ():
            if not entry.name.startswith("__") and not os.path.lexists(folder / entry.name):
                (folder / entry.name).symlink_to(entry)


def join_cuda(home: Path, tools: Path) -> None:
    """One toolkit of links: the image's compiler, and the headers and libraries of torch's own CUDA wheels.

    So what is built links against the very libraries that it will run with.
    """
    image = Path(os.environ["CUDA_HOME"])
    parts = [*sorted(tools.glob("targets/*")), *sorted(Path(sysconfig.get_path("purelib")).glob("nvidia/*"))]
    _link_into(home / "include", [image / "include", *(part / "include" for part in parts)])
    _link_into(home / "lib64", [image / "lib64", *(part / "lib" for part in parts)])
    for library in sorted((home / "lib64").iterdir()):
        # Wheels hold no links, so they lack the unversioned names that a linker looks for.
        plain = library.with_name(re.sub(r"\.so(\.\d+)+$", ".so", library.name))
        if not plain.is_symlink():
            plain.symlink_to(library.name)
    # nvcc tells CMake to look under targets/, beside the bin/ that it was called through.
    for target in (image / "bin").resolve().parent.glob("targets/*"):
        (home / "targets" / target.name).mkdir(parents=True)
        (home / "targets" / target.name / "include").symlink_to(home / "include")
        (home / "targets" / target.name / "lib").symlink_to(home / "lib64")
    _link_into(home, [image])
    for name in ("CUDA_HOME", "CUDA_PATH", "CUDAToolkit_ROOT", "CUDA_TOOLKIT_ROOT_DIR"):
        os.environ[name] = str(home)
    _prepend("PATH", home / "bin")
    _prepend("CPATH", home / "include")
    _prepend("LIBRARY_PATH", home / "lib64", home / "lib64/stubs")
    _prepend("CMAKE_PREFIX_PATH", home)
    _prepend("CMAKE_LIBRARY_PATH", home / "lib64", home / "lib64/stubs")


def use_ccache(folder: Path, ccache: Path) -> None:
    """Put ccache in front of the compilers, for builds that don't look for it themselves."""
    folder.mkdir()
    for name in ("cc", "c++", "gcc", "g++"):
        (folder / name).symlink_to(ccache)
    _prepend("PATH", folder)
    os.environ.setdefault("CMAKE_CUDA_COMPILER_LAUNCHER", "ccache")
    if "CUDA_HOME" in os.environ:
        os.environ.setdefault("PYTORCH_NVCC", f"ccache {os.environ['CUDA_HOME']}/bin/nvcc")


def _prepend(variable: str, *folders: Path) -> None:
    os.environ[variable] = os.pathsep.join(filter(None, [*map(str, folders), os.environ.get(variable)]))


def call_hooks(job: Job) -> None:
    from pyproject_hooks import BuildBackendHookCaller

    work, tools, out = Path(job["work"]), Path(job["tools"]), Path(job["out"])
    _prepend("PATH", Path(sys.executable).parent, tools / "bin")
    if job["cuda"]:
        join_cuda(work / "cuda", tools)
    if (tools / "bin/ccache").exists():
        use_ccache(work / "compilers", tools / "bin/ccache")
    os.environ.update(job["env"])
    hooks = BuildBackendHookCaller(job["source"], job["backend"], job["backend_path"])
    if job["step"] == "metadata":
        (out / "requires.json").write_text(json.dumps(hooks.get_requires_for_build_wheel()))
        hooks.prepare_metadata_for_build_wheel(str(out))
    else:
        hooks.build_wheel(str(out))


def main() -> int:
    os.dup2(1, 2)  # one log, in order
    sys.path[0] = str(Path(__file__).with_name("lib"))
    job = json.loads(Path(sys.argv[1]).read_text())
    try:
        call_hooks(job)
    except subprocess.CalledProcessError as error:
        return 128 - error.returncode if error.returncode < 0 else 1  # the program has said why
    return 0


if __name__ == "__main__":
    sys.exit(main())
