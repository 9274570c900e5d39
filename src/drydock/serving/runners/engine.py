"""Runs containers on podman or Docker."""

from collections.abc import Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import IO

from drydock import images
from drydock.doctor import machine
from drydock.doctor.devices import check_memory_free, device_checks
from drydock.engine import Container, RunSpec
from drydock.hardware.host import Host
from drydock.project.evidence import Check
from drydock.project.recipe import Recipe
from drydock.schema import Family
from drydock.serving.launch import Workload
from drydock.serving.placement import Placement, place
from drydock.serving.run_spec import run_spec
from drydock.serving.runners.protocol import HostNeeds
from drydock.util.process import Completed
from drydock.workspace import Workspace


@dataclass(frozen=True)
class EngineRunner:
    ws: Workspace
    root: Path = Path("/")
    """Where the host's /dev, /sys and /proc are."""

    def flags(self) -> list[str]:
        return ["--engine", self.ws.engine.name]

    def open_image(self, name: str) -> images.RunnableImage:
        return images.open_image(self.ws, name)

    def place(self, family: Family, architectures: Sequence[str], recipe: Recipe | None, gpus: str) -> Placement:
        return place(family, architectures, recipe, gpus, self.root)

    def host_checks(self, needs: HostNeeds) -> list[Check]:
        host, engine, family = Host(self.root), self.ws.engine, needs.situation.family
        checks = [machine.check_weights_folder(host, engine, needs.weights)]
        if needs.accelerators:
            checks += device_checks(host, engine, needs.accelerators, needs.target, needs.situation)
            if family != "tpu":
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

    def _spec(self, workload: Workload) -> RunSpec:
        engine = self.ws.engine
        spec = run_spec(workload, engine.name, engine.rootless)
        if workload.user and engine.name == "podman":
            # podman adds an unknown user to /etc/passwd. Docker and Kubernetes don't, so that would hide a fault.
            return replace(spec, options=[*spec.options, "--passwd=false"])
        return spec
