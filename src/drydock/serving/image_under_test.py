"""What an image under test is: who built it, what it is for, and how to run Python and vLLM in it."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import PurePosixPath
from typing import cast

from drydock.errors import CheckError, InputError
from drydock.hardware.run_settings import run_settings
from drydock.images import RunnableImage
from drydock.probes.shared.messages import DiscoverSettings, Installation
from drydock.project.lock_file import Lock
from drydock.project.target import Target
from drydock.project.workspace import Workspace
from drydock.records.build_info import INPUTS_PATH, Inputs
from drydock.schema import Family
from drydock.serving.probe_once import probe_once
from drydock.serving.run_probe import Probed, run_probe
from drydock.serving.runners import Runner
from drydock.serving.supplies import Supply
from drydock.serving.workload import Workload
from drydock.util import files

ARBITRARY_UID = "54321:0"
"""As OpenShift runs a container: a UID that the image has never heard of, in group 0."""

_API_SERVER = "vllm.entrypoints.openai.api_server"
_PYTHONS = ("python3", "python", "/opt/venv/bin/python", "/opt/conda/bin/python", "/opt/app-root/bin/python")


@dataclass(frozen=True, kw_only=True)
class ImageUnderTest(RunnableImage):
    """An image, with what it holds. Only a container of it can tell the fields from `python` on."""

    target: Target | None
    lock: Lock | None = None
    ours: bool
    family: Family
    architectures: list[str]
    python: str = "python"
    versions: dict[str, str] = field(default_factory=dict)
    script: str | None = None
    """The path of the `vllm` command."""
    requires: dict[str, list[str]] = field(default_factory=dict)
    """What each installed package asks for."""
    markers: dict[str, str] = field(default_factory=dict)
    ptx: dict[str, str] | None = None

    @property
    def hardware(self) -> str | None:
        return self.target.hardware if self.target else None

    @property
    def user(self) -> str | None:
        """Someone else's image runs as its own user, since that is all that it promises."""
        return ARBITRARY_UID if self.ours else None

    def server_command(self, model: str) -> tuple[str | None, list[str]]:
        """The entrypoint (None is the image's own) and the words that serve `model`. Flags may follow them."""
        if self.ours or _API_SERVER in self.entrypoint:
            return None, ["--model", model]
        if self.entrypoint[-1:] == ["serve"]:
            return None, [model]
        # A shell or a script of unknown habits: go round it.
        if self.script and "vllm" in self.versions:
            return self.script, ["serve", model]
        return self.python, ["-m", _API_SERVER, "--model", model]

    def require_headless(self) -> None:
        """Each node but the first runs `vllm serve --headless`. The API server's module ignores that flag."""
        entrypoint, words = self.server_command("")
        if _API_SERVER in [*words, *([] if entrypoint else self.entrypoint)] or self.entrypoint[-1:] == ["api_server"]:
            fix = "Use an image that starts `vllm serve`. For a target, leave out `launcher`."
            raise InputError("This image starts vLLM's API server module, which can't run on several nodes.", fix)

    def offline(self, *, supplies: Sequence[Supply] = (), env: Mapping[str, str] = {}) -> Workload:
        """A container with no network and no accelerator."""
        settings = run_settings()
        # Where NVIDIA's runtime is the engine's default, the image's own value would hand it every GPU.
        env = {**settings.env, **settings.loopback_env, "NVIDIA_VISIBLE_DEVICES": "void", **env}
        return Workload(self.reference, env=env, supplies=supplies, user=self.user)


def examine(ws: Workspace, runner: Runner, image: RunnableImage, target_name: str = "") -> ImageUnderTest:
    found = _discover(ws, runner, image)
    inputs = _inputs(image, found["inputs"]) if found["inputs"] is not None else None
    target = target_of(ws, image, inputs, target_name)
    return ImageUnderTest(
        **vars(image),
        target=target,
        lock=inputs.lock if inputs else None,
        ours=inputs is not None,
        family=target.accelerator if target else cast(Family, found["family"]),
        architectures=list(target.architectures) if target else [],
        python=found["python"],
        versions=found["versions"],
        script=found["script"],
        requires=found["requires"],
        markers=found["markers"],
        ptx=found.get("ptx"),
    )


def target_of(ws: Workspace, image: RunnableImage, inputs: Inputs | None, target_name: str) -> Target | None:
    """The one that the image was built for, or else the one that `--target` named."""
    if not target_name and image.build and image.build.foreign and image.build.target in ws.project.target_names():
        target_name = image.build.target
    meant_for = ws.project.target(target_name) if target_name else None
    if inputs and meant_for and meant_for.name != inputs.target.name:
        raise InputError(
            f"{image.reference} was built for the target {inputs.target.name}, not {meant_for.name}.",
            "Leave out --target: it is for images that drydock did not build.",
        )
    return inputs.target if inputs else meant_for


def _discover(ws: Workspace, runner: Runner, image: RunnableImage) -> Installation:
    words = [*image.entrypoint, *(image.config.get("Cmd") or [])]
    named = [word for word in words if PurePosixPath(word).name.startswith("python") and " " not in word]
    beside = [str(PurePosixPath(word).with_name("python")) for word in words if word.endswith("/bin/vllm")]
    pythons = list(dict.fromkeys([*named, *beside, *_PYTHONS]))
    workload = Workload(image.reference, env={"NVIDIA_VISIBLE_DEVICES": "void"})
    settings, problems = DiscoverSettings(INPUTS_PATH), []

    def ask(python: str) -> Probed:
        probe = partial(run_probe, ws, runner, workload, python, settings, timeout=300)
        return probe_once(ws, runner, image.digest, [settings.to_json(()), python], probe)

    for python in pythons:
        probed = ask(python)
        if other := probed.found.other_python:
            probed = ask(other)
        if probed.found.installation:
            return probed.found.installation
        if probed.started:
            raise CheckError(f"Can't test {image.reference}: {probed.checks[0].detail}.", "Install vLLM in the image.")
        problems.append(probed.checks[0].detail)
    raise CheckError(
        f"Found no Python that runs in {image.reference}. Tried {', '.join(pythons)}.\n{problems[0]}",
        "Put Python 3.9 or later, with vLLM installed, on the image's PATH.",
    )


def _inputs(image: RunnableImage, text: str) -> Inputs:
    source = f"{INPUTS_PATH} in {image.reference}"
    try:
        data = json.loads(text)
    except ValueError as error:
        raise CheckError(f"{source} is not valid JSON: {error}.", "Build the image again.") from None
    return files.parse(Inputs, data, source)
