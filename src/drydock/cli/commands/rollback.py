from __future__ import annotations

from typing import TYPE_CHECKING

from drydock.cli.command import Outcome, command

if TYPE_CHECKING:
    from drydock.workspace import Workspace

_REPO = "The repository, such as ghcr.io/acme/vllm (DRYDOCK_REPO)."
_KEY = "Sign with this cosign key: a file, env://NAME or a KMS address (DRYDOCK_KEY, COSIGN_PASSWORD)."
_KEYLESS = "Sign through Sigstore with this CI job's identity, which becomes public (DRYDOCK_KEYLESS=1)."
_TRUST_KEY = "Count only what this public key signed. May repeat (DRYDOCK_TRUST_KEY)."
_IDENTITY = "Count only what this keyless identity signed (DRYDOCK_TRUST_IDENTITY)."
_ISSUER = "The OIDC issuer of that identity (DRYDOCK_TRUST_ISSUER)."
_DRY_RUN = "Check everything and say what would move, but write nothing."


@command(
    "release",
    target="The target whose release to undo.",
    repo=_REPO,
    model="The recipe, for an image with weights baked in.",
    to="The digest or tag of an earlier release. Default: the one before this.",
    reason="Why. It is recorded.",
    key=_KEY,
    keyless=_KEYLESS,
    trust_key=_TRUST_KEY,
    trust_identity=_IDENTITY,
    trust_issuer=_ISSUER,
    dry_run=_DRY_RUN,
)
def rollback(
    ws: Workspace,
    target: str = "",
    repo: str = "",
    model: str = "",
    to: str = "",
    reason: str = "",
    key: str = "",
    keyless: bool = False,
    trust_key: list[str] | None = None,
    trust_identity: str = "",
    trust_issuer: str = "",
    dry_run: bool = False,
) -> Outcome:
    """Return a target's moving tags to its previous release, from the records in the registry.

    Each run goes one release further back. With --to, a repeated run changes nothing.

        drydock rollback --target cuda-a100 --repo ghcr.io/acme/vllm --reason "slow first token"
    """
    from drydock.attachments.signing import signer_from, trust_from
    from drydock.publish.rollback import RollbackOptions, rollback

    signer, trust = (
        signer_from(ws.settings, key, keyless),
        trust_from(ws.settings, trust_key, trust_identity, trust_issuer),
    )
    done = rollback(ws, target, RollbackOptions(repo, model, to, reason, signer, trust, dry_run))
    reference, moves = done.reference, done.record.tags
    data = {"digest": reference.name, "reference": str(reference), "tags": list(moves), "changed": done.changed}
    data |= {"dry_run": dry_run, "record": done.record.model_dump(mode="json")}
    verb = "Already at" if not done.changed else "Would roll back to" if dry_run else "Rolled back to"
    return Outcome(data, [f"{verb} {reference}", *(f"  {tag} -> {digest}" for tag, digest in moves.items())])
