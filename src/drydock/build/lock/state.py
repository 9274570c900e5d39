"""Whether a lock still answers to its target. Needs no network."""

from collections import defaultdict

from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name

from drydock.build import sources
from drydock.project.lock_file import Lock
from drydock.project.target import Target
from drydock.project.workspace import Workspace
from drydock.schema import fingerprint

_FINGERPRINTED = ("indexes.", "sources.")


def lock_state(ws: Workspace, target: Target) -> list[str] | None:
    """Why the lock is stale: nothing if it is current, and None if there is no lock."""
    lock = ws.project.lock(target.name)
    return None if lock is None else stale_reasons(ws, target, lock)


def stale_reasons(ws: Workspace, target: Target, lock: Lock) -> list[str]:
    now = inputs(target) | source_inputs(ws, target)
    changed = [key for key in sorted(now | lock.inputs) if now.get(key) != lock.inputs.get(key)]
    return [_reason(key, lock.inputs.get(key), now.get(key)) for key in changed] or _broken_pins(target, lock)


def inputs(target: Target) -> dict[str, str]:
    """Each key of the target that a lock depends on, in one spelling and one order."""
    found = {
        "accelerator": target.accelerator,
        "as_of": str(target.as_of),
        "base": target.base,
        "glibc": target.glibc,
        "platform": target.platform,
        "python": target.python,
    }
    if target.cuda:
        found["cuda.version"] = target.cuda.version
        found["pins.deep_gemm"] = target.deep_gemm
        if target.cuda.forward_compatibility:
            found["cuda.forward_compatibility"] = "true"
    if target.conda_specs:
        found["conda"] = ", ".join(target.conda_specs.values())
    for name, pin in target.pins.items():
        found[f"pins.{name}"] = pin.version + (f" with {', '.join(sorted(set(pin.extras)))}" if pin.extras else "")
    for name, override in target.overrides.items():
        found[f"overrides.{name}"] = override.version or "left out"
    for name, index in target.indexes.items():
        found[f"indexes.{name}"] = fingerprint([index.url.rstrip("/"), sorted(set(index.packages))])
    packages = defaultdict(set)
    for requirement in map(Requirement, target.packages):
        requirement.extras = {canonicalize_name(extra) for extra in requirement.extras}
        packages[f"packages.{requirement.name}"].add(str(requirement))
    return found | {key: " and ".join(sorted(texts)) for key, texts in packages.items()}


def source_inputs(ws: Workspace, target: Target) -> dict[str, str]:
    if not target.sources:
        return {}
    return sources.source_inputs(ws, target)


def _reason(key: str, old: str | None, new: str | None) -> str:
    if old is None or new is None:
        return f"{key} was {'added' if old is None else 'removed'}"
    return f"{key} changed" if key.startswith(_FINGERPRINTED) else f"{key} changed from {old} to {new}"


def _broken_pins(target: Target, lock: Lock) -> list[str]:
    """A lock that was edited, or badly merged, may have the right inputs and the wrong files."""
    locked = lock.versions()
    reasons = [
        f"{name} is pinned to {pin.version}, and the lock holds {locked.get(name, 'none')}"
        for name, pin in target.pins.items()
        if name not in target.sources and not (name in locked and locked[name] in SpecifierSet(f"=={pin.version}"))
    ]
    for wheel in lock.wheels:
        if not wheel.matches_filename:
            reasons.append(f"the lock gives {wheel.name} {wheel.version} the file {wheel.filename}")
    return reasons


def visible_pins(target: Target, lock: Lock | None) -> dict[str, str]:
    """The target's pins, with what each source turned out to be, or failing a lock, what it is asked to be."""
    locked = lock.versions() if lock else {}
    sources = {name: locked.get(name) or it.sdist or it.ref or it.kind for name, it in target.sources.items()}
    pins = target.visible_pins() | sources
    return {target.vllm_package: pins[target.vllm_package]} | pins
