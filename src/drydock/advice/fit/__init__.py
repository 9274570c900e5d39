"""Predicts whether a model fits a GPU, from its config and tensor headers alone."""

from dataclasses import dataclass
from typing import Any

from drydock.advice.fit.advice import suggestions
from drydock.advice.fit.estimate import GIB, Checkpoint, Estimate, estimate
from drydock.advice.fit.flags import Flags
from drydock.advice.fit.problems import Problem, find_problems, unknowns
from drydock.hardware.accelerators import Accelerator
from drydock.hardware.devices import Device, device_reporting
from drydock.schema import Family

_NEED_WEIGHTS = ("weights_gib", "kv_cache_gib", "max_model_len", "concurrent_requests")


@dataclass(frozen=True)
class Fit:
    estimate: Estimate
    problems: list[Problem]
    suggestions: list[str]
    unknowns: list[str]

    @property
    def fits(self) -> bool:
        return all(problem.severity == "hazard" for problem in self.problems)

    @property
    def _fails_only_its_bound(self) -> bool:
        stopping = {problem.id for problem in self.problems if problem.severity != "hazard"}
        return stopping == {"memory"} and self.estimate.available > 0 and bool(self.estimate.not_understood)

    def figures(self) -> dict[str, Any]:
        """Each size is for one GPU."""
        found = self.estimate
        request = found.cache.needs(found.length)
        figures = {
            "fits": None if self._fails_only_its_bound else self.fits,
            "not_understood": found.not_understood,
            "weights_gib": _gib(found.weights),
            "kv_cache_gib": _gib(max(found.available, 0)),
            "kv_bytes_per_token": found.cache.token_bytes(),
            "max_model_len": found.longest,
            "problems": [problem.text for problem in self.problems],
            "suggestions": self.suggestions,
            "unknowns": self.unknowns,
            "gpu": found.device.name,
            "gpus": found.flags.devices,
            "nodes": found.nodes,
            "dtype": found.dtype,
            "kv_cache_dtype": found.kv_cache_dtype,
            "gpu_memory_utilization": found.utilization,
            "budget_gib": _gib(found.budget),
            "activations_gib": _gib(found.activations),
            "outside_torch_gib": _gib(found.outside_torch),
            "kv_bytes_per_token_past_window": found.cache.token_bytes(past_window=True),
            "context": found.length,
            "kv_gib_per_request": _gib(request),
            "concurrent_requests": round(max(found.available, 0) / request, 1) if request else None,
        }
        if found.checkpoint.tensors:
            return figures
        # What fails without any weights fails with them too.
        return figures | dict.fromkeys(_NEED_WEIGHTS) | {"fits": None if self.fits else figures["fits"]}

    def summary(self) -> str:
        found = self.estimate
        return (
            f"{_gib(found.weights)} GiB of weights and {_gib(found.available)} GiB of KV cache on each "
            f"{found.device.name}, for {'at least' if found.not_understood else 'up to'} {found.longest:,} tokens."
        )


def predict(checkpoint: Checkpoint, flags: Flags, device: Device, version: str | None = None) -> Fit:
    found = estimate(checkpoint, flags, device, version)
    advice = suggestions(found, lambda changed: estimate(checkpoint, changed, device, version))
    return Fit(found, find_problems(found), advice, list(unknowns(found, version)))


def device_of(accelerator: Accelerator, family: Family) -> Device | None:
    """A device of this host: by name where its memory agrees, else as its driver describes it."""
    named, reported = device_reporting(accelerator.product), accelerator.memory_mib / 1024
    # The driver's total includes up to about a GiB that it keeps for itself.
    if named and (not reported or abs(named.memory_gib - reported) < 1.5):
        return named
    if not reported:
        return None
    name = named.name if named else "gpu"
    return Device(name=name, family=family, architecture=accelerator.architecture, memory_gib=reported, product="")


def _gib(size: float) -> float:
    return round(size / GIB, 2)
