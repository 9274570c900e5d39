"""A smoke result. It speaks of one digest, never of a tag."""

from typing import Literal

from pydantic import AwareDatetime

from drydock.schema import Digest, Record, RecordDocument, Sha256

Status = Literal["pass", "warn", "fail", "skip"]
Level = Literal["failed", "checked", "served"]


class Check(Record):
    name: str
    status: Status
    detail: str = ""
    fix: str = ""
    seconds: float = 0


class ModelUsed(Record):
    recipe: str
    recipe_sha256: Sha256
    repository: str
    revision: str | None
    """The Hub commit. A folder has none."""
    flags: list[str] = []


class SmokeResult(RecordDocument):
    digest: Digest
    level: Level
    checks: list[Check]
    target: str | None = None
    model: ModelUsed | None = None
    hardware: str | None = None
    """The kind of device that the live cases ran on, or None where they did not run."""
    devices: list[str] = []
    versions: dict[str, str] = {}
    metrics: dict[str, float] = {}
    finished_at: AwareDatetime
