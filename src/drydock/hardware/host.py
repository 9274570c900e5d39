"""Facts about this host, from /proc, /sys and /etc under `root`."""

import os
import re
import stat
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import yaml

_CDI_FOLDERS = ("etc/cdi", "var/run/cdi", "run/cdi")


@dataclass(frozen=True)
class CdiSpec:
    path: Path
    names: set[str]
    missing: list[str]
    """The files that it would mount and that are gone, as after a driver upgrade."""
    version: tuple[int, ...] = ()


@dataclass(frozen=True)
class Host:
    root: Path = Path("/")

    def memory_bytes(self) -> int | None:
        found = re.search(r"^MemTotal:\s+(\d+) kB", self._read("proc/meminfo"), re.MULTILINE)
        return int(found[1]) * 1024 if found else None

    def selinux_enforces(self) -> bool:
        return self._read("sys/fs/selinux/enforce").strip() == "1"

    def file_system(self, path: Path) -> str:
        """The type of the file system that holds `path`, or would."""
        path, depth, kind = path.resolve(), -1, ""
        for fields in (line.split(" ") for line in self._read("proc/mounts").split("\n")):
            if len(fields) > 2:
                mount = Path(re.sub(r"\\([0-7]{3})", lambda code: chr(int(code[1], 8)), fields[1]))
                # A later mount covers an earlier one, as NFS covers its automounter.
                if path.is_relative_to(mount) and len(mount.parts) >= depth:
                    depth, kind = len(mount.parts), fields[2]
        return kind

    def can_use(self, node: Path) -> bool:
        return os.access(self._at(node), os.R_OK | os.W_OK)

    def holders(self, nodes: set[Path]) -> set[int]:
        """The processes that have one of these devices open, among those that this user may look at."""
        found = set()
        for process in (self.root / "proc").glob("[0-9]*"):
            try:
                if any(link.readlink() in nodes for link in (process / "fd").iterdir()):
                    found.add(int(process.name))
            except OSError:
                continue
        return found

    def cdi_specs(self, kind: str) -> list[CdiSpec]:
        paths = {path.resolve() for folder in _CDI_FOLDERS for path in (self.root / folder).glob("*")}
        specs = []
        for path in sorted(path for path in paths if path.suffix in (".yaml", ".json")):
            try:
                spec: Any = yaml.safe_load(path.read_bytes())
                if spec["kind"] == kind:
                    mounts = [mount["hostPath"] for mount in (spec.get("containerEdits") or {}).get("mounts") or []]
                    missing = [mount for mount in mounts if not self._at(Path(mount)).exists()]
                    version = tuple(map(int, re.findall(r"\d+", str(spec.get("cdiVersion")))))
                    specs.append(CdiSpec(path, {str(device["name"]) for device in spec["devices"]}, missing, version))
            except (OSError, yaml.YAMLError, KeyError, TypeError, AttributeError):
                continue  # the engine skips a broken file too
        return specs

    def _at(self, path: Path) -> Path:
        return self.root / str(path).lstrip("/")

    def _read(self, relative: str) -> str:
        try:
            return (self.root / relative).read_text(errors="surrogateescape")
        except OSError:
            return ""


def open_to_others(path: Path) -> bool:
    """Whether a user who is neither owner nor in the group can reach `path`."""
    path = path.resolve()
    return all(folder.stat().st_mode & stat.S_IXOTH for folder in (path, *path.parents) if os.path.isdir(folder))  # noqa: PTH112
