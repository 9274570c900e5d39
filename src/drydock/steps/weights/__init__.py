"""A model's files: downloaded, verified, mounted, and packed as layers."""

from drydock.steps.weights.fetch import ensure_weights
from drydock.steps.weights.layers import BAKED_FOLDER, Baked, bake
from drydock.steps.weights.publish import push_weights
from drydock.steps.weights.snapshot import Snapshot

__all__ = ["BAKED_FOLDER", "Baked", "Snapshot", "bake", "ensure_weights", "push_weights"]
