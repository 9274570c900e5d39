"""Turns a wheel into the files of an image. Both builders run this code, which is why they agree.

As a program it installs the wheels that a plan lists, in order. Where two hold one path, the later wins.
"""

from __future__ import annotations

import base64
import hashlib
import importlib
import io
import json
import os
import posixpath
import sys
import warnings
import zipfile
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import BinaryIO, Literal, Optional

import installer
from installer.destinations import WheelDestination
from installer.exceptions import InstallerError
from installer.records import Hash, InvalidRecordEntry, RecordEntry, parse_record_file
from installer.scripts import Script
from installer.sources import WheelFile
from installer.utils import Scheme, construct_record_file, fix_shebang

PREFIX = "/opt/python"
INTERPRETER = f"{PREFIX}/bin/python"
CHUNK = 1 << 20

Put = Callable[[str, int, int, Iterator[bytes], Optional[zipfile.ZipInfo]], None]
"""Takes a file's absolute path, mode, size and content, and the wheel's entry if the content is that, unchanged."""


def site_packages(python: str) -> str:
    return f"{PREFIX}/lib/python{python}/site-packages"


def needs_bytecode(path: str, python: str) -> bool:
    """Test cases are slow to compile and never imported. Helpers beside them can be, as one of NumPy's is by vLLM."""
    is_test_case = "/tests/" in path and posixpath.basename(path).startswith("test_")
    return path.endswith(".py") and path.startswith(site_packages(python) + "/") and not is_test_case


def folder_mode(path: str, writable: Sequence[str]) -> int:
    return 0o1777 if any(path == top or path.startswith(top + "/") for top in writable) else 0o755


def unpack(wheel: Path | zipfile.ZipFile, filename: str, python: str, put: Put, only: Sequence[str] = ()) -> None:
    """Hand each file that installing the wheel, or `only` these paths of it, creates to `put`.

    A path that escapes, or that is asked for and not there, is a ValueError.
    """
    with zipfile.ZipFile(wheel) if isinstance(wheel, Path) else wheel as archive, warnings.catch_warnings():
        warnings.simplefilter("ignore")
        for name in archive.namelist():
            _check(name)
            # installer never finds the top of such a path, and loops for ever.
            if posixpath.normpath(name) != name.rstrip("/") and ".data/" in name:
                raise ValueError(f"the path {name!r} is not in its plain form")
        if only:
            narrow(archive, only)
        archive.filename = filename
        source = WheelFile(archive)
        try:
            rows = parse_record_file(source.read_dist_info("RECORD").splitlines())
            stated = {row[0]: RecordEntry.from_elements(*row) for row in rows if row[1].startswith("sha256=")}
            destination = _Destination(archive, source.distribution, python, put, stated)
            installer.install(source, destination, {"INSTALLER": b"drydock\n"})
        except (InstallerError, InvalidRecordEntry, KeyError) as error:
            raise ValueError(f"it is not a valid wheel: {error}") from None


def narrow(archive: zipfile.ZipFile, only: Sequence[str]) -> None:
    """The metadata and licences stay, so that tools see where the files came from. Entry points would dangle."""

    def under(name: str, path: str) -> bool:
        return f"{name}/".startswith(f"{path}/")

    def kept(name: str) -> bool:
        top, _, rest = name.partition("/")
        if top.endswith(".dist-info"):
            return rest not in ("entry_points.txt", "top_level.txt")
        return any(under(name, path) for path in only)

    names = archive.namelist()
    for path in only:
        if not any(under(name, path) for name in names):
            tops = ", ".join(sorted({name.partition("/")[0] for name in names}))
            raise ValueError(f"`only` names {path}, which it does not hold. At its top are {tops}")
    archive.filelist = [entry for entry in archive.filelist if kept(entry.filename)]


def _check(path: str) -> None:
    parts = path.split("/")
    if path.startswith("/") or ".." in parts:
        raise ValueError(f"the path {path!r} escapes from its folder")
    if any(part.startswith(".wh.") for part in parts):
        raise ValueError(f"the path {path!r} would delete files from the layers below it")


class _Destination(WheelDestination):
    def __init__(
        self, archive: zipfile.ZipFile, name: str, python: str, put: Put, stated: dict[str, RecordEntry]
    ) -> None:
        self._archive, self._put, self._stated = archive, put, stated
        self._folders = {
            "purelib": site_packages(python),
            "platlib": site_packages(python),
            "scripts": f"{PREFIX}/bin",
            "headers": f"{PREFIX}/include/python{python}/{name}",
            "data": PREFIX,
        }

    def write_script(self, name: str, module: str, attr: str, section: Literal["console", "gui"]) -> RecordEntry:
        name, content = Script(name, module, attr, section).generate(INTERPRETER, "posix")
        return self._write("scripts", name, io.BytesIO(content), True)

    def write_file(
        self, scheme: Scheme, path: str | os.PathLike[str], stream: BinaryIO, is_executable: bool
    ) -> RecordEntry:
        if scheme != "scripts":
            return self._write(scheme, os.fspath(path), stream, is_executable)
        with fix_shebang(stream, INTERPRETER) as script:
            return self._write(scheme, os.fspath(path), script, True)

    def finalize_installation(
        self, scheme: Scheme, record_file_path: str, records: Iterable[tuple[Scheme, RecordEntry]]
    ) -> None:
        def prefix(other: Scheme) -> str | None:
            relative = posixpath.relpath(self._folders[other], self._folders[scheme])
            return None if relative == "." else relative + "/"

        self._write(scheme, record_file_path, construct_record_file(records, prefix), False)

    def _write(self, scheme: str, path: str, stream: BinaryIO, executable: bool) -> RecordEntry:
        _check(path)
        in_memory = isinstance(stream, io.BytesIO)
        size = len(stream.getvalue()) if in_memory else self._archive.getinfo(stream.name).file_size  # type: ignore[attr-defined]
        place, mode = posixpath.normpath(f"{self._folders[scheme]}/{path}"), 0o755 if executable else 0o644
        entry = self._archive.getinfo(stream.name) if isinstance(stream, zipfile.ZipExtFile) else None
        # Installers take the wheel's word for a hash. It saves hashing most of the image a second time.
        if entry and size >= CHUNK and (stated := self._stated.get(entry.filename)) and stated.size == size:
            self._put(place, mode, size, iter(lambda: stream.read(CHUNK), b""), entry)
            return RecordEntry(path, stated.hash_, size)
        digest = hashlib.sha256()

        def chunks() -> Iterator[bytes]:
            while chunk := stream.read(CHUNK):
                digest.update(chunk)
                yield chunk

        self._put(place, mode, size, content := chunks(), entry)
        for _ in content:  # RECORD needs the hash even of a file that `put` passed over.
            pass
        return RecordEntry(path, Hash("sha256", base64.urlsafe_b64encode(digest.digest()).decode().rstrip("=")), size)


def _write(path: str, mode: int, content: Iterable[bytes], writable: Sequence[str]) -> None:
    file = Path(path)
    if not file.parent.is_dir():
        for folder in reversed(file.parents):
            if not folder.is_dir():
                folder.mkdir()
                folder.chmod(folder_mode(str(folder), writable))
    file.unlink(missing_ok=True)
    with file.open("wb") as opened:
        opened.writelines(content)
    file.chmod(mode)


def _compile(path: str) -> tuple[str, bytes] | None:
    # A sibling file in the build context, where drydock itself is not installed.
    result: tuple[str, bytes] | None = importlib.import_module("bytecode").compiled(path, Path(path).read_bytes())
    return result


def main(plan_file: Path) -> None:
    plan = json.loads(plan_file.read_text())
    modules: set[str] = set()

    def put(path: str, mode: int, _size: int, content: Iterator[bytes], _entry: object) -> None:
        _write(path, mode, content, plan["writable"])
        if needs_bytecode(path, plan["python"]):
            modules.add(path)

    for filename, only in plan["wheels"].items():
        try:
            unpack(plan_file.parent / filename, filename, plan["python"], put, only)
        except ValueError as error:
            raise SystemExit(f"Can't install {filename}: {error}") from None
    with ProcessPoolExecutor() as pool:
        for path, content in filter(None, pool.map(_compile, sorted(modules), chunksize=64)):
            _write(path, 0o644, [content], plan["writable"])


if __name__ == "__main__":
    main(Path(sys.argv[1]))
