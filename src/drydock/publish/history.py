"""A channel's release records. Each is attached to its image and names the one before; a tag names the latest."""

from collections.abc import Iterator
from contextlib import contextmanager

from drydock.attachments import documents, tags
from drydock.attachments.documents import Attached, Published
from drydock.errors import CheckError
from drydock.oci.cosign import Signer, Trust
from drydock.oci.registry import Remote
from drydock.project.release_record import ReleaseRecord
from drydock.schema import fingerprint
from drydock.workspace import Workspace

Entry = Attached[ReleaseRecord]


class ReleaseHistory:
    def __init__(self, remote: Remote, channel: str, trust: Trust | None = None) -> None:
        self.remote = remote
        self.channel = channel
        self._trust = trust
        self._tag = remote.repository.tag(tags.history(channel)).name

    @contextmanager
    def locked(self, ws: Workspace) -> Iterator[None]:
        """Takes turns with other commands on this host. `write` and `apply` notice those on other hosts."""
        name = f"release-{fingerprint([str(self.remote.repository), self.channel])}"
        with ws.cache.lock(name, waiting=lambda: ws.report.info(f"Waiting for another release of {self.channel}.")):
            yield

    def latest(self) -> Entry | None:
        digest = self.remote.resolve(self._tag)
        return self.entry(digest) if digest else None

    def entry(self, digest: str) -> Entry:
        manifest = self.remote.manifest(digest)
        found = manifest and documents.read_attached(self.remote, documents.RELEASE, manifest)
        name = self.remote.repository.at(digest)
        if not found or found.value.channel != self.channel:
            raise CheckError(
                f"The release record {name} is gone, or is not one of {self.channel}.",
                f"Promote the image that you want. If the tag {self._tag} names this record, remove that tag first.",
            )
        if self._trust and not found.signed_by(self._trust):
            raise CheckError(f"The release record {name} is not signed by {self._trust}.")
        return found

    def is_abandoned(self, latest: ReleaseRecord) -> bool:
        """Whether a promotion stopped half done. The channel's own tag moves last, so it tells."""
        return latest.action == "promote" and self.remote.resolve(self.channel) != latest.digest

    def write(self, image: Published, record: ReleaseRecord, signer: Signer | None, after: Entry | None) -> Entry:
        note = f"{record.action} {self.channel}" + (f": {record.reason}" if record.reason else "")
        self._require_latest(after)
        manifest = image.attach(documents.RELEASE, record.model_dump(mode="json"), signer, record.at, note)
        self._require_latest(after)
        self.remote.put_manifest(manifest, self._tag)
        return ReleaseHistory(self.remote, self.channel).entry(manifest.digest)

    def pending(self, record: ReleaseRecord) -> dict[str, str]:
        """The moves that a record still needs, in order."""
        moves = dict.fromkeys(record.names, record.digest) | record.tags
        order = sorted(moves, key=lambda tag: tag == self.channel)
        return {tag: moves[tag] for tag in order if self.remote.resolve(tag) != moves[tag]}

    def apply(self, entry: Entry) -> bool:
        """Point the tags where a record says. Tells whether any moved."""
        moves = self.pending(entry.value)
        images = {digest: whole_image(self.remote, digest) for digest in set(moves.values())}
        for tag, digest in moves.items():
            self._require_latest(entry)
            if tag not in entry.value.names or tags.unclaimed(self.remote, [tag], digest, "Choose another --tag."):
                self.remote.put_manifest(images[digest].manifest, tag)
        self._require_latest(entry)
        return bool(moves)

    def _require_latest(self, entry: Entry | None) -> None:
        if self.remote.resolve(self._tag) != (entry.manifest.digest if entry else None):
            raise CheckError(
                f"Another release of {self.channel} is being made in {self.remote.repository} at the same time.",
                "When it has ended, run again whichever of the two should win.",
            )


def whole_image(remote: Remote, digest: str) -> Published:
    """An image that can be pulled. A registry's clean-up may have taken parts of it since it was pushed."""
    manifest = remote.manifest(digest)
    if not manifest or remote.missing(manifest):
        raise CheckError(f"{remote.repository.at(digest)} is gone, or lacks layers.", "Push it again.")
    return Published(remote, manifest)
