"""Runs a source's build hooks in a container of the target's runtime stage.

The build's wheels are packed on top of that stage as an image's are. So torch and its libraries are unpacked once,
into layers that the store and the engine then share with the image. The container runs as whoever owns the cache, so
nothing that it writes belongs to someone else.
"""

import json
import os
import shutil
from collections import deque
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import pyproject_hooks

from drydock import images, oci
from drydock.advice.diagnose import diagnose_build
from drydock.advice.diagnose.finding import printable
from drydock.build.indexes import fetch
from drydock.build.packer import plan
from drydock.build.packer.append import append_layers
from drydock.build.packer.pack import pack_layers
from drydock.build.runtime import context
from drydock.build.runtime.emulator import runnable
from drydock.build.runtime.in_image.install import INTERPRETER
from drydock.build.runtime.stage import Runtime, ensure_runtime
from drydock.build.sources.backend import Backend
from drydock.engine import Mount, RunSpec
from drydock.errors import CheckError, DrydockError, HostError
from drydock.project.lock_file import Lock
from drydock.project.package import LockedConda, LockedWheel
from drydock.project.source import LockedSource
from drydock.project.target import Target
from drydock.project.workspace import Workspace
from drydock.schema import fingerprint
from drydock.util import disk, git
from drydock.util.parallel import cores

Step = Literal["metadata", "wheel"]

BUILD_SECONDS = 24 * 3600
OTHER_SECONDS = 3600
MEMORY_PER_JOB = 4 * 1024**3
"""nvcc takes about this much for one of vLLM's larger kernels."""

_ZIP_EPOCH = 315532800
_UNPACKED_RATIO = 2.5
_PROXIES = [case(f"{kind}_proxy") for kind in ("http", "https", "no") for case in (str.lower, str.upper)]
_CA_VARIABLES = ("SSL_CERT_FILE", "GIT_SSL_CAINFO", "CURL_CA_BUNDLE", "REQUESTS_CA_BUNDLE", "CARGO_HTTP_CAINFO")
_OUT_OF_MEMORY = ("compiler-out-of-memory", "host-out-of-memory", "killed")


def default_jobs() -> int:
    memory = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")
    return max(1, min(cores(), memory // MEMORY_PER_JOB))


@dataclass(frozen=True)
class Builder:
    ws: Workspace
    target: Target
    lock: Lock
    runtime: Runtime | None = None

    def call(self, step: Step, locked: LockedSource, tree: Path, out: Path, jobs: int = 1) -> None:
        """Run one hook on `tree`. What it writes lands in `out`."""
        ws, name = self.ws, locked.name
        source = self.target.sources[name]
        backend = Backend.of(tree / source.subdirectory, name)
        image = self._image(locked.build_wheels)
        mounts = [
            Mount(self._tools(image, locked.build_tools), "/build/tools"),
            Mount(ws.cache.folder("sources", "ccache"), "/build/ccache", read_only=False),
            Mount(tree, "/build/source", read_only=False),
            Mount(out, "/build/out", read_only=False),
        ]
        env = self._environment(tree, jobs) | locked.env
        if donor := locked.binaries_from:
            fetch.fetch_wheels(ws, self.target, [donor])
            mounts.append(Mount(ws.cache.files.path(donor.sha256), f"/build/{donor.filename}"))
            env |= {"VLLM_USE_PRECOMPILED": "1", "VLLM_PRECOMPILED_WHEEL_LOCATION": f"/build/{donor.filename}"}
        if source.network and (bundle := os.environ.get("SSL_CERT_FILE")) and Path(bundle).is_file():
            mounts.append(Mount(Path(bundle), "/build/ca.pem"))
            env |= dict.fromkeys(_CA_VARIABLES, "/build/ca.pem")
        job = {"step": step, "source": f"/build/source/{source.subdirectory}", "out": "/build/out", "env": env}
        job_file = job | {"tools": "/build/tools", "backend": backend.name, "backend_path": backend.path}
        log = self.log(name, step)
        title = f"Reading the metadata of {name}" if step == "metadata" else f"Building {name} (log: {log})"
        with ws.report.task(title), ws.cache.scratch() as work:
            command = [INTERPRETER, *_write_job(work, job_file | {"cuda": bool(self.target.cuda)})]
            seconds = BUILD_SECONDS if step == "wheel" else OTHER_SECONDS
            status = self._run(image, command, mounts, work, log, seconds, network=source.network)
        if status:
            raise explain(f"The {step} hook of {name}", status, log, "" if source.network else name)

    def log(self, name: str, step: str) -> Path:
        return self.ws.cache.folder("sources", "logs") / f"{self.target.name}-{name}-{step}.log"

    def _environment(self, tree: Path, jobs: int) -> dict[str, str]:
        env = dict.fromkeys(("MAX_JOBS", "CMAKE_BUILD_PARALLEL_LEVEL", "CARGO_BUILD_JOBS"), str(jobs)) | {
            "MAKEFLAGS": f"-j{jobs}",
            "SOURCE_DATE_EPOCH": str(max(_ZIP_EPOCH, git.commit_time(tree) if (tree / ".git").exists() else 0)),
            "PYTHONHASHSEED": "0",
            "PYTHONUNBUFFERED": "1",
            "PYTHONFAULTHANDLER": "1",
            "PYTHONDONTWRITEBYTECODE": "1",
            "CCACHE_DIR": "/build/ccache",
            "CCACHE_MAXSIZE": "20G",
            "CCACHE_COMPILERCHECK": "content",
            # Each build gets a new temporary folder and freshly written sources, and neither may spoil a hit.
            "CCACHE_NOHASHDIR": "1",
            "CCACHE_SLOPPINESS": "include_file_ctime,include_file_mtime",
        }
        if self.target.architectures and self.target.accelerator == "cuda":
            env["TORCH_CUDA_ARCH_LIST"] = self.target.torch_architectures
            env["FLASHINFER_CUDA_ARCH_LIST"] = " ".join(self.target.architectures)
        if self.target.architectures and self.target.accelerator == "rocm":
            env["PYTORCH_ROCM_ARCH"] = env["GPU_ARCHS"] = ";".join(self.target.architectures)
        return env

    def _image(self, wheels: Sequence[LockedWheel]) -> str:
        ws = self.ws
        runtime = self.runtime or ensure_runtime(ws, self.target, self.lock)
        if not wheels:
            return runtime.in_engine(ws)
        groups = plan.group_for_a_build([plan.Wheel(w.name, w.filename, w.sha256, w.size) for w in wheels])
        lock = self.lock.model_copy(update={"wheels": wheels})
        blobs = pack_layers(ws, self.target, lock, groups, runtime, runtime.compression)
        image = append_layers(ws, runtime.image, [(each.title, blob) for each, blob in zip(groups, blobs, strict=True)])
        return images.load(ws, image, f"{images.NAMESPACE}-builder:{oci.short(image.digest)}")

    def _tools(self, image: str, tools: Sequence[LockedConda]) -> Path:
        """A folder with these packages installed for the path /build/tools. It appears only once it is whole."""
        ws = self.ws
        if not tools:
            return ws.cache.folder("sources", "empty")
        key = fingerprint([self.lock.python, sorted(tool.sha256 for tool in tools)])[:32]
        folder = ws.cache.folder("sources", "environments") / f"tools-{key}"
        with ws.cache.lock(folder.name):
            if folder.is_dir():
                return folder
            size = int(_UNPACKED_RATIO * sum(tool.size for tool in tools))
            disk.require_space(ws.cache.root, size, "The build tools")
            with ws.cache.scratch() as work, ws.cache.scratch() as scratch:
                micromamba = [package for package in self.lock.toolchain if package.prefix == "installer"]
                context.add_runtime(ws, self.lock.model_copy(update={"toolchain": [*micromamba, *tools]}), work)
                (scratch / "tools").mkdir()
                mounts = [Mount(work / "toolchain", "/mnt"), Mount(scratch / "tools", "/build/tools", read_only=False)]
                command, log = ["sh", "/mnt/install", "build", "/build/tools"], self.log("build", "tools")
                with ws.report.task(f"Installing {len(tools)} build tools"):
                    if status := self._run(image, command, mounts, work, log, OTHER_SECONDS):
                        raise explain("Installing the build tools", status, log)
                (scratch / "tools").rename(folder)
        return folder

    def _run(
        self,
        image: str,
        command: Sequence[str],
        mounts: Sequence[Mount],
        work: Path,
        log: Path,
        seconds: int,
        *,
        network: bool = False,
    ) -> int:
        engine = self.ws.engine
        for folder in ("home", "tmp"):
            (work / folder).mkdir()
        spec = RunSpec(
            image,
            command[1:],
            entrypoint=command[0],
            env={"HOME": "/build/work/home", "TMPDIR": "/build/work/tmp"},
            mounts=[*mounts, Mount(work, "/build/work", read_only=False)],
            user="0:0" if engine.rootless else f"{os.getuid()}:{os.getgid()}",
            network="host" if network else "none",
            secrets=[name for name in _PROXIES if network and name in os.environ],
            workdir="/build/work",
            no_new_privileges=True,
        )
        with log.open("wb") as output:
            done = engine.run(runnable(self.ws, self.target.platform, spec), timeout=seconds, stdout=output)
            output.write(done.stderr.encode())
        return done.returncode


def _write_job(work: Path, job: Mapping[str, object]) -> list[str]:
    """Supply the script that runs the hooks, and its library. Returns Python's arguments."""
    shutil.copytree(pyproject_hooks.__path__[0], work / "lib" / pyproject_hooks.__name__)
    shutil.copy(context.IN_IMAGE / "source_hooks.py", work)
    (work / "job.json").write_text(json.dumps({**job, "work": "/build/work"}))
    return ["/build/work/source_hooks.py", "/build/work/job.json"]


def explain(what: str, status: int, log: Path, offline_source: str = "") -> DrydockError:
    """The log's root cause. Its last lines are only the traceback of the backend that ran the compiler."""
    with log.open("rb") as output:
        finding = diagnose_build(output)
    failed, whole = f"{what} failed with status {status}", f"The whole log is {log}."
    if finding and finding.confidence != "low":
        message = f"{failed}.\nRoot cause (line {finding.line}): {finding.evidence}\n{finding.cause}"
    else:
        with log.open(errors="replace") as lines:
            ending = [printable(line.rstrip()[:400]) for line in deque(lines, maxlen=15)]
        message = "\n".join([f"{failed}:", *([finding.evidence, "..."] if finding else []), *ending])
    rule, fix = (finding.id, f"{finding.fix} ") if finding else ("", "")
    if status == 137 or rule in _OUT_OF_MEMORY:
        return HostError(message, f"It was killed, most likely for memory. Lower --jobs (DRYDOCK_JOBS). {whole}")
    if offline_source and rule == "download-failed":
        allow = f"Set network = true under [sources.{offline_source}], or pass --source-network with --vllm-repo."
        return CheckError(message, f"It tried to download something, and a build has no network. {allow} {whole}")
    return (HostError if finding and finding.environment else CheckError)(message, fix + whole)
