"""Turns a function into a task. This is the one place that prints a result and picks an exit status."""

from __future__ import annotations

import errno
import inspect
import json
import os
import signal
import sys
import traceback
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from invoke.context import Context
from invoke.exceptions import Exit
from invoke.tasks import Task

from drydock.errors import DrydockError, HostError, InputError

if TYPE_CHECKING:
    from drydock.workspace import Workspace

INTERRUPTED = 130
_FLAGS_FIX = "Give each flag in full, such as --dry-run, and before any `--`."

_COMMON = {
    "json": (False, "Print one JSON object on stdout."),
    "engine": ("", "podman or docker (DRYDOCK_ENGINE). Default: the first that answers."),
    "cache": ("", "The cache folder (DRYDOCK_CACHE). Default: ~/.cache/drydock."),
    "traceback": (False, "Show the traceback of an error."),
}


@dataclass(frozen=True)
class Outcome:
    data: dict[str, Any]
    """What `--json` prints."""
    show: Sequence[object] = ()
    """What a person sees. A string is printed as it is; anything else is drawn by rich."""
    exit_code: int = 0


Body = Callable[..., Outcome]


def command(*, uses_cache: bool = True, **flag_help: str) -> Callable[[Body], Task[Any]]:
    """Declare a command. After the workspace, each parameter is a flag; one that defaults to None may repeat."""

    def declare(body: Body) -> Task[Any]:
        own = list(inspect.signature(body).parameters.values())
        # invoke would convert these itself, and answer a typo with a traceback.
        numbers = [flag.name for flag in own if type(flag.default) is int]
        own = [flag.replace(default=str(flag.default)) if flag.name in numbers else flag for flag in own]

        def task(context: Context, /, **flags: Any) -> None:
            common = {name: flags.pop(name, default) for name, (default, _) in _COMMON.items()}

            def run(ws: Workspace) -> Outcome:
                # invoke takes these for itself, and `prune --dry` would then really prune.
                if context.config.run.dry or context.remainder:
                    raise InputError(f"drydock does not take {context.remainder or '--dry'} there.", _FLAGS_FIX)
                return body(ws, **flags | {name: _number(name, flags[name]) for name in numbers if name in flags})

            if status := _execute(run, common, uses_cache):
                raise Exit(code=status)

        kind = inspect.Parameter.POSITIONAL_OR_KEYWORD
        common_flags = [inspect.Parameter(name, kind, default=value) for name, (value, _) in _COMMON.items()]
        signature = inspect.Signature([*own, *common_flags])
        task.__dict__["__signature__"] = signature
        task.__name__, task.__doc__ = body.__name__.rstrip("_"), body.__doc__
        lists = [name for name, flag in signature.parameters.items() if flag.default is None]
        helps = flag_help | {name: text for name, (_, text) in _COMMON.items()}
        return Task(task, help=helps, auto_shortflags=False, iterable=lists)

    return declare


def _number(flag: str, text: str) -> int:
    try:
        return int(text)
    except ValueError:
        raise InputError(f"--{flag.replace('_', '-')} takes a whole number, not {text!r}.") from None


def _execute(body: Callable[[Workspace], Outcome], common: dict[str, Any], uses_cache: bool) -> int:
    from drydock.cli import terminal
    from drydock.settings import Settings
    from drydock.workspace import Workspace

    # CI cancels a job with SIGTERM, which should clean up as Ctrl-C does.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        settings = Settings.from_environment().with_flags(engine=common["engine"], cache=common["cache"])
        ws = Workspace.here(terminal.reporter(), settings)
        with ws.using_cache() if uses_cache else nullcontext():
            outcome = body(ws)
    except (Exception, KeyboardInterrupt) as caught:
        if common["traceback"]:
            traceback.print_exc()
        error = _explain(caught)
        terminal.show_error(error)
        data = {"error": {"message": error.message, "fix": error.fix, "exit_code": error.exit_code}}
        outcome = Outcome(data, exit_code=error.exit_code)
    try:
        if common["json"]:
            sys.stdout.write(json.dumps(outcome.data, indent=2) + "\n")
        else:
            terminal.show(outcome.show)
        sys.stdout.flush()
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    return outcome.exit_code


def _explain(caught: BaseException) -> DrydockError:
    if isinstance(caught, DrydockError):
        return caught
    if isinstance(caught, KeyboardInterrupt):
        error = DrydockError("Interrupted.", "Run the same command again to finish.")
        error.exit_code = INTERRUPTED
        return error
    if isinstance(caught, OSError):
        if caught.errno in (errno.ENOSPC, errno.EDQUOT):
            fix = "Free some space with `drydock prune`, or set DRYDOCK_CACHE to a larger disk, and run this again."
            return HostError(f"The disk is full: {caught}", fix)
        return HostError(str(caught))
    return DrydockError(
        f"Unexpected {type(caught).__name__}: {caught}",
        "This is a bug in drydock. Run again with --traceback, and report what it prints.",
    )
