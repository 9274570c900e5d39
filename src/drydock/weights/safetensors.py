"""The header of a safetensors file: eight bytes of length, then JSON that places each tensor.

huggingface_hub's reader does not compare the header with the file, so it would accept a shard that is cut short.
"""

import json
import math
from dataclasses import dataclass
from pathlib import Path

LENGTH_BYTES = 8
MAX_HEADER_BYTES = 100_000_000
"""The format's own limit."""

# A type that is not listed is taken at its word, so a newer format still reads.
_BITS = {
    **dict.fromkeys(("BOOL", "U8", "I8", "F8_E4M3", "F8_E5M2", "F8_E8M0"), 8),
    **dict.fromkeys(("U16", "I16", "F16", "BF16"), 16),
    **dict.fromkeys(("U32", "I32", "F32"), 32),
    **dict.fromkeys(("U64", "I64", "F64"), 64),
}


class HeaderError(ValueError):
    """Its text finishes a sentence that starts with the file's name."""


@dataclass(frozen=True)
class Tensor:
    name: str
    dtype: str
    shape: tuple[int, ...]
    size: int
    """Bytes in the file."""


def header_length(start: bytes) -> int:
    """How many bytes of JSON follow a file's first `LENGTH_BYTES`."""
    if start.startswith(b"version "):
        raise HeaderError("is a Git LFS pointer, not the weights")
    length = int.from_bytes(start[:LENGTH_BYTES], "little")
    if len(start) < LENGTH_BYTES or not 2 <= length <= MAX_HEADER_BYTES:
        raise HeaderError("does not start as a safetensors file does")
    return length


def parse_header(text: bytes) -> list[Tensor]:
    """The tensors, which must follow one another with no gap or overlap."""
    try:
        table = json.loads(text.decode())
    except (ValueError, RecursionError):
        table = None
    if not isinstance(table, dict):
        raise HeaderError("has a header that is not a JSON object")
    placed = [_placed(name, entry) for name, entry in table.items() if name != "__metadata__"]
    placed.sort(key=lambda pair: (pair[0], pair[1].size))
    end = 0
    for begin, tensor in placed:
        if begin != end:
            raise HeaderError(f"has a gap or an overlap before the tensor {tensor.name!r}")
        end += tensor.size
    return [tensor for _, tensor in placed]


def read_header(path: Path, *, whole: bool = True) -> list[Tensor]:
    """A file's tensors. With `whole`, the file must be just as long as its header says."""
    with path.open("rb") as file:
        length = header_length(file.read(LENGTH_BYTES))
        text = file.read(length)
    if len(text) < length:
        raise HeaderError("is cut short inside its header")
    tensors = parse_header(text)
    expected, found = LENGTH_BYTES + length + sum(tensor.size for tensor in tensors), path.stat().st_size
    if whole and found != expected:
        fault = "is cut short" if found < expected else "is too long"
        raise HeaderError(f"{fault}: it has {found} bytes, and its header describes {expected}")
    return tensors


def _placed(name: str, entry: object) -> tuple[int, Tensor]:
    match entry:
        case {"dtype": str(dtype), "shape": list(shape), "data_offsets": [int(begin), int(end)]} if (
            0 <= begin <= end and len(shape) <= 64 and all(type(side) is int and side >= 0 for side in shape)
        ):
            if dtype in _BITS and math.prod(shape) * _BITS[dtype] != (end - begin) * 8:
                raise HeaderError(f"gives the tensor {name!r} a size that does not suit its shape")
            return begin, Tensor(name, dtype, tuple(shape), end - begin)
    raise HeaderError(f"has a malformed entry for the tensor {name!r}")
