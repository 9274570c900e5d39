"""Tiny wheels, and a package index and conda channel on loopback that can misbehave."""

import base64
import hashlib
import io
import json
import re
import threading
import zipfile
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import quote, unquote

import zstandard
from packaging.utils import canonicalize_name

from drydock.oci.tar import TarWriter

OLD = "2026-01-01T00:00:00Z"


def make_wheel(
    folder, name, version, files=None, *, requires=(), extras=(), scripts=None, tag="py3-none-any", python=None
):
    """Write a reproducible wheel into `folder`. `files` maps paths to text or bytes, or is a folder to copy."""
    stem = canonicalize_name(name).replace("-", "_")
    if files is None:
        files = {f"{stem}/__init__.py": f"__version__ = {version!r}\n"}
    elif isinstance(files, Path):
        found = [path for path in sorted(files.rglob("*")) if path.is_file() and "__pycache__" not in path.parts]
        files = {str(path.relative_to(files)): path.read_bytes() for path in found}
    info = f"{stem}-{version}.dist-info"
    headers = [
        f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}",
        *([f"Requires-Python: {python}"] if python else []),
        *(f"Provides-Extra: {extra}" for extra in extras),
        *(f"Requires-Dist: {text}" for text in requires),
    ]
    pure = str(tag.endswith("-any")).lower()
    members = {
        **files,
        f"{info}/METADATA": "\n".join(headers) + "\n",
        f"{info}/WHEEL": f"Wheel-Version: 1.0\nGenerator: tests\nRoot-Is-Purelib: {pure}\nTag: {tag}\n",
    }
    if scripts:
        lines = "".join(f"{script} = {function}\n" for script, function in scripts.items())
        members[f"{info}/entry_points.txt"] = f"[console_scripts]\n{lines}"
    members = {path: data.encode() if isinstance(data, str) else data for path, data in members.items()}
    record = "".join(f"{path},sha256={_record_hash(data)},{len(data)}\n" for path, data in members.items())
    members[f"{info}/RECORD"] = f"{record}{info}/RECORD,,\n".encode()
    Path(folder).mkdir(parents=True, exist_ok=True)
    path = Path(folder) / f"{stem}-{version}-{tag}.whl"
    with zipfile.ZipFile(path, "w") as wheel:
        for member, data in members.items():
            entry = zipfile.ZipInfo(member)
            entry.external_attr = (0o100755 if data.startswith((b"#!", b"\x7fELF")) else 0o100644) << 16
            wheel.writestr(entry, data, zipfile.ZIP_DEFLATED)
    return path


def _record_hash(data):
    return base64.urlsafe_b64encode(hashlib.sha256(data).digest()).rstrip(b"=").decode()


@dataclass
class Request:
    path: str
    range: str | None
    authorization: str | None


@dataclass
class Server:
    """Use it in a `with`. It serves `content` by path."""

    credentials: tuple | None = None
    ranges: bool = True
    tls: object = None
    """A server's ssl context."""
    content: dict = field(default_factory=dict)
    redirects: dict = field(default_factory=dict)
    requests: list = field(default_factory=list)
    stalled: threading.Event = field(default_factory=threading.Event)
    """Set once a "stall" has sent its half."""
    _faults: list = field(default_factory=list)
    _closing: threading.Event = field(default_factory=threading.Event)

    def __enter__(self):
        self._http = _Http(("127.0.0.1", 0), _Handler)
        self._http.owner = self
        if self.tls:
            self._http.socket = self.tls.wrap_socket(self._http.socket, server_side=True)
        self.origin = f"http{'s' if self.tls else ''}://127.0.0.1:{self._http.server_port}"
        threading.Thread(target=self._http.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self._closing.set()
        self._http.shutdown()
        self._http.server_close()

    def fail(self, pattern, fault, times=10**6):
        """Answer paths that match with a status, or "drop" or "stall" half-way, or "corrupt" the bytes."""
        self._faults.append([pattern, fault, times])

    def heal(self):
        self._faults.clear()

    def asked(self, pattern):
        return [request for request in self.requests if re.search(pattern, request.path)]

    def answer(self, path):
        return (self.content[path], "application/octet-stream") if path in self.content else None

    def _fault(self, path):
        for entry in self._faults:
            if entry[2] > 0 and re.search(entry[0], path):
                entry[2] -= 1
                return entry[1]
        return None


@dataclass
class Index(Server):
    """A simple index. Point drydock at it with DRYDOCK_INDEX_DEFAULT=index.url.

    Without upload times it is laid out like a vendor's: HTML, with relative links and no sizes.
    """

    upload_times: bool = True
    hashes: bool = True
    metadata_files: bool = False
    entries: dict = field(default_factory=dict)

    @property
    def url(self):
        return f"{self.origin}/simple"

    def add(self, path, uploaded=OLD, yanked=False):
        """Publish a wheel or a source archive."""
        name, data = path.name, path.read_bytes()
        self.content[f"/files/{name}"] = data
        package = canonicalize_name(name.split("-")[0] if name.endswith(".whl") else name.rpartition("-")[0])
        self.entries.setdefault(package, {})[name] = {
            "filename": name,
            "url": f"../../files/{quote(name)}",
            "hashes": {"sha256": hashlib.sha256(data).hexdigest()} if self.hashes else {},
            "size": len(data),
            "upload-time": uploaded if "T" in uploaded else f"{uploaded}T12:00:00Z",
            "yanked": yanked,
            "core-metadata": self.metadata_files,
        }
        if self.metadata_files and name.endswith(".whl"):
            with zipfile.ZipFile(io.BytesIO(data)) as wheel:
                member = next(member for member in wheel.namelist() if member.endswith("/METADATA"))
                self.content[f"/files/{name}.metadata"] = wheel.read(member)
        return path

    def answer(self, path):
        found = re.fullmatch(r"/simple/([^/]+)/", path)
        if not found or found[1] not in self.entries:
            return super().answer(path)
        entries = list(self.entries[found[1]].values())
        if self.upload_times:
            page = {"meta": {"api-version": "1.1"}, "name": found[1], "files": entries}
            return json.dumps(page).encode(), "application/vnd.pypi.simple.v1+json"
        return f"<html><body>{''.join(map(_anchor, entries))}</body></html>".encode(), "text/html"


def _anchor(entry):
    fragment = "".join(f"#sha256={digest}" for digest in entry["hashes"].values())
    marks = " data-yanked" * entry["yanked"] + ' data-core-metadata="true"' * entry["core-metadata"]
    return f'<a href="{entry["url"]}{fragment}"{marks}>{entry["filename"]}</a><br/>\n'


@dataclass
class Channel(Server):
    """A conda channel whose packages solve and download, and hold only `files`. DRYDOCK_CONDA_CHANNEL=channel.url."""

    records: dict = field(default_factory=dict)

    @property
    def url(self):
        return f"{self.origin}/channel"

    def add(self, name, version, build="0", depends=(), subdir="linux-64", timestamp=1_700_000_000_000, files=None):
        filename = f"{name}-{version}-{build}.conda"
        data = _conda_archive(files) if files else f"{subdir}/{filename}".encode()
        self.content[f"/channel/{subdir}/{filename}"] = data
        record = {"name": name, "version": version, "build": build, "build_number": 0, "depends": list(depends)}
        record |= {"subdir": subdir, "timestamp": timestamp, "size": len(data)}
        self.records.setdefault(subdir, {})[filename] = record | {"sha256": hashlib.sha256(data).hexdigest()}
        return self.records[subdir][filename]

    def stock(self):
        """All that a target's toolchain asks for."""
        for subdir in ("linux-64", "linux-aarch64"):
            self.add("micromamba", "2.5.0", subdir=subdir)
            for python in ("3.10.9", "3.12.9"):
                self.add("python", python, "0_cpython", subdir=subdir)
        for cuda in ("12.9", "13.0"):
            self.add("cuda-version", cuda)
            for name in ("nvcc-impl", "cuobjdump", "cudart-dev", "nvrtc-dev", "driver-dev", "compat"):
                self.add(f"cuda-{name}", f"{cuda}.1", depends=[f"cuda-version {cuda}.*"])
        return self

    def answer(self, path):
        if found := re.fullmatch(r"/channel/([^/]+)/repodata\.json", path):
            page = {"info": {"subdir": found[1]}, "packages": {}, "packages.conda": self.records.get(found[1], {})}
            return json.dumps(page).encode(), "application/json"
        return super().answer(path)


def _conda_archive(files):
    tar, archive = io.BytesIO(), io.BytesIO()
    writer = TarWriter(tar)
    for path, text in files.items():
        writer.add(path, text.encode())
    writer.close()
    with zipfile.ZipFile(archive, "w") as outer:
        outer.writestr("pkg-files.tar.zst", zstandard.compress(tar.getvalue()))
    return archive.getvalue()


class _Http(ThreadingHTTPServer):
    request_queue_size = 128

    def handle_error(self, *_):
        """Clients are killed on purpose."""


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        owner, path = self.server.owner, unquote(self.path.partition("?")[0])
        owner.requests.append(Request(path, self.headers["Range"], self.headers["Authorization"]))
        expected = owner.credentials and f"Basic {base64.b64encode(':'.join(owner.credentials).encode()).decode()}"
        if expected and self.headers["Authorization"] != expected:
            return self._head(401, {"WWW-Authenticate": 'Basic realm="index"'})
        fault = owner._fault(path)
        if isinstance(fault, int):
            return self._head(fault, {"Retry-After": "0"})
        if path in owner.redirects:
            return self._head(302, {"Location": owner.redirects[path]})
        if not (answer := owner.answer(path)):
            return self._head(404)
        return self._send(*answer, fault)

    do_HEAD = do_GET

    def _send(self, body, kind, fault):
        owner, status, headers = self.server.owner, 200, {"Content-Type": kind}
        if fault == "corrupt":
            body = bytes([body[0] ^ 1]) + body[1:]
        if owner.ranges and (wanted := re.fullmatch(r"bytes=(\d+)-(\d*)", self.headers["Range"] or "")):
            start, end = int(wanted[1]), min(int(wanted[2] or len(body)), len(body) - 1)
            if start > end:
                return self._head(416)
            headers["Content-Range"] = f"bytes {start}-{end}/{len(body)}"
            status, body = 206, body[start : end + 1]
        self._head(status, headers | {"Content-Length": len(body)})
        if self.command == "GET":
            self.wfile.write(body[: len(body) // 2] if fault in ("drop", "stall") else body)
        if fault == "stall":
            owner.stalled.set()
            owner._closing.wait(120)
        return None

    def _head(self, status, headers=None):
        self.send_response(status)
        for name, value in ({"Content-Length": 0} | (headers or {})).items():
            self.send_header(name, str(value))
        self.end_headers()

    def log_message(self, *_):
        pass
