"""How a container is to be run, and a handle on one that was started."""

import csv
import io
import json
import subprocess
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import IO, Protocol

from drydock.errors import HostError
from drydock.util import process

QUICK = 120
"""Seconds allowed for a command that only asks the engine something."""


@dataclass(frozen=True)
class Mount:
    source: Path
    target: str
    read_only: bool = True
    only: Sequence[str] = field(default=(), compare=False)
    """Where the folder has to be copied, these files of it are enough."""

    def option(self) -> str:
        # Both engines read --mount as CSV, which is the only way to carry a comma or a colon in a path.
        fields = ["type=bind", f"source={self.source.absolute()}", f"target={self.target}"]
        line = io.StringIO()
        csv.writer(line).writerow([*fields, "readonly"] if self.read_only else fields)
        return "--mount=" + line.getvalue().removesuffix("\r\n")


@dataclass(frozen=True)
class RunSpec:
    image: str
    command: Sequence[str] = ()
    entrypoint: str | None = None
    env: Mapping[str, str] = field(default_factory=dict)
    """These appear in the engine's argv, so never a secret."""
    mounts: Sequence[Mount] = ()
    user: str | None = None
    network: str | None = "none"
    """None is the engine's default network."""
    options: Sequence[str] = ()
    """Further arguments of `run`, such as devices."""


def run_arguments(spec: RunSpec) -> list[str]:
    """What follows `podman run` or `docker run`."""
    named = {"network": spec.network, "user": spec.user, "entrypoint": spec.entrypoint}
    words = [f"--{name}={value}" for name, value in named.items() if value is not None]
    if spec.mounts and "--security-opt=label=disable" not in spec.options:
        # The alternative under SELinux is :z, which relabels the user's files.
        words.append("--security-opt=label=disable")
    words += [mount.option() for mount in spec.mounts]
    words += [f"--env={name}={value}" for name, value in spec.env.items()]
    return [*words, *spec.options, spec.image, *spec.command]


class Container(Protocol):
    """A container that was started, wherever it runs."""

    @property
    def name(self) -> str: ...

    def exec(
        self, argv: Sequence[str], *, timeout: float, stdin: str | None = None, stdout: IO[bytes] | None = None
    ) -> process.Completed:
        """Run a program beside the container's own. It ends when the container does, and its status is the caller's."""

    def state(self) -> dict[str, object]:
        """In Docker's words: `Running`, `ExitCode`, `OOMKilled`, and an `Error` if it could not start."""

    def write_logs(self, file: IO[bytes]) -> None:
        """Both of the container's streams so far, in order."""


@dataclass(frozen=True)
class CliContainer:
    program: str
    name: str

    def exec(
        self, argv: Sequence[str], *, timeout: float, stdin: str | None = None, stdout: IO[bytes] | None = None
    ) -> process.Completed:
        command = [self.program, "exec", *(["--interactive"] if stdin is not None else []), self.name, *argv]
        return process.run(command, timeout=timeout, check=False, stdin=stdin, stdout=stdout)

    def state(self) -> dict[str, object]:
        command = [self.program, "container", "inspect", "--", self.name]
        return dict(json.loads(process.run(command, timeout=QUICK).stdout)[0]["State"])

    def write_logs(self, file: IO[bytes]) -> None:
        # The engine's own warnings would share stderr with the container's, and shift its line numbers.
        command = [self.program, "--log-level=error", "logs", "--", self.name]
        try:
            subprocess.run(command, stdout=file, stderr=subprocess.STDOUT, timeout=600, check=True)
        except subprocess.SubprocessError as error:
            raise HostError(f"Can't read the logs of {self.name}: {error}") from None

    def remove(self) -> None:
        at_once = ["--time=0"] if Path(self.program).name == "podman" else []
        command = [self.program, "rm", "--force", "--volumes", *at_once, self.name]
        process.run(command, timeout=QUICK, check=False)
