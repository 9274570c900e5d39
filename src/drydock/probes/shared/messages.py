"""What the host tells each probe, and what a probe finds out for the host. Both travel as JSON."""

from __future__ import annotations

import json
from collections.abc import Iterable, Sequence
from dataclasses import asdict, dataclass, replace
from typing import Any, ClassVar, TypedDict

from drydock.probes.shared.traffic import Passage, Request


@dataclass(frozen=True)
class ProbeSettings:
    probe: ClassVar[str]
    module: ClassVar[str]
    """The module in `drydock.probes` that takes these settings."""

    def to_json(self, only: Iterable[str] = ()) -> str:
        """A probe's stdin. `only` chooses among its checks."""
        return json.dumps({**asdict(self), "only": sorted(only)})


@dataclass(frozen=True)
class DiscoverSettings(ProbeSettings):
    probe, module = "discover", "static.discover"
    inputs: str
    """Where an image that drydock built keeps its record of inputs."""


@dataclass(frozen=True)
class LeaksSettings(ProbeSettings):
    probe, module = "leaks", "static.leaks"
    homes: Sequence[str]


@dataclass(frozen=True)
class CachesSettings(ProbeSettings):
    probe, module = "caches", "live.caches"
    live: str
    shipped: str
    folders: dict[str, list[str]]
    """Each kind of cache, and its folders under those two."""
    left_out: Sequence[str]


@dataclass(frozen=True)
class StaticSettings(ProbeSettings):
    probe, module = "static", "static.checks"
    family: str
    ours: bool
    """Whether drydock built the image."""
    architectures: Sequence[str] = ()
    deep_gemm: str | None = None
    """The target's pin, or None for an image with no target."""
    entrypoint: Sequence[str] = ()
    entrypoint_file: str = ""
    """Where an image that drydock built notes its entrypoint, for a server that is started past it."""
    flashinfer_modules: Sequence[str] = ()


@dataclass(frozen=True)
class RehearsalSettings(ProbeSettings):
    probe, module = "rehearsal", "static.rehearsal"
    family: str
    model: str
    flags: Sequence[str] = ()
    needs: Sequence[str] = ()
    left_off: Sequence[str] = ()
    """The flags that the recipe sets to false, and that vLLM is not given."""


@dataclass(frozen=True)
class AcceleratorsSettings(ProbeSettings):
    probe, module = "accelerators", "shared.accelerators"
    family: str


@dataclass(frozen=True)
class DevicesSettings(ProbeSettings):
    probe, module = "devices", "live.devices"
    family: str
    count: int
    deep_gemm: str | None = None


@dataclass(frozen=True)
class ServerSettings(ProbeSettings):
    """Where a server listens, as seen from the probe, and how long it may take."""

    host: str
    port: int
    model: str
    ready_seconds: int
    request_seconds: int


@dataclass(frozen=True)
class ReadySettings(ServerSettings):
    probe, module = "ready", "live.ready"


class RecipeCase(TypedDict, total=False):
    name: str
    prompt: str
    expect: list[str]
    api: str
    image: str | None
    audio: str | None
    max_tokens: int
    video: str
    media: str
    """The recipe's own file, as a data URL."""
    adapter: str
    path: str
    body: dict[str, Any]
    expect_json: dict[str, Any]


@dataclass(frozen=True)
class LiveSettings(ServerSettings):
    probe, module = "live", "live.cases"
    apis: Sequence[str]
    max_model_len: int | None
    modalities: Sequence[str] = ()
    cases: Sequence[RecipeCase] = ()
    features: Sequence[str] = ()
    """The cases that the server's flags call for."""
    adapters: Sequence[str] = ()


@dataclass(frozen=True)
class ApiSettings(ServerSettings):
    probe, module = "api", "live.api.checks"
    apis: Sequence[str]
    max_model_len: int | None
    seed: int
    requests: int
    """How many seeded ones there are. The others go by that."""
    at_once: int
    speculates: bool = False
    reasons: bool | None = False
    """Whether there is a reasoning parser, or None if that is not known."""
    raw_logprobs: bool = True
    """Whether the flags are known to promise the model's own log probabilities."""


@dataclass(frozen=True)
class OperationSettings(ServerSettings):
    probe, module = "operation", "live.operation.checks"
    apis: Sequence[str]
    max_model_len: int | None
    seed: int
    requests: int
    modalities: Sequence[str] = ()


@dataclass(frozen=True)
class ClientsSettings(ServerSettings):
    probe, module = "clients", "live.operation.clients"
    max_model_len: int


class Question(TypedDict):
    id: str
    question: str
    answers: list[str]


class Load(TypedDict):
    concurrency: int
    requests: int
    input_tokens: int
    output_tokens: int
    rounds: int


@dataclass(frozen=True)
class MeasureSettings(ServerSettings):
    probe, module = "measure", "live.measure"
    apis: Sequence[str]
    drift: bool = True
    adapters: Sequence[str] = ()
    """Those whose drift is measured besides the base model's."""
    questions: Sequence[Question] = ()
    answer_tokens: int = 64
    load: Load | None = None
    max_model_len: int | None = None
    echo_tokens: int = 1024
    noise: float | None = None
    """The server's own, if it has been measured already."""
    least_noise: float = 0


@dataclass(frozen=True)
class LoadSettings(ServerSettings):
    probe, module = "load", "live.load"
    apis: Sequence[str]
    max_model_len: int | None
    seed: int
    batch: int
    """The most requests that the server runs at once."""
    step_tokens: int
    """The most tokens that it computes in one step."""
    chunked: bool
    budget: int
    """The most tokens that may be spent on making one condition arise."""
    answer_tokens: int
    lone_requests: int
    readings: int
    """How many answers are read back for one condition."""
    inputs: int
    """How many pictures or clips are sent at once."""
    echo_tokens: int
    least_noise: float
    modalities: Sequence[str] = ()
    adapters: Sequence[str] = ()
    adapters_at_once: int = 1
    on_cpu: bool = False
    shared: bool = False
    """Others use the server, and move its counters too."""


class Excerpt(TypedDict, total=False):
    """Tokens, and what was expected at some of their positions."""

    tokens: list[int]
    tops: list[Any]
    """Each position with its pairs of a token and a log probability."""
    picture: str
    """A data URL. The tokens then begin with `question` about it."""
    question: str
    adapter: str
    """Its name, or its folder for the reference."""
    messages: list[dict[str, str]]
    text: str
    """With either of these, it is the tokens themselves that are compared."""
    unread: str
    """Why the reference could not read it."""


@dataclass(frozen=True)
class ReferenceSettings(ProbeSettings):
    probe, module = "reference", "live.reference"
    model: str
    passages: Sequence[Excerpt]
    float32: bool
    """The server computes in it, so no coarser format will do."""
    trust_remote_code: bool
    overrides: dict[str, Any]
    """Of the model's config."""
    processor: dict[str, Any]
    chat_template: str | None = None


@dataclass(frozen=True)
class ReplaySettings(ServerSettings):
    probe, module = "replay", "live.replay"
    apis: Sequence[str]
    requests: Sequence[Request] = ()
    concurrency: int = 1
    passages: Sequence[Passage] = ()
    echo_tokens: int = 1024
    load: Load | None = None
    """Where there are no `requests` to time, they are made up from this."""
    seed: int = 0


def settings_of(probe: str) -> type[ProbeSettings]:
    kinds = [*ProbeSettings.__subclasses__(), *ServerSettings.__subclasses__()]
    return {kind.probe: kind for kind in kinds if hasattr(kind, "probe")}[probe]


class LayerCache(TypedDict):
    """What one layer keeps, on a single device. Sizes are in values, since flags choose the cache's type."""

    per_token: int
    heads: int
    window: int
    """How many tokens it looks back, or 0 for all of them."""
    state_bytes: int
    """A recurrent layer's state for one sequence."""


class Installation(TypedDict):
    """The Python that has vLLM, and what it holds."""

    python: str
    versions: dict[str, str]
    requires: dict[str, list[str]]
    markers: dict[str, str]
    family: str
    ptx: dict[str, str] | None
    script: str | None
    inputs: str | None


class Reading(TypedDict):
    kind: str
    text: str
    tokens: str
    values: list[float]


class Round(TypedDict):
    first_token: list[float]
    per_token: list[float]
    throughput: float


class Timings(TypedDict):
    tool: str
    load: Load
    rounds: list[Round]


@dataclass(frozen=True)
class Findings:
    """What checks found out besides their verdicts. None means that no check looked."""

    installation: Installation | None = None
    other_python: str | None = None
    """One that has vLLM, if the probe's own has not."""
    secrets: list[str] | None = None
    modalities: list[str] | None = None
    accelerators: list[dict[str, Any]] | None = None
    """The fields of each `Accelerator`."""
    kv_cache: list[LayerCache] | None = None
    devices: list[str] | None = None
    apis: list[str] | None = None
    max_model_len: int | None = None
    server_lost: bool | None = None
    """The server seems to be dying, and may not yet have logged why."""
    ready_seconds: float | None = None
    first_token_seconds: float | None = None
    tokens_per_second: float | None = None
    drift: dict[str, Reading] | None = None
    accuracy: dict[str, bool] | None = None
    speed: Timings | None = None
    cache_files: dict[str, str] | None = None
    """Each file of the compile caches, with its kind."""
    cpu_info: str | None = None
    replayed: Any = None
    """What a step of the `replay` probe gives."""
    surface: dict[str, Any] | None = None
    """The labels of each metric under `metrics`, and the `routes`."""
    gaps: dict[str, Any] | None = None
    passages: list[Excerpt] | None = None
    """As the server read them, or the reference."""

    def known(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if value is not None}

    def __or__(self, later: Findings) -> Findings:
        return replace(self, **later.known())
