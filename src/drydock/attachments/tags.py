"""Which tags an image gets, and the rule that some never move."""

import re
from collections.abc import Iterable

from drydock import oci
from drydock.errors import CheckError
from drydock.oci.registry import Remote
from drydock.project.build_info import BuildInfo


def line_name(target: str, recipe: str | None) -> str:
    """A line is one series of releases. Its name is in every tag, and is itself the tag of the latest release."""
    return f"{target}-{_safe(recipe)}" if recipe else target


def line(build: BuildInfo) -> str:
    return line_name(build.target, build.baked_model.recipe if build.baked_model else None)


def version(build: BuildInfo) -> str:
    return f"{_safe(build.vllm_version)}-{line(build)}"


def content(build: BuildInfo) -> str:
    return f"{version(build)}-{oci.short(build.digest)}"


def ci_run(build: BuildInfo) -> str | None:
    if not (run := build.ci_run):
        return None
    return f"{line(build)}-{_safe(run.id)}" + (f"-{run.attempt}" if run.attempt > 1 else "")


def commit(build: BuildInfo) -> str | None:
    sha = build.vllm_commit or (build.project.commit if build.project.clean else None)
    return f"{line(build)}-{sha}" if sha else None


def release_name(build: BuildInfo, name: str) -> str:
    return f"{name.replace('+', '_')}-{line(build)}"


def ledger(line: str) -> str:
    """The tag of a line's latest release record. No target or version starts with `_`."""
    return f"_releases.{line}"


def released_lines(remote: Remote) -> list[str]:
    return [tag.removeprefix(ledger("")) for tag in remote.tags() if tag.startswith(ledger(""))]


def unclaimed(remote: Remote, tags: Iterable[str], digest: str, fix: str) -> list[str]:
    """Those of these never-moving tags that are still to be set. One that names another image is an error."""
    found = {tag: remote.resolve(remote.repository.tag(tag).name) for tag in tags}
    for tag, current in found.items():
        if current not in (None, digest):
            raise CheckError(f"{remote.repository.tag(tag)} never moves, and it already names {current}.", fix)
    return [tag for tag, current in found.items() if current is None]


def _safe(text: str) -> str:
    return re.sub(r"[^A-Za-z0-9_.-]", "_", text)
