"""`rollback`: the moving tags return to an earlier release."""

from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime

from drydock import oci
from drydock.errors import CheckError, InputError, suggest
from drydock.images.names import repository_from
from drydock.oci.cosign import Signer, Trust
from drydock.oci.reference import Digest
from drydock.oci.registry import Remote
from drydock.project.workspace import Workspace
from drydock.records.actor import Actor
from drydock.records.attachments import signing, tags
from drydock.records.attachments.documents import Published
from drydock.records.build_info import channel_name
from drydock.records.release_record import ReleaseRecord
from drydock.records.released_model import changed_models
from drydock.release import gate
from drydock.release.evidence import read_evidence
from drydock.release.history import ReleaseHistory, gone, shared_tags, withdrawals
from drydock.release.history.lookup import find_release, is_vouched_for, name_of
from drydock.release.history.timeline import Timeline
from drydock.release.history.writer import UnconfirmedError, Writer, locked, pending
from drydock.util.redaction import refuse_secrets


@dataclass(frozen=True)
class RollbackOptions:
    repo: str = ""
    model: str = ""
    to: str = ""
    reason: str = ""
    signer: Signer | None = None
    dry_run: bool = False

    def __post_init__(self) -> None:
        refuse_secrets(self.reason, "--reason")


@dataclass(frozen=True)
class RolledBack:
    reference: Digest
    record: ReleaseRecord
    changed: bool


def rollback(ws: Workspace, target: str, options: RollbackOptions) -> RolledBack:
    """Each run goes one release further back. After an interrupted one, it only finishes that."""
    if not target:
        raise InputError("Name a target with --target.")
    repository, trust = repository_from(ws.settings, options.repo), signing.trust_from(ws.settings)
    with Remote(repository, ws.settings, ws.report, write=not options.dry_run) as remote:
        history = ReleaseHistory(remote, channel_name(target, options.model))
        with locked(ws, history):
            if not history.records and (sharing := shared_tags.sharing(remote, history.channel)):
                names = " and ".join(each.channel for each in sharing)
                fix = "Roll back the one at fault, or each in turn. The shared tag follows."
                raise InputError(f"{history.channel} is the shared tag of {names}.", fix)
            if not history.records:
                hint = suggest(history.channel, tags.released_channels(remote))
                raise InputError(f"{repository} has no release of {history.channel}.", hint)
            _require_trusted_history(history, trust)
            # As written: rolling back a promotion that stopped half done withdraws its image.
            timeline = Timeline(history.records)
            goal = find_release(ws, history, timeline, options.to.strip()) if options.to.strip() else None
            resuming = _is_decided(history, timeline, goal)
            record = history.records[-1] if resuming else _plan(ws, history, timeline, goal, options)
            if not (image := history.image(record.digest)):
                raise gone(remote, record.digest)
            if trust and not resuming:
                _require_trusted_releases(history, timeline, record, trust)
            _warn(history, image, record, resuming=resuming and not goal)
            changed = not resuming or bool(pending(history, record))
            if not options.dry_run:
                _write(ws, history, image, record, options.signer, resuming=resuming)
            return RolledBack(image.reference, record, changed)


def _is_decided(history: ReleaseHistory, timeline: Timeline, goal: ReleaseRecord | None) -> bool:
    """Whether the latest record says already what this run would."""
    last, unfinished = history.records[-1], history.unfinished
    if goal:
        return goal is timeline.current and (last.action == "rollback" or not unfinished)
    return bool(unfinished and last.action == "rollback" and history.image(last.digest))


def _write(
    ws: Workspace,
    history: ReleaseHistory,
    image: Published,
    record: ReleaseRecord,
    signer: Signer | None,
    *,
    resuming: bool,
) -> None:
    writer, earlier, unfinished = Writer(ws, history, signer), history.records, history.unfinished
    goal = name_of(Timeline(earlier), record)
    with writer.racing(f"To return to {oci.short(record.digest)} in any case, run this again with --to {goal}."):
        if not resuming:
            if unfinished and unfinished.action == "rollback":
                with suppress(CheckError):  # The image that it returned to may be gone by now.
                    writer.carry_out(unfinished)
            writer.begin(image, record, earlier)
        elif not history.is_whole:
            writer.begin(image, record, earlier[:-1])
        writer.carry_out(record)
        try:
            writer.finish()
        except UnconfirmedError as error:
            # A failure would ask for a rerun, which may go back one release more.
            ws.report.warn(f"The tags have moved, but the next rollback may only finish this one. {error.message}")


def _warn(history: ReleaseHistory, image: Published, record: ReleaseRecord, *, resuming: bool) -> None:
    warn, unfinished = history.remote.report.warn, history.unfinished
    if unfinished and (resuming or unfinished.action == "promote"):
        what = "finishes the rollback" if resuming else f"undoes the promotion of {oci.short(unfinished.digest)}"
        warn(f"This {what} that stopped half done. To go further back, run it again.")
    # Evidence never stops a rollback, but the earlier image may have failed a test since its release.
    if evidence := read_evidence(image):
        for shortfall in gate.evaluate(evidence).shortfalls:
            warn(f"{oci.short(record.digest)} lacks evidence for {shortfall}.")


def _plan(
    ws: Workspace, history: ReleaseHistory, timeline: Timeline, goal: ReleaseRecord | None, options: RollbackOptions
) -> ReleaseRecord:
    release = _destination(history, timeline, goal)
    undone = timeline.released_since(release)
    others = [each for each in undone if each.digest != release.digest]
    # Where only the weights changed, they are at fault and the image is not.
    weights = [model for each in undone if each.digest == release.digest for model in each.models]
    record = ReleaseRecord(
        action="rollback",
        line=history.channel,
        digest=release.digest,
        tags={},
        replaced=release.replaced,
        previous=release.previous,
        models=release.models,
        lineage=release.lineage,
        undone=undone[-1].digest,
        withdrew=list(dict.fromkeys(each.digest for each in others)),
        withdrew_models=changed_models(weights, release.models),
        covers=sorted({mark for each in others for mark in withdrawals.lineage_of(history.remote, each)}),
        reason=options.reason.strip(),
        trusted=signing.describe(signing.trust_from(ws.settings)),
        at=datetime.now(UTC),
        by=Actor.current(ws.settings.variables),
        repository=str(history.remote.repository),
        target=release.target,
    )
    return _with_tags(record, release, history)


def _with_tags(record: ReleaseRecord, release: ReleaseRecord, history: ReleaseHistory) -> ReleaseRecord:
    """A version's tag returns to the last release of that version. A tag that has none to return to is removed."""
    kept = Timeline([*history.records, record]).releases
    withdrawn = list(filter(record.withdraws, history.records))
    versions = {tag for each in [*withdrawn, release] if (tag := each.version_tag)}
    # A registry that deletes nothing has left an earlier rollback's tags on the image that it returned to.
    left = {tag for each in withdrawn for tag in each.removed if history.remote.resolve(tag) in record.withdrew}
    moves = {}
    for tag in sorted(versions | left):
        holders = (each.digest for each in reversed(kept) if each.version_tag == tag and history.image(each.digest))
        if digest := next(holders, None):
            moves[tag] = digest
    names = {name for each in withdrawn for name in each.names}
    names -= {name for each in history.records if not (each.abandoned or record.withdraws(each)) for name in each.names}
    removed = sorted((versions | left | names) - set(moves))
    return record.updated(tags=moves | {history.channel: release.digest}, removed=removed)


def _destination(history: ReleaseHistory, timeline: Timeline, goal: ReleaseRecord | None) -> ReleaseRecord:
    remote, current = history.remote, timeline.releases[-1]
    earlier = [each for each in ([goal] if goal else timeline.releases[::-1]) if not each.is_same_release(current)]
    if not earlier:
        wanted = f"{goal.digest} is not an earlier release" if goal else "There is no earlier release"
        raise CheckError(f"{wanted} of {history.channel} in {remote.repository}.", "Promote the image you want.")
    for release in earlier:
        if history.image(release.digest):
            return release
        if not goal:
            remote.report.warn(f"Passing over {oci.short(release.digest)}, which is gone or lacks layers.")
    raise gone(remote, earlier[0].digest)


def _require_trusted_history(history: ReleaseHistory, trust: Trust | None) -> None:
    latest = history.latest
    if trust and latest and not latest.signed_by(signing.trust_in(latest.value, trust)):
        name = history.remote.repository.at(latest.manifest.digest)
        raise CheckError(f"The release record {name} is not signed by {trust}.")


def _require_trusted_releases(history: ReleaseHistory, timeline: Timeline, record: ReleaseRecord, trust: Trust) -> None:
    for digest in set(record.tags.values()):
        release = next(each for each in reversed(timeline.releases) if each.digest == digest)
        if not is_vouched_for(history, release, trust):
            raise CheckError(f"The release record of {history.remote.repository.at(digest)} is not signed by {trust}.")
