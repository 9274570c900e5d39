"""The record of a promotion or rollback, and the list of vulnerabilities that a release may have."""

import re
from datetime import date, datetime
from typing import Annotated, Literal, Self

from pydantic import AwareDatetime, Field, model_validator

from drydock.records.actor import Actor
from drydock.records.measurements import Comparison
from drydock.records.released_model import ReleasedModel, changed_models
from drydock.schema import Digest, Document, Line, Model, Record, RecordDocument, added, matching
from drydock.util.redaction import Masked, Public

TagName = Annotated[str, matching(r"[A-Za-z0-9_][A-Za-z0-9_.-]{0,127}", "a tag")]

SEVERITIES = ("low", "medium", "high", "critical")


class Scan(Record):
    scanner: str
    severity: str
    """The least severity that blocks."""
    findings: int
    allowed: list[str] = []
    """What would have blocked, but for the allow-list."""


class Waiver(Record):
    """A requirement that a release did not meet, and that `--reason` excused."""

    requirement: str
    failed_at: AwareDatetime | None = None
    """When its latest failed run ended, if it had one."""


class ReleaseRecord(RecordDocument):
    """Written before any tag moves, so that a rerun can finish what was begun."""

    action: Literal["promote", "rollback"]
    line: TagName
    """The channel: the target, with the recipe of any baked weights. It is also the tag of the latest release."""
    digest: Digest
    tags: dict[TagName, Digest]
    """Where each moving tag is to point."""
    replaced: dict[TagName, Digest] = {}
    """Where those tags pointed before."""
    names: list[TagName] = []
    """Release names, which never move."""
    previous: Digest | None = None
    """The record of the release that a rollback returns to."""
    undone: Digest | None = None
    """The image that a rollback withdrew."""
    waived: list[str] = []
    """The evidence that was missing, in words."""
    waivers: list[Waiver] = added([])
    reason: Masked = ""
    trusted: str = ""
    scan: Scan | None = None
    at: AwareDatetime
    by: Actor | None = added(None)
    repository: str | None = added(None)
    """Where the release was made. A mirror holds records of other repositories."""
    target: str | None = added(None)
    shared_tag: TagName | None = added(None)
    """The tag of the index that holds this channel's release beside those of other platforms."""
    served_on: dict[str, list[str]] = added({})
    """The hardware on which each recipe had served."""
    comparisons: list[Comparison] = added([])
    regressions: list[str] = added([])
    """Those that `--reason` accepted, in words."""
    uncompared: list[str] = added([])
    """The comparisons that `--reason` went without, in words."""
    loosened: list[str] = added([])
    """The limits that were looser than the last release's."""
    models: list[ReleasedModel] = added([])
    """The weights that each recipe had served."""
    source: str | None = added(None)
    """The repository that the image was copied from."""
    requires_release_in: str | None = added(None)
    """The repository in which a release must stand before it is made here."""
    lineage: list[Digest] | None = added(None)
    """The marks that an image derived from this one would have too."""
    overruled: list[str] = added([])
    """The withdrawals and other safeguards that `--reason` set aside, in words."""
    reinstates: dict[Digest, AwareDatetime] = added({})
    """The withdrawn marks among them, each with the time of its rollback."""
    withdrew: list[Digest] = added([])
    """Every image that a rollback withdrew, with those that it skipped over."""
    withdrew_models: list[ReleasedModel] = added([])
    """The weights that it withdrew, which had been released with the image that it returned to."""
    covers: list[Digest] | None = added(None)
    """The lineage of the withdrawn images."""
    removed: list[TagName] = added([])
    """The tags of withdrawn releases that had no earlier release to return to."""
    forwarded: bool = added(False)
    """In a notice: the rollback was made in another repository. Names can't tell, since a mirror has its own."""
    stored_as: Digest | None = added(None)
    """In `earlier`: the digest of the attachment that this is a copy of."""
    abandoned: bool = added(False)
    """In `earlier`: this promotion stopped before the channel's tag moved."""
    inferred: bool = added(False)
    """In `earlier`: its own record was lost, so all that is known of its time is that it was before `at`."""

    @property
    def channel(self) -> str:
        return self.line

    @property
    def version_tag(self) -> str | None:
        return next((tag for tag, digest in self.tags.items() if digest == self.digest and tag != self.line), None)

    @property
    def vllm_version(self) -> str | None:
        """A tag can't hold the `+` of a local version."""
        return self.version_tag and self.version_tag.removesuffix(f"-{self.line}").replace("_", "+")

    @property
    def accepted(self) -> list[str]:
        """All that `--reason` excused besides missing evidence."""
        return [*self.regressions, *self.uncompared, *self.loosened, *self.overruled]

    @property
    def moves(self) -> dict[str, str]:
        return dict.fromkeys(self.names, self.digest) | self.tags

    @property
    def marks(self) -> list[str]:
        """The hashes of its image and its weights, by which a withdrawal knows it."""
        return [self.digest, *(mark for model in self.models for mark in model.marks(self.line))]

    @property
    def withdrawn_marks(self) -> list[str]:
        weights = {mark for model in self.withdrew_models for mark in model.marks(self.line)[:1]}
        return [*self.withdrew, *(self.covers or []), *sorted(weights)]

    def withdraws(self, release: "ReleaseRecord") -> bool:
        return release.digest in self.withdrew or any(
            bad.recipe == model.recipe and bad.matches(model)
            for bad in self.withdrew_models
            for model in release.models
        )

    def is_same_release(self, other: "ReleaseRecord") -> bool:
        return self.digest == other.digest and not (
            changed_models(self.models, other.models) or changed_models(other.models, self.models)
        )

    @property
    def all_waivers(self) -> list[Waiver]:
        return self.waivers or [_migrated(text) for text in self.waived]


class StoredRecord(ReleaseRecord):
    """The record of a promotion or rollback, as it is attached to an image."""

    earlier: list[ReleaseRecord] | None = added(None)
    """The channel's history before this, oldest first, so that no clean-up of old images can break it."""
    requires_pages: list[Digest] = added([])
    """The blobs that hold the start of a long history. `earlier` goes on from them."""

    def alone(self) -> ReleaseRecord:
        return ReleaseRecord.model_validate(self.model_dump(exclude={"earlier", "requires_pages"}))


class Page(RecordDocument):
    records: list[ReleaseRecord]


def _migrated(text: str) -> Waiver:
    """The first drydock recorded a waiver only as a sentence of this fixed form, with the time cut to the minute."""
    requirement, _, why = text.partition(": ")
    found = re.match(r"failed(?: on .+)? at (\d{4}-\d\d-\d\d \d\d:\d\d) UTC", why)
    failed_at = datetime.fromisoformat(f"{found[1]}:59.999999Z") if found else None
    return Waiver(requirement=requirement, failed_at=failed_at)


class Allowance(Model):
    """One vulnerability, or with no `id` all those of a package."""

    id: Line | None = None
    package: Line | None = None
    reason: Annotated[Line, Field(min_length=1)]
    expires: date
    """The last day on which it holds."""

    @model_validator(mode="after")
    def _names_something(self) -> Self:
        if not self.id and not self.package:
            raise ValueError("give an id, a package or both")
        return self


class AllowList(Public, Document):
    ignore_unfixed: bool = False
    allow: list[Allowance] = []
