import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from drydock.weights.safetensors import HeaderError, parse_header, read_header
from tests.support.hub import safetensors_file

SHAPES = st.dictionaries(st.text(max_size=8), st.lists(st.integers(0, 5), max_size=3).map(tuple), max_size=5)
JSON = st.recursive(
    st.none() | st.booleans() | st.integers(-2, 9) | st.sampled_from(["BF16", "new", 0.5]),
    lambda inner: st.lists(inner, max_size=3),
)


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    return tmp_path_factory.mktemp("shard") / "model.safetensors"


@given(SHAPES)
def test_a_whole_file_gives_its_tensors(path, shapes):
    path.write_bytes(safetensors_file(shapes))
    assert {tensor.name: tensor.shape for tensor in read_header(path)} == shapes


@given(SHAPES, st.data())
def test_a_file_cut_anywhere_is_refused(path, shapes, data):
    content = safetensors_file(shapes)
    path.write_bytes(content[: data.draw(st.integers(0, len(content) - 1))])
    with pytest.raises(HeaderError):
        read_header(path)


@given(st.fixed_dictionaries({"dtype": JSON, "shape": JSON, "data_offsets": JSON}) | JSON)
def test_any_entry_is_read_or_refused(entry):
    try:
        tensors = parse_header(json.dumps({"a": entry}).encode())
    except HeaderError:
        return
    assert [tensor.size for tensor in tensors] == [entry["data_offsets"][1]]


def header(**offsets):
    text = json.dumps({n: {"dtype": "U8", "shape": [4], "data_offsets": pair} for n, pair in offsets.items()}).encode()
    return len(text).to_bytes(8, "little") + text


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"version https://git-lfs.github.com/spec/v1\n", "Git LFS pointer"),
        (b"<html>Sign in to the proxy</html>", "does not start as"),
        (header(a=[0, 4]) + bytes(5), "too long"),
        (header(a=[0, 4], b=[2, 6]) + bytes(6), "overlap"),
        (header(a=[0, 5]) + bytes(5), "does not suit its shape"),
        ((10**5).to_bytes(8, "little") + b"[" * 10**5, "not a JSON object"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_each_fault_is_named(path, content, message):
    path.write_bytes(content)
    with pytest.raises(HeaderError, match=message):
        read_header(path)


def test_a_header_alone_can_be_read(path):
    path.write_bytes(header(a=[0, 4]))
    assert read_header(path, whole=False)[0].size == 4
