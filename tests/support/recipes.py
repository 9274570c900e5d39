"""The tiny project with recipes for the fake server."""

import json
import subprocess
from contextlib import contextmanager

from tests.support.serving import model_files
from tests.support.tiny import TARGET


@contextmanager
def with_recipes(tiny, hub, **faults):
    """`tiny` requires the recipe `good`. Each further one has its fault. The images that a test adds are removed."""
    for name, fault in {"good": None, **faults}.items():
        hub.publish(f"acme/{name}", model_files(fault))
        tiny.write(f"models/{name}.toml", f'format = 1\nrepository = "acme/{name}"\n')
    tiny.write("images/tiny/target.toml", 'recipes = ["good"]\n' + TARGET)
    shared = set(tiny.folder.glob("manifests/tiny-*.json"))
    yield tiny
    for path in set(tiny.folder.glob("manifests/tiny-*.json")) - shared:
        subprocess.run(["podman", "rmi", json.loads(path.read_text())["image"]], capture_output=True)
