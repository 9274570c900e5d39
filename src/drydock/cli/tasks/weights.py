from __future__ import annotations

from typing import TYPE_CHECKING, Any

from drydock.cli.command import Outcome, command
from drydock.ground.progress import human_size

if TYPE_CHECKING:
    from drydock.steps.workspace import Workspace


@command(
    model="A recipe's name, a Hub id (or id@revision, or its URL), or a folder.",
    rehash="Hash every file again, even those that passed before and have not changed.",
)
def weights(ws: Workspace, model: str = "", rehash: bool = False) -> Outcome:
    """Download a model into the Hub cache, and verify it.

    Takes only the files that vLLM reads, reuses what `hf download` fetched, and resumes an interrupted download.
    """
    from drydock.steps.weights import ensure_weights

    snapshot = ensure_weights(ws, ws.project.model(model), rehash=rehash)
    hashed = sum(bool(file.hash) for file in snapshot.files)
    data: dict[str, Any] = {
        "repository": snapshot.repository,
        "revision": snapshot.revision,
        "folder": str(snapshot.folder),
        "size": snapshot.size,
        "files": [{"path": file.path, "hash": file.hash} for file in snapshot.files],
    }
    show = [
        f"{snapshot.repository} at {snapshot.revision}" if snapshot.revision else "A local model",
        f"{len(snapshot.files)} files, {human_size(snapshot.size)}; {hashed} checked against the Hub's hashes",
        str(snapshot.folder),
    ]
    return Outcome(data, show)
