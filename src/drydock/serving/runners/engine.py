"""Runs containers on podman or Docker, on this host or another."""

import errno
import random
import socket
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import IO

from drydock import images, oci
from drydock.advice.doctor import machine
from drydock.advice.doctor.devices import check_memory_free, device_checks
from drydock.engine import Container, RunSpec
from drydock.errors import HostError, InputError
from drydock.hardware.accelerators import find_accelerators
from drydock.hardware.families import families
from drydock.hardware.host import Host
from drydock.project.workspace import Workspace
from drydock.records.evidence import Check
from drydock.schema import Family
from drydock.serving.placement import Look, Placement, assume, place
from drydock.serving.runners.engine_spec import run_spec
from drydock.serving.runners.protocol import DeviceNeeds, HostNeeds, T, device_only_checks
from drydock.serving.workload import Address, Workload
from drydock.util.parallel import side_by_side
from drydock.util.process import Completed


@dataclass(frozen=True)
class EngineRunner:
    ws: Workspace
    root: Path = Path("/")
    """Where the host's /dev, /sys and /proc are."""

    allows_root = True
    holds_weights = False
    is_cluster = False
    spans_nodes = False
    at_once = 1

    @property
    def name(self) -> str:
        return self.ws.engine.name

    @property
    def remote(self) -> bool:
        return self.ws.engine.remote

    def connect(self) -> None:
        self.ws.require_engine()

    def flags(self) -> list[str]:
        return ["--on", self.name]

    def open_image(self, name: str) -> images.RunnableImage:
        return images.open_image(self.ws, name)

    @contextmanager
    def open_stored(self, image: oci.Image) -> Iterator[images.RunnableImage]:
        with images.temporary_name(self.ws) as name:
            yield replace(self.open_image(images.load(self.ws, image, name)), digest=image.digest)

    def place(self, wanted: DeviceNeeds, look: Look | None = None) -> Placement:
        if not self._elsewhere(wanted.family):
            return place(wanted.family, wanted.architectures, wanted.recipe, wanted.gpus, self.root)
        if not look:
            return assume(wanted.family, wanted.hardware, wanted.recipe)
        return place(wanted.family, wanted.architectures, wanted.recipe, wanted.gpus, look=look)

    def claim(self, address: Address) -> Address:
        if self.remote:
            return replace(address, port=address.port or random.randrange(20000, 32768))
        return claim(address)

    def host_checks(self, needs: HostNeeds) -> list[Check]:
        host, engine, family = Host(self.root), self.ws.engine, needs.situation.family
        if engine.remote or self._elsewhere(family):
            return device_only_checks(needs)
        checks = [machine.check_weights_folder(host, engine, needs.weights)]
        if needs.accelerators:
            checks += device_checks(host, engine, needs.accelerators, needs.target, needs.situation)
            if families()[family].is_gpu:
                checks.append(check_memory_free(needs.accelerators, needs.memory_share))
            if needs.device_count > 1:
                checks.append(machine.check_shared_memory(host, family))
        return checks

    def run(
        self, workload: Workload, *, timeout: float, stdin: str | None = None, stdout: IO[bytes] | None = None
    ) -> Completed:
        return self.ws.engine.run(self._spec(workload), timeout=timeout, stdin=stdin, stdout=stdout)

    def start(self, workload: Workload) -> AbstractContextManager[Container]:
        return self.ws.engine.start(self._spec(workload))

    def find(self, name: str) -> Container | None:
        return self.ws.engine.find_container(name)

    def container_checks(self, container: Container) -> list[Check]:
        return []

    def each(self, jobs: Sequence[Callable[[], T]], *, devices: bool = True) -> list[T]:
        if devices:  # One at a time, or two would take the same idle devices.
            return [job() for job in jobs]
        try:
            return side_by_side(jobs, len(jobs))
        except KeyboardInterrupt:
            self.ws.engine.remove_own()  # Only this thread hears Ctrl-C.
            raise

    def _elsewhere(self, family: Family) -> bool:
        """Whether the devices are not this host's. A sidecar's socket is local, and its GPUs are its own."""
        engine = self.ws.engine
        if family == "cuda" and not engine.remote and "nvidia" in (engine.info.get("Runtimes") or {}):
            return not find_accelerators(family, self.root)
        return engine.remote and family != "cpu"

    def _spec(self, workload: Workload) -> RunSpec:
        engine = self.ws.engine
        spec = run_spec(workload, engine.name, engine.rootless)
        if spec.gpus and engine.name == "docker" and (devices := workload.placement.accelerators):
            # A daemon in a container numbers its GPUs in a way of its own.
            return replace(spec, gpus=[device.id for device in devices])
        return spec


def claim(address: Address) -> Address:
    """The address if it is free, with a port chosen where it is 0. Otherwise another server would be the one tested."""
    with socket.socket(socket.AF_INET6 if ":" in address.host else socket.AF_INET) as listener:
        listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        try:
            listener.bind((address.host, address.port))
        except PermissionError:
            return address  # Docker's daemon may bind a low port that we may not.
        except OSError as error:
            if error.errno == errno.EADDRINUSE:
                raise HostError(f"{address} is in use.", "Stop what listens there, or give another --port.") from None
            raise InputError(
                f"Can't listen on {address}: {error.strerror}.", "Give --host an address of this host."
            ) from None
        return Address(address.host, listener.getsockname()[1])
