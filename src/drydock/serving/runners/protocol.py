"""What `smoke` and `serve` ask of the place where containers run."""

from collections.abc import Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Protocol

from drydock.compatibility.known_bad import Situation
from drydock.engine import Container
from drydock.hardware.accelerators import Accelerator
from drydock.images import RunnableImage
from drydock.project.evidence import Check
from drydock.project.recipe import Recipe
from drydock.project.target import Target
from drydock.schema import Family
from drydock.serving.launch import Workload
from drydock.serving.placement import Placement
from drydock.util.process import Completed


@dataclass(frozen=True)
class HostNeeds:
    """What a server will ask of its host."""

    target: Target | None
    situation: Situation
    accelerators: Sequence[Accelerator]
    device_count: int
    memory_share: float
    """How much of each GPU's memory vLLM claims."""
    weights: Path


class Runner(Protocol):
    """A fault of the runner itself is a `HostError`. `tests/support/runner_contract.py` holds each to this."""

    def flags(self) -> list[str]:
        """The flags that choose this runner again."""

    def open_image(self, name: str) -> RunnableImage:
        """The image that `--image` names, ready to run here."""

    def place(self, family: Family, architectures: Sequence[str], recipe: Recipe | None, gpus: str) -> Placement:
        """The devices that a server gets. Raises `NoHardwareError` if there are none to be had."""

    def host_checks(self, needs: HostNeeds) -> list[Check]:
        """Whether the host can give a server what it needs, as far as that shows from here."""

    def run(
        self, workload: Workload, *, timeout: float, stdin: str | None = None, stdout: IO[bytes] | None = None
    ) -> Completed:
        """Run a container to its end, or raise `TimeLimitError`. Its status is the caller's to judge."""

    def start(self, workload: Workload) -> AbstractContextManager[Container]:
        """A container in the background. It outlives its own crash, so its log does, and goes with the block."""
