"""The command line: flags, help, progress, tables and exit codes."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from invoke.collection import Collection

    namespace: Collection

__all__ = ["namespace"]


def __getattr__(name: str) -> "Collection":
    """`namespace` loads every command, so it is made only for those who ask: `drydock NAME` loads one."""
    if name != "namespace":
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from drydock.cli.invoke_tasks import namespace

    return namespace
