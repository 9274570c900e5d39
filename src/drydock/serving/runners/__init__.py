"""Where a container runs. `protocol.py` says what a runner does, and each other module is one."""

from drydock.serving.runners.protocol import DeviceNeeds, HostNeeds, Runner

__all__ = ["DeviceNeeds", "HostNeeds", "Runner"]
