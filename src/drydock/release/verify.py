"""`verify`: is a published image whole, and what stands behind it?"""

import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

from drydock import oci
from drydock.errors import CheckError
from drydock.images.names import published_name, repository_from
from drydock.oci.cosign import Trust
from drydock.oci.reference import Digest, Reference, Tag
from drydock.oci.registry import Remote
from drydock.oci.registry.transfer import read_image
from drydock.project.workspace import Workspace
from drydock.records.attachments import documents as attachments
from drydock.records.attachments import tags
from drydock.records.attachments.documents import Kind, Published
from drydock.records.attachments.signing import trust_from
from drydock.records.build_info import BuildInfo
from drydock.records.evidence import Check, Status
from drydock.records.gathered import Evidence
from drydock.records.release_record import ReleaseRecord
from drydock.release import gate, judge
from drydock.release.evidence import read_evidence
from drydock.release.gate.compare import text
from drydock.release.gate.compare.due import REFERENCE
from drydock.release.history import ReleaseHistory, shared_tags
from drydock.release.history.withdrawals import withdrawal_of
from drydock.release.safeguards import describe_withdrawal
from drydock.release.scan import ScanOptions, scan
from drydock.util.parallel import Position, move_all


@dataclass(frozen=True)
class VerifyOptions:
    repo: str = ""
    released: bool = False
    deep: bool = False
    scan: ScanOptions | None = None


@dataclass(frozen=True)
class Verified:
    reference: Digest
    checks: list[Check]

    @property
    def ok(self) -> bool:
        return all(check.status != "fail" for check in self.checks)


def verify(ws: Workspace, image: str, options: VerifyOptions) -> Verified:
    named = published_name(ws, image, options.repo)
    with Remote(named.repository, ws.settings, ws.report) as remote:
        published = Published.find(remote, named)
        if published.manifest.is_index:
            return Verified(published.reference, list(_of_index(ws, named, published, options)))
        trust = judge.trust_for(ws, published, remote)
        evidence = read_evidence(published, trust=trust)
        build = evidence.build if evidence else None
        checks = [_digest(named, published, build), _layers(published, options.deep)]
        checks.append(_present(published, attachments.BUILD_INFO, bool(build), trust))
        checks += [
            _present(published, kind, bool(published.counted(kind, trust)), trust)
            for kind in (attachments.PROVENANCE, attachments.SBOM)
        ]
        if evidence:
            history = ReleaseHistory(remote, tags.channel(evidence.build))
            promotion = _promotion(published, history, trust)
            expected = options.released or named.name in (history.channel, tags.version(evidence.build))
            if trust or not evidence.results:
                checks.append(_present(published, attachments.SMOKE, bool(evidence.results), trust))
            checks += _findings(judge.verdict_on(ws, evidence, history, promotion=promotion), evidence, promotion)
            checks.append(_release(evidence.build, history, named.name, promotion, expected, trust))
            if trust and promotion:
                signers = published.signers(attachments.RELEASE, trust, lambda record: record.at == promotion.at)
                checks.append(Check(name="release record", status="pass", detail=_signed_by(signers)))
        checks.append(_signature(published, trust))
    if options.scan:
        checks.append(_scan(ws, published.reference, options.scan))
    return Verified(published.reference, checks)


def current_releases(ws: Workspace, repo: str) -> list[Tag]:
    """The tag of each channel. Finding none is a failure, since nothing would be checked."""
    with Remote(repository_from(ws.settings, repo), ws.settings, ws.report) as remote:
        if not (channels := tags.released_channels(remote)):
            raise CheckError(f"Nothing has been released in {remote.repository}.")
        shared = [tag for tag in tags.shared_tags(remote) if shared_tags.sharing(remote, tag)]
        return [remote.repository.tag(name) for name in (*channels, *shared)]


def _of_index(ws: Workspace, named: Reference, index: Published, options: VerifyOptions) -> Iterator[Check]:
    remote, parts = index.remote, index.manifest.parts
    members = list(shared_tags.members(remote, named.name)) if isinstance(named, Tag) else []
    if not parts or (members and shared_tags.index_of(members) != index.manifest):
        wanted = ", ".join(f"{oci.short(each.release.digest)} of {each.release.channel}" for each in members)
        detail = f"it is not the index of {wanted}" if members else "it holds no image"
        yield Check(name="index", status="fail", detail=detail, fix="Run the last promotion or rollback again.")
    else:
        yield Check(name="index", status="pass", detail=index.manifest.digest)
    for part in parts:
        platform = oci.platform_in(part.get("platform") or {})
        image = Published.find(remote, remote.repository.at(part["digest"]))
        if (real := read_image(remote, image.manifest)[0].platform) != platform:
            yield Check(name=f"{platform} platform", status="fail", detail=f"its image is for {real}")
        found = verify(ws, str(image.reference), replace(options, repo="", released=options.released or bool(members)))
        yield from (check.updated(name=f"{platform} {check.name}") for check in found.checks)
    yield _signature(index, trust_from(ws.settings))


def _digest(named: Reference, published: Published, build: BuildInfo | None) -> Check:
    """The manifest was hashed as it was read. What is left to check is that a tag is not another image's."""
    digest = published.manifest.digest
    if build and isinstance(named, Tag):
        if re.fullmatch(r"\d.*-[0-9a-f]{12}", named.name) and named.name != tags.content(build):
            return Check(name="digest", status="fail", detail=f"this content tag has been moved to {digest}")
        if named.name != tags.content(build) and not _is_of_channel(named.name, tags.channel(build)):
            # A tag of the user's own is no fault. Another channel's is.
            channels = [*tags.released_channels(published.remote), *tags.shared_tags(published.remote)]
            others = any(_is_of_channel(named.name, channel) for channel in channels)
            status: Status = "fail" if others else "warn"
            return Check(name="digest", status=status, detail=f"{named.name} names an image of {tags.channel(build)}")
    return Check(name="digest", status="pass", detail=digest)


def _is_of_channel(tag: str, channel: str) -> bool:
    return bool(re.fullmatch(rf"(.+-)?{re.escape(channel)}|{re.escape(channel)}-([0-9a-f]{{40,64}}|\d+(-\d+)?)", tag))


def _layers(published: Published, deep: bool) -> Check:
    manifest, remote = published.manifest, published.remote
    if missing := remote.missing(manifest):
        detail = f"the registry lacks {', '.join(map(oci.short, missing))}"
        return Check(name="layers", status="fail", detail=detail, fix="Push the image again.")

    def read(digest: str, size: int, moved: Position) -> None:
        remote.download(digest, size, None, moved)

    try:
        remote.blob(manifest.parts[0]["digest"])
        move_all(manifest.sizes if deep else {}, read, remote.report, "Hashing the layers")
    except CheckError as error:
        return Check(name="layers", status="fail", detail=error.message)
    return Check(name="layers", status="pass", detail=f"{len(manifest.parts) - 1} {'hashed' if deep else 'present'}")


def _present(published: Published, kind: Kind[Any], found: bool, trust: Trust | None) -> Check:
    signers = published.signers(kind, trust) if found and trust else []
    if signers or (found and not trust):
        return Check(name=kind.name, status="pass", detail=_signed_by(signers) if trust else "attached")
    signed = f" signed by {trust}" if trust else ""
    return Check(name=kind.name, status="fail", detail=f"none{signed} is attached", fix="`drydock push` attaches it.")


def _signed_by(signers: list[str]) -> str:
    return f"signed by {' and '.join(signers)}"


def _promotion(published: Published, history: ReleaseHistory, trust: Trust | None) -> ReleaseRecord | None:
    """The image's latest promotion that took effect."""
    promotions = history.timeline.promotions(published.manifest.digest)
    if promotions and not trust:
        return promotions[-1]
    attached = [r for r in published.counted(attachments.RELEASE, trust) if r.channel == history.channel]
    if history.latest or promotions:
        return next((record for record in reversed(promotions) if record.at in {r.at for r in attached}), None)
    # A mirror has the image and its attachments, without the history of the repository that they came from.
    mirrored = [r for r in attached if r.action == "promote" and r.repository != str(published.remote.repository)]
    return max(mirrored, key=lambda record: record.at, default=None)


def _findings(verdict: gate.Verdict, evidence: Evidence, promotion: ReleaseRecord | None) -> Iterator[Check]:
    for name, run in verdict.served.served.items():
        yield Check(name=f"served {name}", status="pass", detail=gate.describe(run))
    for each in verdict.comparisons:
        if (each.baseline or each.against == REFERENCE) and not each.regressions and not each.lacking:
            yield Check(name=f"compared {each.subject}", status="pass", detail=text.headline(each))
    for objection in (*verdict.blocking, *verdict.excused):
        subject, _, detail = objection.text.partition(": ")
        name = f"{'served' if objection.kind in ('missing', 'failed') else 'compared'} {subject}"
        if promotion and objection in verdict.excused:
            yield Check(name=name, status="warn", detail=f"{detail.removesuffix('.')}; waived: {promotion.reason}")
        else:
            # A candidate may still be waiting for its hardware. A release has no such excuse.
            bad = objection.kind in ("failed", "worse") or promotion or evidence.unreadable
            yield Check(name=name, status="fail" if bad else "warn", detail=detail)
    for run in verdict.served.failures:
        if run not in verdict.served.failed.values():
            yield Check(name="smoke", status="warn", detail=f"{run.recipe or 'with no model'}: {gate.describe(run)}")


def _release(
    build: BuildInfo,
    history: ReleaseHistory,
    name: str,
    promotion: ReleaseRecord | None,
    expected: bool,
    trust: Trust | None,
) -> Check:
    digest = build.digest
    unreleased: Status = "fail" if expected else "warn"
    if rollback := withdrawal_of(history, build):
        return Check(name="release", status=unreleased, detail=describe_withdrawal(rollback))
    if not promotion:
        detail = f"no promotion signed by {trust}" if trust else "a candidate: never promoted"
        if history.unfinished and history.unfinished.digest == digest:
            detail = "its promotion stopped half done: run it again"
        return Check(name="release", status=unreleased, detail=detail)
    if promotion.inferred and not promotion.stored_as:
        detail = "its tag names it, but no record of its promotion is left"
        return Check(name="release", status=unreleased, detail=detail, fix="Promote it again, which writes one.")
    by = f" by {promotion.by.user}" if promotion.by else ""
    detail = f"promoted on {promotion.at:%Y-%m-%d}{by}, trusting {promotion.trusted}"
    if promotion.inferred:
        detail = f"promoted before {promotion.at:%Y-%m-%d}; its record is gone"
    if not history.records or (record := history.records[-1]).digest == digest:
        return Check(name="release", status="pass", detail=detail)
    detail += f"; the latest release is {oci.short(record.digest)}"
    if name != history.channel:
        return Check(name="release", status="pass", detail=detail)
    fix = f"The tag was moved by hand, or a {record.action} stopped half done: run it again."
    return Check(name="release", status="fail", detail=detail, fix=fix)


def _scan(ws: Workspace, image: Digest, options: ScanOptions) -> Check:
    try:
        found = scan(ws, image, options)
    except CheckError as error:
        return Check(name="scan", status="fail", detail=error.message, fix=error.fix)
    detail = f"{found.scanner}: {found.findings} finding(s), of which none blocks and {len(found.allowed)} are allowed"
    return Check(name="scan", status="pass", detail=detail)


def _signature(published: Published, trust: Trust | None) -> Check:
    if trust:
        if signers := published.signed_by(trust):
            return Check(name="signature", status="pass", detail=f"the image is {_signed_by(signers)}")
        fix = "`drydock promote` signs it, given --key or --keyless."
        return Check(name="signature", status="fail", detail=f"the image is not signed by {trust}", fix=fix)
    kinds: list[Kind[Any]] = [attachments.BUILD_INFO, attachments.PROVENANCE, attachments.SBOM, attachments.SMOKE]
    unsigned = []
    for kind in [*kinds, attachments.RECIPE]:
        documents = published.documents(kind)
        if {found.content for found in documents} - {found.content for found in documents if found.bundle}:
            unsigned.append(kind.name)
    unsigned += [] if published.signatures() else ["the image"]
    if unsigned:
        detail = f"unsigned: {', '.join(unsigned)}. Anyone with write access to the registry could have put it there"
        return Check(name="signature", status="warn", detail=detail)
    return Check(name="signature", status="skip", detail="not checked", fix="Give --trust-key, or --trust-identity.")
