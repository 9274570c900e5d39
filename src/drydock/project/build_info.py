"""What an image says about itself, and what `manifests/` says about each build of it."""

from typing import Annotated, Literal

from pydantic import AwareDatetime, BeforeValidator

from drydock.project.evidence import SmokeResult
from drydock.project.lock_file import Lock
from drydock.project.target import Target
from drydock.schema import Digest, Name, Record, RecordDocument, Sha256, added

INPUTS_PATH = "/opt/drydock/inputs.json"
TARGET_LABEL = "dev.drydock.target"
LOCK_LABEL = "dev.drydock.lock"
BAKED_MODEL_ENV = "DRYDOCK_MODEL"
"""Set in an image with weights baked in. The entrypoint serves this model when it is given none."""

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


class BakedModel(Record):
    recipe: str
    repository: str
    revision: str | None


class Inventory(Record):
    """Versions as read from the built image."""

    python: str
    os: str
    os_packages: dict[str, str]
    toolchain: dict[str, str]
    packages: dict[str, str]
    deep_gemm: str | None = None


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
    lock_sha256: Sha256
    base: Base
    builder: Builder
    drydock_version: str
    runtime: RuntimeStage | None = None
    layers: list[Layer]
    inventory: Inventory
    built_wheels: list[BuiltWheel] = []
    partial_wheels: list[PartialWheel] = added([])
    deep_gemm_from: str | None = added(None)
    """The package whose wheel holds DeepGEMM."""
    baked_model: BakedModel | None = None
    project: ProjectState = ProjectState()
    ci_run: CiRun | None = None
    built_at: AwareDatetime
    smoke: list[SmokeResult] = []
    pushed: list[str] = []
