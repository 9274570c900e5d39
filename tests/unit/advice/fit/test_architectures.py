"""The host's arithmetic beside vLLM's own answers, which each `test_fit.py` in `tests/real` keeps current."""

from collections import Counter
from types import SimpleNamespace

import pytest

from drydock.advice.fit.config import Config
from drydock.advice.fit.estimate import Checkpoint, estimate
from drydock.advice.fit.flags import Flags
from drydock.advice.fit.knowledge import knowledge
from drydock.advice.fit.kv_cache import CacheLayer
from drydock.hardware.devices import device_named
from drydock.probes.static import build
from tests.support.vllms_caches import recorded, require_agreement

ANSWERS = recorded("0.16.0")


@pytest.mark.parametrize("answer", ANSWERS, ids=lambda answer: answer["name"])
def test_each_layers_cache_and_the_context_are_vllms(answer):
    found = estimate(Checkpoint(answer["config"], []), Flags(dtype="bfloat16"), device_named("h100"), "0.16.0")
    expected = Counter()
    for count, per_token, _, window, state_bytes in answer["layers"]:
        expected[CacheLayer(2 * per_token, window, state_bytes=state_bytes)] += count
    assert (found.cache.layers, found.length) == (expected, answer["max_model_len"])
    assert not found.not_understood


@pytest.mark.parametrize("answer", recorded("0.36.0"), ids=lambda answer: answer["name"])
def test_one_request_needs_what_a_later_vllm_asks_for(answer):
    require_agreement(answer, "0.36.0")


@pytest.mark.parametrize(("version", "longest"), [("0.29.0", 131072), ("0.30.0", 32768)])
def test_yarn_stretches_the_context_only_in_earlier_releases(version, longest):
    rope = {"rope_type": "yarn", "factor": 4, "original_max_position_embeddings": 32768}
    assert Config({"max_position_embeddings": 32768, "rope_scaling": rope}, version=version).longest == longest


def test_a_rehearsal_hears_every_kind_of_layer_of_a_later_vllm():
    """There, only the recurrent layers still answer to the old name."""
    dtype = SimpleNamespace(itemsize=2)
    attention = SimpleNamespace(page_size_bytes=4096, block_size=16, dtype=dtype, num_kv_heads=2)
    state = SimpleNamespace(shapes=[(3, 5)], dtypes=[dtype])

    def layer(spec, **policy):
        asked = SimpleNamespace(spec=spec, manager_config=SimpleNamespace(params=SimpleNamespace(**policy)))
        return SimpleNamespace(get_kv_cache_config=lambda _: asked)

    layers = {"a": layer(attention, sliding_window=128), "b": layer(state)}
    layers["b"].get_kv_cache_spec = lambda _: state
    found = build._cache(SimpleNamespace(compilation_config=SimpleNamespace(static_forward_context=layers)))
    assert [tuple(each.values()) for each in found] == [(128, 2, 128, 0), (0, 0, 0, 30)]


def test_only_those_model_types_count_as_checked():
    assert knowledge().checked == {Config(answer["config"]).model_types[-1] for answer in ANSWERS}
