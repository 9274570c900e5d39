"""One tag for several platforms: an OCI index of the current release of each channel that asks for it.

The index follows from the channels' histories alone. So any command may write it, and one that finds it changed
meanwhile writes it again.
"""

from collections.abc import Iterator
from contextlib import nullcontext
from dataclasses import dataclass

from drydock import oci
from drydock.errors import CheckError, HostError
from drydock.oci.cosign import Signer, Trust
from drydock.oci.registry import Manifest, Remote
from drydock.oci.registry.transfer import read_image
from drydock.records.attachments import tags
from drydock.records.attachments.documents import Published
from drydock.records.attachments.signing import trust_in
from drydock.records.build_info import BuildInfo
from drydock.records.release_record import ReleaseRecord
from drydock.release.history import ReleaseHistory, withdrawals

_ROUNDS = 5


@dataclass(frozen=True)
class Member:
    release: ReleaseRecord
    image: Published
    platform: str


def asked_by(history: ReleaseHistory) -> str | None:
    """A rollback leaves a channel in its index, even if it returns to a release from before that."""
    promotions = [each for each in history.timeline.records if each.action == "promote" and not each.abandoned]
    return promotions[-1].shared_tag if promotions else None


def sharing(remote: Remote, tag: str) -> list[ReleaseHistory]:
    histories = (ReleaseHistory(remote, channel) for channel in tags.released_channels(remote))
    return [history for history in histories if asked_by(history) == tag]


def members(remote: Remote, tag: str) -> Iterator[Member]:
    for history in sharing(remote, tag):
        if (release := history.timeline.current) and (image := history.image(release.digest)):
            yield Member(release, image, read_image(remote, image.manifest)[0].platform)
        else:
            remote.report.warn(f"{tag} can't hold {history.channel}, whose release is gone or lacks layers.")


def index_of(found: list[Member]) -> Manifest:
    entries = []
    for each in sorted(found, key=lambda each: each.platform):
        system, _, architecture = each.platform.partition("/")
        entries.append(each.image.manifest.descriptor | {"platform": {"os": system, "architecture": architecture}})
    return Manifest(oci.encode({"schemaVersion": 2, "mediaType": oci.INDEX, "manifests": entries}), oci.INDEX)


def require_room(history: ReleaseHistory, build: BuildInfo, signer: Signer | None, trust: Trust | None) -> None:
    """Before any tag moves."""
    remote = history.remote
    if not history.records and history.channel in tags.shared_tags(remote) and sharing(remote, history.channel):
        raise CheckError(f"{remote.repository.tag(history.channel)} is shared by other targets.", "Rename this one.")
    if not (tag := tags.shared(build)):
        return
    if tag in tags.released_channels(remote) or (remote.resolve(tag) and tag not in tags.shared_tags(remote)):
        raise CheckError(f"{remote.repository.tag(tag)} is in use for something else.", "Choose another shared_tag.")
    others = [each for each in members(remote, tag) if each.release.channel != history.channel]
    if rival := next((each.release.channel for each in others if each.platform == build.platform), None):
        fix = f"A tag has one image for each platform. Release {rival} without its shared_tag first."
        raise CheckError(f"{remote.repository.tag(tag)} has {rival} for {build.platform} already.", fix)
    if signer and (unsigned := _unsigned(others, signer, trust)):
        fix = "Promote that release again with this signer, or trust the one that signed it."
        raise CheckError(f"Signing {tag} would vouch for {unsigned}, which has no trusted signature.", fix)


def update(remote: Remote, channel: str, signer: Signer | None, trust: Trust | None) -> None:
    """Bring up to date each index that a channel is in, or has been in."""
    history = ReleaseHistory(remote, channel)
    for tag in sorted({record.shared_tag for record in history.records if record.shared_tag}):
        if tag not in tags.released_channels(remote):
            _write(remote, tag, signer, trust)
        # The last but one, if a promotion has overtaken it.
        if any(record.action == "rollback" for record in history.records[-2:]):
            for manifest in filter(None, map(remote.manifest, tags.indexes(remote, tag))):
                if manifest.sizes.keys() & history.timeline.withdrawn.keys():
                    withdrawals.remove_signatures(Published(remote, manifest))


def _write(remote: Remote, tag: str, signer: Signer | None, trust: Trust | None) -> None:
    written = None
    for _ in range(_ROUNDS):
        index = Published(remote, index_of(found := list(members(remote, tag))))
        if written == index.manifest.digest == remote.resolve(tag):
            return
        # A tag of its own keeps it from the registry's clean-up, since clusters pin its digest.
        remote.point(tags.index(tag, written := index.manifest.digest), index.manifest)
        if signer and (unsigned := _unsigned(found, signer, trust)):
            remote.report.warn(f"{tag} is left unsigned, since {unsigned} has no trusted signature.")
        elif signer and found:
            index.sign(signer)
        elif any(each.image.signatures() for each in found) and not index.signatures():
            remote.report.warn(f"{tag} is now unsigned. Promote one of its releases again, with --key or --keyless.")
        remote.point(tag, index.manifest)
    raise HostError(f"Other commands keep changing {remote.repository.tag(tag)}.", "Run this again.")


def _unsigned(found: list[Member], signer: Signer, trust: Trust | None) -> str:
    """An index's signature admits each image in it."""
    with signer.itself() if found else nullcontext() as itself:
        for each in found:
            trusted = [one for one in (itself, trust_in(each.release, trust)) if one]
            if not (any(map(each.image.signed_by, trusted)) if trusted else each.image.signatures()):
                return f"the release of {each.release.channel}"
    return ""
