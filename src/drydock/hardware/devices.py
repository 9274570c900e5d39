"""`devices.toml`: the accelerators that drydock knows by name."""

import re
from functools import cache
from typing import Literal

from drydock.errors import InputError, suggest
from drydock.hardware.platforms import Platform
from drydock.schema import Document, Family, Model, Name
from drydock.util.files import load_data


class Device(Model):
    name: Name
    alias: Name | None = None
    """A short name that would otherwise fit several devices."""
    family: Family
    architecture: str
    """As a target spells it: `9.0`, `gfx942`, `v6e`."""
    memory_gib: float
    """What the runtime can use, which is less than the figure on the box."""
    memory_source: Literal["llm-d", "torch", "xla", "own"] = "own"
    unified_memory: bool = False
    """It is the host's memory too."""
    per_node: int = 8
    """The most that a usual node has."""
    platform: Platform | None = None
    """Set where the device comes with its own processor. A card fits either."""
    product: str
    """A regular expression for the name that the driver reports."""

    @property
    def capability(self) -> tuple[int, ...] | None:
        """An NVIDIA GPU's compute capability."""
        found = re.match(r"(\d+)\.(\d+)", self.architecture)
        return (int(found[1]), int(found[2])) if found and self.family == "cuda" else None

    @property
    def has_bfloat16(self) -> bool:
        return self.capability is None or self.capability >= (8, 0)


class _Devices(Document):
    device: list[Device]


@cache
def devices() -> dict[str, Device]:
    return {device.name: device for device in load_data(_Devices, "devices.toml").device}


def device_named(name: str) -> Device:
    """`H100`, `v6e` and `A100 80GB` work too, where they can mean only one device."""
    spelt = re.sub(r"[\s_]+", "-", name.strip().lower())
    if exact := [device for device in devices().values() if spelt in (device.name, device.alias)]:
        return exact[0]
    near = [device for known, device in devices().items() if spelt in known.split("-")]
    if len(near) == 1:
        return near[0]
    if near:
        raise InputError(f"{name!r} could be several devices.", f"Choose from: {', '.join(d.name for d in near)}.")
    raise InputError(f"There is no device called {name!r}.", suggest(name, devices()))


def device_reporting(product: str) -> Device | None:
    return next((d for d in devices().values() if re.search(d.product, product, re.IGNORECASE)), None)
