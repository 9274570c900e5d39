"""Gets an image its devices on any runner, asking a container where this host can't see them."""

from dataclasses import replace
from pathlib import Path

from drydock.engine import Container
from drydock.errors import HostError
from drydock.hardware.accelerators import Accelerator
from drydock.probes.messages import AcceleratorsSettings
from drydock.project.recipe import Recipe
from drydock.serving.image_under_test import ImageUnderTest
from drydock.serving.launch import Workload
from drydock.serving.placement import NoHardwareError, Placement, assume
from drydock.serving.run_probe import Probed, exec_probe, run_probe
from drydock.serving.runners import DeviceNeeds, Runner
from drydock.workspace import Workspace

_SECONDS = 300


def choose_devices(ws: Workspace, runner: Runner, image: ImageUnderTest, recipe: Recipe | None, gpus: str) -> Placement:
    def look() -> list[Accelerator]:
        workload = Workload(image.reference, assume(image.family, None, None), gpus=["all"])
        try:
            probed = run_probe(ws, runner, workload, image.python, AcceleratorsSettings(image.family), timeout=_SECONDS)
        except HostError as error:
            raise NoHardwareError(
                f"The daemon can't give a container a {image.family} device. {error.message}"
            ) from None
        return _accelerators(probed)

    return runner.place(DeviceNeeds(image.family, image.architectures, image.hardware, recipe, gpus), look)


def devices_in(container: Container, image: ImageUnderTest) -> list[Accelerator]:
    """What a container that has the probes was given."""
    if found := _accelerators(
        exec_probe(container, image.python, AcceleratorsSettings(image.family), timeout=_SECONDS)
    ):
        return found
    fix = "Check the node's device plugin. NVIDIA's may need a runtime class, which --runtime-class names."
    raise HostError(f"{container.name} asked for a {image.family} device, and none shows inside it.", fix)


def _accelerators(probed: Probed) -> list[Accelerator]:
    if probed.found.accelerators is None:
        raise HostError(f"Can't tell which devices the container has: {probed.checks[0].detail}", probed.checks[0].fix)
    found = [Accelerator(**fields) for fields in probed.found.accelerators]
    return [replace(device, nodes=list(map(Path, device.nodes))) for device in found]
