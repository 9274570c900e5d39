"""Packs one group of wheels into one layer. This is what a worker process runs."""

import zipfile
import zlib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from importlib import metadata
from pathlib import Path
from typing import IO, cast

import zstandard
from isal import isal_zlib

from drydock import oci
from drydock.build.packer.compiler import Compiler
from drydock.build.packer.plan import Group, Wheel
from drydock.build.packer.slim.wheel import SlimWheel
from drydock.build.runtime.in_image import bytecode, install
from drydock.errors import CheckError
from drydock.images import layer_notes
from drydock.oci import Compression, gzip_members, zstd
from drydock.oci.store import LayerWriter, Store
from drydock.oci.tar import TarWriter
from drydock.schema import fingerprint
from drydock.util.cache import Cache

PACKER_VERSION = 4
"""Raise this with any change that alters a layer's bytes."""

_LARGEST_MODULE = 64 << 20
_BAD_WHEEL = (ValueError, zipfile.BadZipFile, cast(type[Exception], isal_zlib.error))


@dataclass(frozen=True)
class Job:
    group: Group
    python: str
    stage: str
    """The digest of the runtime stage, whose Python reads the layer's bytecode."""
    writable: list[str]
    compression: Compression

    @property
    def key(self) -> str:
        gzip = [zlib.ZLIB_RUNTIME_VERSION, gzip_members.SMALLEST_COPY]
        compressor = [zstandard.ZSTD_VERSION, zstd.QUICK] if self.compression == "zstd" else gzip
        packer = [PACKER_VERSION, metadata.version("installer"), self.compression, compressor]
        return fingerprint([packer, self.stage, self.writable, [wheel.content for wheel in self.group.wheels]])


def speed_up_zipfile() -> None:
    """ISA-L inflates about three times as fast as zlib. For a process that does nothing but pack."""
    vars(zipfile).update(zlib=isal_zlib, crc32=isal_zlib.crc32)


def pack(job: Job, cache: Cache, compiler: Compiler) -> oci.Blob:
    store = Store(cache)
    python = ".".join(job.python.split(".")[:2])
    notes = layer_notes.Notes()  # Every file passes by here, which spares reading the layer again.
    with store.new_layer(job.compression) as layer, cache.scratch() as scratch, (scratch / "py").open("w+b") as sources:
        tar = TarWriter(layer, lambda folder: install.folder_mode(folder, job.writable))
        # podman refuses a layer that holds a path twice, so the wheel that wins goes first.
        for wheel in reversed(job.group.wheels):
            path = cache.files.path(wheel.sha256)
            mine = _Files(layer, tar, path, sources, notes, python)
            with blaming(wheel):
                source = SlimWheel(path, wheel.slim, scratch, wheel.only) if wheel.slim else path
                install.unpack(source, wheel.filename, python, mine.put, wheel.only)
        if sources.tell():
            for name, content in compiler.compile(sources, scratch / "pyc"):
                tar.add(name, content)
        tar.close()
    layer_notes.remember(store, layer.blob.digest, notes)
    return layer.blob


@contextmanager
def blaming(wheel: Wheel) -> Iterator[None]:
    try:
        yield
    except _BAD_WHEEL as error:
        raise CheckError(f"Can't install {wheel.filename}: {error}") from None


@dataclass
class _Files:
    layer: LayerWriter
    tar: TarWriter
    wheel: Path
    sources: IO[bytes]
    notes: layer_notes.Notes
    python: str

    def put(self, path: str, mode: int, size: int, content: Iterator[bytes], entry: zipfile.ZipInfo | None) -> None:
        def add(chunks: Iterable[bytes]) -> None:
            self.tar.add_stream(path, mode, size, self.layer.unzipping(chunks, self.wheel, entry) if entry else chunks)

        if path in self.tar:
            return
        needs_bytecode = install.needs_bytecode(path, self.python)
        if not (needs_bytecode or layer_notes.worth_reading(path, size)) or size > _LARGEST_MODULE:
            add(content)
            return
        add([whole := b"".join(content)])
        if needs_bytecode:
            bytecode.write_frame(self.sources, path, whole)
        self.notes.add(path, whole)
