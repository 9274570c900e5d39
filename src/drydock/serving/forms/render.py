"""Works out a server's settings for another tool, and perhaps another host. It downloads no weights."""

import os
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

from drydock.errors import DrydockError, HostError, InputError, suggest
from drydock.hardware.platforms import host_platform
from drydock.hardware.run_settings import run_settings
from drydock.oci import Json
from drydock.probes.shared.client import API_KEY
from drydock.project.cluster import ARCHITECTURE, ClusterSettings
from drydock.project.folder import ModelChoice
from drydock.project.recipe import Recipe
from drydock.project.recipe_parts import LOCAL
from drydock.project.workspace import Workspace
from drydock.serving.forms import engines
from drydock.serving.forms.deployment import deployment, patch
from drydock.serving.forms.helm import helm_values
from drydock.serving.forms.image import describe_image
from drydock.serving.forms.kserve import inference_service
from drydock.serving.forms.pod import ServerPod
from drydock.serving.forms.tested import tested_model, with_revision
from drydock.serving.forms.text import as_yaml, service_name
from drydock.serving.image_under_test import ImageUnderTest
from drydock.serving.model import check_model
from drydock.serving.options import ServeOptions
from drydock.serving.placement import NoHardwareError, Placement, assume, parse_gpus, place, require_one_node
from drydock.serving.prepare import prepare
from drydock.serving.supplies import supply_model
from drydock.weights import Snapshot, ensure_weights

_FOR_A_CLUSTER: dict[str, Callable[[ServerPod], list[Json]]] = {
    "k8s": deployment,
    "helm": helm_values,
    "kserve": inference_service,
    "kustomize": patch,
}
FORMS = ("podman", "docker", "compose", *_FOR_A_CLUSTER)


@dataclass(frozen=True)
class Printed:
    text: str
    image: str


def print_form(
    ws: Workspace,
    options: ServeOptions,
    form: str,
    *,
    repo: str = "",
    pod_flags: Mapping[str, Any] = {},
    api_key: bool = True,
) -> Printed:
    """`repo` is where a cluster finds the image, and `pod_flags` are keys of `kubernetes.toml`."""
    if form not in FORMS:
        raise InputError(f"--print has no form called {form!r}.", suggest(form, FORMS))
    check_model(ws, options.image, options.model)
    if form in _FOR_A_CLUSTER:
        pod = _pod(ws, options, repo or ws.settings.repo, ClusterSettings.read(ws.project.root, pod_flags), api_key)
        if form != "k8s":
            require_one_node(pod.launch.placement, f"the {form} form")
        text = as_yaml(*_FOR_A_CLUSTER[form](pod))
        if api_key:
            ws.report.info(
                f"The pod starts once the Secret {pod.name} has a key {API_KEY}. --no-api-key asks for none."
            )
        return Printed(text, pod.launch.image)
    if pod_flags or not api_key:
        raise InputError(f"--no-api-key and the flags for Kubernetes go with --print {'|'.join(_FOR_A_CLUSTER)}.")
    return _for_an_engine(ws, options, form, repo)


def _for_an_engine(ws: Workspace, options: ServeOptions, form: str, repo: str) -> Printed:
    image = describe_image(ws, options, repo, host_platform())
    choice = options.chosen_model(ws, image)
    placement, gpus = _devices(image, choice.recipe, options.gpus)
    require_one_node(placement, form)
    launch = prepare(ws, None, image, tested_model(ws, image, choice, placement), placement, purpose="serve").launch
    if launch.mounts and (home := image.env.get("HF_HOME")):
        # The image's own value, shown so that a reader sees why the cache is mounted where it is.
        launch = replace(launch, env={"HF_HOME": home, **launch.env})
    launch, name = options.exposed(ws, replace(launch, gpus=gpus)), service_name(choice.recipe.name)
    if form == "compose":
        return Printed(engines.compose(launch, name), launch.image)
    return Printed(engines.shell(launch, name, form, rootless=form == "podman" and os.geteuid() != 0), launch.image)


def _devices(image: ImageUnderTest, recipe: Recipe, gpus: str) -> tuple[Placement, list[str]]:
    """This host's where it has them. Otherwise the target's kind, numbered from 0."""
    with suppress(NoHardwareError):
        return place(image.family, image.architectures, recipe, gpus), []
    placement = assume(image.family, image.hardware, recipe)
    count = placement.devices_per_node
    names = parse_gpus(gpus) if gpus else [str(number) for number in range(count)]
    if len(names) < count and names != ["all"]:
        raise InputError(f"The recipe needs {count} devices, and --gpus names {len(names)}.")
    if gpus and not run_settings().family[image.family].cdi_kind:
        raise HostError(f"--gpus can't be matched to device nodes: this host has no {image.family} device.")
    return placement, names


def _pod(ws: Workspace, options: ServeOptions, repo: str | None, settings: ClusterSettings, api_key: bool) -> ServerPod:
    if options.gpus:
        raise InputError("Kubernetes chooses the devices itself.", "Leave out --gpus.")
    image = describe_image(ws, options, repo, settings.platform)
    choice = options.chosen_model(ws, image)
    if not image.remote:
        raise InputError(
            f"A cluster pulls the image by digest, and {options.image} is in no registry that drydock knows of.",
            "Run `drydock push` first, or name the repository that it will be in with --repo.",
        )
    image, settings = replace(image, reference=image.remote), settings.of(image.target.name if image.target else None)
    if made := image.build or image.target:
        selector = {ARCHITECTURE: made.platform.removeprefix("linux/")}
        settings = settings.updated(node_selector=selector | settings.node_selector)
    placement = assume(image.family, image.hardware, choice.recipe)
    choice = tested_model(ws, image, choice, placement)
    if listed := None if settings.claim or settings.weights_image else _listed(ws, choice):
        choice = replace(choice, recipe=with_revision(choice.recipe, listed.revision))
    prepared = prepare(ws, None, image, choice, placement, config_only=True, purpose="serve")
    launch = replace(
        prepared.launch,
        supplies=[supply_model(listed) if listed and each.is_model else each for each in prepared.launch.supplies],
        address=options.address,
        secrets=[API_KEY] * api_key,
        # The device plugin gives a TPU pod what the host's network gives a container.
        network="host" if options.host_network else None,
    )
    return ServerPod(replace(prepared, launch=launch), service_name(choice.recipe.name), settings, ws.report.warn)


def _listed(ws: Workspace, choice: ModelChoice) -> Snapshot | None:
    """The names and sizes of the files that a pod will download."""
    if choice.baked or choice.recipe.repository == LOCAL:
        return None
    try:
        return ensure_weights(ws, choice, config_only=True)
    except DrydockError as error:
        ws.report.warn(f"{error.message} So the pod reserves no disk for the model, unless --request does.")
        return None
