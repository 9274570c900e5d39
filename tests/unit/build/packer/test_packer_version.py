"""A cached layer is reused for as long as PACKER_VERSION stays, so the same version must give the same bytes."""

import gzip
import hashlib
import io
import random
import subprocess
import zlib

from drydock import oci
from drydock.build.packer import layer, plan
from drydock.build.runtime.in_image import bytecode
from drydock.images import leaks
from drydock.oci.store import Store
from tests.support.index import make_wheel

DIFF_IDS = dict.fromkeys((3, 4), "sha256:2e8ed0fdd485ac197860a081188136930a05f911551bdd8c0a1399e9d1f370b7")
"""Never change an entry. Raise PACKER_VERSION, and add one."""


class Compiler:
    """Stands in for the image's Python, whose bytecode belongs to the runtime stage and not to the packer."""

    def compile(self, sources, output):
        bytecode.write_frame(sources)
        sources.seek(0)
        return ((f"{path}c", source[::-1]) for path, source in bytecode.read_frames(sources))


def pack(ws, tmp_path, **contents):
    wheels = []
    for name, files in contents.items():
        path = make_wheel(tmp_path, name, "1", files, scripts={name: f"{name}:main"})
        sha256 = hashlib.sha256(path.read_bytes()).hexdigest()
        wheels.append(plan.Wheel(name, path.name, sha256, path.stat().st_size))
        ws.cache.files.adopt(path, sha256)
    job = layer.Job(plan.Group("both", tuple(wheels)), "3.12.11", "stage", ["/opt/python/share"], "gzip")
    return layer.pack(job, ws.cache, Compiler())


def test_a_layers_bytes_change_only_with_the_packers_version(ws, tmp_path):
    one = {"shared/__init__.py": "one", "one/lib.so": bytes(range(256)) * 9, f"one/{'long' * 40}/\xe9.py": "pass"}
    two = {"shared/__init__.py": "two", "two-1.data/scripts/run": "#!python\npass\n", "two-1.data/data/share/x": "x"}
    assert pack(ws, tmp_path, one=one, two=two).diff_id == DIFF_IDS[layer.PACKER_VERSION]


def test_the_packer_notes_a_secret_so_that_its_layer_need_not_be_read_again(ws, tmp_path, monkeypatch):
    blob = pack(ws, tmp_path, one={"one-1.data/data/etc/token": "hf_" + "planted" * 5})
    monkeypatch.delattr(Store, "open_layer")
    seen = leaks.in_store(ws, ws.store.put_image({}, [blob]))
    assert leaks.in_files(seen, []) == ["a Hugging Face token in /opt/python/etc/token"]


def test_a_gzip_layer_holds_a_wheels_own_deflate_streams(ws, tmp_path):
    draw = random.Random(1)
    files = {f"one/{size}.so": bytes(draw.choices(b"abcdefgh", k=size)) for size in (0, 100, 9000, 3 << 20)}
    files |= {"one/large.py": f"x = {draw.getrandbits(12000)}\n" * 2 + f"y = '{draw.randbytes(9000).hex()}'"}
    files |= {"one-1.data/scripts/run": "#!python\n" + files["one/large.py"]}
    blob = pack(ws, tmp_path, one=files)
    stored = ws.store.blobs.path(blob.digest).read_bytes()
    tar = subprocess.run(["gzip", "--decompress"], input=stored, capture_output=True, check=True).stdout
    assert oci.digest_of(tar) == blob.diff_id
    for name in ("one/9000.so", f"one/{3 << 20}.so"):
        assert zlib.compress(files[name], wbits=-zlib.MAX_WBITS) in stored, "it was compressed again"
    assert pack(ws, tmp_path, one=files).digest == blob.digest


def test_any_other_gzip_layer_is_what_gzip_itself_writes(ws):
    """Otherwise every model that was pushed as gzip would be sent and pulled again."""
    content, expected = random.Random(2).randbytes(5000) * 500, io.BytesIO()
    with gzip.GzipFile(filename="", fileobj=expected, mode="wb", compresslevel=4, mtime=0) as zipped:
        zipped.write(content)
    with ws.store.new_layer("gzip") as written:
        written.write(content)
    assert written.blob.digest == oci.digest_of(expected.getvalue())
