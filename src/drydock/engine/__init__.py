"""Docker and podman, driven through their own command lines."""

from drydock.engine.client import Engine, EngineImage
from drydock.engine.container import Container, Mount, RunSpec, run_arguments

__all__ = ["Container", "Engine", "EngineImage", "Mount", "RunSpec", "run_arguments"]
