"""Hands each layer on, to the engine and the registry, while later ones are still being packed.

Both only give a head start. The load that ends a build, and `push`, send whatever is missing and report any fault.
Their threads are daemons, so that Ctrl-C does not wait for a transfer.
"""

import threading
from contextlib import ExitStack, suppress
from queue import SimpleQueue
from types import TracebackType
from typing import Self

from drydock import images, oci
from drydock.engine import transfer
from drydock.errors import CheckError, DrydockError
from drydock.images import leaks
from drydock.oci.reference import Repository
from drydock.oci.registry import Remote
from drydock.oci.registry.transfer import upload_blob
from drydock.project.workspace import Workspace
from drydock.util.parallel import STREAMS

LEAST_LOAD = 64 << 20
"""Each load has a cost of its own, so fewer bytes wait for more."""

_TIDY_SECONDS = 2


class Overlap(ExitStack):
    """Load the whole image inside its `with` block. The end of the block waits for the uploads."""

    def __init__(self, ws: Workspace, below: oci.Image, *, load: bool, upload_to: str | None) -> None:
        super().__init__()
        self._upload = self.enter_context(_Upload(ws, upload_to, below)) if upload_to else None
        self._load = self.enter_context(_Load(ws, below)) if load and transfer.loads_in_parts(ws.engine) else None
        self._send(below.layers)

    @property
    def loads(self) -> bool:
        return self._load is not None

    def ready(self, position: int, blob: oci.Blob) -> None:
        """Takes the layers above `below`, in any order."""
        self._send([blob])
        if self._load:
            self._load.add(position, blob)

    def finish(self, image: oci.Image) -> None:
        """The image is whole, so no further part of it is worth a load of its own."""
        if self._upload:
            self._upload.add_rest(image)
        if self._load:
            self._load.finish()

    def _send(self, layers: list[oci.Blob]) -> None:
        if self._upload:
            self._upload.add(layers)


class _Load:
    """Loads the layers that are ready, from the bottom up, as images of their own. An engine takes no lone layer."""

    def __init__(self, ws: Workspace, below: oci.Image) -> None:
        self._ws, self._below = ws, below
        self._ready: SimpleQueue[tuple[int, oci.Blob] | None] = SimpleQueue()
        self._names = ExitStack()
        self._thread = threading.Thread(target=self._work, daemon=True)

    def __enter__(self) -> Self:
        self._thread.start()
        return self

    def __exit__(self, kind: type[BaseException] | None, error: BaseException | None, _: TracebackType | None) -> None:
        self._ready.put(None)
        self._thread.join(_TIDY_SECONDS if isinstance(error, KeyboardInterrupt) else None)
        self._names.close()

    def add(self, position: int, blob: oci.Blob) -> None:
        self._ready.put((position, blob))

    def finish(self) -> None:
        """Wait for the load that is under way, and begin no other."""
        self._ready.put(None)
        self._thread.join()

    def _work(self) -> None:
        waiting: dict[int, oci.Blob] = {}
        layers: list[oci.Blob] = []
        loaded = 0
        with suppress(DrydockError, OSError):
            while ready := self._ready.get():
                waiting[ready[0]] = ready[1]
                while len(layers) in waiting:
                    layers.append(waiting.pop(len(layers)))
                if self._ready.empty() and layers[loaded:] and sum(b.size for b in layers[loaded:]) >= LEAST_LOAD:
                    self._load(layers)
                    loaded = len(layers)

    def _load(self, layers: list[oci.Blob]) -> None:
        ws = self._ws
        # With no history, podman does not take it for the whole image's parent, and keep it for that reason.
        config = {key: self._below.config[key] for key in ("architecture", "os", "created")}
        part = ws.store.put_image(config | {"config": {}}, [*self._below.layers, *layers])
        with ws.report.task(f"Loading the first {len(part.layers)} layers into {ws.engine.name}"):
            transfer.load(ws.engine, ws.store, part, self._names.enter_context(images.temporary_name(ws)))


class _Upload:
    """Uploads layers with no manifest, so the registry offers no image before `push`. Each is checked for secrets."""

    def __init__(self, ws: Workspace, repo: str, below: oci.Image) -> None:
        leaks.require_no_secrets(ws, below)
        self._ws, self._homes = ws, leaks.homes(below.config["config"])
        self._remote = Remote(Repository.parse(repo), ws.settings, ws.report, write=True)
        self._ready: SimpleQueue[oci.Blob | None] = SimpleQueue()
        self._added: set[str] = set()
        self._older = set(ws.store.blobs.root.iterdir())
        self._errors: list[BaseException] = []
        self._threads = [threading.Thread(target=self._work, daemon=True) for _ in range(STREAMS)]

    def __enter__(self) -> Self:
        for thread in self._threads:
            thread.start()
        return self

    def __exit__(self, kind: type[BaseException] | None, error: BaseException | None, _: TracebackType | None) -> None:
        with self._remote:
            for _thread in self._threads:
                self._ready.put(None)
            if error:
                self._errors.append(error)
                return
            with self._ws.report.task(f"Uploading the last layers to {self._remote.repository}"):
                for thread in self._threads:
                    thread.join()
        if leak := next((each for each in self._errors if isinstance(each, CheckError)), None):
            raise leak
        if self._errors:
            self._ws.report.warn(f"Not every layer was uploaded, so `push` will send the rest. {self._errors[0]}")

    def add(self, layers: list[oci.Blob]) -> None:
        for blob in layers:
            if blob.digest not in self._added:
                self._added.add(blob.digest)
                self._ready.put(blob)

    def add_rest(self, image: oci.Image) -> None:
        """A template's steps may delete what they copied in, which only shows in the whole image."""
        leaks.require_no_secrets(self._ws, image)
        self.add(image.layers)

    def _work(self) -> None:
        while (blob := self._ready.get()) and not self._errors:
            try:
                leaks.require_none_in_layer(self._ws.store, blob, self._homes)
                fresh = self._ws.store.blobs.path(blob.digest) not in self._older
                upload_blob(self._ws.store, self._remote, blob.digest, blob.size, lambda _position: None, fresh=fresh)
            except Exception as error:
                self._errors.append(error)
