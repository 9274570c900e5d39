"""`push`: an image goes up as a candidate, with its evidence."""

from collections.abc import Sequence
from dataclasses import dataclass

from drydock import build_records, images, oci
from drydock.attachments import documents, statements, tags
from drydock.attachments.documents import Published
from drydock.attachments.sbom import sbom
from drydock.attachments.signing import signer_from
from drydock.errors import CheckError, InputError
from drydock.oci import reference as references
from drydock.oci.cosign import Signer, Trust
from drydock.oci.reference import Digest
from drydock.oci.registry import Remote, referrers
from drydock.oci.registry.limits import check_layer_sizes
from drydock.oci.registry.transfer import upload_image
from drydock.project.build_info import BuildInfo
from drydock.project.evidence import SmokeResult
from drydock.publish import gate
from drydock.publish.locate import repository_from
from drydock.runtime.runtime_cache import push_stage
from drydock.workspace import Workspace


@dataclass(frozen=True)
class Pushed:
    reference: Digest
    tags: list[str]
    build: BuildInfo


def push(
    ws: Workspace,
    image: str,
    repo: str,
    signer: Signer | None = None,
    trust: Trust | None = None,
    elsewhere: Sequence[SmokeResult] = (),
) -> Pushed:
    """Layers, then evidence, then tags: a tag never names an image that lacks either. Safe to repeat.

    `elsewhere` holds the results that other hosts attached.
    """
    build = images.build_named(ws, image)
    repository = repository_from(ws.settings, repo)
    _require_smoke(build, image, elsewhere)
    stored = images.stored(ws, build, whole=False)
    contents = {layer.digest: layer.contents for layer in build.layers}
    check_layer_sizes(
        repository, ws.settings, [(contents.get(blob.digest) or blob.digest, blob.size) for blob in stored.layers]
    )
    fixed = list(filter(None, [tags.content(build), tags.ci_run(build)]))
    moving = list(filter(None, [tags.commit(build)]))
    names = [str(repository.tag(tag)) for tag in fixed + moving]
    fix = "A CI run pushes one image for each target. Rerun the job, which adds its attempt to the tag."

    with Remote(repository, ws.settings, ws.report, write=True) as remote:
        tags.unclaimed(remote, fixed, build.digest, fix)
        published = Published(remote, upload_image(ws.store, stored, remote))
        _attach_evidence(published, build, signer)
        # Asked again, since the upload may have taken long.
        for tag in [*tags.unclaimed(remote, fixed, build.digest, fix), *moving]:
            remote.put_manifest(published.manifest, tag)
        push_stage(ws, remote, build, signer, trust)
    return Pushed(
        published.reference, fixed + moving, build_records.save(ws, build.model_copy(update={"pushed": names}))
    )


def attach_smoke(ws: Workspace, reference: str, result: SmokeResult, key: str = "", keyless: bool = False) -> None:
    """Add a result, passed or failed, to the image that it speaks of, in `reference`'s repository."""
    signer = signer_from(ws.settings, key, keyless)
    named = references.parse(reference)
    if isinstance(named, Digest) and named.name != result.digest:
        raise InputError(f"This result speaks of {result.digest}, and not of {named}.")
    with Remote(named.repository, ws.settings, ws.report, write=True) as remote:
        _attach_result(Published.find(remote, named.repository.at(result.digest)), result, signer)
        referrers.mend(remote, result.digest)
    ws.report.info(f"Attached the {'signed' if signer else 'unsigned'} result to {named.repository.at(result.digest)}.")


def fetch_build_info(ws: Workspace, reference: str) -> BuildInfo | None:
    """The build-info attached to an image, with no signature checked. Smoke results are attached apart from it."""
    named = references.parse(reference)
    with Remote(named.repository, ws.settings, ws.report) as remote:
        manifest = remote.manifest(named.name)
        return (
            gate.merged_build_info(Published(remote, manifest).counted(documents.BUILD_INFO, None))
            if manifest
            else None
        )


def _require_smoke(build: BuildInfo, image: str, elsewhere: Sequence[SmokeResult]) -> None:
    name, verdict = f"{build.target} ({oci.short(build.digest)})", gate.evaluate(build, [*build.smoke, *elsewhere])
    if not verdict.latest:
        raise CheckError(f"{name} has had no smoke test.", f"Run `drydock smoke --image {image}` first.")
    if failure := verdict.latest_failure:
        fix = f"Fix that, and run `drydock smoke --image {image}` again."
        raise CheckError(f"The latest smoke test of {name} {gate.describe(failure)}.", fix)


def _attach_evidence(published: Published, build: BuildInfo, signer: Signer | None) -> None:
    # Failures go first, so that an interruption can't leave a pass without the failure that outranks it.
    for result in sorted(build.smoke, key=lambda run: run.level != "failed"):
        _attach_result(published, result, signer)
    published.attach(documents.PROVENANCE, statements.provenance(build), signer, build.built_at)
    published.attach(documents.SBOM, sbom(build), signer, build.built_at)
    bare = build.model_copy(update={"smoke": [], "pushed": []})
    published.attach(documents.BUILD_INFO, bare.model_dump(mode="json"), signer, build.built_at)
    referrers.mend(published.remote, build.digest)


def _attach_result(published: Published, result: SmokeResult, signer: Signer | None) -> None:
    note = f"{result.model.recipe if result.model else 'no model'}: {gate.describe(result)}"
    published.attach(documents.SMOKE, statements.smoke_statement(result), signer, result.finished_at, note)
