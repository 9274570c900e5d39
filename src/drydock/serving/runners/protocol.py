"""What `smoke` and `serve` ask of the place where containers run."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Protocol, TypeVar

from drydock import oci
from drydock.advice.compatibility.known_bad import Situation
from drydock.advice.doctor.devices import check_memory_free
from drydock.advice.doctor.driver import check_driver
from drydock.engine import Container
from drydock.hardware.accelerators import Accelerator
from drydock.hardware.families import families
from drydock.images import RunnableImage
from drydock.project.recipe import Recipe
from drydock.project.target import Target
from drydock.records.evidence import Check
from drydock.schema import Family
from drydock.serving.placement import Look, Placement
from drydock.serving.workload import Address, Workload
from drydock.util.process import Completed

T = TypeVar("T")


@dataclass(frozen=True)
class DeviceNeeds:
    family: Family
    architectures: Sequence[str]
    hardware: str | None
    """The kind of device that the target is meant for."""
    recipe: Recipe | None
    gpus: str = ""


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


def device_only_checks(needs: HostNeeds) -> list[Check]:
    """What a device tells of another host."""
    if not needs.accelerators or not families()[needs.situation.family].is_gpu:
        return []
    checks = [check_memory_free(needs.accelerators, needs.memory_share)]
    if needs.situation.family == "cuda":
        checks.insert(
            0, check_driver(needs.accelerators[0], needs.target.cuda if needs.target else None, needs.situation)
        )
    return checks


class Runner(Protocol):
    """A fault of the runner itself is a `HostError`. `tests/support/runner_contract.py` holds each to this."""

    @property
    def name(self) -> str:
        """As `--on` spells it."""

    @property
    def allows_root(self) -> bool:
        """Otherwise a workload that asks for root gets an arbitrary UID."""

    @property
    def holds_weights(self) -> bool:
        """It gets a Hub model's weights by itself, so that this host needs only the small files."""

    @property
    def is_cluster(self) -> bool:
        """It gets images only from a registry, and nothing outside it reaches its containers."""

    @property
    def remote(self) -> bool:
        """Its containers run on another host."""

    @property
    def spans_nodes(self) -> bool:
        """It can start a server of several nodes."""

    @property
    def at_once(self) -> int:
        """How many servers it may be given side by side."""

    def connect(self) -> None:
        """Fail now if it is out of reach, and not after a long build."""

    def flags(self) -> list[str]:
        """The flags that choose this runner again."""

    def open_image(self, name: str) -> RunnableImage:
        """The image that `--image` names, ready to run here."""

    def open_stored(self, image: oci.Image) -> AbstractContextManager[RunnableImage]:
        """An image of the store that is no recorded build. An engine's copy goes with the block."""

    def place(self, wanted: DeviceNeeds, look: Look | None = None) -> Placement:
        """The devices that a server gets. Raises `NoHardwareError` if there are none to be had.

        They are `unseen` where a scheduler chooses them, or where only `look` could tell and there is none.
        """

    def claim(self, address: Address) -> Address:
        """An address on the host's network that a server may listen on. Port 0 asks for any."""

    def host_checks(self, needs: HostNeeds) -> list[Check]:
        """Whether the host can give a server what it needs, as far as that shows from here."""

    def run(
        self, workload: Workload, *, timeout: float, stdin: str | None = None, stdout: IO[bytes] | None = None
    ) -> Completed:
        """Run a container to its end, or raise `TimeLimitError`. Its status is the caller's to judge."""

    def start(self, workload: Workload) -> AbstractContextManager[Container]:
        """A container in the background. It outlives its own crash, so its log does, and goes with the block.

        A server of several nodes is a container for each `Launch.on_node`, and this handle speaks for them all.
        """

    def find(self, name: str) -> Container | None:
        """The container of a workload that had this name."""

    def container_checks(self, container: Container) -> list[Check]:
        """What the evidence should say of how a server was really run."""

    def each(self, jobs: Sequence[Callable[[], T]], *, devices: bool = True) -> list[T]:
        """Do these, as many at once as the runner has room for. `devices` says that they may take accelerators."""
