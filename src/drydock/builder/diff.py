"""What changed between two images, and what the change costs the registry and a node."""

from dataclasses import dataclass

from drydock import build_records, images, oci
from drydock.errors import InputError, suggest
from drydock.oci.registry import pull_image
from drydock.project.build_info import BuildInfo, Layer
from drydock.publish.push import fetch_build_info
from drydock.workspace import Workspace


@dataclass(frozen=True)
class Change:
    kind: str
    name: str
    old: str | None
    new: str | None


@dataclass(frozen=True)
class Difference:
    old: str
    new: str
    packages: list[Change] | None
    """None when an image has no build-info to say what is in it."""
    image_bytes: int
    registry_bytes: int
    pull_bytes: int
    pulled_layers: list[str]


@dataclass(frozen=True)
class _Side:
    digest: str
    layers: list[Layer]
    build: BuildInfo | None


def diff(ws: Workspace, old: str, new: str) -> Difference:
    if not old or not new:
        raise InputError("Name both images, with --old and --new.")
    local = images.local_build(ws, new) or images.local_build(ws, old)
    before, after = (_side(ws, name, local.platform if local else "linux/amd64") for name in (old, new))
    held = {layer.digest for layer in before.layers}
    pulled = layers_to_pull(before.layers, after.layers)
    return Difference(
        old=before.digest,
        new=after.digest,
        packages=_changes(before.build, after.build) if before.build and after.build else None,
        image_bytes=sum(layer.size for layer in after.layers),
        registry_bytes=sum({layer.digest: layer.size for layer in after.layers if layer.digest not in held}.values()),
        pull_bytes=sum(layer.size for layer in pulled),
        pulled_layers=[layer.contents or oci.short(layer.digest) for layer in pulled],
    )


def layers_to_pull(old: list[Layer], new: list[Layer]) -> list[Layer]:
    """A node pulls from the first changed one up."""
    return new[oci.shared_layers([layer.diff_id for layer in old], [layer.diff_id for layer in new]) :]


def _changes(old: BuildInfo, new: BuildInfo) -> list[Change]:
    changes = []
    for kind, field in (("python", "packages"), ("toolchain", "toolchain"), ("os", "os_packages")):
        before, after = getattr(old.inventory, field), getattr(new.inventory, field)
        names = sorted(name for name in before | after if before.get(name) != after.get(name))
        changes += [Change(kind, name, before.get(name), after.get(name)) for name in names]
    # A fork can change without its version doing so.
    earlier = {wheel.name: wheel for wheel in old.built_wheels}
    later = {wheel.name: wheel for wheel in new.built_wheels}
    for name in sorted((earlier | later).keys() - {change.name for change in changes}):
        was, now = (oci.short(w.commit or w.sha256) if w else "index" for w in (earlier.get(name), later.get(name)))
        if was != now:
            changes.append(Change("source", name, was, now))
    return changes


def _side(ws: Workspace, name: str, platform: str) -> _Side:
    if build := images.local_build(ws, name):
        return _Side(build.digest, build.layers, build)
    if not images.is_remote(name):
        problem = f"{name!r} is not a target, a build of this project or an image in a registry."
        raise InputError(problem, suggest(name, ws.project.target_names()))

    image = pull_image(ws.store, name, platform, ws.settings, ws.report, layers=False)
    if not image:
        raise InputError(f"The registry has no {name}.")
    build = build_records.with_digest(ws, image.digest) or fetch_build_info(ws, name)
    layers = [Layer(digest=blob.digest, size=blob.size, diff_id=blob.diff_id) for blob in image.layers]
    return _Side(image.digest, build.layers if build else layers, build)
