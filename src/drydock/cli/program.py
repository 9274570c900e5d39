"""The `drydock` console script."""

import re
import sys

from invoke.config import Config
from invoke.exceptions import ParseError
from invoke.parser.argument import Argument
from invoke.program import Program

from drydock import __version__
from drydock.cli import namespace
from drydock.errors import InputError, suggest


class _Config(Config):
    prefix = "drydock_invoke"  # Keeps a user's invoke.yaml, and DRYDOCK_* itself, out of invoke's settings.


class _Program(Program):
    def print_help(self) -> None:
        sys.stdout.write("Usage: drydock COMMAND [--flag VALUE ...]\n\n")
        sys.stdout.write("Build, test and release vLLM container images. Try `drydock COMMAND --help`.\n\n")
        self.list_tasks()

    def core_args(self) -> list[Argument]:
        # The rest steer shell commands, which drydock never runs, and must not capture a task's flags.
        hidden = ("dry", "echo", "pty", "warn-only", "hide", "config", "command-timeout", "debug")
        return [
            Argument(names=(f"invoke-{arg.name}",), kind=arg.kind, default=arg.default, attr_name=arg.name)
            if arg.names[0] in hidden
            else arg
            for arg in super().core_args()
        ]

    def parse_cleanup(self) -> None:
        try:
            super().parse_cleanup()
        except ParseError:
            name = self.args.help.value
            sys.stderr.write(f"error: There is no command called {name!r}. {suggest(name, namespace.task_names)}\n")
            raise SystemExit(InputError.exit_code) from None

    def parse_tasks(self) -> None:
        try:
            super().parse_tasks()
        except ParseError as error:
            words = self.core.unparsed
            name = words[0]
            if name not in namespace.task_names:
                problem = f"There is no command called {name!r}. {suggest(name, namespace.task_names)}"
            else:
                said = re.sub(r"<Argument: ([\w-]+)[^>]*>", lambda found: "--" + found[1].replace("_", "-"), str(error))
                flags = self.parser.contexts[name].flag_names()
                given = (word.partition("=")[0] for word in words if word.startswith("--"))
                unknown = next((word for word in given if word not in flags), None)
                problem = f"{name} has no flag {unknown}. {suggest(unknown, flags)}" if unknown else said
            sys.stderr.write(f"error: {problem}\n`drydock --help` and `drydock COMMAND --help` say more.\n")
            raise SystemExit(InputError.exit_code) from None


def main() -> None:
    _Program(name="drydock", binary="drydock", namespace=namespace, version=__version__, config_class=_Config).run()
