"""What every step works with: the project, the cache, the engine and the user's settings."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

from drydock.engine import Engine
from drydock.oci.store import Store
from drydock.project.folder import Project
from drydock.settings import default_cache, setting
from drydock.util.cache import Cache
from drydock.util.progress import Reporter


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
