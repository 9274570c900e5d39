"""`promote`: the release tags move to a candidate that has earned them."""

from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime

from drydock.errors import CheckError, InputError
from drydock.images.names import published_name
from drydock.oci.cosign import Signer
from drydock.oci.reference import Digest, Repository
from drydock.oci.registry import Remote, copy_image, referrers
from drydock.oci.registry.limits import check_layer_sizes
from drydock.project.workspace import Workspace
from drydock.records.actor import Actor
from drydock.records.attachments import documents, signing, tags
from drydock.records.attachments.documents import Published
from drydock.records.build_info import BuildInfo
from drydock.records.release_record import ReleaseRecord
from drydock.records.released_model import ReleasedModel
from drydock.release import air_gap, gate, judge, safeguards, staging
from drydock.release.gate.objections import Objection
from drydock.release.history import ReleaseHistory, gone, shared_tags, withdrawals
from drydock.release.history.writer import Writer, locked, pending
from drydock.release.scan import ScanOptions, scan
from drydock.util.redaction import refuse_secrets


@dataclass(frozen=True)
class PromoteOptions:
    repo: str = ""
    to: str = ""
    tag: str = ""
    reason: str = ""
    staged_in: str = ""
    signer: Signer | None = None
    scan: ScanOptions | None = None
    dry_run: bool = False

    def __post_init__(self) -> None:
        refuse_secrets(self.reason, "--reason")


@dataclass(frozen=True)
class Promoted:
    reference: Digest
    tags: list[str]
    verdict: gate.Verdict
    record: ReleaseRecord
    changed: bool
    """Whether any tag moved or the models changed, or in a dry run would."""


def promote(ws: Workspace, image: str, options: PromoteOptions) -> Promoted:
    """Check everything, copy, record, sign, and only then move tags. A rerun finishes an interrupted one."""
    named = published_name(ws, image, options.repo)
    home = Repository.parse(options.to) if options.to else named.repository
    copying = home != named.repository
    # Some registries hide even the absence of a repository from those who only ask to read it.
    with (
        Remote(named.repository, ws.settings, ws.report) as source,
        Remote(home, ws.settings, ws.report, write=copying or not options.dry_run) as remote,
    ):
        candidate = Published.find(source, named)
        if candidate.manifest.is_index:
            raise InputError(f"{named} is an index.", "Promote each platform's image. Its shared tag follows.")
        copy = Published(remote, candidate.manifest)
        # A failure may have been attached to a copy that was promoted earlier.
        copies = [candidate, copy] if copying and remote.resolve(candidate.manifest.digest) else [candidate]
        evidence = judge.gather(ws, copies, options.signer, dry_run=options.dry_run)
        build = evidence.build
        if source.missing(candidate.manifest):
            raise gone(source, build.digest)
        if copying:
            check_layer_sizes(home, ws.settings, candidate.manifest.sizes.items())
        history = ReleaseHistory(remote, tags.channel(build))
        with locked(ws, history):
            draft = _draft_record(ws, history, build, options).updated(
                source=str(source.repository) if copying else None
            )
            guards = safeguards.Safeguards(ws, history, ReleaseHistory(source, history.channel) if copying else None)

            def objections(verdict: gate.Verdict) -> list[Objection]:
                return guards.objections(build, _with_verdict(draft, verdict, history))

            verdict = judge.require(ws, evidence, history, candidate.reference, options.reason, objections)
            record = guards.overruled(_with_verdict(draft, verdict, history))
            if options.scan:
                record = record.updated(scan=scan(ws, candidate.reference, options.scan))
            current = history.timeline.current
            changed = not (current and current.is_same_release(record)) or bool(pending(history, record))
            if not options.dry_run:
                if copying:
                    _copy(ws, candidate, remote, build)
                release = Published(remote, candidate.manifest)
                judge.attach_grounds(ws, release, verdict, options.signer)
                record = _write(ws, release, history, record, options.signer)
    moved = [*record.moves, *filter(None, [record.shared_tag])]
    return Promoted(home.at(build.digest), moved, verdict, record, changed)


def _draft_record(ws: Workspace, history: ReleaseHistory, build: BuildInfo, options: PromoteOptions) -> ReleaseRecord:
    """All of the record that does not depend on the verdict. No reason excuses what this refuses."""
    remote, moving = history.remote, [tags.version(build), history.channel]
    safeguards.require_own_channel(history, build)
    shared_tags.require_room(history, build, options.signer, signing.trust_from(ws.settings))
    names = [tags.release_name(build, options.tag)] if options.tag else []
    if set(names) & set(moving):
        raise InputError(f"--tag {options.tag} gives {names[0]}, which is a tag that moves.", "Choose another name.")
    safeguards.require_unused(history, names, build.digest)
    tags.unclaimed(remote, [tags.content(build)], build.digest, "Find out who changed that tag.")
    replaced = _holders(remote, moving, build.digest)
    for tag, holder in replaced.items():
        safeguards.require_movable(remote, tag, holder, history)
    for warning in safeguards.warnings(ws.project, build, history.timeline.current):
        ws.report.warn(warning)
    before = [release for release in history.timeline.releases if release.digest != build.digest]
    return ReleaseRecord(
        action="promote",
        line=history.channel,
        digest=build.digest,
        tags=dict.fromkeys(moving, build.digest),
        replaced=replaced,
        names=names,
        previous=before[-1].stored_as if before else None,
        reason=options.reason.strip(),
        trusted=signing.describe(signing.trust_from(ws.settings)),
        at=datetime.now(UTC),
        by=Actor.current(ws.settings.variables),
        repository=str(remote.repository),
        target=build.target,
        shared_tag=tags.shared(build),
        lineage=withdrawals.lineage(build),
        requires_release_in=staging.chosen(history, options.staged_in),
    )


def _with_verdict(draft: ReleaseRecord, verdict: gate.Verdict, history: ReleaseHistory) -> ReleaseRecord:
    models: list[ReleasedModel] = []
    for model in (ReleasedModel.of(run.model) for run in verdict.runs if run.model):
        if not any(each.recipe == model.recipe and each.matches(model) for each in models):
            models.append(model)
    record = draft.updated(models=models, **verdict.recorded)
    # Where it repeats a release or finishes one, it keeps what that had.
    for same in filter(record.is_same_release, [*history.timeline.releases[-1:], *history.records[-1:]]):
        names = [name for name in same.names if history.remote.resolve(name) in (None, record.digest)]
        unserved = [model for model in same.models if all(model.recipe != each.recipe for each in record.models)]
        record = record.updated(names=list(dict.fromkeys(names + record.names)), models=record.models + unserved)
        if not record.reason and (record.waived or record.accepted):
            record = record.updated(reason=same.reason)
    return record


def _copy(ws: Workspace, candidate: Published, destination: Remote, build: BuildInfo) -> None:
    # Each repository has a history of its own. Across an air gap, the earlier ones can't be asked for theirs.
    leave_out = documents.RELEASE.artifact_type
    if candidate.remote.repository.folder or destination.repository.folder:
        air_gap.carry_weights(ws, candidate, build, destination)
        leave_out = ""
    copy_image(candidate.remote, destination, candidate.manifest)
    referrers.copy_referrers(candidate.remote, destination, build.digest, leave_out)
    for tag in tags.unclaimed(destination, [tags.content(build)], build.digest, "Find out who changed that tag."):
        destination.put_manifest(candidate.manifest, tag)


def _write(
    ws: Workspace, image: Published, history: ReleaseHistory, record: ReleaseRecord, signer: Signer | None
) -> ReleaseRecord:
    writer, latest, unfinished = Writer(ws, history, signer), history.latest, history.unfinished
    with writer.racing(f"If {image.reference} should be the release, run this again."):
        if unfinished and unfinished.action == "rollback":
            # Or a version's tag would stay on the withdrawn image. The one that it returned to may be gone by now.
            with suppress(CheckError):
                writer.carry_out(unfinished)
            record = record.updated(replaced=_holders(history.remote, record.tags, record.digest))
            image = Published(image.remote, image.manifest)  # It may have lost its signature just now.
        repeats = latest and history.is_whole and _says_the_same(history.records[-1], record)
        if latest and repeats and documents.is_signed_as(latest, signer):
            record = latest.value.alone()
        else:
            writer.begin(image, record, history.timeline.records)
        staging.demand(history.remote, record)
        # After the record, whose tag is the first to move: a registry that lets none move must not get a signed image.
        if signer:
            image.sign(signer)
        writer.carry_out(record)
        writer.finish()
    return record


def _holders(remote: Remote, moving: Iterable[str], digest: str) -> dict[str, str]:
    """The other images that these tags name now."""
    return {tag: now for tag in moving if (now := remote.resolve(tag)) not in (None, digest)}


def _says_the_same(old: ReleaseRecord, new: ReleaseRecord) -> bool:
    """A repeated promotion adds a record only if it has something to add."""
    keys = ("action", "tags", "names", "waived", "regressions", "uncompared", "loosened", "scan", "trusted")
    return (
        old.is_same_release(new)
        and all(getattr(old, key) == getattr(new, key) for key in (*keys, "requires_release_in", "shared_tag"))
        and new.reinstates.items() <= old.reinstates.items()
        and new.reason in ("", old.reason)
    )
