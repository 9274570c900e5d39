"""The OCI store. An image's manifest digest here is its identity."""

import hashlib
import json
import tarfile
import zipfile
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import IO, Protocol, cast

import zstandard
from isal import igzip, isal_zlib

from drydock import oci
from drydock.errors import CheckError
from drydock.oci import Compression, zstd
from drydock.oci.gzip_members import GzipMembers
from drydock.util.cache import Blobs, Cache
from drydock.util.parallel import cores

LAYOUT_NAME = "drydock-layout"
CHUNK = 1 << 20
_MOST_THREADS = 8


class Sink(Protocol):
    def write(self, data: bytes, /) -> object: ...


class _Hashing:
    def __init__(self, sink: Sink) -> None:
        self._sink = sink
        self._hash = hashlib.sha256()
        self.size = 0

    def write(self, data: bytes) -> int:
        self._hash.update(data)
        self._sink.write(data)
        self.size += len(data)
        return len(data)

    def flush(self) -> None:
        pass

    @property
    def digest(self) -> str:
        return "sha256:" + self._hash.hexdigest()


class LayerWriter:
    """Takes a layer's tar. `blob` is set once the `with` block has ended."""

    blob: oci.Blob

    def __init__(self, sink: Sink, compressor: Sink) -> None:
        self.write, self._compressor = sink.write, compressor

    def unzipping(self, chunks: Iterable[bytes], archive: Path, entry: zipfile.ZipInfo) -> Iterator[bytes]:
        """Passes on a zip entry's chunks, each to be written at once. A gzip layer takes the zip's own bytes."""
        copies = isinstance(compressor := self._compressor, GzipMembers) and compressor.copying(archive, entry)
        with copies or nullcontext():
            yield from chunks


class Store:
    def __init__(self, cache: Cache) -> None:
        self.cache = cache
        self.blobs = Blobs(cache.root / "oci" / "sha256")

    def put(self, content: bytes) -> str:
        digest = oci.digest_of(content)
        if not self.blobs.has(digest):
            with self.cache.scratch() as scratch:
                (scratch / "blob").write_bytes(content)
                self.blobs.adopt(scratch / "blob", digest)
        return digest

    @contextmanager
    def new_layer(self, compression: Compression | None, effort: zstd.Settings = zstd.QUICK) -> Iterator[LayerWriter]:
        """Compress, hash and store a tar as it is written. The same tar and options give the same blob."""
        with self.cache.scratch() as scratch:
            with (scratch / "layer").open("wb") as file:
                stored = _Hashing(file)
                with _compressing(cast(IO[bytes], stored), compression, effort) as compressor:
                    tar = _Hashing(compressor)
                    writer = LayerWriter(tar, compressor)
                    yield writer
            self.blobs.adopt(scratch / "layer", stored.digest)
        media_type = f"{oci.LAYER}+{compression}" if compression else oci.LAYER
        writer.blob = oci.Blob(media_type, stored.digest, stored.size, tar.digest)

    @contextmanager
    def open_layer(self, digest: str) -> Iterator[IO[bytes]]:
        """A layer's uncompressed tar."""
        try:
            with self.blobs.path(digest).open("rb") as file:
                yield decompressed(file)
        except (OSError, EOFError, cast(type[Exception], isal_zlib.error), tarfile.TarError, zstandard.ZstdError):
            self.require(digest, rehash=True)
            raise

    def require(self, digest: str, *, rehash: bool = False, size: int | None = None) -> None:
        path = self.blobs.path(digest)
        resized = size is not None and path.exists() and path.stat().st_size != size
        if not self.blobs.has(digest, rehash=rehash or resized):
            raise CheckError(
                f"The cache's copy of {digest} is missing, or was corrupt and has been removed.",
                "Build the image again, which makes only what is missing. Then run this again.",
            ) from None

    def read_layer(self, digest: str) -> Iterator[bytes]:
        with self.open_layer(digest) as tar:
            while chunk := tar.read(CHUNK):
                yield chunk

    def put_image(self, config: oci.Json, layers: Sequence[oci.Blob]) -> oci.Image:
        """Store an image of these layers. `config` needs no `rootfs`."""
        config = {**config, "rootfs": {"type": "layers", "diff_ids": [layer.diff_id for layer in layers]}}
        encoded = oci.encode(config)
        manifest = {
            "schemaVersion": 2,
            "mediaType": oci.MANIFEST,
            "config": {"mediaType": oci.CONFIG, "digest": self.put(encoded), "size": len(encoded)},
            "layers": [{"mediaType": b.media_type, "digest": b.digest, "size": b.size} for b in layers],
        }
        return oci.Image(self.put(oci.encode(manifest)), manifest, config)

    def image(self, digest: str, *, whole: bool = True) -> oci.Image | None:
        """The image, if it is here. With `whole`, all its layers must be here too."""
        if not self.blobs.has(digest):
            return None
        manifest = json.loads(self.blobs.path(digest).read_bytes())
        config = manifest["config"]["digest"]
        if not self.blobs.has(config):
            return None
        image = oci.Image(digest, manifest, json.loads(self.blobs.path(config).read_bytes()))
        return image if not whole or all(self.blobs.has(layer.digest) for layer in image.layers) else None

    @contextmanager
    def layout(self, image: oci.Image) -> Iterator[Path]:
        """A folder in which `oci:LAYOUT_NAME` is this image. Run tools inside it: a full path may hold colons."""
        entry = {
            "mediaType": image.manifest.get("mediaType", oci.MANIFEST),
            "digest": image.digest,
            "size": self.blobs.path(image.digest).stat().st_size,
            "annotations": {"org.opencontainers.image.ref.name": LAYOUT_NAME},
        }
        with self.cache.scratch() as folder:
            (folder / "oci-layout").write_bytes(oci.encode({"imageLayoutVersion": "1.0.0"}))
            (folder / "index.json").write_bytes(oci.encode({"schemaVersion": 2, "manifests": [entry]}))
            (folder / "blobs").symlink_to(self.blobs.root.parent)
            (folder / LAYOUT_NAME).symlink_to(".")
            yield folder


def decompressed(file: IO[bytes]) -> IO[bytes]:
    """A buffered file's content, whether it is plain, gzip or zstd."""
    magic = file.peek(4)[:4]  # type: ignore[attr-defined]
    if magic == zstandard.FRAME_HEADER:
        return zstandard.ZstdDecompressor().stream_reader(file, read_across_frames=True, closefd=False)
    return cast(IO[bytes], igzip.IGzipFile(fileobj=file, mode="rb")) if magic[:2] == b"\x1f\x8b" else file


@contextmanager
def _compressing(file: IO[bytes], compression: Compression | None, effort: zstd.Settings) -> Iterator[Sink]:
    if compression == "zstd":
        threads = min(cores(), _MOST_THREADS) if "job_size" in effort else 0
        parameters = zstandard.ZstdCompressionParameters(**effort, threads=threads)
        compressor = zstandard.ZstdCompressor(compression_params=parameters)
        with compressor.stream_writer(file, closefd=False) as stream:
            yield stream
    elif compression == "gzip":
        yield (members := GzipMembers(file.write))
        members.end_member()
    else:
        yield file
