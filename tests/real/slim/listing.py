"""Runs in an image: what cuobjdump finds in each file that is named on stdin."""

import hashlib
import json
import re
import subprocess
import sys
import tempfile
from pathlib import Path


def cuobjdump(*words, cwd=None):
    done = subprocess.run(["cuobjdump", "-all", *words], cwd=cwd, capture_output=True, text=True)
    assert not done.returncode or "does not contain device code" in done.stderr, (words, done.stderr)
    return done.stdout


def extracted(path, flag, name):
    """The hash of each, in order. Their file names count the other entries too, so those differ."""
    with tempfile.TemporaryDirectory() as folder:
        files = re.findall(r"^Extracting .*?: (\S+)", cuobjdump(flag, name, path, cwd=folder), re.MULTILINE)
        return [hashlib.sha256(Path(folder, file).read_bytes()).hexdigest() for file in files]


def listing(path):
    entries = re.findall(r"\.(sm_\w+\.(?:cubin|ptx))$", cuobjdump("-lelf", "-lptx", path), re.MULTILINE)
    wanted = [entry for entry in sys.argv[1:] if entry in entries]
    hashes = {entry: extracted(path, "-xptx" if entry.endswith("ptx") else "-xelf", entry) for entry in wanted}
    return {"entries": sorted(set(entries)), "hashes": hashes}


print(json.dumps({path: listing(path) for path in sys.stdin.read().split()}))
