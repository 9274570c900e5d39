"""A model's files: downloaded, verified, mounted, and packed as layers."""

from drydock.weights.fetch import ensure_weights
from drydock.weights.layers import Baked, bake
from drydock.weights.publish import push_weights
from drydock.weights.snapshot import BAKED_FOLDER, Snapshot

__all__ = ["BAKED_FOLDER", "Baked", "Snapshot", "bake", "ensure_weights", "push_weights"]
