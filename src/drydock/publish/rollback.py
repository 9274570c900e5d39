"""`rollback`: the moving tags return to an earlier release."""

from dataclasses import dataclass
from datetime import UTC, datetime

from drydock import oci
from drydock.attachments import documents, signing, tags
from drydock.attachments.documents import Published
from drydock.errors import CheckError, InputError, suggest
from drydock.oci.cosign import Signer, Trust
from drydock.oci.reference import Digest
from drydock.oci.registry import Remote
from drydock.project.release_record import ReleaseRecord
from drydock.publish import gate
from drydock.publish.history import Entry, ReleaseHistory, whole_image
from drydock.publish.locate import repository_from
from drydock.workspace import Workspace


@dataclass(frozen=True)
class RollbackOptions:
    repo: str = ""
    model: str = ""
    to: str = ""
    reason: str = ""
    signer: Signer | None = None
    trust: Trust | None = None
    dry_run: bool = False


@dataclass(frozen=True)
class RolledBack:
    reference: Digest
    record: ReleaseRecord
    changed: bool


def rollback(ws: Workspace, target: str, options: RollbackOptions) -> RolledBack:
    """Each run goes one release further back. After an interrupted one, it only finishes that."""
    if not target:
        raise InputError("Name a target with --target.")
    repository = repository_from(ws.settings, options.repo)
    with Remote(repository, ws.settings, ws.report, write=not options.dry_run) as remote:
        history = ReleaseHistory(remote, tags.channel_name(target, options.model), options.trust)
        with history.locked(ws):
            latest = history.latest()
            if not latest:
                hint = suggest(history.channel, tags.released_channels(remote))
                raise InputError(f"{repository} has no release of {history.channel}.", hint)
            goal = _goal(remote, options.to)
            record = latest.value
            unfinished = record.action == "rollback" and bool(history.pending(record))
            if not (record.digest == goal or (unfinished and not goal)):
                record = _plan(history, latest, goal, options)
            images = {digest: whole_image(remote, digest) for digest in set(record.tags.values())}
            _warn_of_shortfalls(images[record.digest])
            if options.dry_run:
                return RolledBack(repository.at(record.digest), record, bool(history.pending(record)))
            if record is not latest.value:
                latest = history.write(images[record.digest], record, options.signer, after=latest)
            return RolledBack(repository.at(record.digest), record, history.apply(latest))


def _warn_of_shortfalls(image: Published) -> None:
    """Nothing stops a rollback, but the earlier image may have failed a test since its release."""
    if build := gate.merged_build_info(image.counted(documents.BUILD_INFO, None)):
        for shortfall in gate.evaluate(build, image.counted(documents.SMOKE, None)).shortfalls:
            image.remote.report.warn(f"{oci.short(build.digest)} lacks evidence for {shortfall}.")


def _goal(remote: Remote, name: str) -> str | None:
    if not name:
        return None
    reference = remote.repository.at(name) if ":" in name else remote.repository.tag(name)
    if not (digest := remote.resolve(reference.name)):
        raise InputError(f"There is no image {reference}.")
    return digest


def _plan(history: ReleaseHistory, latest: Entry, goal: str | None, options: RollbackOptions) -> ReleaseRecord:
    withdrawn, earlier, moves = [latest.value], latest.value, dict[str, str]()
    while True:
        moves |= earlier.replaced
        if not earlier.previous:
            wanted = f"{goal} is not an earlier release" if goal else "There is no earlier release"
            raise CheckError(
                f"{wanted} of {history.channel} in {history.remote.repository}.", "Promote the image you want."
            )
        earlier = history.entry(earlier.previous).value
        if goal in (None, earlier.digest):
            break
        withdrawn.append(earlier)
    moves |= {tag: digest for tag, digest in earlier.tags.items() if digest == earlier.digest}
    stranded = {tag for record in withdrawn for tag, digest in record.tags.items() if digest == record.digest}
    for tag in sorted(stranded - set(moves)):
        history.remote.report.warn(f"{tag} stays: it had no earlier release, and drydock deletes no tag.")
    # It stands for the earlier release from now on, so it keeps what undoing that one would need.
    return earlier.model_copy(
        update={
            "action": "rollback",
            "tags": moves,
            "names": [],
            "waived": [],
            "waivers": [],
            "scan": None,
            "undone": latest.value.digest,
            "reason": options.reason.strip(),
            "trusted": signing.describe(options.trust),
            "at": datetime.now(UTC),
        }
    )
