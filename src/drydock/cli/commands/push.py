from __future__ import annotations

from typing import TYPE_CHECKING

from drydock.cli.command import Outcome, command
from drydock.cli.shared_flags import REPO, SigningFlags

if TYPE_CHECKING:
    from drydock.workspace import Workspace


@command(
    "release",
    image="A target, for its latest build; or a build's name or digest.",
    repo=REPO,
)
def push(ws: Workspace, image: str = "", repo: str = "", *, signing: SigningFlags) -> Outcome:
    """Push a tested image as a candidate, with its build-info, provenance, SBOM and smoke results.

    An image with no smoke test, or whose latest one failed, is refused. If the registry already has that
    image, the failure is still attached to it. No release tag moves: that is `promote`.
    It needs no engine, uses the logins of Docker and podman, and uploads only what the registry lacks.

        drydock push --image cuda-a100 --repo ghcr.io/acme/vllm
    """
    from drydock import build_records
    from drydock.attachments.signing import signer_from, trust_from
    from drydock.publish.push import push

    signer = signer_from(ws.settings, signing.key, signing.keyless)
    pushed = push(ws, image, repo, signer, trust_from(ws.settings) if signer else None)
    reference, manifest = pushed.reference, build_records.path_of(ws, pushed.build)
    data = {"digest": reference.name, "reference": str(reference), "tags": pushed.tags, "manifest": str(manifest)}
    return Outcome(data, [f"Pushed {reference}", *(f"  {reference.repository.tag(tag)}" for tag in pushed.tags)])
