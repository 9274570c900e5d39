"""One repository's part of the standard Hub cache."""

import contextlib
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from filelock import FileLock
from huggingface_hub import constants, snapshot_download
from huggingface_hub.errors import EntryNotFoundError

from drydock.settings import user_path
from drydock.util import disk
from drydock.weights.hub.listing import COMMIT, HubFile, Listing, stays_inside


@dataclass(frozen=True)
class HubCache:
    root: Path
    repository: str

    @classmethod
    def of_user(cls, repository: str) -> Self:
        return cls(user_path(constants.HF_HUB_CACHE).resolve(), repository)

    @property
    def folder(self) -> Path:
        return self.root / "--".join(["models", *self.repository.split("/")])

    def snapshot(self, commit: str) -> Path:
        return self.folder / "snapshots" / commit

    def ref(self, name: str) -> Path:
        return self.folder / "refs" / name

    def blob(self, etag: str) -> Path:
        return self.folder / "blobs" / etag

    def commit(self, revision: str) -> str | None:
        """What a branch or tag last stood for."""
        with contextlib.suppress(OSError, ValueError):
            revision = revision if COMMIT.fullmatch(revision) else self.ref(revision).read_text()
            return revision if COMMIT.fullmatch(revision) else None
        return None

    def point(self, name: str, commit: str) -> None:
        if self.commit(name) != commit:
            disk.write_text(self.ref(name), commit)

    def resolves_offline(self, commit: str) -> bool:
        """Whether the Hub's client, given the bare id and no network, finds this commit."""
        try:
            found = snapshot_download(self.repository, cache_dir=self.root, local_files_only=True)
        except (EntryNotFoundError, OSError, ValueError):
            return False
        return Path(found).name == commit

    def listing(self, commit: str) -> Listing:
        """What is here, for when the Hub can't be asked. A large file's blob is named after its sha256."""
        folder, files = self.snapshot(commit), []
        for path in sorted(folder.rglob("*")):
            if not path.is_dir() and stays_inside(name := path.relative_to(folder).as_posix()):
                blob = path.readlink().name if path.is_symlink() else ""
                files.append(HubFile(path=name, sha256=blob if re.fullmatch(r"[0-9a-f]{64}", blob) else None))
        return Listing(commit=commit, files=files)

    def lock(self, etag: str, seconds: float) -> FileLock:
        """The lock that `hf download` takes for the same blob."""
        return FileLock(self.root / ".locks" / self.folder.name / f"{etag}.lock", timeout=seconds)

    def partials(self, etag: str) -> list[Path]:
        """What interrupted downloads of a blob left, longest first."""
        found = self.blob(etag).parent.glob(f"{etag}.*incomplete")
        return sorted(found, key=lambda path: path.stat().st_size, reverse=True)

    def still_to_fetch(self, file: HubFile) -> int:
        with contextlib.suppress(FileNotFoundError):
            if file.hash and self.blob(file.hash).exists():
                return 0
            if file.hash and (partials := self.partials(file.hash)):
                return max((file.size or 0) - partials[0].stat().st_size, 0)
        return file.size or 0

    def discard(self, commit: str, file: HubFile) -> None:
        """Remove a damaged file with each link on the way to it, or the next download would link it again."""
        path = self.snapshot(commit) / file.path
        while path.parent.resolve().is_relative_to(self.root):
            following = path.parent.resolve() / path.readlink() if path.is_symlink() else None
            path.unlink(missing_ok=True)
            if not following:
                return
            path = following
