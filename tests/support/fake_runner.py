"""A runner with no engine. Its containers are processes of this host, on the fake vLLM and torch.

`runner_contract.py` holds it to the behaviour of the real ones.
"""

import json
import os
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path

from drydock.images import RunnableImage
from drydock.serving.placement import assume, place
from drydock.serving.workload import PORT, Launch
from drydock.util.process import TimeLimitError
from scripts import services
from tests.support import FAKES

DIGEST = "sha256:" + "f" * 64
_MARKERS = {"python_version": "3.12", "python_full_version": "3.12.9", "platform_machine": "x86_64"}


def says(name, status="pass", detail="", **found):
    """One check of a scripted probe."""
    return {"name": name, "status": status, "detail": detail, "found": found}


def script(family="cpu", **changes):
    """Answers for the probes that start no server. Each has tests of its own, and would cost a second here."""
    versions = {"vllm": "0.19.1", "torch": "2.10.0"}
    installation = {"python": "python", "versions": versions, "requires": {}, "markers": _MARKERS}
    return {
        "discover": [says("discover", installation=installation | {"family": family, "script": None, "inputs": None})],
        "leaks": [says("secrets", secrets=[])],
        "static": [says("torch")],
        "rehearsal": [says("model-config", modalities=[])],
        "devices": [says("devices", devices=["made up"])],
    } | changes


@dataclass
class FakeRunner:
    root: Path
    """Holds the made-up devices, and the containers' files."""
    scripted: dict = field(default_factory=script)
    """A probe that is named here answers with these checks, and any other really runs."""
    image: RunnableImage = field(default_factory=lambda: RunnableImage("fake", DIGEST, {}))
    faults: list = field(default_factory=list)
    """What `host_checks` finds."""
    ran: list = field(default_factory=list)
    schedules: bool = False
    """The devices are `unseen`, as on a cluster."""
    name = "fake"
    allows_root = True
    holds_weights = False
    is_cluster = False
    remote = False
    spans_nodes = False
    at_once = 1

    def connect(self):
        pass

    def flags(self):
        return []

    def open_image(self, name):
        return self.image

    def place(self, wanted, look=None):
        if self.schedules:
            return assume(wanted.family, wanted.hardware, wanted.recipe)
        return place(wanted.family, wanted.architectures, wanted.recipe, wanted.gpus, self.root)

    def claim(self, address):
        return address

    def container_checks(self, container):
        return []

    def each(self, jobs, *, devices=True):
        return [job() for job in jobs]

    def host_checks(self, needs):
        return self.faults

    def run(self, workload, *, timeout, stdin=None, stdout=None):
        self.ran.append(workload)
        argv = [*workload.entrypoint, *workload.command()]
        if checks := self.scripted.get(argv[-1]):
            lines = [{"plan": [check["name"] for check in checks]}, *checks]
            stdout.write("".join(json.dumps({"drydock": line}) + "\n" for line in lines).encode())
            return subprocess.CompletedProcess(argv, 0, None, "")
        with self._container(workload) as container:
            return container.exec(argv, timeout=timeout, stdin=stdin, stdout=stdout)

    @contextmanager
    def start(self, workload):
        self.ran.append(workload)
        with self._container(workload) as container, container.log.open("wb") as log:
            argv = [*workload.entrypoint, *workload.command()]
            with container.spawn(argv, stdin=subprocess.DEVNULL, stdout=log, stderr=log) as container.main:
                yield container

    @contextmanager
    def _container(self, workload):
        self.root.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=self.root) as folder:
            renamed = {supply.target: folder + supply.target for supply in workload.supplies}
            for mount in workload.mounts:
                (shutil.copytree if mount.source.is_dir() else shutil.copy)(mount.source, folder + mount.target)
            # There is no network namespace, so the server gets a port of its own.
            port = services.free_port() if isinstance(workload, Launch) else PORT
            yield _Container(Path(folder), workload.env, renamed, port)


@dataclass
class _Container:
    folder: Path
    env: dict
    renamed: dict
    port: int
    main: subprocess.Popen | None = None
    name = "fake"

    @property
    def log(self):
        return self.folder / "log"

    def _here(self, word):
        target = next((target for target in self.renamed if f"={target}/" in f"={word}/"), None)
        if target:
            return word.replace(target, self.renamed[target], 1)
        return str(self.port) if word == str(PORT) else word

    @contextmanager
    def spawn(self, argv, **streams):
        argv = [sys.executable, "-S", *argv[1:]] if argv[0] == "python" else argv
        env = {name: self._here(value) for name, value in self.env.items()}
        env |= {"PYTHONPATH": os.pathsep.join(map(str, FAKES.iterdir()))}
        env |= {"PATH": os.defpath, "HOME": str(self.folder)}
        with subprocess.Popen(list(map(self._here, argv)), env=env, start_new_session=True, **streams) as child:
            try:
                yield child
            finally:
                with suppress(ProcessLookupError):
                    os.killpg(child.pid, signal.SIGKILL)

    def exec(self, argv, *, timeout, stdin=None, stdout=None):
        stdin = (stdin or "").replace(f'"port": {PORT}', f'"port": {self.port}')
        for target, path in self.renamed.items():
            stdin = stdin.replace(f'"{target}"', json.dumps(path))
        with tempfile.TemporaryFile() as given, tempfile.TemporaryFile() as out, tempfile.TemporaryFile() as err:
            given.write(stdin.encode())
            given.seek(0)
            deadline = time.monotonic() + timeout
            try:
                with self.spawn(argv, stdin=given, stdout=stdout or out, stderr=err) as child:
                    while child.poll() is None and not (self.main and self.main.poll() is not None):
                        if time.monotonic() > deadline:
                            raise TimeLimitError(f"`{argv[0]}` did not finish in {timeout:.0f} s.")
                        time.sleep(0.005)
            except FileNotFoundError as error:
                return subprocess.CompletedProcess(argv, 127, "", str(error))
            out.seek(0)
            err.seek(0)
            return subprocess.CompletedProcess(argv, _status(child), out.read().decode(), err.read().decode())

    def state(self):
        return {"Running": self.main.poll() is None, "ExitCode": _status(self.main), "OOMKilled": False}

    def terminate(self):
        self.main.terminate()

    def write_logs(self, file):
        file.write(self.log.read_bytes())


def _status(child):
    status = child.returncode or 0
    return 128 - status if status < 0 else status
