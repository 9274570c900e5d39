"""`push`, `promote`, `rollback` and `verify`."""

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


@command(image="A target, for its latest build; or a build's name or digest.", repo=_REPO, key=_KEY, keyless=_KEYLESS)
def push(ws: Workspace, image: str = "", repo: str = "", key: str = "", keyless: bool = False) -> Outcome:
    """Push a tested image as a candidate, with its build-info, provenance, SBOM and smoke results.

    An image with no smoke test, or whose latest one failed, is refused. No release tag moves: that is `promote`.
    It needs no engine, uses the logins of Docker and podman, and uploads only what the registry lacks.
    """
    from drydock import build_records
    from drydock.attachments.signing import signer_from, trust_from
    from drydock.publish.push import push

    signer = signer_from(key, keyless)
    pushed = push(ws, image, repo, signer, trust_from() if signer else None)
    reference, manifest = pushed.reference, build_records.path_of(ws, pushed.build)
    data = {"digest": reference.name, "reference": str(reference), "tags": pushed.tags, "manifest": str(manifest)}
    return Outcome(data, [f"Pushed {reference}", *(f"  {reference.repository.tag(tag)}" for tag in pushed.tags)])


@command(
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
    """
    from drydock.attachments.signing import signer_from, trust_from
    from drydock.publish.promote import PromoteOptions, promote
    from drydock.publish.scan import ScanOptions

    options = PromoteOptions(
        repo=repo,
        to=to,
        tag=tag,
        reason=reason,
        signer=signer_from(key, keyless),
        trust=trust_from(trust_key, trust_identity, trust_issuer),
        scan=ScanOptions.from_flags(scan, severity, allow_list),
        dry_run=dry_run,
    )
    done = promote(ws, image, options)
    reference = done.reference
    data = {"digest": reference.name, "reference": str(reference), "tags": done.tags, "changed": done.changed}
    data |= {"dry_run": dry_run, "signed": bool(options.signer), "record": done.record.model_dump(mode="json")}
    verb = "Already released:" if not done.changed else "Would release" if dry_run else "Released"
    return Outcome(data, [f"{verb} {reference}", *(f"  {reference.repository.tag(name)}" for name in done.tags)])


@command(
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
    """
    from drydock.attachments.signing import signer_from, trust_from
    from drydock.publish.rollback import RollbackOptions, rollback

    signer, trust = signer_from(key, keyless), trust_from(trust_key, trust_identity, trust_issuer)
    done = rollback(ws, target, RollbackOptions(repo, model, to, reason, signer, trust, dry_run))
    reference, moves = done.reference, done.record.tags
    data = {"digest": reference.name, "reference": str(reference), "tags": list(moves), "changed": done.changed}
    data |= {"dry_run": dry_run, "record": done.record.model_dump(mode="json")}
    verb = "Already at" if not done.changed else "Would roll back to" if dry_run else "Rolled back to"
    return Outcome(data, [f"{verb} {reference}", *(f"  {tag} -> {digest}" for tag, digest in moves.items())])


@command(
    image=_PUBLISHED,
    repo=_REPO,
    key=_TRUST_KEY,
    identity=_IDENTITY,
    issuer=_ISSUER,
    released="Fail unless the image has been promoted.",
    deep="Also download every layer and check its hash.",
)
def verify(
    ws: Workspace,
    image: str = "",
    repo: str = "",
    key: list[str] | None = None,
    identity: str = "",
    issuer: str = "",
    released: bool = False,
    deep: bool = False,
) -> Outcome:
    """Check a published image: its digest, its evidence and, given a key or identity, its signatures.

    It works from the registry alone, writes nothing, and exits 1 if a check fails.
    """
    from drydock.attachments.signing import trust_from
    from drydock.cli.terminal import table
    from drydock.publish.verify import VerifyOptions, verify

    trust = trust_from(key, identity, issuer)
    found = verify(ws, image, VerifyOptions(repo, trust, released, deep))
    checks = [check.model_dump(exclude={"seconds"}) for check in found.checks]
    data = {"digest": found.reference.name, "reference": str(found.reference), "ok": found.ok, "checks": checks}
    rows = [(check.status, check.name, ". ".join(filter(None, [check.detail, check.fix]))) for check in found.checks]
    return Outcome(data, [str(found.reference), table(["", "check", "detail"], rows)], int(not found.ok))
