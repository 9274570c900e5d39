from math import prod

import pytest
from hypothesis import given
from hypothesis import strategies as st

from drydock.advice.fit import predict
from drydock.advice.fit.config import Config
from drydock.advice.fit.estimate import Checkpoint
from drydock.advice.fit.flags import Flags
from drydock.advice.fit.kv_cache import layer_kinds
from drydock.errors import InputError
from drydock.hardware.devices import device_named, device_reporting
from drydock.weights.safetensors import Tensor
from tests.support import checkpoints as made
from tests.support.checkpoints import GEMMA4_31B, GPT_OSS_20B, LLAMA_8B, LLAMA_70B, QWEN3_32B


def fit(config, gpu="h100-80gb", vllm=None, table=None, env=None, **flags):
    tensors = [
        Tensor(name, dtype, tuple(shape), prod(shape) * made.BYTES[dtype])
        for name, (dtype, shape) in (made.tensors(config) if table is None else table).items()
    ]
    flags = Flags.of({name.replace("_", "-"): value for name, value in flags.items()}, env or {})
    return predict(Checkpoint(config, tensors), flags, device_named(gpu), vllm)


def figures(*arguments, **flags):
    return fit(*arguments, **flags).figures()


def problems(result):
    return {problem.id: problem.severity for problem in result.problems}


@pytest.mark.parametrize(("config", "published"), made.PARAMETERS)
def test_rebuilt_checkpoints_have_the_published_size(config, published):
    assert sum(prod(shape) for _, shape in made.tensors(config).values()) == pytest.approx(published, rel=0.005)


# Measured by llm-d-planner on an H100: docs/empirical-vllm-memory-results.md.
@pytest.mark.parametrize(
    ("config", "tp", "weights", "kv_cache"),
    [
        (LLAMA_8B, 1, 14.99, 51.38),
        (QWEN3_32B, 1, 61.03, 4.45),
        (made.LLAMA_70B_FP8, 2, 33.88, 32.0),
        (GPT_OSS_20B, 1, 13.47, 50.28),
    ],
)
def test_agrees_with_measurements(config, tp, weights, kv_cache):
    found = figures(config, tensor_parallel_size=tp, max_model_len=16000, gpu_memory_utilization=0.9)
    assert found["fits"]
    assert found["weights_gib"] == pytest.approx(weights, rel=0.02)
    assert found["kv_cache_gib"] == pytest.approx(kv_cache, abs=1.5)


# From the same project's accuracy/accuracy_report.md. Where it gives no KV cache, that is the budget less the rest.
@pytest.mark.parametrize(
    ("config", "vllm", "flags", "weights", "kv_cache"),
    [
        (made.QWEN3_14B, "0.16.0", {}, 27.52, 41.94),
        (made.QWEN3_14B, "0.18.0", {}, 27.52, 45.23),
        (made.QWEN25_7B, "0.19.0", {}, 14.25, 58.53),
        (made.GEMMA3_27B, "0.19.0", {}, 51.45, 19.53),
        (LLAMA_8B, "0.19.0", {}, 14.99, 58.11),
        (LLAMA_8B, "0.19.0", {"dtype": "float32"}, 29.98, 42.8),
        (LLAMA_8B, "0.19.0", {"quantization": "fp8"}, 8.49, 64.61),
        (LLAMA_8B, "0.19.0", {"tensor_parallel_size": 4}, 3.77, 75.23 - 3.77 - 1.89 - 2.13),
        (LLAMA_8B, "0.19.0", {"pipeline_parallel_size": 4}, 4.26, 75.23 - 4.26 - 1.05 - 0.07),
    ],
)
def test_agrees_with_later_releases(config, vllm, flags, weights, kv_cache):
    found = figures(config, vllm=vllm, max_model_len=8192, gpu_memory_utilization=0.95, **flags)
    assert found["weights_gib"] == pytest.approx(weights, rel=0.02)
    assert found["kv_cache_gib"] == pytest.approx(kv_cache, abs=1.5)


def test_sliding_layers_are_padded_as_vllm_logged_for_gemma_3():
    found = figures(made.GEMMA3_27B, vllm="0.19.0", max_model_len=8192)
    assert 19.53 / found["kv_gib_per_request"] == pytest.approx(4.46, abs=0.01)


def test_gemma_4_needs_two_a100s_and_its_windows_stretch_the_context():
    flags = {"gpu": "a100-80gb", "vllm": "0.19.1", "max_model_len": 4096, "gpu_memory_utilization": 0.85}
    found = figures(GEMMA4_31B, tensor_parallel_size=2, **flags)
    assert found["fits"]
    assert found["weights_gib"] == pytest.approx(30, rel=0.02)
    assert found["kv_bytes_per_token_past_window"] == 10 * 2 * 512 * 2 * 2
    assert found["kv_bytes_per_token"] == 10 * 2 * 512 * 2 * 2 + 50 * 8 * 256 * 2 * 2
    assert found["max_model_len"] == 262144
    assert (
        figures(GEMMA4_31B, tensor_parallel_size=2, disable_hybrid_kv_cache_manager=True, **flags)["max_model_len"]
        < 90000
    )
    assert not figures(GEMMA4_31B, **flags | {"gpu": "a100-40gb"})["fits"]
    text_only = figures(GEMMA4_31B, tensor_parallel_size=2, limit_mm_per_prompt='{"image": 0}', **flags)
    assert found["weights_gib"] - text_only["weights_gib"] == pytest.approx(1, abs=0.1)


@pytest.mark.parametrize(
    ("config", "flags", "expected"),
    [
        (LLAMA_8B, {}, 32 * 8 * 128 * 2 * 2),
        (LLAMA_8B, {"kv_cache_dtype": "fp8"}, 32 * 8 * 128 * 2),
        (LLAMA_8B, {"tensor_parallel_size": 16}, 32 * 1 * 128 * 2 * 2),
        (LLAMA_8B | {"num_kv_shared_layers": 8}, {}, 24 * 8 * 128 * 2 * 2),
        (LLAMA_8B | {"full_attention_interval": 4}, {}, 8 * 8 * 128 * 2 * 2),
        (LLAMA_8B | {"model_type": "bert"}, {}, 0),
        (made.DEEPSEEK_V2_LITE, {}, 27 * 576 * 2),
        (made.DEEPSEEK_V2_LITE, {"tensor_parallel_size": 4}, 27 * 576 * 2),
        (GPT_OSS_20B, {"gpu": "tpu-v6e"}, 24 * 8 * 128 * 2 * 2),
    ],
)
def test_bytes_a_token(config, flags, expected):
    assert figures(config, **flags)["kv_bytes_per_token"] == expected


@pytest.mark.parametrize(
    ("keys", "kinds"),
    [
        ({"sliding_window": 8}, "wwww"),
        ({"sliding_window": 8, "model_type": "qwen2"}, "ffff"),
        ({"sliding_window": 8, "model_type": "gemma2"}, "wfwf"),
        ({"layer_types": ["linear_attention", "full_attention"] * 2}, "sfsf"),
        ({"hybrid_override_pattern": "M-*E"}, "snfn"),
        ({"attn_layer_period": 2, "attn_layer_offset": 0}, "fsfs"),
        ({"attn_layer_indices": [3]}, "sssf"),
        ({"linear_attn_config": {"full_attn_layers": [1]}}, "fsss"),
        ({"state_size": 16}, "ssss"),
    ],
)
def test_each_spelling_of_a_layer_pattern(keys, kinds):
    assert "".join(kind[0] for kind in layer_kinds(Config({"num_hidden_layers": 4} | keys))) == kinds


def test_sizes_given_for_each_layer_equal_the_older_global_keys():
    text = {key: value for key, value in GEMMA4_31B["text_config"].items() if "global" not in key}
    full = {f"{index:02d}": {"head_dim": 512, "num_key_value_heads": 4} for index in range(5, 60, 6)}
    newer = GEMMA4_31B | {"text_config": text | {"per_layer_config": full}}
    assert figures(newer, table=made.tensors(GEMMA4_31B)) == figures(GEMMA4_31B)


def test_an_unfamiliar_kind_of_layer_is_named_and_makes_nothing_certain():
    result = fit(LLAMA_8B | {"layer_types": ["folded_attention"] * 32}, gpu="l4")
    assert problems(result) == {"memory": "likely"}
    assert any("folded_attention" in line for line in result.unknowns)


def test_a_nested_config_gets_the_defaults_that_it_leaves_out():
    text = {"model_type": "gemma3_text", "hidden_size": 2560, "num_hidden_layers": 34, "sliding_window": 1024}
    rope = {"rope_scaling": {"rope_type": "linear", "factor": 8.0}}
    result = fit({"model_type": "gemma3", "text_config": text | rope}, table={})
    assert result.figures()["kv_bytes_per_token"] == 34 * 4 * 256 * 2 * 2
    assert result.estimate.longest == 131072
    # 29 sliding layers are managed in groups of the 5 full ones, which makes 30.
    assert result.estimate.cache.needs(16) == (5 * 16 + 30 * 32) * 4 * 256 * 2 * 2


def test_weights_that_are_never_loaded_do_not_count():
    tied = LLAMA_8B | {"tie_word_embeddings": True}
    spare = {
        name: ("BF16", [128256, 4096]) for name in ("lm_head.weight", "mtp.fc.weight", "model.layers.32.eh.weight")
    }
    assert figures(tied, table=made.tensors(tied) | spare)["weights_gib"] == figures(tied)["weights_gib"] == 14.01


def test_packed_and_expert_weights():
    assert figures(LLAMA_8B | {"quantization_config": {"quant_method": "awq"}})["weights_gib"] == pytest.approx(
        5.34, abs=0.01
    )
    whole, halved = (figures(made.DEEPSEEK_V2_LITE, tensor_parallel_size=tp)["weights_gib"] for tp in (1, 2))
    assert whole / 2 < halved < whole / 2 + 0.1


@pytest.mark.parametrize(
    ("config", "flags", "expected"),
    [
        (LLAMA_8B, {"tensor_parallel_size": 3}, {"heads": "certain"}),
        (made.QWEN3_14B, {"tensor_parallel_size": 5}, {"heads": "certain", "vocabulary": "likely"}),
        (LLAMA_8B, {"max_model_len": 131073}, {"length": "likely"}),
        (made.QWEN3_14B, {"max_model_len": "41k"}, {"length": "certain"}),
        (LLAMA_8B, {"gpu": "v100", "dtype": "bfloat16", "max_model_len": 4096}, {"dtype": "certain"}),
        (LLAMA_8B | {"model_type": "gemma2"}, {"dtype": "half"}, {"dtype": "certain"}),
        (LLAMA_70B, {}, {"memory": "certain"}),
        (LLAMA_70B, {"gpu": "l4"}, {"memory": "certain"}),
        (LLAMA_8B, {"gpu": "l4"}, {"memory": "certain"}),
        (QWEN3_32B, {}, {"memory": "likely"}),
    ],
)
@pytest.mark.slow
def test_a_problem_is_named_and_every_suggestion_cures_it(config, flags, expected):
    result = fit(config, **flags)
    assert (result.fits, problems(result)) == (False, expected)
    assert result.suggestions
    for suggestion in result.suggestions:
        words = suggestion.split()
        change = {name[2:].replace("-", "_"): value for name, value in zip(words[::2], words[1::2], strict=True)}
        assert fit(config, **flags | change).fits, suggestion


def test_problems_with_no_cure_or_no_need_of_one():
    old = fit(GPT_OSS_20B, gpu="v100", max_model_len=1024)
    assert (problems(old)["quantization"], old.suggestions) == ("certain", [])
    assert "stages" in problems(fit(LLAMA_8B, pipeline_parallel_size=33))
    fallback = fit(LLAMA_8B, gpu="v100", max_model_len=4096)
    assert (fallback.fits, problems(fallback), fallback.estimate.dtype) == (True, {"dtype": "hazard"}, "float16")
    close = fit(QWEN3_32B, max_model_len=16000)
    assert (close.problems, close.unknowns[0][:9]) == ([], "Only 0.55")
    assert fit(made.QWEN3_14B, max_model_len="64K", env={"VLLM_ALLOW_LONG_MAX_MODEL_LEN": "1"}).fits


def test_the_longest_context_is_the_edge():
    longest = figures(QWEN3_32B)["max_model_len"]
    assert fit(QWEN3_32B, max_model_len=longest).fits
    assert not fit(QWEN3_32B, max_model_len=longest + 1).fits
    assert figures(QWEN3_32B, max_model_len="auto")["context"] == longest


def test_a_flag_that_is_not_followed_is_named_and_makes_nothing_certain():
    result = fit(LLAMA_70B, quantization="torchao")
    assert problems(result) == {"memory": "likely"}
    assert any("--quantization" in line for line in result.unknowns)


_KEYS = [*GEMMA4_31B["text_config"], *made.DEEPSEEK_V2_LITE, "text_config", "rope_scaling", "quantization_config"]
_KEYS += ["hybrid_override_pattern", "attn_layer_period", "linear_attn_config", "sliding_window_pattern", "state_size"]
_KEYS += ["per_layer_config"]
_JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=3),
    lambda inner: (
        st.lists(inner, max_size=3) | st.dictionaries(st.sampled_from([*_KEYS, "factor", "type"]), inner, max_size=3)
    ),
    max_leaves=4,
)


@given(st.dictionaries(st.sampled_from(_KEYS), _JSON, max_size=3))
def test_any_config_gives_an_answer_or_a_clear_error(changes):
    small = GPT_OSS_20B | {"num_hidden_layers": 2}
    try:
        found = figures(small | changes, table=made.tensors(small))
    except InputError as error:
        found = {"error": error.message}
    assert "config.json" in found["error"] if "error" in found else found["max_model_len"] >= 0


@pytest.mark.parametrize(
    "quantization",
    [
        {"quant_method": "compressed-tensors", "kv_cache_scheme": {"num_bits": 8, "type": "float"}},
        {"quant_method": "modelopt", "kv_cache_quant_algo": "FP8"},
        {"producer": {"name": "modelopt"}, "quantization": {"kv_cache_quant_algo": "FP8"}},
    ],
)
def test_a_kv_cache_type_that_the_checkpoint_declares(quantization):
    def token_bytes(vllm, **flags):
        config = LLAMA_8B | {"quantization_config": quantization}
        return figures(config, vllm=vllm, table=made.tensors(LLAMA_8B), **flags)["kv_bytes_per_token"]

    assert token_bytes("0.19.1") == token_bytes(None) == 65536
    assert token_bytes("0.11.0") == token_bytes("0.19.1", kv_cache_dtype="bfloat16") == 131072


HYBRID = QWEN3_32B | {
    "model_type": "qwen3_next",
    "linear_num_key_heads": 16,
    "linear_num_value_heads": 48,
    "linear_key_head_dim": 128,
    "linear_value_head_dim": 128,
}


def test_a_hybrid_needs_a_block_of_state_for_each_sequence():
    def hybrid(vllm="0.20.0", **flags):
        return fit(HYBRID, vllm=vllm, table=made.tensors(QWEN3_32B), max_model_len=8192, **flags)

    refused = hybrid()
    assert (refused.fits, problems(refused)) == (False, {"state": "likely"})
    # A state of 1,634,304 bytes fills a block of 400 tokens, and a group has 16 layers.
    blocks = int(refused.estimate.available // (400 * 4096 * 16))
    assert f"about {blocks} Mamba" in refused.problems[0].text
    flag, count = refused.suggestions[0].split()
    assert flag == "--max-num-seqs"
    assert hybrid(max_num_seqs=count).fits
    assert hybrid(enforce_eager=True).fits
    assert hybrid("0.19.1").fits


def test_a_latent_rank_counts_only_where_vllm_caches_the_latent_vector():
    config = {"model_type": "minicpm3", "num_hidden_layers": 62, "num_attention_heads": 40, "hidden_size": 2560}
    config |= {"kv_lora_rank": 256, "qk_nope_head_dim": 64, "qk_rope_head_dim": 32}
    assert figures(config, table={})["kv_bytes_per_token"] == 62 * 40 * 96 * 2 * 2
    assert figures(config | {"model_type": "deepseek_v3"}, table={})["kv_bytes_per_token"] == 62 * 288 * 2


def test_a_model_type_that_was_never_checked_is_named_unless_vllm_has_spoken():
    config = LLAMA_8B | {"model_type": "novel"}
    assert any("model type novel" in line for line in figures(config)["unknowns"])
    assert not any("model type" in line for line in figures(LLAMA_8B)["unknowns"])

    reported = [{"per_token": 512, "heads": 2, "window": 0, "state_bytes": 0}] * 10
    flags = Flags.of({"tensor-parallel-size": 4}, {})
    found = predict(Checkpoint(config, [], reported), flags, device_named("h100")).figures()
    assert found["kv_bytes_per_token"] == 10 * 256 * 2
    assert not any("model type" in line for line in found["unknowns"])


def test_a_model_that_is_too_large_for_one_node_is_told_so():
    found = figures(LLAMA_70B, "t4", max_model_len=4096)
    assert (found["nodes"], found["suggestions"][-1].split()[-2:]) == (1, ["--nnodes", "2"])
    assert "--nnodes" not in " ".join(figures(LLAMA_70B)["suggestions"])
    assert [figures(LLAMA_70B, gpu, tensor_parallel_size=8)["nodes"] for gpu in ("b200", "gb200", "gb10")] == [1, 2, 8]


def test_defaults_follow_the_release_and_the_device():
    def batch(gpu, vllm):
        found = fit(LLAMA_8B, gpu, vllm).estimate
        return found.cache.in_flight // found.release.batches_in_flight

    assert [figures(LLAMA_8B, vllm=vllm)["gpu_memory_utilization"] for vllm in ("0.19.1", "0.20.0")] == [0.9, 0.92]
    assert figures(LLAMA_8B, vllm="0.20.0")["outside_torch_gib"] == 1.25
    assert [batch("b200", "0.20.0"), batch("b200", "0.32.0"), batch("h200", "0.32.0")] == [8192, 16384, 8192]
    assert [batch("v5e", None), batch("v6e", None)] == [512, 1024]


@pytest.mark.parametrize(
    ("product", "name"),
    [
        ("NVIDIA H100 NVL", "h100-nvl"),
        ("NVIDIA H100 80GB HBM3", "h100-80gb"),
        ("NVIDIA GH200 480GB", "gh200"),
        ("NVIDIA RTX PRO 6000 Blackwell Server Edition", "rtx-pro-6000"),
        ("NVIDIA GeForce RTX 4090", "rtx-4090"),
        ("AMD Instinct MI325X", "mi325x"),
    ],
)
def test_devices_by_their_drivers_name(product, name):
    assert device_reporting(product) == device_named(name)
