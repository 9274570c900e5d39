"""What an image says about itself, and what `manifests/` says about each build of it."""

from typing import Annotated, Literal

from pydantic import AwareDatetime, BeforeValidator

from drydock.oci.reference import tag_safe
from drydock.project.lock_file import Lock
from drydock.project.target import Target
from drydock.records.evidence import WEIGHTS, ModelUsed, SmokeResult
from drydock.records.measurements import RecordedLimits
from drydock.schema import Digest, Name, Record, RecordDocument, Sha256, added

INPUTS_PATH = "/opt/drydock/inputs.json"
SLIM_NOTE = "drydock-slim.json"
"""In the .dist-info folder of each package that a slim build changed."""
TARGET_LABEL = "dev.drydock.target"
LOCK_LABEL = "dev.drydock.lock"
BAKED_MODEL_ENV = "DRYDOCK_MODEL"
"""Set in an image with weights baked in. The entrypoint serves this model when it is given none."""

ANY_DEVICE = "*"

Builder = Literal["pack", "containerfile"]


class Inputs(RecordDocument):
    """The record at `INPUTS_PATH`. Nothing in it depends on who built the image, where or when."""

    target: Annotated[Target, BeforeValidator(Target.from_record)]
    lock: Lock


class Layer(Record):
    digest: Digest
    size: int
    diff_id: Digest
    contents: str = ""


class ProjectState(Record):
    commit: str | None = None
    clean: bool = False
    remote: str | None = None


class CiRun(Record):
    id: str
    attempt: int = 1
    url: str | None = None


class Base(Record):
    reference: str
    digest: Digest | None = None


class RuntimeStage(Record):
    """The layers under the wheels. Published beside the image, so that an empty cache can reuse them."""

    key: Sha256
    digest: Digest

    @property
    def tag(self) -> str:
        return runtime_tag(self.key)


def runtime_tag(key: str) -> str:
    return f"runtime-{key[:32]}"


class BuiltWheel(Record):
    name: str
    filename: str
    sha256: Sha256
    commit: str | None = None


class PartialWheel(Record):
    """A wheel of which the image holds only some paths."""

    name: str
    filename: str
    sha256: Sha256
    paths: list[str]


class SlimmedWheel(Record):
    """What a slim build took from a package. Its note in the image names the files that were left out."""

    name: str
    licence: str
    blanked: dict[str, dict[str, int]]
    """For each library that was edited, how many bytes of `kernels` and of `debug` information became zeros."""
    files_left_out: int
    bytes_left_out: int


class Slim(Record):
    architectures: list[str]
    """The GPUs whose kernels were kept."""
    wheels: list[SlimmedWheel]


class BakedModel(Record):
    recipe: str
    repository: str
    revision: str | None
    weights_sha256: Sha256 | None = added(None)
    """The hash of a folder's files."""
    source: str = added("")
    """The Hub id or the folder, for a model that has no recipe file."""
    content: Sha256 | None = added(None)
    """The hash of the files that vLLM loads."""

    @property
    def weights(self) -> str | None:
        return self.weights_sha256 or self.revision

    def was_served_as(self, model: ModelUsed) -> bool:
        if self.content and WEIGHTS in model.contents:
            return self.content == model.contents[WEIGHTS]
        return self.weights == model.weights

    @property
    def origin(self) -> str:
        """Where its weights come from, whatever their revision."""
        return self.source if self.source and not self.revision else self.repository.lower()


class WarmRun(Record):
    recipe: str
    recipe_sha256: Sha256
    hardware: str | None


class Warmed(Record):
    """Where the compile caches in an image's top layer came from."""

    parent: Digest
    """The image under that layer."""
    runs: list[WarmRun]


def channel_name(target: str, recipe: str | None) -> str:
    """A channel is one series of releases. Its name is in every tag, and is itself the tag of the latest release."""
    return f"{target}-{tag_safe(recipe)}" if recipe else target


class Inventory(Record):
    """Versions as read from the built image."""

    python: str
    os: str
    os_packages: dict[str, str]
    toolchain: dict[str, str]
    packages: dict[str, str]
    deep_gemm: str | None = None
    os_package_type: str = added("deb")
    """`deb` or `rpm`."""
    licences: dict[str, dict[str, list[str]]] = added({})
    """What the packages declare, under `packages`, `toolchain` and `os_packages`."""


class BuildInfo(RecordDocument):
    target: Name
    digest: Digest
    image: str
    """The name of the engine's copy."""
    platform: str
    vllm_version: str
    vllm_commit: str | None = None
    """Set when vLLM was built from git."""
    pins: dict[str, str]
    """The target's pins, at the versions found in the image."""
    recipes: dict[str, Sha256] = {}
    """The recipes that a release needs `served` evidence for, each with its fingerprint."""
    recipe_identities: dict[str, dict[str, Sha256]] = added({})
    """The hash of what each of them serves and asks, by device. `*` is any other device."""
    recipe_templates: dict[str, Sha256] = added({})
    """The hash of the chat template's text, for each that has its own."""
    recipe_limits: dict[str, RecordedLimits] = added({})
    """Their limits, for a `promote` that has no project."""
    recipes_with_requests: list[str] = added([])
    """Those that name a file of requests, which only a side-by-side run can compare."""
    requires_served_on: list[str] = added([])
    """The devices on which each recipe must have served."""
    requires_no_failure_on: list[str] = added([])
    """The target's own hardware, where a failure blocks whatever passed elsewhere."""
    shared_tag: Name | None = added(None)
    target_sha256: Sha256 | None = added(None)
    lock_sha256: Sha256 | None
    base: Base | None
    builder: Builder | Literal["foreign"]
    """`foreign` is an image that drydock did not build. Its lock and base are unknown."""
    source: str = added("")
    """The name under which a foreign image was taken in."""
    drydock_version: str
    runtime: RuntimeStage | None = None
    os_fixes: RuntimeStage | None = added(None)
    """The runtime stage with the layer that upgrades single OS packages."""
    layers: list[Layer]
    inventory: Inventory
    built_wheels: list[BuiltWheel] = []
    partial_wheels: list[PartialWheel] = added([])
    slim: Slim | None = added(None)
    deep_gemm_from: str | None = added(None)
    """The package whose wheel holds DeepGEMM."""
    baked_model: BakedModel | None = None
    warmed: Warmed | None = added(None)
    project: ProjectState = ProjectState()
    ci_run: CiRun | None = None
    built_at: AwareDatetime
    smoke: list[SmokeResult] = []
    pushed: list[str] = []

    @property
    def stages(self) -> list[RuntimeStage]:
        return [stage for stage in (self.runtime, self.os_fixes) if stage]

    @property
    def foreign(self) -> bool:
        return self.builder == "foreign"

    @property
    def owner(self) -> str:
        """What its channel is a series of."""
        baked = self.baked_model
        return f"the target {self.target}" + (f" with {baked.source or baked.recipe} baked in" if baked else "")

    def has_same_owner(self, other: "BuildInfo") -> bool:
        """A recipe file may move on to another model. A bare Hub id or folder stands only for itself."""
        ours, theirs = self.baked_model, other.baked_model
        if ours and theirs and (ours.source or theirs.source) and ours.origin != theirs.origin:
            return False
        return self.target == other.target
