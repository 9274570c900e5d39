"""Mounts as a tar stream, for a container whose host does not share this disk."""

import os
import shutil
import tarfile
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path, PurePosixPath
from typing import IO

from drydock.engine.container import Mount
from drydock.errors import HostError

_CHUNK = 1 << 20


@dataclass
class Archive:
    """Its size is known before it is read, since not every way into a container can signal an end."""

    entries: dict[str, tuple[tarfile.TarInfo, Path | bytes]] = field(default_factory=dict)

    @classmethod
    def of(cls, mounts: Sequence[Mount], user: str | None = None) -> "Archive":
        """Writable mounts belong to `user`, if that is a number, and the others to root."""
        archive = cls()
        uid = (user or "").partition(":")[0]
        for mount in mounts:
            archive.add_mount(mount, mount.target, int(uid) if uid.isdecimal() and not mount.read_only else 0)
        return archive

    def add_mount(self, mount: Mount, target: str, uid: int = 0) -> None:
        root = PurePosixPath(target)
        self._add_path(root, mount.source.resolve(), uid)
        for name in mount.only:
            for folder in reversed(PurePosixPath(name).parents[:-1]):
                self._add_path(root / folder, (mount.source / folder).resolve(), uid)
            self._add_path(root / name, (mount.source / name).resolve(), uid)
        for path in [] if mount.only else sorted(mount.source.rglob("*")):
            self._add_path(root / path.relative_to(mount.source), path, uid)

    def add_bytes(self, name: str, content: bytes) -> None:
        info = tarfile.TarInfo(name.lstrip("/"))
        info.size = len(content)
        self.entries[info.name] = info, content

    def _add_path(self, name: PurePosixPath, path: Path, uid: int) -> None:
        info, stat = tarfile.TarInfo(str(name).lstrip("/")), path.lstat()
        info.mode, info.mtime, info.uid = stat.st_mode & 0o777, int(stat.st_mtime), uid
        if path.is_symlink():
            info.type, info.linkname = tarfile.SYMTYPE, str(path.readlink())
        elif path.is_dir():
            info.type = tarfile.DIRTYPE
        elif path.is_file():
            info.size = stat.st_size
        else:
            return
        self.entries[info.name] = info, path

    @property
    def size(self) -> int:
        content = sum(len(_header(info)) + info.size + len(_padding(info)) for info, _ in self.entries.values())
        return content + 2 * tarfile.BLOCKSIZE

    def __iter__(self) -> Iterator[bytes]:
        pending = bytearray()
        for piece in self._pieces():
            pending += piece
            if len(pending) >= _CHUNK:
                yield bytes(pending)
                pending.clear()
        yield bytes(pending) + bytes(2 * tarfile.BLOCKSIZE)

    def _pieces(self) -> Iterator[bytes]:
        for info, source in self.entries.values():
            yield _header(info)
            if isinstance(source, bytes):
                yield source
            elif left := info.size:
                with source.open("rb") as file:
                    while left and (chunk := file.read(min(left, _CHUNK))):
                        left -= len(chunk)
                        yield chunk
                if left:
                    raise HostError(f"{source} changed while it was being copied.", "Run this again.")
            yield _padding(info)


def _header(info: tarfile.TarInfo) -> bytes:
    return info.tobuf(tarfile.PAX_FORMAT, "utf-8", "surrogateescape")


def _padding(info: tarfile.TarInfo) -> bytes:
    return bytes(-info.size % tarfile.BLOCKSIZE)


def copy_back(stream: IO[bytes], mount: Mount) -> None:
    """Unpack an engine's archive of a mount's folder over its source. Nothing lands outside that."""
    root = mount.source.resolve()

    def inside(name: str) -> Path:
        path = root / name.partition("/")[2]
        if not (folder := path.parent.resolve()).is_relative_to(root) or path.name == "..":
            raise HostError(f"The container's {mount.target} holds {name!r}, which leads out of that folder.")
        return folder / path.name

    with tarfile.open(fileobj=stream, mode="r|") as tar:
        for member in (member for member in tar if member.name.partition("/")[2]):
            if (path := inside(member.name)).is_symlink() or path.is_file():
                path.unlink()
            if member.isdir():
                path.mkdir(exist_ok=True)
            elif member.issym():
                path.symlink_to(member.linkname)
            elif member.islnk():
                os.link(inside(member.linkname), path, follow_symlinks=False)
            elif content := tar.extractfile(member):
                with path.open("wb") as file:
                    shutil.copyfileobj(content, file)
                path.chmod(member.mode & 0o755)
                os.utime(path, (member.mtime, member.mtime))
