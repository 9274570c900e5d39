"""The Hugging Face Hub, and the cache that its own tools share."""

from drydock.adapters.hub.cache import HubCache
from drydock.adapters.hub.client import Hub
from drydock.adapters.hub.listing import HubFile, Listing

__all__ = ["Hub", "HubCache", "HubFile", "Listing"]
