"""How the store compresses a layer."""

import random

import pytest
import zstandard

from drydock.oci import zstd


@pytest.mark.parametrize("effort", [zstd.QUICK, zstd.QUICK | {"threads": -1}, zstd.THOROUGH | {"threads": -1}])
def test_a_layer_holds_a_far_repeat_once_in_a_window_that_engines_read_quickly(ws, effort):
    kernel = random.Random(0).randbytes(256 << 10)
    content = kernel + bytes(5 << 20) + kernel
    with ws.store.new_layer("zstd", effort) as layer:
        layer.write(content)
    stored = ws.store.blobs.path(layer.blob.digest).read_bytes()
    assert len(stored) < 1.1 * len(kernel)
    assert zstandard.get_frame_parameters(stored).window_size <= 8 << 20
    assert b"".join(ws.store.read_layer(layer.blob.digest)) == content
