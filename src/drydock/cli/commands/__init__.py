"""One module for each command, named after it: its flags and its output. A new file here is a new command."""

import ast
import importlib
import pkgutil
from pathlib import Path

from drydock.cli.command import Command
from drydock.errors import InputError, suggest


def names() -> list[str]:
    return [found.name.replace("_", "-") for found in pkgutil.iter_modules(__path__)]


def load(name: str) -> Command:
    if name not in names():
        raise InputError(f"There is no command called {name!r}. {suggest(name, names())}", "See `drydock --help`.")
    module = name.replace("-", "_")
    found: Command = getattr(importlib.import_module(f"{__name__}.{module}"), module)
    return found


def group_and_summary(name: str) -> tuple[str, str]:
    """Read from the source, so that listing the commands loads none of them."""
    module = name.replace("-", "_")
    tree = ast.parse(Path(__file__).with_name(f"{module}.py").read_bytes())
    function = next(node for node in tree.body if isinstance(node, ast.FunctionDef) and node.name == module)
    declared = next(node for node in function.decorator_list if isinstance(node, ast.Call))
    return ast.literal_eval(declared.args[0]), (ast.get_docstring(function) or "").partition("\n")[0]
