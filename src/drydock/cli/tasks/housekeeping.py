"""init, diff and prune."""

from __future__ import annotations

from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING

from drydock.cli.command import Outcome, command
from drydock.util.progress import human_size

if TYPE_CHECKING:
    from drydock.workspace import Workspace

_IMAGE = "a target (its latest build), a digest, a build-info file or a pushed image."


@command(uses_cache=False, target="The shipped targets to start with: one, a comma list, or all (the default).")
def init(ws: Workspace, target: str = "all") -> Outcome:
    """Start a project in this folder.

    Writes the shipped targets and recipes, tasks.py and the release workflow. It overwrites nothing.
    """
    from drydock.project import init as step

    started = step.init(Path.cwd(), target)
    lines = [*(f"wrote {name}" for name in started.written), *(f"kept  {name}" for name in started.kept)]
    lines += ["", "Next: `drydock targets`, then `drydock build --target NAME`."]
    lines += ["The workflow installs drydock from the repository variable DRYDOCK_REQUIREMENT: set it first."]
    return Outcome(asdict(started), lines)


@command(old=f"The image that nodes hold: {_IMAGE}", new=f"The image that replaces it: {_IMAGE}")
def diff(ws: Workspace, old: str = "", new: str = "") -> Outcome:
    """Show the packages that changed between two images, and the bytes that the change moves."""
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


@command(uses_cache=False, all="Remove what the latest builds use, too.", dry_run="Only say what would go.")
def prune(ws: Workspace, all: bool = False, dry_run: bool = False) -> Outcome:
    """Free the cache, and the engine's copies of what it held.

    Keeps what each target's latest build uses, in every project that shares the cache, and waits for running
    commands. The Hub cache is never touched.
    """
    from drydock.builder import prune as step

    done = step.prune(ws, everything=all, dry_run=dry_run)
    line = (
        f"{'Would free' if dry_run else 'Freed'} {human_size(done.freed_bytes)} of {ws.cache.root} "
        f"and {len(done.engine_images)} engine images. {human_size(done.kept_bytes)} is in use."
    )
    return Outcome(asdict(done), [line])
