"""Runs an image's own programs on a host of another architecture.

An engine does that by itself where the kernel has a binfmt handler, which only root can register. Elsewhere, proot
puts QEMU in front of each program that a step starts. Both are mounted for the step, so neither stays in the image.
"""

import json
import os
import re
import shutil
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path

from drydock.engine import Mount, RunSpec
from drydock.errors import HostError, InputError
from drydock.hardware.platforms import MACHINES, Platform, host_platform
from drydock.project.workspace import Workspace
from drydock.util import process

_FOLDER = "drydock-emulator"
_HANDLERS = Path("/proc/sys/fs/binfmt_misc")
_INSTRUCTION = re.compile(r"\s*(?P<name>[A-Za-z]+)(?P<flags>(?:\s+--\S+)*)\s+(?P<rest>.*)")


@dataclass(frozen=True)
class Emulator:
    files: dict[str, Path]
    prefix: list[str]
    """What goes before a command."""

    def in_run(self, spec: RunSpec) -> RunSpec:
        """`spec` must name its entrypoint."""
        mounts = [Mount(path, f"/{_FOLDER}/{name}") for name, path in self.files.items()]
        words = [*self.prefix, spec.entrypoint or "", *spec.command]
        return replace(spec, entrypoint=words[0], command=words[1:], mounts=[*spec.mounts, *mounts])

    def in_build(self, text: str, context: Path) -> str:
        """The Containerfile with each RUN under the emulator, which is added to the context."""
        (context / _FOLDER).mkdir()
        for name, path in self.files.items():
            shutil.copy(path, context / _FOLDER / name)
        # proot loses sight of a process that changes its user, as apt does to download.
        (context / _FOLDER / "apt.conf").write_text('APT::Sandbox::User "root";\n')
        return "".join(f"{line}\n" for line in self._steps(text))

    def _steps(self, text: str) -> Iterator[str]:
        prefix, shell = [*self.prefix, "/usr/bin/env", f"APT_CONFIG=/{_FOLDER}/apt.conf"], ["/bin/sh", "-c"]
        lines = [line for line in text.splitlines() if line.strip() and not line.lstrip().startswith("#")]
        for line in re.sub(r"\\[ \t]*\n", "", "\n".join(lines)).splitlines():
            step = _INSTRUCTION.fullmatch(line)
            if re.search(r"""(?<!\S)\d*<<-?["']?[A-Za-z_]""", line):
                fix = "COPY the script from the target's files/ folder, or install qemu-user-static as root."
                raise InputError("A step with a here-document can't run under proot.", fix)
            if step and step["name"].upper() == "SHELL":
                shell = _words(step["rest"]) or shell
            if step and step["name"].upper() == "RUN":
                command = json.dumps([*prefix, *(_words(step["rest"]) or [*shell, step["rest"]])])
                line = f"RUN{step['flags']} --mount=type=bind,source={_FOLDER},target=/{_FOLDER} {command}"
            yield line


def emulator_for(ws: Workspace, platform: Platform) -> Emulator | None:
    """None where the engine can run that platform by itself."""
    machine = MACHINES[platform]
    # On other systems, the engine's virtual machine comes with an emulator.
    if platform == ws.engine.platform or os.uname().sysname != "Linux" or any(_HANDLERS.glob(f"*{machine}*")):
        return None
    qemu = shutil.which(f"qemu-{machine}-static")
    if not qemu or not (proot := shutil.which("proot")) or host_platform() != ws.engine.platform:
        raise cannot_run(ws, platform)
    # The image has none of proot's libraries for this processor, and no loader for them.
    listed = process.run(["ldd", proot], timeout=60, check=False).stdout
    libraries = {Path(path).name: Path(path) for path in re.findall(r"(?m)(/.+) \(0x", listed)}
    loader = [f"/{_FOLDER}/{name}" for name in libraries if name.startswith("ld-")]
    prefix = [*loader, "--library-path", f"/{_FOLDER}"] if loader else []
    files = {"proot": Path(proot), "qemu": Path(qemu), **libraries}
    return Emulator(files, [*prefix, f"/{_FOLDER}/proot", "-q", f"/{_FOLDER}/qemu"])


def runnable(ws: Workspace, platform: Platform, spec: RunSpec) -> RunSpec:
    emulator = emulator_for(ws, platform)
    return emulator.in_run(spec) if emulator else spec


def cannot_run(ws: Workspace, platform: str) -> HostError:
    return HostError(
        f"A step has to run programs for {platform}, which this {ws.engine.platform} host can't.",
        f"Install qemu-user-static, with proot if it registers no binfmt handler. Or build on a {platform} host.",
    )


def _words(text: str) -> list[str] | None:
    """The exec form of an instruction. Engines take what is not a list of strings for the shell form."""
    try:
        found = json.loads(text)
    except ValueError:
        return None
    return found if isinstance(found, list) and all(isinstance(word, str) for word in found) else None
