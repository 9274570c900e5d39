"""Which GPUs the compiled kernels are for, read from the libraries themselves."""

from __future__ import annotations

import mmap
import re
import struct
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from drydock.probes import elf, installed, pretend
from drydock.probes.harness import FailureError, Result, passed, warned
from drydock.probes.messages import StaticSettings
from drydock.probes.static import native

_FATBIN_MAGIC = struct.pack("<I", 0xBA55ED50)
_FATBIN = struct.Struct("<4sHHQ")
_ENTRY = struct.Struct("<HHIQ8xHHI8xQ")
_PTX, _CUBIN = 1, 2
_ONE_DEVICE, _ONE_FAMILY = 1 << 20, 1 << 21

# vLLM can't run without these. Its other extensions are for some GPUs only, and it picks among them.
_ESSENTIAL = re.compile(r"libtorch_cuda\.|_(moe_)?C(_stable_libtorch)?\.|_vllm_fa2_C\.")
_REBUILD = "Use wheels that were built for it, or build from source with it among the target's architectures."


class Code(NamedTuple):
    architecture: int
    suffix: str
    """`a` runs on that architecture alone, and `f` on its family."""
    ptx: tuple[int, int] | None
    """The PTX version, or None for machine code."""

    def runs_on(self, device: int) -> bool:
        if self.suffix == "a":
            return device == self.architecture
        same_family = device // 10 == self.architecture // 10
        return device >= self.architecture and (same_family or (self.ptx is not None and not self.suffix))

    def __str__(self) -> str:
        return f"{'compute' if self.ptx else 'sm'}_{self.architecture}{self.suffix}"


def modules_in(content: mmap.mmap | bytes, start: int, end: int) -> Iterator[list[Code]]:
    """Each source file has a fat binary, with an entry for each architecture. CUDA picks one entry of each."""
    end = min(end, len(content))
    while 0 <= (start := content.find(_FATBIN_MAGIC, start, end)) <= end - _FATBIN.size:
        _, _, header, size = _FATBIN.unpack_from(content, start)
        start += max(header, _FATBIN.size)
        stop, codes = min(start + size, end), []
        while start + _ENTRY.size <= stop:
            kind, _, header, size, minor, major, architecture, flags = _ENTRY.unpack_from(content, start)
            suffix = "a" if flags & _ONE_DEVICE else "f" if flags & _ONE_FAMILY else ""
            if kind in (_PTX, _CUBIN):
                codes.append(Code(architecture, suffix, (major, minor) if kind == _PTX else None))
            start += max(header + size, _ENTRY.size)
        start = stop
        yield codes


def modules_of(path: Path) -> list[list[Code]]:
    with elf.opened(path) as library:
        return list(modules_in(library.content, *library.sections.get(".nv_fatbin", (0, 0))))


def cuda_for_ptx(version: tuple[int, int]) -> str:
    """The first CUDA whose driver compiles this version of PTX. From 8.6 the two are one apart."""
    major, minor = version
    return f"{major + 4}.{minor + (major == 8 and minor >= 6)}"


def check(settings: StaticSettings) -> Result:
    return _cuda(settings) if settings.family == "cuda" else _rocm(settings)


def _cuda(settings: StaticSettings) -> Result:
    torch = installed.folder_of("torch")
    paths = [*(torch.glob("lib/libtorch_cuda.so") if torch else []), *native.extension_files()]
    libraries = {path.name.partition(".")[0]: modules_of(path) for path in paths if _ESSENTIAL.match(path.name)}
    libraries = {name: modules for name, modules in libraries.items() if modules}
    if "libtorch_cuda" not in libraries or not any(name.startswith("_C") for name in libraries):
        raise FailureError(
            f"Found CUDA kernels in {installed.listed(libraries) or 'no library'}, but torch and vLLM both need them.",
            "Install the CUDA builds of torch and vLLM.",
        )
    if not settings.architectures:
        built = "; ".join(f"{name}: {_built_for(modules)}" for name, modules in libraries.items())
        return warned(f"No architecture to compare with. {built}", "Say what the image is for, with --target.")
    missing, late = [], []
    for architecture in settings.architectures:
        device = int("".join(re.findall(r"\d", architecture)))
        for name, modules in libraries.items():
            usable = [code for codes in modules for code in codes if code.runs_on(device)]
            if not usable:
                missing.append(f"{name} has no code for sm_{device}, only for {_built_for(modules)}.")
            elif all(code.ptx for code in usable):
                driver = cuda_for_ptx(max(code.ptx for code in usable if code.ptx))
                late.append(f"{name} has only PTX for sm_{device}, which needs a driver for CUDA {driver} or later.")
    if missing:
        raise FailureError("\n".join(missing), _REBUILD)
    if late:
        return warned("\n".join(late), "Check that nvidia-smi on each node shows that CUDA version or a later one.")
    return passed(f"{', '.join(libraries)} have machine code for {', '.join(settings.architectures)}")


def _built_for(modules: list[list[Code]]) -> str:
    codes = sorted((code for codes in modules for code in codes), key=lambda code: (bool(code.ptx), *code[:2]))
    return " ".join(dict.fromkeys(map(str, codes)))


def _rocm(settings: StaticSettings) -> Result:
    flags = pretend.load("torch")._C._cuda_getArchFlags() or ""
    built = {"torch": set(re.findall(r"gfx[0-9a-f]+", flags))}
    unread = []
    for path in (path for path in native.extension_files() if _ESSENTIAL.match(path.name)):
        with elf.opened(path) as library:
            bundles = library.section(".hip_fatbin")
        if names := set(re.findall(rb"amdgcn-amd-amdhsa--(gfx[0-9a-f]+)", bundles)):
            built[path.name.partition(".")[0]] = {name.decode() for name in names}
        elif bundles:
            unread.append(path.name)
    summary = {name: " ".join(sorted(names)) or "nothing" for name, names in built.items()}
    missing = [
        f"{name} has no code for {architecture}, only for {summary[name]}."
        for architecture in settings.architectures
        for name in built
        if architecture not in built[name]
    ]
    if missing:
        raise FailureError("\n".join(missing), _REBUILD)
    detail = "; ".join(f"{name}: {names}" for name, names in summary.items())
    if not settings.architectures:
        return warned(f"No architecture to compare with. {detail}", "Say what the image is for, with --target.")
    if unread:
        return warned(f"{detail}. The kernels of {', '.join(unread)} are compressed, and were not read.")
    return passed(detail)
