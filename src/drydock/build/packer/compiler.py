"""The Python that writes the layers' bytecode. It must have the image's version, but not its processor."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import IO

from drydock.build.indexes.fetch import unpack_conda
from drydock.build.runtime.emulator import runnable
from drydock.build.runtime.in_image import bytecode, install
from drydock.build.runtime.stage import Runtime
from drydock.engine import Engine, RunSpec
from drydock.errors import HostError
from drydock.hardware.platforms import host_platform
from drydock.project.lock_file import Lock
from drydock.project.workspace import Workspace
from drydock.util import process

_SECONDS = 3600
_ENV = {"PYTHONHASHSEED": "0", "PYTHONUNBUFFERED": "", "PYTHONOPTIMIZE": "", "PYTHONPYCACHEPREFIX": ""}


@dataclass(frozen=True)
class Compiler:
    engine: Engine
    python: RunSpec | Path
    """In the runtime stage, or on this host."""

    def compile(self, sources: IO[bytes], output: Path) -> Iterator[tuple[str, bytes]]:
        bytecode.write_frame(sources)
        sources.seek(0)
        with output.open("w+b") as compiled:
            done = self._run(["-S", "-B", "-c", Path(bytecode.__file__).read_text()], sources, compiled)
            compiled.seek(0)
            try:
                yield from bytecode.read_frames(compiled)
            except EOFError:
                said = process.tail(done)
                raise HostError(f"Compiling bytecode stopped with status {done.returncode}:\n{said}") from None

    def _run(self, words: list[str], stdin: IO[bytes], stdout: IO[bytes]) -> process.Completed:
        if isinstance(python := self.python, RunSpec):
            spec = replace(python, command=[*python.command, *words])
            return self.engine.run(spec, timeout=_SECONDS, stdin=stdin, stdout=stdout)
        env = _ENV | {"LANG": "C.UTF-8"}
        argv = [str(python), *words]
        return process.run(argv, timeout=_SECONDS, check=False, env=env, cwd=python.parent, stdin=stdin, stdout=stdout)


@contextmanager
def compiler_for(ws: Workspace, lock: Lock, runtime: Runtime) -> Iterator[Compiler]:
    locked = any((package.name, package.version) == ("python", lock.python) for package in lock.cross_python)
    if not (locked and sys.platform == "linux" and host_platform() == "linux/amd64"):
        spec = RunSpec(runtime.in_engine(ws), entrypoint=install.INTERPRETER, env=_ENV)
        yield Compiler(ws.engine, runnable(ws, lock.platform, spec))
        return
    with ws.cache.scratch() as scratch:
        unpack_conda(ws, lock.cross_python, scratch / "python")  # Python finds its library from where it lies.
        yield Compiler(ws.engine, scratch / "python/bin/python")
