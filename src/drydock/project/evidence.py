"""A smoke result. It speaks of one digest, never of a tag."""

from collections.abc import Mapping
from typing import Any, Literal, Self

from pydantic import AwareDatetime, Field
from pydantic.json_schema import SkipJsonSchema

from drydock.schema import Digest, Record, RecordDocument, Sha256
from drydock.util.redaction import Masked

Status = Literal["pass", "warn", "fail", "skip"]
Cause = Literal["image", "host", "interrupted"]
Level = Literal["failed", "checked", "served"]


class Check(Record):
    name: str
    status: Status
    detail: Masked = ""
    fix: Masked = ""
    seconds: float = 0
    cause: SkipJsonSchema[Cause] = Field(default="image", exclude=True)
    """What a bad status is put down to. `interrupted` is a probe that ended early, for a reason not yet known.

    It steers the run that made the check and is not recorded, since evidence speaks only of the image.
    """

    def model_copy(self, *, update: Mapping[str, Any] | None = None, deep: bool = False) -> Self:
        """pydantic would take the new text unchecked, and so unmasked."""
        return self.model_validate(dict(self) | dict(update or {}))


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
