"""Which tags an image gets, and the rule that some never move."""

import re
from collections.abc import Iterable

from drydock import oci
from drydock.errors import CheckError
from drydock.oci.reference import tag_safe
from drydock.oci.registry import Remote
from drydock.records.build_info import BuildInfo, channel_name

STAGING = "_releases._staging"
"""The notice of what a repository demands of all its channels."""
_INDEX = re.compile(r"_shared\.(.+)-[0-9a-f]{12}")


def channel(build: BuildInfo) -> str:
    return channel_name(build.target, build.baked_model.recipe if build.baked_model else None)


def shared(build: BuildInfo) -> str | None:
    return build.shared_tag and channel_name(build.shared_tag, build.baked_model.recipe if build.baked_model else None)


def index(shared_tag: str, digest: str) -> str:
    return f"_shared.{shared_tag}-{oci.short(digest)}"


def indexes(remote: Remote, shared_tag: str) -> list[str]:
    """The tag of each index that a shared tag has named."""
    return [tag for tag in remote.tags() if (found := _INDEX.fullmatch(tag)) and found[1] == shared_tag]


def shared_tags(remote: Remote) -> list[str]:
    return sorted({found[1] for tag in remote.tags() if (found := _INDEX.fullmatch(tag))})


def version(build: BuildInfo) -> str:
    return f"{tag_safe(build.vllm_version)}-{channel(build)}"


def content(build: BuildInfo) -> str:
    return f"{version(build)}-{oci.short(build.digest)}"


def ci_run(build: BuildInfo) -> str | None:
    if not (run := build.ci_run):
        return None
    return f"{channel(build)}-{tag_safe(run.id)}" + (f"-{run.attempt}" if run.attempt > 1 else "")


def commit(build: BuildInfo) -> str | None:
    sha = build.vllm_commit or (build.project.commit if build.project.clean else None)
    return f"{channel(build)}-{sha}" if sha else None


def release_name(build: BuildInfo, name: str) -> str:
    return f"{name.replace('+', '_')}-{channel(build)}"


def history(channel: str) -> str:
    """The tag of the latest release record whose command finished. No target or version starts with `_`."""
    return f"_releases.{channel}"


def begun(channel: str) -> str:
    """The tag of the latest release record whose command began."""
    return history(f"_begun.{channel}")


def withdrawn(mark: str) -> str:
    return f"_withdrawn.{mark.removeprefix('sha256:')}"


def is_release_tag(tag: str, channel: str) -> bool:
    return bool(re.fullmatch(rf"(\d[^-]*-)?{re.escape(channel)}", tag))


def channel_of(content_tag: str) -> str | None:
    found = re.fullmatch(r"\d[^-]*-(.+)-[0-9a-f]{12}", content_tag)
    return found[1] if found else None


def released_channels(remote: Remote) -> list[str]:
    """Those with a history, and those whose own tag has outlived it."""
    tags = set(remote.tags())
    named = {tag.removeprefix(begun("")).removeprefix(history("")) for tag in tags if tag.startswith(history(""))}
    return sorted(name for name in named | (tags & set(map(channel_of, tags))) if not name.startswith("_"))


def unclaimed(remote: Remote, tags: Iterable[str], digest: str, fix: str) -> list[str]:
    """Those of these never-moving tags that are still to be set. One that names another image is an error."""
    found = {tag: remote.resolve(remote.repository.tag(tag).name) for tag in tags}
    for tag, current in found.items():
        if current not in (None, digest):
            raise CheckError(f"{remote.repository.tag(tag)} never moves, and it already names {current}.", fix)
    return [tag for tag, current in found.items() if current is None]
