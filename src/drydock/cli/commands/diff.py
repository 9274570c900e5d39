from __future__ import annotations

from dataclasses import asdict
from typing import TYPE_CHECKING

from drydock.cli.command import Outcome, command
from drydock.util.progress import human_size

if TYPE_CHECKING:
    from drydock.workspace import Workspace

_IMAGE = "a target (its latest build), a digest, a build-info file or a pushed image."


@command("build", old=f"The image that nodes hold: {_IMAGE}", new=f"The image that replaces it: {_IMAGE}")
def diff(ws: Workspace, old: str = "", new: str = "") -> Outcome:
    """Show the packages that changed between two images, and the bytes that the change moves.

    It needs no engine, and downloads no layer.

        drydock diff --old ghcr.io/acme/vllm:cuda-a100 --new cuda-a100
    """
    from drydock.builder import diff as step
    from drydock.cli.terminal import table

    found = step.diff(ws, old, new)
    packages: object = "No package changed."
    if found.packages is None:
        packages = "Packages are unknown: one of the images has no build-info."
    elif found.packages:
        rows = [(change.kind, change.name, change.old or "-", change.new or "-") for change in found.packages]
        packages = table(("kind", "package", "old", "new"), rows)
    share = found.pull_bytes / max(found.image_bytes, 1)
    lines = [
        "",
        f"New to the registry: {human_size(found.registry_bytes)}",
        f"A node pulls:        {human_size(found.pull_bytes)} of {human_size(found.image_bytes)} ({share:.0%}), "
        f"in {len(found.pulled_layers)} layers",
    ]
    return Outcome(asdict(found), [packages, *lines])
