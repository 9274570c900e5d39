"""Supplies `drydock.probes` to a container, and turns what a probe prints into checks."""

import errno
import json
import os
import shutil
import signal
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path

from drydock.engine import Container, Mount
from drydock.errors import HostError
from drydock.probes.shared.messages import Findings, ProbeSettings
from drydock.project.workspace import Workspace
from drydock.records.evidence import Cause, Check
from drydock.schema import fingerprint
from drydock.serving.runners import Runner
from drydock.serving.supplies import Supply
from drydock.serving.workload import Workload
from drydock.util import disk, process

MOUNT_POINT = "/drydock-probes"
_PROBES = Path(__file__).parents[1] / "probes"
_MAIN = 'from drydock.probes.shared.harness import main\n\nif __name__ == "__main__":\n    main()\n'
_KILLED = 128 + signal.SIGKILL
_HOST_FIX = "It probably ran out of memory or disk. Free some, or give the engine more."
_MARK = '{"drydock": '


@dataclass(frozen=True)
class Probed:
    checks: list[Check]
    found: Findings = field(default_factory=Findings)
    """What all the checks found out, merged."""
    log: str = ""
    """What the checks and the engine wrote to stderr."""
    started: bool = True

    def keep_log(self, path: Path | None) -> None:
        if path and self.log:
            with path.open("a", encoding="utf-8") as file:
                file.write(self.log)


def probes_sha256() -> str:
    sources = (path for path in _PROBES.rglob("*") if path.is_file() and "__pycache__" not in path.parts)
    return fingerprint({str(path.relative_to(_PROBES)): disk.sha256_of(path) for path in sources})


@contextmanager
def supplied(ws: Workspace) -> Iterator[Supply]:
    """A copy of the probes that any user can read, whatever the umask and however drydock was installed."""
    with ws.cache.scratch() as scratch:
        root = scratch / "probes"
        ignore = shutil.ignore_patterns("__pycache__")
        shutil.copytree(_PROBES, root / "drydock" / "probes", ignore=ignore, copy_function=shutil.copyfile)
        for path in (root, *root.rglob("*")):
            path.chmod(0o755)
        for path, text in {root / "__main__.py": _MAIN, root / "drydock" / "__init__.py": ""}.items():
            path.write_text(text)
            path.chmod(0o644)
        yield Supply([Mount(root, MOUNT_POINT)])


def run_probe(
    ws: Workspace,
    runner: Runner,
    workload: Workload,
    python: str,
    settings: ProbeSettings,
    *,
    timeout: float,
    only: Iterable[str] = (),
) -> Probed:
    """Run a probe in a container of its own. `only` chooses among its checks."""
    cause: Cause = "interrupted"
    with supplied(ws) as probes, ws.cache.scratch() as scratch, (scratch / "stdout").open("w+b") as stdout:
        command = [python, MOUNT_POINT, settings.probe]
        workload = replace(workload, entrypoint=command, supplies=[*workload.supplies, probes])
        try:
            done = runner.run(workload, timeout=timeout, stdin=settings.to_json(only), stdout=stdout)
            log, ending = done.stderr, _ending(done)
            if done.returncode == _KILLED or os.strerror(errno.ENOSPC) in ending:
                cause = "host"
        except process.TimeLimitError as error:
            log, ending = "", error.message
        stdout.seek(0)
        probed = read_checks(settings.probe, stdout.read().decode(errors="replace"), log, ending, cause)
    blame_the_host(probed.checks)
    return probed


def blame_the_host(checks: list[Check]) -> None:
    """A full disk or the kernel's OOM killer says nothing of the image, so it must not become evidence."""
    if check := next((check for check in checks if check.cause == "host" and check.status != "pass"), None):
        raise HostError(f"The host stopped the check `{check.name}`: {check.detail}", _HOST_FIX)


def exec_probe(
    container: Container, python: str, settings: ProbeSettings, *, timeout: float, only: Iterable[str] = ()
) -> Probed:
    """Run a probe in a running container that has them `supplied`."""
    try:
        done = container.exec([python, MOUNT_POINT, settings.probe], timeout=timeout, stdin=settings.to_json(only))
    except process.TimeLimitError as error:
        return read_checks(settings.probe, "", "", error.message)
    return read_checks(settings.probe, done.stdout, done.stderr, _ending(done))


def read_checks(probe: str, stdout: str, log: str, ending: str, cause: Cause = "interrupted") -> Probed:
    """If the probe was cut short, the check that was running fails with this cause, and those after it are skipped."""
    plan: list[str] | None = None
    checks: list[Check] = []
    found = Findings()
    for text in stdout.split("\n"):
        try:
            line = json.loads(text)["drydock"] if text.startswith(_MARK) else {}
        except ValueError:
            continue
        if "plan" in line:
            plan = line["plan"]
        elif "name" in line:
            found |= Findings(**line.pop("found"))
            checks.append(Check(**line))
    if plan is None:
        detail = f"The probe could not start in the image. {ending}"
        fix = "The image needs Python 3.9 or later, which its user can run."
        return Probed([Check(name=probe, status="fail", detail=detail, fix=fix, cause=cause)], log=log, started=False)
    left = plan[len(checks) :]
    # A container ends soon after its server, and then the check that lost the server has failed already.
    if left and not found.server_lost:
        detail = f"The container ended during this check. {ending}"
        checks.append(Check(name=left.pop(0), status="fail", detail=detail, cause=cause))
    checks += [Check(name=name, status="skip", detail="Not run: the container had ended.") for name in left]
    return Probed(checks, found, log)


def _ending(done: process.Completed) -> str:
    last_words = done.stderr.strip().splitlines()[-5:]
    return "\n".join([f"Its status was {done.returncode}.", *(line[:500] for line in last_words)])
