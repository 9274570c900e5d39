"""Adds a record to a history and moves the tags, where a writer on another host may be doing the same.

Registries have no lock and no compare-and-swap. So a writer moves one tag to its record, checks both of the history's
tags before each later write, moves the second, and checks the first again. This is Lamport's splitter: of two writers
that overlap, at least one notices. That one puts back the tags that it touched, and fails.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from drydock.errors import CheckError, HostError
from drydock.oci.cosign import Signer
from drydock.oci.registry import Manifest
from drydock.project.workspace import Workspace
from drydock.records.attachments import tags
from drydock.records.attachments.documents import Published
from drydock.records.attachments.signing import trust_from
from drydock.records.release_record import ReleaseRecord
from drydock.release.history import ReleaseHistory, gone, shared_tags, storage, withdrawals
from drydock.schema import fingerprint

_MEND_ROUNDS = 5


class UnconfirmedError(HostError):
    """All the tags have moved, and the registry does not tell whether the history shows that."""


class _OvertakenError(Exception):
    pass


@contextmanager
def locked(ws: Workspace, history: ReleaseHistory) -> Iterator[None]:
    """Takes turns with other commands on this host. Enter it before the history is read."""
    name = f"release-{fingerprint([str(history.remote.repository), history.channel])}"
    with ws.cache.lock(name, waiting=lambda: ws.report.info(f"Waiting for another release of {history.channel}.")):
        yield


def pending(history: ReleaseHistory, record: ReleaseRecord) -> list[str]:
    """The tags that a record still has to move or remove, with the channel's own last."""
    moves, resolve = record.moves, history.remote.resolve
    waiting = [tag for tag, digest in moves.items() if resolve(tag) != digest]
    waiting += [tag for tag in record.removed if resolve(tag) not in (None, record.digest)]
    return sorted(waiting, key=lambda tag: tag == history.channel)


class Writer:
    def __init__(self, ws: Workspace, history: ReleaseHistory, signer: Signer | None = None) -> None:
        self._ws, self._history, self._remote, self._signer = ws, history, history.remote, signer
        self._begun, self._finished = (head.manifest if head else None for head in history.heads)
        self._latest = history.latest.manifest if history.latest else None
        self._touched: list[str] = []
        self._image: Published | None = None
        self._record: ReleaseRecord | None = None

    @contextmanager
    def racing(self, fix: str) -> Iterator[None]:
        """`fix` tells how to have this command's way after all."""
        try:
            yield
        except _OvertakenError:
            self._give_way()
            self._share()
            raise CheckError(
                f"Another release of {self._history.channel} was made in {self._remote.repository} at the same time.",
                f"When it has ended, see `drydock history` for what holds. {fix}",
            ) from None

    def begin(self, image: Published, record: ReleaseRecord, earlier: Sequence[ReleaseRecord]) -> None:
        self._guard()
        self._image, self._record, self._latest = image, record, storage.store(image, record, earlier, self._signer)
        self._put(self._latest, tags.begun(record.channel))
        self._begun = self._latest

    def carry_out(self, record: ReleaseRecord) -> bool:
        """Do all that a record says and that is not done yet. Tells whether any tag changed."""
        waiting = pending(self._history, record)
        # A name of withdrawn weights is on the very image that the rollback returns to.
        for tag in dict.fromkeys([*waiting, *record.removed]):
            self._set(tag, record)
        if record.action == "rollback":
            withdrawals.announce(self._ws, self._history, record)
        return bool(waiting)

    def finish(self) -> None:
        """Nothing that can fail may follow this, or the command's rerun would take itself for a new command."""
        self._share()
        latest, tag = self._latest, tags.history(self._history.channel)
        if not latest or latest == self._finished:
            self._guard()
            return
        try:
            self._put(latest, tag)
        except HostError:
            with _unconfirmed():
                arrived = self._remote.resolve(tag) == latest.digest
            if not arrived:
                raise
        self._finished = latest
        with _unconfirmed():
            if self._remote.resolve(tags.begun(self._history.channel)) == _digest(self._begun):
                return
            later = ReleaseHistory(self._remote, self._history.channel)
            if not later.is_whole:
                raise _OvertakenError

    def _share(self) -> None:
        if any(record and record.shared_tag for record in (self._record, *self._history.records)):
            shared_tags.update(self._remote, self._history.channel, self._signer, trust_from(self._ws.settings))

    def _set(self, tag: str, record: ReleaseRecord) -> None:
        digest = record.moves.get(tag)
        if not (image := self._history.image(digest or record.digest)) and tag == record.channel:
            raise gone(self._remote, record.digest)
        self._touched.append(tag)
        if not digest or not image:
            withdrawals.remove_tag(self._remote, tag, image, self._put)
        elif tag not in record.names or tags.unclaimed(self._remote, [tag], digest, "Choose another --tag."):
            self._put(image.manifest, tag)

    def _put(self, manifest: Manifest, tag: str) -> None:
        self._remote.put_manifest(manifest, tag, self._guard)

    def _guard(self) -> None:
        channel = self._history.channel
        for tag, expected in ((tags.begun(channel), self._begun), (tags.history(channel), self._finished)):
            # A write whose answer was lost has moved its tag to the latest record already.
            if self._remote.resolve(tag) not in (_digest(expected), _digest(self._latest or expected)):
                raise _OvertakenError

    def _wrote(self, record: ReleaseRecord) -> bool:
        return self._record is not None and self._record.at == record.at

    def _give_way(self) -> None:
        """A write that was slow may have landed after the other writer's, so those tags are set as the history says."""
        for _ in range(_MEND_ROUNDS if self._touched or self._image else 0):
            mender = Writer(self._ws, history := ReleaseHistory(self._remote, self._history.channel))
            records = [record for record in reversed(history.records) if not record.abandoned]
            try:
                # A withdrawal holds once it is recorded, and only the latest record is ever finished by others.
                overtaken = [each for each in records[1:] if each.action == "rollback" and self._wrote(each)]
                left = [tag for each in overtaken for tag in (*each.moves, *each.removed) if tag != history.channel]
                for tag in dict.fromkeys([*self._touched, *left]):
                    said = next((each for each in records if tag in (*each.moves, *each.removed)), None)
                    if said and tag in pending(history, said):
                        mender._set(tag, said)
                for rollback in overtaken:
                    withdrawals.announce(self._ws, history, rollback)
                if self._image and self._image.manifest.digest in history.timeline.withdrawn:
                    withdrawals.remove_signatures(Published(self._remote, self._image.manifest))
                mender._guard()
                return
            except _OvertakenError:
                continue


@contextmanager
def _unconfirmed() -> Iterator[None]:
    try:
        yield
    except HostError as error:
        raise UnconfirmedError(error.message, error.fix) from None


def _digest(manifest: Manifest | None) -> str | None:
    return manifest.digest if manifest else None
