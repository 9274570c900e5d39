"""`verify --workload`: whether a cluster's pods run a standing release, with the tested flags and weights."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

from drydock.errors import InputError
from drydock.hardware.families import families
from drydock.hardware.platforms import platform_of
from drydock.oci.reference import Digest, Repository
from drydock.oci.registry import Remote
from drydock.oci.registry.transfer import choose
from drydock.project.recipe import Recipe
from drydock.project.workspace import Workspace
from drydock.records.attachments import tags
from drydock.records.attachments.documents import Published
from drydock.records.attachments.signing import trust_from
from drydock.records.evidence import Check
from drydock.release.evidence import read_evidence
from drydock.release.history import ReleaseHistory
from drydock.release.verify import VerifyOptions, verify
from drydock.serving.carried import required_recipes
from drydock.serving.deployed.differences import Tested, differences
from drydock.serving.deployed.pods import RunningPod, pods_of
from drydock.serving.kubernetes.api import Api
from drydock.serving.published import open_published


@dataclass(frozen=True)
class PodChecks:
    name: str
    image: str
    checks: list[Check]


def verify_workload(ws: Workspace, api: Api, workload: str, model: str, options: VerifyOptions) -> list[PodChecks]:
    releases: dict[Digest, tuple[Check, list[Tested]]] = {}
    found = []
    for pod in pods_of(api, workload):
        if not (image := pod.image):
            fix = f"`drydock diagnose --pod {pod.name}` says why."
            found.append(
                PodChecks(pod.name, "", [Check(name="pod", status="fail", detail="it is not running", fix=fix)])
            )
            continue
        image = Repository.parse(options.repo).at(image.name) if options.repo else image
        image = _for_its_node(ws, image, pod)
        if image not in releases:
            releases[image] = _release(ws, image, model, options)
        release, tested = releases[image]
        found.append(PodChecks(pod.name, str(image), [release, *(_server(ws, pod, tested) if tested else [])]))
    return found


def _for_its_node(ws: Workspace, image: Digest, pod: RunningPod) -> Digest:
    """A node reports the digest of the index that it chose from."""
    with Remote(image.repository, ws.settings, ws.report) as remote:
        manifest = remote.manifest(image.name)
    if not (manifest and manifest.is_index):
        return image
    return image.repository.at(choose(manifest, platform_of(pod.ask("machine")) or "", str(image)))


def _release(ws: Workspace, image: Digest, model: str, options: VerifyOptions) -> tuple[Check, list[Tested]]:
    try:
        verified = verify(ws, str(image), replace(options, repo="", released=True))
    except InputError as error:
        return Check(name="release", status="fail", detail=error.message), []
    if failed := [check for check in verified.checks if check.status == "fail"]:
        detail = "; ".join(f"{check.name}: {check.detail}" for check in failed)
        return Check(name="release", status="fail", detail=detail), []
    if not (tested := list(_tested(ws, image, model))):
        detail = f"no standing release of this image served {model or 'a recipe that is at hand'}"
        return Check(name="release", status="fail", detail=detail, fix="Run this in the project."), []
    return next(check for check in verified.checks if check.name == "release"), tested


def _tested(ws: Workspace, image: Digest, model: str) -> Iterator[Tested]:
    """Each way in which the image served the weights of one of its standing releases."""
    with Remote(image.repository, ws.settings, ws.report) as remote:
        evidence = read_evidence(Published.find(remote, image), trust=trust_from(ws.settings))
        standing = ReleaseHistory(remote, tags.channel(evidence.build)).timeline.releases if evidence else []
    if not evidence or not (opened := open_published(ws, str(image), evidence.build.platform)):
        return
    choices = required_recipes(ws, opened[0])
    released = [each for release in standing if release.digest == image.name for each in release.models]
    for run in evidence.results:
        if run.level != "served" or not (used := run.model) or model not in ("", used.recipe):
            continue
        if released and not any(each.recipe == used.recipe and each.matches(used) for each in released):
            continue
        own = [ws.project.recipe(used.recipe)] if used.recipe in ws.project.recipe_names() else []
        carried = [choices[used.recipe].recipe] if used.recipe in choices else []
        for recipe in (*carried, *own, Recipe(name=used.recipe, repository=used.repository)):
            for family in families():
                if recipe.identity(serving := recipe.serving(family, run.hardware)) == used.identity:
                    yield Tested(recipe, serving, used, opened[0].env)


def _server(ws: Workspace, pod: RunningPod, tested: list[Tested]) -> list[Check]:
    """An image may serve several recipes, so a pod is held to the one that it is closest to."""
    if not pod.server:
        return [Check(name="server", status="fail", detail=f"no vLLM server runs in the container {pod.container}")]
    with ws.report.task(f"Reading what {pod.name} runs"):
        closest, found = min(
            ((it, differences(pod, it)) for it in tested), key=lambda pair: sum(map(len, pair[1].values()))
        )
    same = f"as {closest.recipe.name} was tested"
    return [
        Check(name=name, status="fail" if lines else "pass", detail="; ".join(lines) or same)
        for name, lines in found.items()
    ]
