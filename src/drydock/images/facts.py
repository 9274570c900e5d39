"""What one file of an image says about its packages."""

import json
import posixpath
import re
from collections.abc import Callable
from email.parser import HeaderParser

from packaging.utils import canonicalize_name

from drydock.images import licences, rpm_database
from drydock.records.build_info import SLIM_NOTE

Fact = dict[str, dict[str, str]]
"""Versions or licences, by kind and name."""


def _distribution(text: str) -> dict[str, str]:
    fields = HeaderParser().parsestr(text)
    return {canonicalize_name(fields["Name"]): fields["Version"]} if fields["Name"] and fields["Version"] else {}


def _distribution_licence(text: str) -> dict[str, str]:
    fields = HeaderParser().parsestr(text)
    return {canonicalize_name(fields["Name"]): licences.of_distribution(fields)} if fields["Name"] else {}


def _dpkg(text: str) -> dict[str, str]:
    entries = (HeaderParser().parsestr(entry) for entry in text.split("\n\n"))
    return {e["Package"]: e["Version"] for e in entries if (e["Status"] or "").endswith(" installed")}


def _rpm_list(text: str) -> dict[str, str]:
    return dict(line.partition(" ")[::2] for line in text.splitlines())


def _conda(key: str) -> Callable[[str], dict[str, str]]:
    def read(text: str) -> dict[str, str]:
        try:
            record = json.loads(text)
            return {record["name"]: record.get(key) or ""}
        except (ValueError, KeyError, TypeError):
            return {}  # It is no package's record.

    return read


def _slim_note(text: str) -> dict[str, str]:
    """Counted, since it may name ten thousand files."""
    note = json.loads(text)
    sizes = note.pop("left_out").values()
    return {note["name"]: json.dumps(note | {"files_left_out": len(sizes), "bytes_left_out": sum(sizes)})}


def _assigned(variable: str) -> Callable[[str], dict[str, str]]:
    pattern = re.compile(rf"""^{variable} ?= ?["'](.*)["']""", re.MULTILINE)
    return lambda text: {"": found[1]} if (found := pattern.search(text)) else {}


def _of_text(read: Callable[[str], dict[str, str]]) -> Callable[[bytes], dict[str, str]]:
    return lambda content: read(content.decode(errors="replace"))


# The caches of conda and uv hold unpacked packages too.
SITE = r"(?P<prefix>(?:(?!/pkgs/|/\.cache/).)*)/lib(?:64)?/python(?P<python>[\d.]+)/(?:site|dist)-packages"
_DIST_INFO = re.compile(rf"{SITE}/(?P<name>[^/-]+)-(?P<version>[^/-]+)\.dist-info/METADATA")
_METADATA = re.compile(rf"{SITE}/[^/]+\.(dist-info/METADATA|egg-info/PKG-INFO)")
_RPM_DATABASE = re.compile(r"/(var/lib|usr/lib/sysimage)/rpm/rpmdb\.sqlite")
_CONDA_RECORD = re.compile(r"/opt/[^/]+/conda-meta/[^/]+\.json")
DOC = "/usr/share/doc"
_READERS: list[tuple[str, re.Pattern[str], Callable[[bytes], dict[str, str]]]] = [
    ("packages", _METADATA, _of_text(_distribution)),
    ("packages licences", _METADATA, _of_text(_distribution_licence)),
    (
        "deep_gemm",
        re.compile(rf"{SITE}/vllm/third_party/deep_gemm/__init__\.py"),
        _of_text(_assigned("__version__")),
    ),
    ("slimmed", re.compile(rf"{SITE}/[^/]+\.dist-info/{re.escape(SLIM_NOTE)}"), _of_text(_slim_note)),
    ("os_packages", re.compile(r"/var/lib/dpkg/status"), _of_text(_dpkg)),
    ("rpms", re.compile(r"/opt/drydock/rpms\.txt"), _of_text(_rpm_list)),
    ("rpms", _RPM_DATABASE, lambda content: {name: version for name, version, _ in rpm_database.installed(content)}),
    ("rpms licences", _RPM_DATABASE, lambda content: {name: text for name, _, text in rpm_database.installed(content)}),
    (
        "copyright",
        re.compile(rf"{DOC}/[^/]+/copyright"),
        _of_text(lambda text: {"": licences.of_copyright_file(text)}),
    ),
    ("os", re.compile(r"/(usr/lib|etc)/os-release"), _of_text(_assigned("PRETTY_NAME"))),
    ("toolchain", _CONDA_RECORD, _of_text(_conda("version"))),
    ("toolchain licences", _CONDA_RECORD, _of_text(_conda("license"))),
]
_MARKS = (
    "METADATA", "PKG-INFO", "deep_gemm/__init__.py", "status", "rpms.txt", "rpmdb.sqlite", "os-release", ".json",
    "copyright",
)  # fmt: skip


def matters(path: str) -> bool:
    """The packer asks this of every file, so most are turned away by their names."""
    return path.endswith(_MARKS) and any(pattern.fullmatch(path) for _, pattern, _ in _READERS)


def of_file(path: str, content: bytes) -> Fact:
    return {kind: read(content) for kind, pattern, read in _READERS if pattern.fullmatch(path)}


def of_link(path: str, destination: str) -> Fact:
    if posixpath.dirname(path) == DOC:
        return {"link": {"": posixpath.basename(destination.rstrip("/"))}}
    if linked := _DIST_INFO.fullmatch(path):  # uv links to the files in its cache, which have gone by.
        return {"packages": {canonicalize_name(linked["name"]): linked["version"]}}
    return {}
