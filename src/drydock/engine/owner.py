"""Marks a container with the process that started it, so that a later command can tell an orphan."""

import os
from pathlib import Path

LABEL = "dev.drydock.owner"


def mark() -> str:
    return f"{_scope()}_{os.getpid()}_{_start_time(os.getpid())}"


def is_orphan(owner: str) -> bool:
    """True only when the owner is known to be gone. Other hosts and users may share the engine."""
    scope, _, process = owner.partition("_")
    pid, _, started = process.partition("_")
    return scope == _scope() and pid.isdigit() and _start_time(int(pid)) != started


def _scope() -> str:
    try:
        boot = Path("/proc/sys/kernel/random/boot_id").read_text().strip()
        return f"{boot}-{Path('/proc/self/ns/pid').stat().st_ino}-{os.getuid()}"
    except OSError:
        return f"unknown-{os.getpid()}"


def _start_time(pid: int) -> str | None:
    """Process ids are reused; an id with its start time is not."""
    try:
        fields = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
    except OSError:
        return None
    return None if fields[0] == "Z" else fields[19]
