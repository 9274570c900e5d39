"""Runs drydock as a user does: a process in a project's folder."""

import json
import os
import subprocess
import sys
from dataclasses import dataclass, field
from pathlib import Path


@dataclass
class Drydock:
    folder: Path
    env: dict = field(default_factory=dict)

    def argv(self):
        return [sys.executable, "-m", "drydock"]

    def start(self, *words, env=None, **options):
        argv = [*self.argv(), *map(str, words)]
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        full_env = os.environ | self.env | {name: str(value) for name, value in (env or {}).items()}
        return subprocess.Popen(argv, cwd=self.folder, env=full_env, text=True, **pipes | options)

    def __call__(self, *words, status=0, env=None, stdin=None, **options):
        child = self.start(*words, env=env, **options)
        try:
            stdout, stderr = child.communicate(stdin)
        finally:
            child.kill()
        assert status is None or child.returncode == status, f"status {child.returncode}\n{stdout}\n{stderr}"
        return subprocess.CompletedProcess(child.args, child.returncode, stdout, stderr)

    def json(self, *words, **options):
        return json.loads(self(*words, "--json", **options).stdout)

    def write(self, relative, text):
        path = self.folder / relative
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)
        return path
