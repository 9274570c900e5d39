"""Builds images in an engine, and moves them between the engine and the store."""

import json
import os
import shutil
import tarfile
from collections.abc import Callable, Container
from contextlib import suppress
from io import BufferedReader
from pathlib import Path
from typing import IO, Any, cast

from drydock import oci
from drydock.engine import working_containers
from drydock.engine.client import SLOW, Engine
from drydock.engine.pipes import piped
from drydock.errors import HostError
from drydock.oci import Compression, zstd
from drydock.oci.store import CHUNK, LAYOUT_NAME, Store, decompressed
from drydock.oci.tar import TarWriter
from drydock.util import process

_PROXIES = ("http_proxy", "https_proxy", "no_proxy", "HTTP_PROXY", "HTTPS_PROXY", "NO_PROXY")
_RUN_CONFIG = ("Env", "User", "Entrypoint", "Cmd", "WorkingDir", "Labels", "ExposedPorts", "Volumes", "StopSignal")
_JSON_BYTES = 4 << 20
_NO_ZSTD_FOR_DOCKER = "zstd compression is not supported for docker images"
"""podman can't write an archive for Docker of an image that it pulled as zstd."""


def build(engine: Engine, context: Path, tag: str, platform: str, *, network: bool) -> process.Completed:
    """Build `context/Containerfile`. The caller judges the status."""
    options = [f"--tag={tag}", "--file=Containerfile", f"--network={'host' if network else 'none'}"]
    options += [f"--platform={platform}"] if platform != engine.platform else []
    if engine.name == "podman":
        options += ["--layers=false", "--identity-label=false", "--pull-never"]
        options += [] if engine.remote else ["--security-opt=label=disable"]
    else:
        # By name only, so that a proxy's password stays out of argv. Docker keeps these out of the history.
        options += ["--progress=plain", *(f"--build-arg={name}" for name in _PROXIES if network and name in os.environ)]
    # A builder in a container of its own would neither see the daemon's images nor hand it the result.
    env = {name: value for name, value in os.environ.items() if name != "BUILDX_BUILDER"} | {"DOCKER_BUILDKIT": "1"}
    with working_containers.tidied(engine, context / "Containerfile") as marked:
        command = [engine.program, "build", *options, *marked, "."]
        return process.run(command, timeout=SLOW, check=False, cwd=context, env=env)


def save(
    engine: Engine,
    reference: str,
    store: Store,
    compression: Compression,
    known: list[oci.Blob],
    *,
    whole_config: bool = False,
    effort: zstd.Settings = zstd.QUICK,
) -> oci.Image:
    """Copy an image into the store. Layers among `known` keep the blobs that they have."""
    blobs = {blob.diff_id: blob for blob in known}

    def keep(tar: IO[bytes]) -> None:
        with store.new_layer(compression, effort) as layer:
            shutil.copyfileobj(tar, cast(IO[bytes], layer), CHUNK)
        blobs.setdefault(layer.blob.diff_id, layer.blob)

    config = read_layers(engine, reference, keep, skip=blobs)
    layers = [blobs[diff_id] for diff_id in config["rootfs"]["diff_ids"]]
    return store.put_image(config if whole_config else _portable(config), layers)


def read_layers(
    engine: Engine, reference: str, read: Callable[[IO[bytes]], object], skip: Container[str] = ()
) -> oci.Json:
    """Give `read` the tar of each layer, in no order, and return the image's configuration. `skip` has diff ids."""
    try:
        documents = _read_archive([engine.program, "save", reference], read, skip)
        return dict(documents[documents["manifest.json"][0]["Config"]])
    except HostError as error:
        if _NO_ZSTD_FOR_DOCKER not in error.message:
            raise
    # Second choice, since podman writes the whole image to disk before it sends an OCI archive.
    documents = _read_archive([engine.program, "save", "--format=oci-archive", "--uncompressed", reference], read, skip)
    manifest = documents[_blob_name(documents["index.json"]["manifests"][0])]
    return dict(documents[_blob_name(manifest["config"])])


def _read_archive(command: list[str], read: Callable[[IO[bytes]], object], skip: Container[str]) -> dict[str, Any]:
    """The JSON files of the archive that `command` prints. Its layers go to `read`."""
    documents: dict[str, Any] = {}
    with piped(command, "stdout") as stream, tarfile.open(fileobj=stream, mode="r|", bufsize=1 << 16) as tar:
        for member in tar:
            name = Path(member.name)
            if not member.isfile() or f"sha256:{name.stem}" in skip:
                continue
            file = cast(BufferedReader, tar.extractfile(member))
            if member.size < _JSON_BYTES and file.peek(1)[:1] in (b"{", b"["):
                with suppress(ValueError):
                    documents[member.name] = json.loads(file.read())
            elif name.suffix == ".tar" or name.parts[0] == "blobs":
                read(decompressed(file))
    return documents


def _blob_name(descriptor: oci.Json) -> str:
    return "/".join(["blobs", *descriptor["digest"].split(":")])


def _portable(config: oci.Json) -> oci.Json:
    """An image's configuration without the time, or the names of the containers that built it."""
    return {
        "architecture": config["architecture"],
        "os": config["os"],
        "created": oci.EPOCH,
        "config": {key: value for key in _RUN_CONFIG if (value := config["config"].get(key))},
        "history": [
            {key: step[key] for key in ("created_by", "empty_layer") if key in step} | {"created": oci.EPOCH}
            for step in config.get("history", [])
        ],
    }


def holds(engine: Engine, reference: str, image: oci.Image) -> bool:
    found = engine.inspect(reference)
    return bool(found and found.is_copy_of(image))


def loads_in_parts(engine: Engine) -> bool:
    """Whether the engine reads the store itself, so that a layer which it has already costs nothing."""
    return engine.name == "podman" and not engine.remote


def load(engine: Engine, store: Store, image: oci.Image, reference: str) -> None:
    """Give the engine a copy called `reference`. Layers that it shares with its other images are not sent."""
    if loads_in_parts(engine):
        with store.layout(image) as folder:
            # podman stages each layer in TMPDIR, and what a killed one leaves there `prune` can find.
            env = {**os.environ, "TMPDIR": str(folder)}
            command = [engine.program, "pull", "--quiet", f"oci:{LAYOUT_NAME}"]
            image_id = process.run(command, timeout=SLOW, cwd=folder, env=env).stdout.split()[-1]
        engine.call("tag", image_id, reference)
        for name in engine.names(image_id):
            if LAYOUT_NAME in name:
                engine.call("untag", image_id, name, check=False)
    else:
        wanted = [layer.diff_id for layer in image.layers]
        shared = max((oci.shared_layers(wanted, chain) for chain in engine.layer_chains()), default=0)
        try:
            _stream(engine, store, image, reference, shared)
        except HostError:
            if not shared:
                raise
            _stream(engine, store, image, reference, 0)  # The containerd image store wants them all.
    if not holds(engine, reference, image):
        raise HostError(f"{engine.name} loaded {reference}, but its copy differs from {image.digest}.")


def _stream(engine: Engine, store: Store, image: oci.Image, reference: str, skip: int) -> None:
    """Layers go uncompressed, since Docker before 23 can't read zstd."""
    names = [f"{position}.tar" for position in range(len(image.layers))]
    with engine.loading() as stream:
        tar = TarWriter(stream)
        tar.add("config.json", store.blobs.path(image.manifest["config"]["digest"]).read_bytes())
        tar.add("manifest.json", oci.encode([{"Config": "config.json", "RepoTags": [reference], "Layers": names}]))
        for name, blob in list(zip(names, image.layers, strict=True))[skip:]:
            tar.add_stream(name, 0o644, sum(map(len, store.read_layer(blob.digest))), store.read_layer(blob.digest))
        tar.close()
