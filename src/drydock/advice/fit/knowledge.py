"""`memory.toml`: how vLLM's releases use memory, and what a kind of model implies."""

from functools import cache

from packaging.version import Version
from pydantic import JsonValue

from drydock.project.target import ExactVersion
from drydock.schema import Document, Model
from drydock.util.files import load_data


class Release(Model):
    since: ExactVersion
    sampler_bytes: float
    """The sampler's peak, for each logit of each sequence."""
    outside_torch_gib: float
    outside_torch_parallel_gib: float
    graphs_gib: float = 0
    utilization: float = 0.9
    batches_in_flight: int = 1
    states_per_request: int = 1


class Since(Model):
    """The first release that does each of these."""

    declared_kv_cache: ExactVersion
    refuses_few_state_blocks: ExactVersion
    largest_batch: ExactVersion
    yarn_leaves_context: ExactVersion
    own_fp8_cache: ExactVersion


class ModelType(Model):
    defaults: dict[str, JsonValue] = {}
    architectures: list[str] = []
    """The classes that imply this type in a config that names none."""
    attentions_per_layer: int = 1
    float16: bool = True
    fp8_cache_on: list[str] = []
    """The architectures on which its `auto` cache is FP8."""
    kv_cache: bool = True
    latent: bool = False
    """vLLM caches the latent vector. In other models with a `kv_lora_rank`, it caches whole keys and values."""
    rope_extends_context: bool = True
    splits_towers: bool = True
    """False where vLLM runs transformers' own vision and audio towers, whole on every GPU."""


class MemoryRules(Document):
    release: list[Release]
    since: Since
    checked: frozenset[str]
    least_capability: dict[str, ExactVersion]
    model_type: dict[str, ModelType]

    def releases(self, version: str | None) -> list[Release]:
        """The entry that covers a version, or all of them when the version is unknown."""
        if version is None:
            return self.release
        return [entry for entry in self.release if Version(entry.since).release <= Version(version).release][-1:]

    def utilization(self, version: str | None) -> float:
        """The default of --gpu-memory-utilization."""
        return min(release.utilization for release in self.releases(version))


def is_since(first: str, version: str | None) -> bool:
    """An unknown version counts as a current one."""
    return version is None or Version(version).release >= Version(first).release


@cache
def knowledge() -> MemoryRules:
    return load_data(MemoryRules, "memory.toml")
