"""Runs the command line in a project's folder: in this process, or as a process of its own where that matters."""

import importlib
import json
import os
import signal
import subprocess
import sys
import tempfile
import threading
from contextlib import ExitStack, chdir, contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from unittest import mock

from drydock.cli import program


@dataclass
class Drydock:
    folder: Path
    env: dict = field(default_factory=dict)
    separate: bool = False
    """Run every command as a process of its own. Each then costs about a second of imports."""

    def argv(self):
        return [sys.executable, "-m", "drydock"]

    def environment(self, env=None):
        return os.environ | {name: str(value) for name, value in (self.env | (env or {})).items()}

    def start(self, *words, env=None, **options):
        """A real process, for tests of signals, pipes and commands that run at the same time."""
        argv = [*self.argv(), *map(str, words)]
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        return subprocess.Popen(argv, cwd=self.folder, env=self.environment(env), text=True, **pipes | options)

    def __call__(self, *words, status=0, env=None, stdin=None, **options):
        """`options` are Popen's. With any, or from a second thread, the command gets a process of its own."""
        if self.separate or options or threading.current_thread() is not threading.main_thread():
            child = self.start(*words, env=env, **options)
            try:
                stdout, stderr = child.communicate(stdin)
            finally:
                child.kill()
            done = subprocess.CompletedProcess(child.args, child.wait(), stdout, stderr)
        else:
            done = _in_process(["drydock", *map(str, words)], self.folder, self.environment(env), stdin or "")
        assert status in (None, done.returncode), f"status {done.returncode}\n{done.stdout}\n{done.stderr}"
        return done

    def json(self, *words, **options):
        return json.loads(self(*words, "--json", **options).stdout)

    def write(self, relative, text):
        path = self.folder / relative
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)
        return path


def _in_process(argv, folder, env, stdin):
    with ExitStack() as stack:
        files = [stack.enter_context(tempfile.TemporaryFile("w+", encoding="utf-8")) for _ in range(3)]
        files[0].write(stdin)
        files[0].seek(0)
        with (
            chdir(folder),
            mock.patch.dict(os.environ, env, clear=True),
            mock.patch.object(sys, "argv", argv),
            mock.patch.object(tempfile, "tempdir", None),
            _hub_settings(),
            _signal_handlers(),
            _stream("stdin", 0, files[0]),
            _stream("stdout", 1, files[1]),
            _stream("stderr", 2, files[2]),
        ):
            try:
                status = program.main() or 0
            except SystemExit as stop:
                status = stop.code or 0
        for file in files:
            file.seek(0)
        return subprocess.CompletedProcess(argv, status, files[1].read(), files[2].read())


@contextmanager
def _stream(name, descriptor, file):
    """Replaces the descriptor too, so that whatever a child process prints is seen."""
    saved = os.dup(descriptor)
    os.dup2(file.fileno(), descriptor)
    mode, errors = "w" if descriptor else "r", "backslashreplace" if name == "stderr" else "strict"
    try:
        with (
            open(descriptor, mode, buffering=1, encoding="utf-8", errors=errors, closefd=False) as stream,
            mock.patch.object(sys, name, stream),
        ):
            yield
    finally:
        os.dup2(saved, descriptor)
        os.close(saved)


@contextmanager
def _signal_handlers():
    saved = {number: signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)}
    try:
        yield
    finally:
        for number, handler in saved.items():
            signal.signal(number, handler)


@contextmanager
def _hub_settings():
    """huggingface_hub reads the environment once, when it is imported."""
    constants = importlib.import_module("huggingface_hub.constants")
    saved = dict(vars(constants))
    importlib.reload(constants)
    try:
        yield
    finally:
        vars(constants).update(saved)
