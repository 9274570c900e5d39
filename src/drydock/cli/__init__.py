"""The command line: invoke tasks, progress, tables and exit codes. It decides nothing."""

import importlib
import pkgutil

from invoke.collection import Collection
from invoke.tasks import Task

from drydock.cli import commands


def _collect() -> Collection:
    collection = Collection()
    for found in pkgutil.iter_modules(commands.__path__):
        for value in vars(importlib.import_module(f"{commands.__name__}.{found.name}")).values():
            if isinstance(value, Task):
                collection.add_task(value)
    return collection


namespace = _collect()
