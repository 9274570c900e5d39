"""The files of a repository at one commit, and what is known about each."""

import hashlib
import re
from pathlib import Path
from typing import Annotated

from pydantic import AfterValidator

from drydock.schema import Record, RecordDocument, Sha256, matching

COMMIT = re.compile(r"[0-9a-f]{40}")
Sha1 = Annotated[str, matching(COMMIT.pattern, "a git hash of 40 hex digits")]


def stays_inside(path: str) -> bool:
    return path.isprintable() and "\\" not in path and not {"", ".", ".."} & set(path.split("/"))


def _inside(path: str) -> str:
    if not stays_inside(path):
        raise ValueError(f"{path!r} is not a path inside the repository")
    return path


class HubFile(Record):
    """A mirror may give no size or hash."""

    path: Annotated[str, AfterValidator(_inside)]
    size: int | None = None
    sha256: Sha256 | None = None
    git_sha1: Sha1 | None = None
    """Of the content, for a file that is kept in git itself."""

    @property
    def hash(self) -> str | None:
        return self.sha256 or self.git_sha1

    def mismatch(self, copy: Path) -> str | None:
        """How a copy differs from the Hub's word, if it does."""
        size = copy.stat().st_size
        if self.size not in (None, size):
            return f"has {size} bytes, and should have {self.size}"
        if not self.hash:
            return None
        start = hashlib.sha256() if self.sha256 else hashlib.sha1(b"blob %d\0" % size, usedforsecurity=False)
        with copy.open("rb") as file:
            found = hashlib.file_digest(file, lambda: start).hexdigest()
        return None if found == self.hash else f"has the hash {found}, and should have {self.hash}"


class Listing(RecordDocument):
    commit: Sha1
    files: list[HubFile]
