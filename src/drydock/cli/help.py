"""The text of `--help`."""

import shutil
import textwrap
from collections.abc import Iterable

from drydock.cli import commands
from drydock.cli.command import COMMON_FLAGS, GROUPS, Command, Group


def grouped() -> dict[Group, list[tuple[str, str]]]:
    """Each group's commands, with their summaries."""
    found = {name: commands.group_and_summary(name) for name in commands.names()}
    return {group: [(name, summary) for name, (its, summary) in found.items() if its == group] for group in GROUPS}


def overview() -> str:
    parts = ["Usage: drydock COMMAND [FLAGS]", "Build, test and release vLLM container images."]
    parts += [f"{GROUPS[group]}:\n{_columns(rows, 12)}" for group, rows in grouped().items()]
    parts += [_fill("`drydock COMMAND --help` shows a command's flags and examples. `--version` shows the version.")]
    return "\n\n".join(parts)


def of(command: Command) -> str:
    parts = [f"Usage: drydock {command.name} [FLAGS]", *map(_fill, command.paragraphs)]
    parts += ["Examples:\n" + "\n".join(f"  {line}" for line in command.examples)]
    for title, flags in (("Flags", command.flags), ("Flags of every command", COMMON_FLAGS)):
        parts += [f"{title}:\n{_columns([(flag.usage, flag.help) for flag in flags], 26)}"] if flags else []
    return "\n\n".join(parts)


def _columns(rows: Iterable[tuple[str, str]], left_width: int) -> str:
    indent, lines = " " * (left_width + 2), []
    for left, right in rows:
        if len(left) + 2 > left_width:
            lines += [f"  {left}", _fill(right, indent, indent)]
        else:
            lines.append(_fill(right, f"  {left:{left_width}}", indent))
    return "\n".join(lines)


def _fill(text: str, first: str = "", rest: str = "") -> str:
    width = max(60, min(shutil.get_terminal_size((120, 24)).columns, 120))
    return textwrap.fill(
        text, width, initial_indent=first, subsequent_indent=rest, break_long_words=False, break_on_hyphens=False
    )
