"""How the store compresses a layer."""

import random

import pytest
import zstandard

from drydock.oci import zstd


@pytest.mark.parametrize("effort", [zstd.QUICK, zstd.THOROUGH])
def test_a_layer_holds_a_far_repeat_once_in_a_window_that_engines_read_quickly(ws, effort):
    kernel = random.Random(0).randbytes(256 << 10)
    content = kernel + bytes(5 << 20) + kernel
    with ws.store.new_layer("zstd", effort) as layer:
        layer.write(content)
    stored = ws.store.blobs.path(layer.blob.digest).read_bytes()
    assert len(stored) < 1.1 * len(kernel)
    assert zstandard.get_frame_parameters(stored).window_size <= 8 << 20
    assert b"".join(ws.store.read_layer(layer.blob.digest)) == content


@pytest.mark.parametrize("effort", [zstd.QUICK, zstd.THOROUGH])
def test_a_layers_digest_is_the_same_on_any_number_of_cores(ws, monkeypatch, effort):
    draw, digests = random.Random(1), set()
    kernels = [draw.randbytes(40_000) for _ in range(50)]
    chunks = draw.choices(kernels, k=1000)
    for cores in (1, 2, 7):
        monkeypatch.setattr("drydock.oci.store.cores", lambda cores=cores: cores)
        with ws.store.new_layer("zstd", effort) as layer:
            for chunk in chunks:
                layer.write(chunk)
        digests.add(layer.blob.digest)
    assert sum(map(len, chunks)) > 2 * effort["job_size"]
    assert len(digests) == 1
