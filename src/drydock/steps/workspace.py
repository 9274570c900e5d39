"""What every step works with: the project, the cache, the engine and the user's settings."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

from drydock.adapters.cache import Cache
from drydock.adapters.engine import Engine
from drydock.adapters.store import Store
from drydock.ground.progress import Reporter
from drydock.steps.project import Project


def setting(name: str, flag: str | None = None) -> str | None:
    """A flag's value if it was given, else `DRYDOCK_<NAME>`."""
    return flag or os.environ.get(f"DRYDOCK_{name}") or None


def default_cache() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "drydock"


@dataclass
class Workspace:
    project: Project
    cache: Cache
    report: Reporter = field(default_factory=Reporter)
    engine_name: str | None = None

    @classmethod
    def here(cls, report: Reporter, engine: str | None = None, cache: str | None = None) -> "Workspace":
        root = Path(setting("CACHE", cache) or default_cache()).expanduser().absolute()
        return cls(Project.around(Path.cwd()), Cache(root), report, setting("ENGINE", engine))

    @cached_property
    def engine(self) -> Engine:
        """Found on first use, so that commands which need none work without one."""
        engine = Engine.find(self.engine_name)
        engine.remove_orphans()
        return engine

    @cached_property
    def store(self) -> Store:
        return Store(self.cache)

    @contextmanager
    def using_cache(self, *, alone: bool = False) -> Iterator[None]:
        """Keep `prune` out for the length of a command. `prune` itself asks to be alone."""
        message = "Waiting for other drydock commands to finish." if alone else "Waiting for `prune` to finish."
        self.cache.claim()
        with self.cache.lock("cache", shared=not alone, waiting=lambda: self.report.info(message)):
            yield
