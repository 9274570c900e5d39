"""The Hugging Face Hub, and the cache that its own tools share."""

from drydock.weights.hub.cache import HubCache
from drydock.weights.hub.client import Hub
from drydock.weights.hub.listing import HubFile, Listing

__all__ = ["Hub", "HubCache", "HubFile", "Listing"]
