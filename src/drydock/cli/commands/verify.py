from __future__ import annotations

from typing import TYPE_CHECKING

from drydock.cli.command import Outcome, command

if TYPE_CHECKING:
    from drydock.workspace import Workspace

_PUBLISHED = "A reference; or with --repo a target (its latest build here, else its release), a digest or a tag."
_REPO = "The repository, such as ghcr.io/acme/vllm (DRYDOCK_REPO)."
_TRUST_KEY = "Count only what this public key signed. May repeat (DRYDOCK_TRUST_KEY)."
_IDENTITY = "Count only what this keyless identity signed (DRYDOCK_TRUST_IDENTITY)."
_ISSUER = "The OIDC issuer of that identity (DRYDOCK_TRUST_ISSUER)."


@command(
    "release",
    aliases={"trust_key": "key", "trust_identity": "identity", "trust_issuer": "issuer"},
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

        drydock verify --image ghcr.io/acme/vllm:cuda-a100 --trust-key release.pub
    """
    from drydock.attachments.signing import trust_from
    from drydock.cli.terminal import table
    from drydock.publish.verify import VerifyOptions, verify

    trust = trust_from(ws.settings, key, identity, issuer)
    found = verify(ws, image, VerifyOptions(repo, trust, released, deep))
    checks = [check.model_dump(exclude={"seconds"}) for check in found.checks]
    data = {"digest": found.reference.name, "reference": str(found.reference), "ok": found.ok, "checks": checks}
    rows = [(check.status, check.name, ". ".join(filter(None, [check.detail, check.fix]))) for check in found.checks]
    return Outcome(data, [str(found.reference), table(["", "check", "detail"], rows)], int(not found.ok))
