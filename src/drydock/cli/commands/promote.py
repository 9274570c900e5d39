from __future__ import annotations

from typing import TYPE_CHECKING

from drydock.cli.command import Outcome, command

if TYPE_CHECKING:
    from drydock.workspace import Workspace

_PUBLISHED = "A reference; or with --repo a target (its latest build here, else its release), a digest or a tag."
_REPO = "The repository, such as ghcr.io/acme/vllm (DRYDOCK_REPO)."
_KEY = "Sign with this cosign key: a file, env://NAME or a KMS address (DRYDOCK_KEY, COSIGN_PASSWORD)."
_KEYLESS = "Sign through Sigstore with this CI job's identity, which becomes public (DRYDOCK_KEYLESS=1)."
_TRUST_KEY = "Count only what this public key signed. May repeat (DRYDOCK_TRUST_KEY)."
_IDENTITY = "Count only what this keyless identity signed (DRYDOCK_TRUST_IDENTITY)."
_ISSUER = "The OIDC issuer of that identity (DRYDOCK_TRUST_ISSUER)."
_DRY_RUN = "Check everything and say what would move, but write nothing."


@command(
    "release",
    aliases={"to_repo": "to"},
    image=_PUBLISHED,
    repo=_REPO,
    to="Copy the image and its attachments to this repository, and release it there.",
    tag="A release name that never moves: 2026.12.1 gives 2026.12.1-TARGET.",
    reason="Why to release although evidence is lacking. It is recorded with the image.",
    key=_KEY,
    keyless=_KEYLESS,
    trust_key=_TRUST_KEY,
    trust_identity=_IDENTITY,
    trust_issuer=_ISSUER,
    scan="trivy or grype: refuse an image with known vulnerabilities (DRYDOCK_SCAN).",
    severity="The least severity that blocks: low, medium, high or critical (DRYDOCK_SEVERITY). Default: high.",
    allow_list="A TOML file of vulnerabilities to accept, each until a date (DRYDOCK_ALLOW_LIST).",
    dry_run=_DRY_RUN,
)
def promote(
    ws: Workspace,
    image: str = "",
    repo: str = "",
    to: str = "",
    tag: str = "",
    reason: str = "",
    key: str = "",
    keyless: bool = False,
    trust_key: list[str] | None = None,
    trust_identity: str = "",
    trust_issuer: str = "",
    scan: str = "",
    severity: str = "",
    allow_list: str = "",
    dry_run: bool = False,
) -> Outcome:
    """Move the release tags to a candidate that has served every recipe its target requires.

    It works from the registry alone. If it is interrupted, run it again to finish.

        drydock promote --image cuda-a100 --repo ghcr.io/acme/vllm --tag 2026.12.1
    """
    from drydock.attachments.signing import signer_from, trust_from
    from drydock.publish.promote import PromoteOptions, promote
    from drydock.publish.scan import ScanOptions

    options = PromoteOptions(
        repo=repo,
        to=to,
        tag=tag,
        reason=reason,
        signer=signer_from(ws.settings, key, keyless),
        trust=trust_from(ws.settings, trust_key, trust_identity, trust_issuer),
        scan=ScanOptions.from_flags(ws.settings, scan, severity, allow_list),
        dry_run=dry_run,
    )
    done = promote(ws, image, options)
    reference = done.reference
    data = {"digest": reference.name, "reference": str(reference), "tags": done.tags, "changed": done.changed}
    data |= {"dry_run": dry_run, "signed": bool(options.signer), "record": done.record.model_dump(mode="json")}
    verb = "Already released:" if not done.changed else "Would release" if dry_run else "Released"
    return Outcome(data, [f"{verb} {reference}", *(f"  {reference.repository.tag(name)}" for name in done.tags)])
