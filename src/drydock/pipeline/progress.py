"""How far one build has come, by what this project and the registry hold."""

from dataclasses import dataclass
from typing import Self

from drydock.attachments import documents, tags
from drydock.attachments.documents import Published
from drydock.oci.cosign import Signer, Trust
from drydock.oci.reference import Repository
from drydock.oci.registry import Remote
from drydock.project.build_info import BuildInfo
from drydock.project.evidence import SmokeResult
from drydock.project.recipe import Recipe
from drydock.publish.gate import evaluate
from drydock.runtime.runtime_cache import stage_needs_signing
from drydock.workspace import Workspace


@dataclass(frozen=True)
class Progress:
    build: BuildInfo
    results: list[SmokeResult]
    """This host's, and those that others attached."""
    published: bool
    """Whether the registry has the image at all."""
    pushed: bool
    """Whether `push` has nothing to add."""

    @classmethod
    def of(
        cls, ws: Workspace, build: BuildInfo, repository: Repository, signer: Signer | None, trust: Trust | None
    ) -> Self:
        with Remote(repository, ws.settings, ws.report) as remote:
            if not (manifest := remote.manifest(build.digest)):
                return cls(build, build.smoke, published=False, pushed=False)
            image = Published(remote, manifest)
            names = filter(None, [tags.content(build), tags.ci_run(build), tags.commit(build)])
            sent = [d.value for d in image.documents(documents.SMOKE) if documents.is_signed_as(d, signer)]
            described = [d for d in image.documents(documents.BUILD_INFO) if d.value.recipes == build.recipes]
            pushed = (
                all(remote.resolve(name) == build.digest for name in names)
                and all(result in sent for result in build.smoke)
                and any(documents.is_signed_as(document, signer) for document in described)
                and not stage_needs_signing(ws, remote, build, signer, trust)
            )
            return cls(build, build.smoke + image.counted(documents.SMOKE, trust), published=True, pushed=pushed)

    def passed(self, recipe: Recipe | None, hardware_here: bool) -> SmokeResult | None:
        """The pass that another smoke run on this host could not better, if there is one."""
        required = {recipe.name: recipe.sha256} if recipe else {}
        verdict = evaluate(self.build.model_copy(update={"recipes": required}), self.results)
        if not recipe:
            return verdict.passes[-1] if verdict.passes and not verdict.latest_failure else None
        if verdict.served or verdict.failed or hardware_here:
            return verdict.served.get(recipe.name)
        return next((r for r in reversed(verdict.passes) if r.model and r.model.recipe_sha256 == recipe.sha256), None)
