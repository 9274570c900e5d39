"""Finds tokens and keys. It says what and where, and never quotes one."""

from __future__ import annotations

import contextlib
import os
import re
from collections.abc import Iterator, Sequence
from pathlib import Path

from drydock.probes.harness import Result, Step, passed
from drydock.probes.messages import Findings, LeaksSettings

_KINDS = {
    "a Hugging Face token": r"\bhf_[A-Za-z0-9]{34}\b",
    "a GitHub token": r"\b(gh[pousr]_[A-Za-z0-9]{36}|github_pat_\w{60})",
    "a GitLab token": r"\bglpat-[\w-]{20}",
    "a PyPI token": r"\bpypi-AgE[\w-]{50}",
    "an NGC key": r"\bnvapi-[\w-]{40}",
    "an AWS key": r"\b(AKIA|ASIA)[A-Z2-7]{16}\b",
    "a private key": r"-----BEGIN [A-Z ]{0,20}PRIVATE KEY( BLOCK)?-----(\s|\\n){1,4}[A-Za-z0-9+/:, -]{20}",
    "a password in an address": r"://[^/\s:@]{1,200}:(?![$*<{%])[^/\s@]{1,500}@",
}
_ASSIGNMENT = re.compile(
    r"(?<![\w$-])((?:[A-Z0-9]{1,40}_){0,8}(?:TOKEN|PASSWORD|PASSWD|SECRET|API_KEY|ACCESS_KEY))=[\"']?([^\s\"']*)"
)
# A switch, a path, a placeholder, or a reference to a value that is kept elsewhere.
_HARMLESS = re.compile(r"|\d|true|false|yes|no|on|off|none|empty|[$/<`].*", re.IGNORECASE)
_LOGIN_FILES = {
    ".netrc": r"\bpassword\s+\S",
    ".pypirc": r"password\s*[=:][ \t]*\S",
    "auth.json": r'"auth":\s*"[^"]',
    "config.json": r'"auth":\s*"[^"]',
}
# Installed software is full of example keys.
_NOT_PERSONAL = {"site-packages", "dist-packages", "node_modules", "lib", "pkgs", "hub", "uv", "registry", "toolchains"}
_SOURCE = {".py", ".pyc", ".md", ".rst", ".js", ".h", ".html"}
_LARGEST_BYTES = 256 * 1024


def secrets_in(text: str) -> list[str]:
    return [kind for kind, pattern in _KINDS.items() if re.search(pattern, text)]


def secrets_in_command(text: str) -> list[str]:
    """Also takes the name of a variable as a sign, which in a file would raise too many false alarms."""
    names = [name for name, value in _ASSIGNMENT.findall(text) if not _HARMLESS.fullmatch(value)]
    return secrets_in(text) or [f"a value for {name}" for name in names]


def plan(settings: LeaksSettings) -> list[Step]:
    return [Step("secrets", lambda: _search(settings.homes))]


def _search(homes: Sequence[str]) -> Result:
    found = []
    for path in dict.fromkeys(path for home in homes for path in _files(home)):
        with contextlib.suppress(OSError):
            if path.is_file() and path.stat().st_size <= _LARGEST_BYTES:
                text = path.read_text(encoding="utf-8", errors="replace")
                login = path.name in _LOGIN_FILES and re.search(_LOGIN_FILES[path.name], text)
                found += [f"{kind} in {path}" for kind in secrets_in(text) or (["a login"] if login else [])]
    return passed("", Findings(secrets=found))


def _files(home: str) -> Iterator[Path]:
    for folder, folders, names in os.walk(home):
        # A user with no home gets the root folder, where only its dot files are its own.
        folders[:] = [name for name in folders if name not in _NOT_PERSONAL and (folder != "/" or name[0] == ".")]
        yield from (path for name in sorted(names) if (path := Path(folder, name)).suffix not in _SOURCE)
