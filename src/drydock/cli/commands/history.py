from __future__ import annotations

from typing import TYPE_CHECKING, Any

from drydock.cli.command import Outcome, command
from drydock.cli.shared_flags import REPO
from drydock.errors import InputError

if TYPE_CHECKING:
    from drydock.project.workspace import Workspace
    from drydock.release.history.listing import Channel, Release


@command(
    "release",
    uses_cache=False,
    repo=REPO,
    target="List every release and rollback of this target or shared tag. Default: what each target's tag names now.",
    model="The recipe, for an image with weights baked in.",
    package="List the releases that hold this Python, toolchain or OS package, with its version.",
)
def history(ws: Workspace, repo: str = "", target: str = "", model: str = "", package: str = "") -> Outcome:
    """Show what is released, with which weights, when and by whom, and what was waived or withdrawn.

    It works from the registry alone, and checks no signature. `verify` does that.

        drydock history --repo ghcr.io/acme/vllm
        drydock history --repo ghcr.io/acme/vllm --target cuda-a100
        drydock history --repo ghcr.io/acme/vllm --package torch
    """
    from drydock.cli.terminal import table
    from drydock.records.build_info import channel_name
    from drydock.release.history.listing import list_channels

    if model and not target:
        raise InputError("--model goes with --target.")
    if package.strip():
        return _holders(ws, repo, channel_name(target, model), package.strip())
    channels = list_channels(ws, repo, channel_name(target, model))
    releases = [(channel, release) for channel in channels for release in channel.releases]
    rows = [_row(*pair) for pair in releases]
    header = ["tag", "digest", "action", "when (UTC)", "vLLM", "weights", "by", "served on", "notes"]
    show = [table(header, rows) if channels else "Nothing has been released in this repository."]
    show += [_unexplained(channel) for channel in channels if not any(each.current for each in channel.releases)]
    data = {"releases": [_data(*pair) for pair in releases], "tags": {each.name: each.digest for each in channels}}
    return Outcome(data, show)


def _holders(ws: Workspace, repo: str, channel: str, package: str) -> Outcome:
    from drydock import oci
    from drydock.cli.terminal import table
    from drydock.release.history.packages import find_package

    holders, unknown = find_package(ws, repo, channel, package)
    rows = [
        [
            each.channel.name,
            oci.short(each.release.record.digest),
            "\n".join(f"{version} ({kind})" for kind, version in each.versions.items()),
            "current" if each.release.current else "withdrawn" if each.release.withdrawal else "replaced",
        ]
        for each in holders
    ]
    show = [table(["tag", "digest", package, "state"], rows) if rows else f"No release is known to hold {package}."]
    show += [f"{len(unknown)} release(s) could not be read, since the image or its build-info is gone."] * bool(unknown)
    releases = [
        _data(each.channel, each.release) | {"version": next(iter(each.versions.values())), "versions": each.versions}
        for each in holders
    ]
    return Outcome({"package": package, "releases": releases, "unknown": unknown}, show)


def _data(channel: Channel, release: Release) -> dict[str, Any]:
    record, withdrawal = release.record, release.withdrawal
    stored = record.model_dump(mode="json")
    return {
        "tag": channel.name,
        "shared_tag": channel.shared_tag,
        "digest": record.digest,
        "action": record.action,
        "at": None if record.inferred else stored["at"],
        "by": stored.get("by"),
        "vllm_version": record.vllm_version,
        "names": record.names,
        "current": release.current,
        "finished": release.finished,
        "served_on": release.served_on,
        "models": stored.get("models", []),
        "record": record.stored_as,
        "source": release.promotion.source,
        "staged_in": release.promotion.requires_release_in,
        "waived": release.promotion.waived,
        "waived_reason": release.promotion.reason if release.promotion.waived else "",
        "accepted": release.promotion.accepted,
        "reason": record.reason,
        "withdrew": record.withdrew,
        "withdrew_models": stored.get("withdrew_models", []),
        "withdrawn": bool(withdrawal),
        "withdrawn_reason": withdrawal.reason if withdrawal else None,
    }


def _row(channel: Channel, release: Release) -> list[str]:
    from drydock import oci
    from drydock.release.safeguards import describe_withdrawal

    record, promotion = release.record, release.promotion
    notes = ["current"] * release.current + ["never finished"] * (not release.finished) + record.names
    if release.current and channel.shared_tag:
        notes.append(f"also as {channel.shared_tag}")
    if release.short_name:
        notes.append(f"record {release.short_name}")
    if promotion.source:
        notes.append(f"from {promotion.source}")
    if withdrew := [*map(oci.short, record.withdrew), *(model.label for model in record.withdrew_models)]:
        notes.append(f"withdrew {', '.join(withdrew)}")
    waived = [*promotion.waived, *promotion.accepted]
    if record.reason and (record.action == "rollback" or not waived):
        notes.append(f'"{record.reason}"')
    if waived:
        notes.append(f'waived {"; ".join(waived)}: "{promotion.reason}"')
    if release.withdrawal:
        notes.append(describe_withdrawal(release.withdrawal))
    return [
        channel.name,
        oci.short(record.digest),
        record.action,
        "not recorded" if record.inferred else f"{record.at:%Y-%m-%d %H:%M}",
        record.vllm_version or "",
        "\n".join(model.label for model in record.models),
        f"{record.by.user}\n{record.by.where}" if record.by else "not recorded",
        "\n".join(f"{recipe}: {', '.join(hardware)}" for recipe, hardware in release.served_on.items()),
        "\n".join(notes),
    ]


def _unexplained(channel: Channel) -> str:
    if not channel.digest:
        return f"The tag {channel.name} does not exist."
    return f"The tag {channel.name} names {channel.digest}, which no finished release accounts for."
