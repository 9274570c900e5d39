"""Makes `invoke NAME` the same program as `drydock NAME`."""

from drydock.cli import namespace

__all__ = ["namespace"]
