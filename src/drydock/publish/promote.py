"""`promote`: the release tags move to a candidate that has earned them. It needs only the registry."""

from dataclasses import dataclass
from datetime import UTC, datetime

from drydock.attachments import documents, signing, tags
from drydock.attachments.documents import Published
from drydock.errors import CheckError, InputError
from drydock.oci.cosign import Signer, Trust
from drydock.oci.reference import Digest, Repository
from drydock.oci.registry import Remote, copy_image, referrers
from drydock.oci.registry.limits import check_layer_sizes
from drydock.project.build_info import BuildInfo
from drydock.project.release_record import ReleaseRecord
from drydock.publish import gate
from drydock.publish.history import Entry, ReleaseHistory, whole_image
from drydock.publish.locate import published_name
from drydock.publish.scan import ScanOptions, scan
from drydock.workspace import Workspace


@dataclass(frozen=True)
class PromoteOptions:
    repo: str = ""
    to: str = ""
    tag: str = ""
    reason: str = ""
    signer: Signer | None = None
    trust: Trust | None = None
    scan: ScanOptions | None = None
    dry_run: bool = False


@dataclass(frozen=True)
class Promoted:
    reference: Digest
    tags: list[str]
    verdict: gate.GateResult
    record: ReleaseRecord
    changed: bool
    """Whether any tag moved, or in a dry run would move."""


def promote(ws: Workspace, image: str, options: PromoteOptions) -> Promoted:
    """Check everything, copy, sign, record, and only then move tags. A rerun finishes an interrupted one."""
    named = published_name(ws, image, options.repo)
    home = Repository.parse(options.to) if options.to else named.repository
    # Some registries hide even the absence of a repository from those who only ask to read it.
    write = not options.dry_run or home != named.repository
    with (
        Remote(named.repository, ws.settings, ws.report) as source,
        Remote(home, ws.settings, ws.report, write=write) as remote,
    ):
        candidate = Published.find(source, named)
        build, verdict = _judge(candidate, remote, options)
        whole_image(source, build.digest)
        if home != named.repository:
            check_layer_sizes(home, ws.settings, candidate.manifest.sizes.items())
        history = ReleaseHistory(remote, tags.channel(build))
        with history.locked(ws):
            latest = history.latest()
            record = _plan(history, latest, build, verdict, options)
            if options.scan:
                record = record.model_copy(update={"scan": scan(ws, candidate.reference, options.scan)})
            if options.dry_run:
                changed = bool(history.pending(record))
            else:
                if home != named.repository:
                    _copy(candidate, remote, build)
                changed = _release(Published(remote, candidate.manifest), history, latest, record, options.signer)
    return Promoted(home.at(build.digest), [*record.names, *record.tags], verdict, record, changed)


def _judge(candidate: Published, destination: Remote, options: PromoteOptions) -> tuple[BuildInfo, gate.GateResult]:
    trust, report = options.trust, destination.report
    if not trust:
        report.warn("No trusted key or identity was given, so this trusts whoever has write access to the registry.")
    # A failure may have been attached to a copy that was promoted earlier.
    places = [candidate]
    if destination.repository != candidate.remote.repository and destination.resolve(candidate.manifest.digest):
        places.append(Published(destination, candidate.manifest))
    build = gate.merged_build_info([found for place in places for found in place.counted(documents.BUILD_INFO, trust)])
    if not build:
        raise CheckError(
            f"{candidate.reference} has no build-info{f' signed by {trust}' if trust else ''}, "
            "so what its release requires is unknown.",
            f"Push it with `drydock push{' --key KEY` or `--keyless' if trust else ''}`.",
        )
    verdict = gate.evaluate(build, [run for place in places for run in place.counted(documents.SMOKE, trust)])
    if verdict.missing and not options.reason.strip():
        model = verdict.unserved[0] if verdict.unserved else "MODEL"
        raise CheckError(
            "\n  ".join([f"{candidate.reference} lacks `served` evidence:", *verdict.shortfalls]),
            f"On the target's hardware, run `drydock smoke --image {candidate.reference} --model {model} --attach`. "
            "Or release it as it is with --reason, which is recorded.",
        )
    for shortfall in verdict.shortfalls:
        report.warn(f"Waived by --reason: {shortfall}.")
    for run in verdict.failures:
        report.warn(f"A smoke test with {run.model.recipe if run.model else 'no model'} {gate.describe(run)}.")
    return build, verdict


def _plan(
    history: ReleaseHistory, latest: Entry | None, build: BuildInfo, verdict: gate.GateResult, options: PromoteOptions
) -> ReleaseRecord:
    remote, moving = history.remote, [tags.version(build), history.channel]
    names = [tags.release_name(build, options.tag)] if options.tag else []
    if set(names) & set(moving):
        raise InputError(f"--tag {options.tag} gives {names[0]}, which is a tag that moves.", "Choose another name.")
    tags.unclaimed(remote, names, build.digest, "Choose another --tag.")
    tags.unclaimed(remote, [tags.content(build)], build.digest, "Find out who changed that tag.")
    replaced = {tag: now for tag in moving if (now := remote.resolve(tag)) not in (None, build.digest)}
    for tag, holder in replaced.items():
        _require_movable(remote, tag, holder)

    if latest and latest.value.digest != build.digest and history.is_abandoned(latest.value):
        # It never was the release, so no rollback should land on it.
        abandoned = latest.value
        replaced = {tag: digest for tag, digest in replaced.items() if digest != abandoned.digest} | {
            tag: digest for tag, digest in abandoned.replaced.items() if tag in moving and digest != build.digest
        }
        latest = history.entry(abandoned.previous) if abandoned.previous else None
    previous = latest.manifest.digest if latest else None
    if latest and latest.value.digest == build.digest:
        previous, replaced = latest.value.previous, latest.value.replaced | replaced
        earlier = [name for name in latest.value.names if remote.resolve(name) in (None, build.digest)]
        names = list(dict.fromkeys(earlier + names))
    return ReleaseRecord(
        action="promote",
        line=history.channel,
        digest=build.digest,
        tags=dict.fromkeys(moving, build.digest),
        replaced=replaced,
        names=names,
        previous=previous,
        waived=verdict.shortfalls,
        waivers=verdict.waivers,
        reason=options.reason.strip(),
        trusted=signing.describe(options.trust),
        at=datetime.now(UTC),
    )


def _require_movable(remote: Remote, tag: str, holder: str) -> None:
    """A release name such as `1.0` can turn out later to spell a version's tag."""
    manifest = remote.manifest(holder)
    records = Published(remote, manifest).counted(documents.RELEASE, None) if manifest else []
    if any(tag in record.names for record in records):
        raise CheckError(
            f"{remote.repository.tag(tag)} was given to {holder} as a release name, so it never moves.",
            "Promote --to another repository, or remove that tag yourself.",
        )


def _copy(candidate: Published, destination: Remote, build: BuildInfo) -> None:
    copy_image(candidate.remote, destination, candidate.manifest)
    referrers.copy_referrers(candidate.remote, destination, build.digest)
    for tag in tags.unclaimed(destination, [tags.content(build)], build.digest, "Find out who changed that tag."):
        destination.put_manifest(candidate.manifest, tag)


def _release(
    image: Published, history: ReleaseHistory, latest: Entry | None, record: ReleaseRecord, signer: Signer | None
) -> bool:
    if signer:
        image.sign(signer)
    same = latest and latest.value.model_copy(update={"at": record.at}) == record
    if not (latest and same and documents.is_signed_as(latest, signer)):
        latest = history.write(image, record, signer, after=latest)
    referrers.mend(image.remote, record.digest)
    return history.apply(latest)
