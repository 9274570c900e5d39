"""What the resolver may choose from: for each release, the one wheel that suits the target."""

from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import lru_cache
from urllib.parse import urlsplit

from packaging.utils import BuildTag, InvalidWheelFilename, parse_wheel_filename
from packaging.version import Version

from drydock.build.indexes.platform import cutoff, wheel_tags
from drydock.build.indexes.simple import Link
from drydock.build.indexes.target_indexes import Indexes
from drydock.build.indexes.uv import OfferedVersion
from drydock.build.lock.stack import stack_rules
from drydock.errors import CheckError
from drydock.project.package import LockedWheel
from drydock.project.target import Target
from drydock.util import files

_parse_filename = lru_cache(maxsize=1 << 18)(parse_wheel_filename)


@dataclass(frozen=True)
class Candidate:
    version: Version
    link: Link
    rank: tuple[int, BuildTag]
    """Of one release's wheels, the highest wins."""


@dataclass
class PackageFiles:
    fitting: list[Candidate] = field(default_factory=list)
    foreign: set[Version] = field(default_factory=set)
    """Releases with a wheel for some other platform or Python."""
    has_files: bool = False


class Catalogue:
    def __init__(self, target: Target, indexes: Indexes, kept: Mapping[str, LockedWheel]) -> None:
        self.target, self.indexes = target, indexes
        self.kept = kept
        """Locked before, and so on offer whatever their date, even if yanked since."""
        self.lifted: Collection[str] | None = ()
        """The packages that the date doesn't hold for. None is all of them."""
        self.listings: dict[str, PackageFiles] = {}
        self._tags, self._cutoff = wheel_tags(target), cutoff(target)

    def releases(self, package: str) -> list[OfferedVersion]:
        return [
            OfferedVersion(str(version), link.requires_python, link.yanked and not self.keeps(package, link))
            for version, link in self.offered(package).items()
        ]

    def metadata(self, package: str, version: str) -> bytes:
        link = self.offered(package)[Version(version)]
        known = self.kept[package].sha256 if self.keeps(package, link) else None
        return self.indexes.serving(package).metadata(link, known)

    def offered(self, package: str) -> dict[Version, Link]:
        lifted = self.lifted is None or package in self.lifted
        allowed = [
            candidate
            for candidate in self._listing(package).fitting
            if lifted or not self.is_late(candidate.link) or self.keeps(package, candidate.link)
        ]
        allowed.sort(key=lambda it: (self.keeps(package, it.link), not it.link.yanked, it.rank, it.link.filename))
        return {candidate.version: candidate.link for candidate in allowed}

    def locked(self, package: str, version: str) -> LockedWheel:
        index, link = self.indexes.serving(package), self.offered(package)[Version(version)]
        if self.keeps(package, link):
            if link.sha256 not in (None, self.kept[package].sha256):
                raise CheckError(
                    f"{link.filename} has another hash on {index} than when it was locked.",
                    f"The file was replaced. If you trust the new one, add `--upgrade {package}`.",
                )
            return self.kept[package]
        sha256, size = index.identify(link)
        entry = {"name": package, "version": version, "filename": link.filename, "size": size, "sha256": sha256}
        return files.parse(LockedWheel, entry | {"index": index.name}, index)

    def keeps(self, package: str, link: Link) -> bool:
        return package in self.kept and self.kept[package].filename == link.filename

    def is_late(self, link: Link) -> bool:
        return link.uploaded is not None and link.uploaded >= self._cutoff

    def _listing(self, package: str) -> PackageFiles:
        if package not in self.listings:
            links = self.indexes.serving(package).links(package)
            if (index := self.target.indexes.get(self.target.index_of(package))) and _redates(index.url):
                links = [replace(link, uploaded=None) for link in links]
            listing = PackageFiles(has_files=bool(links))
            for link, version, build, ranks in self._wheels(package, links):
                if ranks:
                    listing.fitting.append(Candidate(version, link, (-min(ranks), build)))
                else:
                    listing.foreign.add(version)
            self.listings[package] = listing
        return self.listings[package]

    def _wheels(self, package: str, links: list[Link]) -> Iterator[tuple[Link, Version, BuildTag, list[int]]]:
        for link in links:
            try:
                name, version, build, tags = _parse_filename(link.filename)
            except InvalidWheelFilename:
                continue
            if name == package:
                yield link, version, build, [self._tags[tag] for tag in tags if tag in self._tags]


def _redates(url: str) -> bool:
    return urlsplit(url).hostname in stack_rules().redating_hosts
