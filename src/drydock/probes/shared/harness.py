"""Runs a probe's checks and prints one JSON line for each.

A probe is a module with `plan(settings) -> list[Step]`. Its steps share a worker process, so torch is imported once.
A step that crashes or hangs takes only that worker with it, and the next step gets a new one.
"""

from __future__ import annotations

import contextlib
import errno
import faulthandler
import gc
import importlib
import json
import os
import select
import shlex
import signal
import sys
import time
import traceback
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple, NoReturn

from drydock.probes.shared.messages import Findings, settings_of

_NOTHING = Findings()
_MOST_REQUESTS = 3
_LONGEST_REQUEST = 2000

Sent = tuple[str, Any]
"""A request: its path and its body."""


class Result(NamedTuple):
    status: str
    detail: str
    fix: str = ""
    found: Findings = _NOTHING
    cause: str = "image"
    """`host` if a full disk or the kernel's OOM killer stopped the check."""
    requests: Sequence[Sent] = ()
    """Those that reproduce a failure."""
    inconclusive: bool = False
    """The check could not tell, or the condition that it tests did not arise. The run is then not `served`."""


class Step(NamedTuple):
    name: str
    run: Callable[[], Result]
    seconds: float = 600
    after: tuple[str, ...] = ()
    """The step is skipped if one of these failed, so that one fault is reported once."""
    fresh: bool = False
    """The step gets a process of its own."""
    fix: str = ""
    """What to do if the step crashes, hangs or raises something unforeseen."""
    best_effort: bool = False
    """The step may crash or hang in a sound image, and is then skipped."""
    intrusive: str = ""
    """Why the step is left out on a server that others use, as a clause: "it fills the cache"."""


class FailureError(Exception):
    """Fails the running check."""

    def __init__(self, detail: str, fix: str = "", requests: Sequence[Sent] = ()) -> None:
        super().__init__(detail)
        self.detail, self.fix, self.requests = detail, fix, requests


class NotRunError(Exception):
    """Skips the running check."""


def passed(detail: str, found: Findings = _NOTHING) -> Result:
    return Result("pass", detail, found=found)


def warned(detail: str, fix: str = "") -> Result:
    return Result("warn", detail, fix)


def inconclusive(detail: str, fix: str = "", found: Findings = _NOTHING) -> Result:
    return Result("warn", detail, fix, found, inconclusive=True)


def skipped(detail: str) -> Result:
    return Result("skip", detail)


def describe(error: BaseException) -> str:
    """An exception on one line, with the one that caused it."""
    root = error
    for _ in range(20):
        root = root.__cause__ or root
    texts = [f"{type(each).__name__}: {' '.join(str(each).split())[:700]}".rstrip(": ") for each in (error, root)]
    return texts[0] if str(root) in str(error) else f"{texts[0]} (caused by {texts[1]})"


def attempt(step: Step) -> tuple[Result, BaseException | None]:
    """Runs a step in this process. With its result comes any error that may have left the process unfit for more."""
    try:
        return step.run(), None
    except NotRunError as reason:
        return skipped(str(reason)), None
    except FailureError as failure:
        return Result("fail", failure.detail, failure.fix, requests=failure.requests), failure.__cause__ and failure
    except KeyboardInterrupt:
        raise
    except BaseException as error:
        return Result("fail", describe(error), step.fix), error


def outcomes(steps: Sequence[Step], run: Callable[[Step], Result]) -> Iterator[dict[str, Any]]:
    """Each step's check, with its findings under `found`. A failure skips the whole chain of steps after it."""
    blamed: dict[str, str] = {}
    for step in steps:
        started = time.monotonic()
        if cause := next((blamed[name] for name in step.after if name in blamed), None):
            result, blamed[step.name] = skipped(f"Not run, because `{cause}` failed."), cause
        else:
            result = run(step)
        # By the system's words for it, since a compiler that a check ran passes on no errno.
        if result.status != "pass" and os.strerror(errno.ENOSPC) in result.detail:
            result = result._replace(cause="host")
        if result.status == "fail":
            blamed[step.name] = step.name
        line = _as_json(result._replace(detail="\n".join([result.detail, *_commands(step.name, result.requests)])))
        line = {key: value for key, value in line.items() if key != "requests" and value is not False}
        yield {"name": step.name, **line, "seconds": round(time.monotonic() - started, 3)}


def _commands(name: str, requests: Sequence[Sent]) -> Iterator[str]:
    """A long request goes to the log, since a check's detail is shown, recorded and published."""
    for path, body in requests[:_MOST_REQUESTS]:
        command = (
            f'curl "$URL"{path} --json {shlex.quote(body.decode() if isinstance(body, bytes) else json.dumps(body))}'
        )
        if len(command) > _LONGEST_REQUEST:
            print(f"A request of `{name}`: {command}", file=sys.stderr, flush=True)
            command = f"A request to {path} of {len(command)} characters is in the log, after `{name}`."
        yield command


def _as_json(result: Result) -> dict[str, Any]:
    return {**result._asdict(), "found": result.found.known()}


class _Worker:
    def __init__(self, steps: list[Step]) -> None:
        (orders, self.orders), (self.results, results), (self.output, output) = os.pipe(), os.pipe(), os.pipe()
        self.pid = os.fork()
        if not self.pid:
            os.close(self.orders)
            self._serve(steps, orders, results, output)
        for end in (orders, results, output):
            os.close(end)
        self.alive = True
        self.said = b""

    @staticmethod
    def _serve(steps: list[Step], orders: int, results: int, output: int) -> NoReturn:
        try:
            os.setsid()  # so that a compiler or a server that a step started ends with it
            os.dup2(output, 1)
            os.dup2(output, 2)
            faulthandler.enable(all_threads=False)
            gc.set_threshold(50_000)  # At the default, a fifth of importing vLLM goes in collecting garbage.
            with os.fdopen(orders) as numbers, os.fdopen(results, "w") as answers:
                for number in numbers:
                    result, error = attempt(steps[int(number)])
                    if error:
                        traceback.print_exception(type(error), error, error.__traceback__)
                    sys.stdout.flush()
                    sys.stderr.flush()
                    print(json.dumps([_as_json(result), not error], default=str), file=answers, flush=True)
        finally:
            os._exit(1)

    def run(self, number: int, step: Step) -> Result:
        with contextlib.suppress(BrokenPipeError):
            os.write(self.orders, b"%d\n" % number)
        deadline, answer, self.said = time.monotonic() + step.seconds, b"", b""
        while not answer.endswith(b"\n"):
            ready = select.select([self.results, self.output], [], [], 0.2)[0]
            heard = self.output in ready and self._relay()
            piece = os.read(self.results, 65536) if self.results in ready else b""
            answer += piece
            # The worker's children may keep its pipes open, so their end does not show that it died.
            if not piece and not heard and os.waitid(os.P_PID, self.pid, os.WEXITED | os.WNOHANG | os.WNOWAIT):
                if not select.select([self.results], [], [], 0)[0] or self.results in ready:
                    status = self.stop()
                    killed = os.WIFSIGNALED(status) and os.WTERMSIG(status) == signal.SIGKILL
                    return self._lost(step, _how_it_ended(status), "host" if killed else "image")
            elif not piece and time.monotonic() > deadline:
                self.stop()
                return self._lost(step, f"did not finish in {step.seconds:g} s")
        result, fit = json.loads(answer)
        if not fit:
            self.stop()
        return Result(**{**result, "found": Findings(**result["found"])})

    def _relay(self) -> bytes:
        piece = os.read(self.output, 65536)
        self.said = (self.said + piece)[-65536:]
        sys.stderr.buffer.write(piece)
        sys.stderr.buffer.flush()
        return piece

    def _lost(self, step: Step, how: str, cause: str = "image") -> Result:
        before, fatal, stack = self.said.decode(errors="replace").partition("Fatal Python error")
        words = [line.strip()[:300] for line in before.splitlines() if line.strip()][-3:]
        frames = [line.strip() for line in stack.splitlines() if line.strip().startswith('File "/')]
        where = [f"at {frames[0]}"] if fatal and frames else []
        detail = "\n".join([f"The check {how}.", *words, *where])
        return skipped(detail) if step.best_effort else Result("fail", detail, step.fix, cause=cause)

    def stop(self) -> int:
        for kill in (os.killpg, os.kill):
            with contextlib.suppress(ProcessLookupError, PermissionError):
                kill(self.pid, signal.SIGKILL)
        for end in (self.orders, self.results, self.output):
            os.close(end)
        self.alive = False
        return os.waitpid(self.pid, 0)[1]


def _how_it_ended(status: int) -> str:
    if os.WIFSIGNALED(status):
        return f"was killed by signal {os.WTERMSIG(status)} ({signal.strsignal(os.WTERMSIG(status))})"
    return f"ended its process with status {os.WEXITSTATUS(status)}"


def run(steps: list[Step]) -> None:
    shared: _Worker | None = None

    def in_a_worker(step: Step) -> Result:
        nonlocal shared
        if not step.fresh:
            shared = shared if shared and shared.alive else _Worker(steps)
            return shared.run(steps.index(step), step)
        alone = _Worker(steps)
        result = alone.run(steps.index(step), step)
        if alone.alive:
            alone.stop()
        return result

    _say({"plan": [step.name for step in steps]})
    for line in outcomes(steps, in_a_worker):
        _say(line)
    if shared and shared.alive:
        shared.stop()


def _say(line: Mapping[str, Any]) -> None:
    print("\n" + json.dumps({"drydock": line}), flush=True)


def main() -> None:
    """The probe is named on the command line, and its settings come on stdin. `only` among them chooses steps."""
    probe, given = sys.argv[1], json.load(sys.stdin)
    only = given.pop("only", None)
    try:
        settings = settings_of(probe)(**given)
    except KeyError:
        raise SystemExit(f"There is no probe called {probe!r}.") from None
    except TypeError as error:
        raise SystemExit(f"These are not the settings of the {probe} probe: {error}.") from None
    steps = importlib.import_module(f"drydock.probes.{settings.module}").plan(settings)
    run([step for step in steps if not only or step.name in only])
