"""How the store compresses a layer."""

import random

import pytest
import zstandard


@pytest.mark.parametrize("every_core", [False, True])
def test_a_layer_holds_a_far_repeat_once_in_a_window_that_engines_read_quickly(ws, every_core):
    kernel = random.Random(0).randbytes(256 << 10)
    content = kernel + bytes(5 << 20) + kernel
    with ws.store.new_layer("zstd", every_core=every_core) as layer:
        layer.write(content)
    stored = ws.store.blobs.path(layer.blob.digest).read_bytes()
    assert len(stored) < 1.1 * len(kernel)
    assert zstandard.get_frame_parameters(stored).window_size <= 8 << 20
    assert b"".join(ws.store.read_layer(layer.blob.digest)) == content
