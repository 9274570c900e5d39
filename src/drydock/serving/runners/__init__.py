"""Where a container runs. `protocol.py` says what a runner does, and each other module is one."""

from drydock.serving.runners.protocol import HostNeeds, Runner

__all__ = ["HostNeeds", "Runner"]
