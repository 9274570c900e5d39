"""`data/devices.toml`: the accelerators that drydock knows by name."""

import re
from functools import cache

from drydock.ground.errors import InputError, suggest
from drydock.ground.files import load_data
from drydock.ground.model import Document, Family, Model, Name


class Device(Model):
    name: Name
    family: Family
    architecture: str
    """As a target spells it: `9.0`, `gfx942`, `v6e`."""
    memory_gib: float
    """What the runtime can use, which is less than the figure on the box."""
    product: str
    """A regular expression for the name that the driver reports."""


class _Devices(Document):
    device: list[Device]


@cache
def devices() -> dict[str, Device]:
    return {device.name: device for device in load_data(_Devices, "devices.toml").device}


def device_named(name: str) -> Device:
    if device := devices().get(name.strip().lower()):
        return device
    raise InputError(f"There is no device called {name!r}.", suggest(name, devices()))


def device_reporting(product: str) -> Device | None:
    return next((d for d in devices().values() if re.search(d.product, product, re.IGNORECASE)), None)
