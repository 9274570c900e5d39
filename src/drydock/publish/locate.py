"""From `--image` and `--repo` to a build on this host, or to a name in a registry."""

from drydock import build_records
from drydock.errors import InputError
from drydock.oci import reference as references
from drydock.oci.reference import Reference, Repository
from drydock.settings import Settings
from drydock.workspace import Workspace


def repository_from(settings: Settings, flag: str) -> Repository:
    if not (text := flag or settings.repo):
        raise InputError("Name a repository with --repo or DRYDOCK_REPO.", "For example: --repo ghcr.io/acme/vllm")
    return Repository.parse(text)


def published_name(ws: Workspace, image: str, repo: str) -> Reference:
    """A full reference; or, within `repo`, a build on this host, a digest or a tag."""
    if not (image := image.strip()):
        raise InputError("Name an image with --image: a reference, or a target, digest or tag with --repo.")
    build = next((build for build in build_records.every(ws) if build.image == image), None)
    if "/" in image and not build:
        reference = references.parse(image)
        if repo and Repository.parse(repo) != reference.repository:
            raise InputError(f"{reference} is not in {repo}.", "Leave --repo out. `promote --to` copies an image.")
        return reference
    if image in ws.project.target_names():
        build = build_records.latest(ws, image)
    if build and build.pushed and not (repo or ws.settings.repo):
        return references.parse(build.pushed[-1]).repository.at(build.digest)
    repository = repository_from(ws.settings, repo)
    if build or image.startswith("sha256:"):
        return repository.at(build.digest if build else image)
    return repository.tag(image)
