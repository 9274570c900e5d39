"""Brings locked files into the cache. What is there already needs no network."""

from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import TypeVar

from packaging.utils import InvalidSdistFilename, parse_sdist_filename
from packaging.version import Version

from drydock.build.indexes.target_indexes import Indexes, conda_channel
from drydock.errors import CheckError, HostError
from drydock.project.package import LockedConda, LockedWheel
from drydock.project.target import Target
from drydock.project.workspace import Workspace
from drydock.settings import index_variable
from drydock.util import disk
from drydock.util.download import Site, Web
from drydock.util.parallel import Move, Position, move_all

STREAMS = 8

Locked = TypeVar("Locked", LockedWheel, LockedConda)


def fetch_wheels(ws: Workspace, target: Target, wheels: Sequence[LockedWheel]) -> None:
    missing = _missing(ws, wheels)

    def fetch(sha256: str, size: int, moved: Position) -> None:
        wheel = missing[sha256]
        index = indexes.named(wheel.index)
        named = [link for link in index.links(wheel.name) if link.filename == wheel.filename]
        relock = f"`drydock lock --target {target.name} --upgrade {wheel.name}`"
        if not named:
            fix = f"Set {index_variable(wheel.index)} to a mirror that has it, or run {relock}."
            raise HostError(f"{wheel.filename} is not on {index}.", fix)
        link = next((link for link in named if link.sha256 in (None, sha256)), None)
        if link is None:
            raise CheckError(
                f"{wheel.filename} has the wrong hash on {index}: locked sha256 {sha256}, listed {named[0].sha256}.",
                f"The file was replaced. If you trust the new one, run {relock}.",
            )
        index.web.download(link.url, sha256, size, moved)

    with Indexes(ws, target) as indexes:
        _fetch_all(ws, missing, fetch, "wheel")


def fetch_toolchain(ws: Workspace, packages: Sequence[LockedConda]) -> None:
    if not (missing := _missing(ws, packages)):
        return

    def fetch(sha256: str, size: int, moved: Position) -> None:
        package = missing[sha256]
        channel.download(f"{channel.site.url}{package.subdir}/{package.filename}", sha256, size, moved)

    with conda_channel(ws) as channel:
        _fetch_all(ws, missing, fetch, "toolchain package")


def unpack_conda(ws: Workspace, packages: Sequence[LockedConda], into: Path) -> None:
    """Only their files. Nothing is relocated, and no script runs."""
    from rattler.package_streaming import extract

    fetch_toolchain(ws, packages)
    with ws.cache.scratch() as scratch:
        for package in packages:
            # The name tells rattler the format.
            (archive := scratch / package.filename).symlink_to(ws.cache.files.path(package.sha256))
            extract(archive, into)


def fetch_sdist(
    ws: Workspace, target: Target, name: str, version: str, sha256: str | None = None
) -> tuple[str, str] | None:
    """The file name and sha256 of a release's source archive, now in the cache. None if its index has none."""
    with Indexes(ws, target) as indexes:
        index = indexes.serving(name)
        links = [link for link in index.links(name) if _sdist_version(link.filename) == Version(version)]
        if not links:
            return None
        link = min(links, key=lambda link: (link.sha256 != sha256, not link.filename.endswith(".tar.gz")))
        with ws.report.task(f"Downloading {link.filename}"):
            return link.filename, index.web.download(link.url, sha256 or link.sha256, link.size)


def fetch_url(ws: Workspace, url: str, sha256: str | None = None) -> str:
    """The sha256 of a file, now in the cache. Any credentials come from netrc."""
    with Web(Site(url), ws.cache, ws.settings, ws.report) as web:
        return web.download(url, sha256)


def _sdist_version(filename: str) -> Version | None:
    try:
        return parse_sdist_filename(filename)[1]
    except InvalidSdistFilename:
        return None


def _missing(ws: Workspace, files: Iterable[Locked]) -> dict[str, Locked]:
    return {file.sha256: file for file in files if not ws.cache.files.has(file.sha256)}


def _fetch_all(ws: Workspace, missing: Mapping[str, Locked], fetch: Move, noun: str) -> None:
    sizes = {sha256: file.size for sha256, file in missing.items()}
    title = f"Downloading {len(sizes)} {noun}{'' if len(sizes) == 1 else 's'}"
    disk.require_space(ws.cache.root, sum(sizes.values()), title)
    move_all(sizes, fetch, ws.report, title, STREAMS)
