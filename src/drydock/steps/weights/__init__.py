"""A model's files: downloaded, verified, mounted, and packed as layers."""

from drydock.steps.weights.fetch import ensure_weights
from drydock.steps.weights.snapshot import Snapshot

__all__ = ["Snapshot", "ensure_weights"]
