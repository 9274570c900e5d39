"""Reads what is installed in an image from its layers, so it needs no engine and trusts no lock."""

import re
from collections import defaultdict

from drydock import oci
from drydock.images import layer_notes
from drydock.images.facts import DOC, SITE, Fact
from drydock.oci.store import Store
from drydock.records.build_info import Inventory, SlimmedWheel

Facts = dict[str, Fact]


def slimmed(store: Store, image: oci.Image) -> list[SlimmedWheel]:
    notes = (text for fact in _merged(store, image).values() for text in fact.get("slimmed", {}).values())
    return sorted(map(SlimmedWheel.model_validate_json, notes), key=lambda wheel: wheel.name)


def _merged(store: Store, image: oci.Image) -> Facts:
    merged: Facts = {}
    for notes in layer_notes.of_layers(store, image.layers):
        for gone in notes.deleted:
            merged = {path: fact for path, fact in merged.items() if not f"{path}/".startswith(f"{gone}/")}
        merged |= notes.facts
    return merged


def read(store: Store, image: oci.Image) -> Inventory:
    merged = _merged(store, image)
    found: dict[str, dict[str, str]] = defaultdict(dict)
    prefix, python = _vllms_python(merged)
    for path, fact in merged.items():
        if not (site := re.match(SITE, path)) or site["prefix"] == prefix:
            for kind, versions in fact.items():
                found[kind] |= versions
    found["rpms"].pop("gpg-pubkey", None)  # rpm lists the signing keys that it knows as packages too.
    of_os = found["rpms licences"] if found["rpms"] else {n: _copyright(merged, n) for n in found["os_packages"]}
    declared = {kind: found[f"{kind} licences"] for kind in ("packages", "toolchain")} | {"os_packages": of_os}
    from_conda = found["toolchain"].get("python", "")
    return Inventory(
        python=from_conda if from_conda.startswith(python) and from_conda else python or "unknown",
        os=found["os"].get("", "unknown"),
        deep_gemm=found["packages"].get("deep-gemm") or found["deep_gemm"].get(""),
        os_packages=dict(sorted((found["rpms"] or found["os_packages"]).items())),
        os_package_type="rpm" if found["rpms"] else "deb",
        toolchain=dict(sorted(found["toolchain"].items())),
        packages=dict(sorted(found["packages"].items())),
        licences={
            kind: {name: text.splitlines() for name, text in sorted(texts.items()) if text}
            for kind, texts in declared.items()
        },
    )


def _copyright(facts: Facts, name: str) -> str:
    """Debian's packages of one source often link their folders to one of them, in one step or two."""
    for _ in range(2):
        name = (facts.get(f"{DOC}/{name}") or {}).get("link", {}).get("", name)
    return (facts.get(f"{DOC}/{name}/copyright") or {}).get("copyright", {}).get("", "")


def _vllms_python(facts: Facts) -> tuple[str, str]:
    """The prefix and version of the Python that got vLLM last. An image may have several, each with its packages."""
    for path, fact in reversed(facts.items()):
        names = fact.get("packages", {})
        if any(re.fullmatch("vllm(-(tpu|cpu))?", name) for name in names) and (site := re.match(SITE, path)):
            return site["prefix"], site["python"]
    return "/opt/python", ""
