"""Pieces a history together where no tag leads to all of it: a clean-up took the tags, or the records are too old."""

from datetime import UTC, datetime

from drydock import oci
from drydock.oci.registry import Remote, referrers
from drydock.records.attachments import documents, tags
from drydock.records.attachments.documents import Attached
from drydock.records.release_record import ReleaseRecord, StoredRecord
from drydock.release.history import migration, storage
from drydock.release.history.timeline import Timeline


def from_images(remote: Remote, channel: str, latest: Attached[StoredRecord] | None) -> list[ReleaseRecord]:
    """The history that the records on a channel's images add up to. This asks about every image."""
    found = _attached(remote, channel, latest)
    if found and found[-1].value.earlier is not None:
        return storage.all_records(remote, found[-1])
    return migration.linked(map(storage.own_record, found))


def with_lost_records(remote: Remote, channel: str, records: list[ReleaseRecord]) -> list[ReleaseRecord]:
    """The latest records may have gone with their tags. Notices and the channel's own tag tell what they did."""
    while notice := _lost_rollback(remote, Timeline(records)):
        records = [*records, notice]
    timeline, now = Timeline(records), remote.resolve(channel)
    # A rollback that is on record holds, even where it has not moved the tag yet.
    if not now or now == (timeline.current and timeline.current.digest) or now in timeline.withdrawn:
        return records
    every = remote.tags()
    if tags.index(channel, now) in every:  # A shared tag has no history of its own.
        return records
    held = [tag for tag in every if tag.endswith(f"-{channel}") and remote.resolve(tag) == now]
    versions = [tag for tag in held if f"{tag}-{oci.short(now)}" in every]
    lost = ReleaseRecord(
        action="promote",
        line=channel,
        digest=now,
        tags=dict.fromkeys([*versions, channel], now),
        names=[tag for tag in held if tag not in versions],
        at=datetime.now(UTC),
        inferred=True,
    )
    if since := timeline.released_since(lost):
        withdrew = list(dict.fromkeys(release.digest for release in since))
        lost = lost.updated(action="rollback", names=[], undone=since[-1].digest, withdrew=withdrew)
    return [*records, lost]


def _lost_rollback(remote: Remote, timeline: Timeline) -> ReleaseRecord | None:
    if not (current := timeline.current):
        return None
    known = {record.at for record in timeline.records}
    for mark in current.marks:
        notice = storage.read_notice(remote, tags.withdrawn(mark))
        if notice and notice.channel == current.channel and not notice.forwarded and notice.at not in known:
            return notice
    return None


def _attached(remote: Remote, channel: str, latest: Attached[StoredRecord] | None) -> list[Attached[StoredRecord]]:
    names = [tag for tag in remote.tags() if tags.is_release_tag(tag, channel) or tags.channel_of(tag) == channel]
    if not latest and not any(tags.is_release_tag(tag, channel) for tag in names):
        return []
    waiting = set(filter(None, map(remote.resolve, names))) | ({latest.value.digest} if latest else set())
    seen, found = set[str](), {latest.manifest.digest: latest} if latest else {}
    while waiting:
        seen.add(digest := waiting.pop())
        for manifest in referrers.referrers(remote, digest, documents.RELEASE.artifact_type).manifests:
            attached = documents.read_attached(remote, documents.RELEASE, manifest)
            if attached and (record := attached.value).channel == channel:
                found[manifest.digest] = attached
                waiting |= set(filter(None, [record.undone, *record.replaced.values()])) - seen
    # A record that is newer than the latest was written by a command that stopped before it took effect.
    kept = [each for each in found.values() if not latest or each.value.at <= latest.value.at]
    return sorted(kept, key=lambda each: each.value.at)
