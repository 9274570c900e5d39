"""The user's settings."""

import os
from pathlib import Path


def setting(name: str, flag: str | None = None) -> str | None:
    """A flag's value if it was given, else `DRYDOCK_<NAME>`."""
    return flag or os.environ.get(f"DRYDOCK_{name}") or None


def default_cache() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "drydock"
