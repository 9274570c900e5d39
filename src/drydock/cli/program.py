"""The `drydock` console script."""

import sys
from typing import Any

from drydock import __version__, cli
from drydock.cli import commands, flags, help
from drydock.cli.command import COMMON_FLAGS, Command, Outcome, fail, finish
from drydock.errors import InputError

_ANSWERED_BY_INVOKE = ("--list", "-l", "--list-format", "-F", "--complete", "--print-completion-script")


def main() -> None:
    raise SystemExit(run(sys.argv[1:]))


def run(words: list[str]) -> int:
    """Run the commands on a command line, one after another until one fails, and return the exit status."""
    if words and words[0].partition("=")[0] in _ANSWERED_BY_INVOKE:
        return _ask_invoke(words)
    try:
        if text := _help_or_version(words):
            return finish(Outcome({}, [text]), as_json=False)
        calls = _parse(words)
    except InputError as error:
        return finish(fail(error), as_json="--json" in words)
    return next((status for command, given in calls if (status := command.run(given))), 0)


def _help_or_version(words: list[str]) -> str | None:
    """Either flag wins wherever it stands, so that nobody who only asks sets a command going."""
    if any(word in flags.VERSION for word in words):
        return f"drydock {__version__}"
    words = [part for word in words for part in (word.split("=", 1) if word.startswith("--help=") else [word])]
    if words and not any(word in flags.HELP for word in words):
        return None
    name = next((word for word in words if not word.startswith("-")), None)
    return help.of(commands.load(name)) if name else help.overview()


def _parse(words: list[str]) -> list[tuple[Command, dict[str, Any]]]:
    if words[0].startswith("-"):
        raise InputError(f"Name a command before {words[0].partition('=')[0]}.", "See `drydock --help`.")
    rest, calls = list(words), []
    while rest:
        command = commands.load(rest.pop(0))
        calls.append((command, flags.parse(command.name, [*command.flags, *COMMON_FLAGS], rest, commands.names())))
    return calls


def _ask_invoke(words: list[str]) -> int:
    """Shell completion and the plain list of commands are invoke's."""
    from invoke.config import Config
    from invoke.program import Program

    class OwnConfig(Config):
        prefix = "drydock_invoke"  # Keeps a user's invoke.yaml, and DRYDOCK_* itself, out of invoke's settings.

    Program(binary="drydock", namespace=cli.namespace, version=__version__, config_class=OwnConfig).run(
        ["drydock", *words]
    )
    return 0
