"""The largest layer that a registry takes. It would say so itself only after the upload."""

from collections.abc import Iterable

from drydock.errors import CheckError
from drydock.oci.reference import Repository
from drydock.oci.registry.known import known_registry
from drydock.settings import Settings
from drydock.util.progress import human_size


def limit_for(repository: Repository, settings: Settings) -> int | None:
    if settings.layer_limit is not None:
        return settings.layer_limit or None
    return known_registry(repository).layer_size


def check_layer_sizes(repository: Repository, settings: Settings, layers: Iterable[tuple[str, int]]) -> None:
    """Refuse these layers, each given as what it holds and its size, if one is too large."""
    limit = limit_for(repository, settings)
    if limit and (over := [f"{name} ({human_size(size)})" for name, size in layers if size > limit]):
        raise CheckError(
            f"{repository.host} takes layers of up to {human_size(limit)}. Too large: {', '.join(over)}.",
            "Use a registry with a higher limit, or save the model in smaller shards. "
            "If the limit has changed, set DRYDOCK_LAYER_LIMIT.",
        )
