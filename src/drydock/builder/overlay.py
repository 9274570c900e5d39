"""The small top layer: the record of an image's inputs, and the links from CUDA_HOME into the wheels."""

import re
import zipfile
from collections.abc import Sequence
from dataclasses import dataclass

from drydock import oci
from drydock.indexes.fetch import fetch_wheels
from drydock.oci import Compression
from drydock.oci.store import Store
from drydock.oci.tar import TarWriter
from drydock.packer import plan
from drydock.project.build_info import INPUTS_PATH, Inputs
from drydock.project.lock_file import Lock
from drydock.project.target import Target
from drydock.runtime.in_image.install import site_packages
from drydock.workspace import Workspace

CUDA_HOME = "/usr/local/cuda"
_HEADER = re.compile(r"nvidia/\w+/include/(?P<name>[\w./-]+\.(?:h|hpp|cuh))")
_LIBRARY = re.compile(r"nvidia/\w+/lib/(?P<name>lib\w+\.so)\.\d+")


@dataclass(frozen=True)
class Overlay:
    files: dict[str, bytes]
    links: dict[str, str]

    def pack(self, store: Store, compression: Compression) -> oci.Blob:
        with store.new_layer(compression) as layer:
            tar = TarWriter(layer)
            for path, content in sorted(self.files.items()):
                tar.add(path, content)
            for path, destination in sorted(self.links.items()):
                tar.link(path, destination)
            tar.close()
        return layer.blob


def overlay(ws: Workspace, target: Target, lock: Lock) -> Overlay:
    record = Inputs(target=target, lock=lock).model_dump(mode="json", by_alias=True)
    links = _cuda_links(ws, target, lock) if target.cuda else {}
    return Overlay({INPUTS_PATH: oci.encode(record) + b"\n"}, links)


def _cuda_links(ws: Workspace, target: Target, lock: Lock) -> dict[str, str]:
    wheels = [wheel for wheel in lock.wheels if plan.matches(wheel.name, plan.rules().cuda_home)]
    fetch_wheels(ws, target, wheels)
    links = {}
    for wheel in wheels:
        with zipfile.ZipFile(ws.cache.files.path(wheel.sha256)) as archive:
            names: Sequence[str] = archive.namelist()
        for name in (name for name in names if ".." not in name):
            for folder, pattern in (("include", _HEADER), ("lib64", _LIBRARY)):
                if found := pattern.fullmatch(name):
                    links[f"{CUDA_HOME}/{folder}/{found['name']}"] = f"{site_packages(target.python)}/{name}"
    return links
