"""Runs other programs: always an argv list, always with a time limit."""

import shlex
import shutil
import subprocess
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import IO

from drydock.errors import HostError

Completed = subprocess.CompletedProcess[str]


class TimeLimitError(HostError):
    """A program ran past its limit and was ended."""


def require(program: str, fix: str = "") -> str:
    if path := shutil.which(program):
        return path
    raise HostError(f"{program} is not installed.", fix or f"Install {program} and put it on PATH.")


def run(
    argv: Sequence[str | Path],
    *,
    timeout: float,
    check: bool = True,
    env: Mapping[str, str] | None = None,
    cwd: Path | None = None,
    stdin: str | IO[bytes] | None = None,
    stdout: IO[bytes] | None = None,
) -> Completed:
    """Run to the end and capture the output. With `check`, a failure is a `HostError` that quotes it."""
    words = [str(word) for word in argv]
    try:
        done = subprocess.run(
            words,
            input=stdin if isinstance(stdin, str) else None,
            stdin=None if isinstance(stdin, str) else stdin or subprocess.DEVNULL,
            stdout=stdout or subprocess.PIPE,
            stderr=subprocess.PIPE,
            encoding="utf-8",
            errors="replace",
            env=env,
            cwd=cwd,
            timeout=timeout,
            check=False,
        )
    except FileNotFoundError as error:
        raise HostError(f"Can't run {words[0]}: {error}.") from None
    except subprocess.TimeoutExpired:
        raise TimeLimitError(f"`{_brief(words)}` did not finish in {timeout:.0f} s.") from None
    if check and done.returncode:
        raise failure(done)
    return done


def failure(done: Completed) -> HostError:
    return HostError(f"`{_brief(done.args)}` failed with status {done.returncode}:\n{tail(done)}")


def tail(done: Completed, lines: int = 20) -> str:
    return "\n".join((done.stderr.strip() or done.stdout or "").strip().splitlines()[-lines:])


def _brief(words: Sequence[str]) -> str:
    return shlex.join([Path(words[0]).name, *words[1:2]])
