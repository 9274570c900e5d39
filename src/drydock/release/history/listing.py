"""`history`: what has been released, from the registry alone."""

from dataclasses import dataclass, field

from drydock import oci
from drydock.errors import InputError, suggest
from drydock.images.names import repository_from
from drydock.oci.registry import Remote
from drydock.project.workspace import Workspace
from drydock.records.attachments import tags
from drydock.records.attachments.documents import Published
from drydock.records.release_record import ReleaseRecord
from drydock.release import gate
from drydock.release.evidence import read_evidence
from drydock.release.history import ReleaseHistory, shared_tags


@dataclass(frozen=True)
class Release:
    """A promotion or a rollback, with what has become of it."""

    record: ReleaseRecord
    promotion: ReleaseRecord
    """A rollback returns to a release, so that release's evidence and waivers are its own."""
    withdrawal: ReleaseRecord | None = None
    current: bool = False
    """Whether this record is why the channel's tag names its image."""
    finished: bool = True
    served_on: dict[str, list[str]] = field(default_factory=dict)
    short_name: str = ""
    """What `rollback --to` knows it by, where its image was released with other weights too."""


@dataclass(frozen=True)
class Channel:
    name: str
    digest: str | None
    """What its tag names now."""
    releases: list[Release]
    """Newest first."""
    shared_tag: str | None = None


def list_channels(ws: Workspace, repo: str, channel: str = "") -> list[Channel]:
    """One channel with all its records, or else every channel with the one record that accounts for its tag."""
    with Remote(repository_from(ws.settings, repo), ws.settings, ws.report) as remote:
        return [read_channel(history, whole=bool(channel)) for history in histories(remote, channel)]


def histories(remote: Remote, channel: str) -> list[ReleaseHistory]:
    """That of one channel, those of one shared tag, or else of every channel."""
    if not channel:
        return [ReleaseHistory(remote, name) for name in tags.released_channels(remote)]
    history = ReleaseHistory(remote, channel)
    if found := [history] if history.records else shared_tags.sharing(remote, channel):
        return found
    hint = suggest(channel, tags.released_channels(remote))
    raise InputError(f"{remote.repository} has no release of {channel}.", hint)


def read_channel(history: ReleaseHistory, *, whole: bool) -> Channel:
    records, now = history.timeline.records, history.remote.resolve(history.channel)
    finished = [not record.abandoned and record is not history.unfinished for record in records]
    current = max((at for at, r in enumerate(records) if r.digest == now and finished[at]), default=None)
    of_image: dict[str, list[int]] = {}
    for at, record in enumerate(records):
        of_image.setdefault(record.digest, []).extend([at] * (record.action == "promote"))
    rollbacks = [at for at, record in enumerate(records) if record.action == "rollback"]
    releases = []
    for at in range(len(records)) if whole else [] if current is None else [current]:
        record = records[at]
        same = [each for each in of_image[record.digest] if records[each].is_same_release(record)]
        promotion = records[max((each for each in same if each <= at), default=at)]
        later = (records[each] for each in rollbacks if each > at and records[each].withdraws(record))
        shared = len(same) < len(of_image[record.digest])
        name = oci.short(record.stored_as) if shared and record.stored_as else ""
        served_on = _served_on(history.remote, promotion)
        releases.append(Release(record, promotion, next(later, None), at == current, finished[at], served_on, name))
    return Channel(history.channel, now, releases[::-1], shared_tags.asked_by(history))


def _served_on(remote: Remote, promotion: ReleaseRecord) -> dict[str, list[str]]:
    """The first drydock's records don't say, and nor does one that stands in for a lost record."""
    manifest = remote.manifest(promotion.digest) if promotion.target is None else None
    evidence = read_evidence(Published(remote, manifest)) if manifest else None
    return gate.evaluate(evidence).served_on if evidence else promotion.served_on
