"""Turns `--on` into a runner."""

from drydock.engine.client import ENGINES
from drydock.errors import InputError, suggest
from drydock.serving.runners.engine import EngineRunner
from drydock.serving.runners.protocol import Runner
from drydock.workspace import Workspace

RUNNERS = (*ENGINES,)


def choose_runner(ws: Workspace) -> Runner:
    """It connects to nothing yet. The workspace's own engine, which builds, may be another."""
    on = ws.settings.on
    if on and on not in RUNNERS:
        raise InputError(f"--on: there is no runner called {on!r}.", suggest(on, RUNNERS))
    return EngineRunner(ws.with_flags(engine=on) if on else ws)
