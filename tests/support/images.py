"""Looks inside built images, and adds packages to the tiny target."""

import hashlib
import json
import subprocess
import tarfile
from pathlib import Path

from drydock.oci.store import Store
from drydock.util.cache import Cache
from tests.support.index import make_wheel
from tests.support.tiny import TARGET

SITE = "opt/python/lib/python3.12/site-packages"


def store_of(drydock):
    return Store(Cache(Path(drydock.env["DRYDOCK_CACHE"])))


def build_info(built):
    return json.loads(Path(built["manifest"]).read_text())


def files_above_runtime(drydock, built):
    """Every path that the wheels stage leaves, with its kind, mode, owner and content."""
    store = store_of(drydock)
    below = len(store.image(build_info(built)["runtime"]["digest"]).layers)
    found = {}
    for layer in store.image(built["digest"]).layers[below:]:
        with store.open_layer(layer.digest) as stream, tarfile.open(fileobj=stream, mode="r|") as tar:
            for entry in tar:
                content = tar.extractfile(entry).read() if entry.isfile() else entry.linkname.encode()
                # marshal's bytes vary with what a process did before. The header ties a .pyc to its source.
                content = content[:16] if entry.name.endswith(".pyc") else content
                found[entry.name] = (
                    entry.type,
                    entry.mode & 0o7777,
                    entry.uid,
                    entry.gid,
                    hashlib.sha256(content).hexdigest(),
                )
    return found


def in_image(image, script, *options, engine="podman", env=None):
    command = [engine, "run", "--rm", "--network=none", "--entrypoint=sh", *options, image, "-ec", script]
    done = subprocess.run(command, capture_output=True, text=True, env=env)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def add_awkward_wheels(drydock, index, folder):
    """Wheels with scripts, data, headers, odd names, shared paths and a folder that must be writable."""
    data = "awkward-1.0.data"
    awkward = {
        "awkward/__init__.py": "def main():\n    print('script ran')\n",
        "awkward/old.py": "print 'Python 2'\n",
        "awkward/tests/test_main.py": "",
        "awkward/tests/_helper.py": "",
        "awkward/tool": "#!/bin/sh\n",
        f"awkward/{'long' * 40}/naïve name.txt": "text",
        f"{data}/scripts/plain": "#!python\nprint('plain ran')\n",
        f"{data}/data/share/awkward/notes.txt": "data",
        f"{data}/headers/awkward.h": "",
        "shared_name.py": "OWNER = 'awkward'\n",
        "flashinfer_cubin/cubins/deep/kernel.cubin": "",
    }
    index.add(make_wheel(folder, "awkward", "1.0", awkward, scripts={"awkward": "awkward:main"}))
    # Both of these are in the layer of fast-moving packages, which is above awkward's.
    index.add(make_wheel(folder, "openai", "1.0", {"shared_name.py": "OWNER = 'openai'\n"}))
    index.add(make_wheel(folder, "tokenizers", "1.0", {"shared_name.py": "OWNER = 'tokenizers'\n"}))
    parts = dict.fromkeys(["wanted/__init__.py", "wanted_not/__init__.py", "deep/one.txt", "deep/other.txt"], "")
    index.add(make_wheel(folder, "partial", "1.0", parts, scripts={"partial": "wanted_not:main"}))
    pins = 'awkward = "1.0"\nopenai = "1.0"\ntokenizers = "1.0"\n'
    pins += 'partial = { version = "1.0", only = ["wanted/", "deep/one.txt"] }\n'
    drydock.write("images/tiny/target.toml", TARGET + pins)
    drydock("lock", "--target", "tiny")
