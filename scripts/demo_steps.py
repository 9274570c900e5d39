"""The steps of scripts/demo."""

import json
import tempfile
from pathlib import Path

from drydock import build_records
from drydock.util.progress import Reporter
from drydock.workspace import Workspace
from scripts import host, services

TARGET = "cuda-a100"


def step(*words):
    print("\n$ drydock", *words, flush=True)
    host.drydock(*words)


def main():
    ws = Workspace.here(Reporter())
    with ws.cache.scratch() as folder, tempfile.TemporaryDirectory() as settings:
        host.prepare(Path(settings))
        step("build", "--target", TARGET)
        step("weights", "--model", "smollm2")
        step("smoke", "--image", TARGET, "--model", "smollm2")
        with services.registry(folder) as registry:
            step("push", "--image", TARGET, "--repo", f"{registry}/vllm")
    build = build_records.latest(ws, TARGET)
    shown = build.model_dump(mode="json", exclude={"layers", "inventory", "smoke", "runtime"}, exclude_defaults=True)
    shown["smoke"] = build.smoke[-1].model_dump(mode="json", include={"level", "model", "finished_at"})
    print(f"\nFrom {build_records.path_of(ws, build).relative_to(ws.project.root)}:\n{json.dumps(shown, indent=2)}")


if __name__ == "__main__":
    main()
