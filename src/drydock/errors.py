"""Every failure that drydock expects, each with its exit status."""

from collections.abc import Iterable
from difflib import get_close_matches
from typing import TypeVar

Choice = TypeVar("Choice", bound=str)


class DrydockError(Exception):
    """What failed, then what to do about it."""

    exit_code = 1

    def __init__(self, message: str, fix: str = "") -> None:
        super().__init__(message, fix)
        self.message = message
        self.fix = fix

    def __str__(self) -> str:
        return f"{self.message}\n{self.fix}" if self.fix else self.message


class CheckError(DrydockError):
    """A check failed, or a fault was found."""

    exit_code = 1


class InputError(DrydockError):
    """A flag or a file is wrong."""

    exit_code = 2


class NewerFileError(InputError):
    """A newer drydock wrote this file, and this one can't safely read or replace it."""

    def __init__(self, message: str, fix: str = "Upgrade drydock.") -> None:
        super().__init__(message, fix)


class HostError(DrydockError):
    """The environment is at fault: the engine, the network, the disk or credentials."""

    exit_code = 3


def suggest(word: str, choices: Iterable[str]) -> str:
    """A sentence that offers the nearest choice, or lists them all when none is near."""
    known = sorted(choices)
    if near := get_close_matches(word.lower(), known, n=1):
        return f"Did you mean {near[0]}?"
    return f"Choose from: {', '.join(known)}." if known else ""


def one_of(flag: str, given: str | None, choices: tuple[Choice, ...]) -> Choice:
    """A flag's value, checked. The first choice is the default."""
    for choice in choices:
        if not given or given == choice:
            return choice
    raise InputError(f"--{flag} can't be {given!r}.", suggest(str(given), choices))
