"""Stands in for a CPU build of torch: matrices of at most 8 by 8, in plain Python."""

import random
import struct
from contextlib import nullcontext

from torch import version as version

__version__ = "2.10.0"
device = set_default_dtype = nullcontext


def bfloat16(number):
    return struct.unpack("<f", b"\0\0" + struct.pack("<f", number)[2:])[0]


class Tensor:
    def __init__(self, rows):
        self.rows = rows

    def to(self, where):
        return self.each(where) if callable(where) else self

    def each(self, function):
        return Tensor([list(map(function, row)) for row in self.rows])

    def cpu(self):
        return self

    float = cpu

    def max(self):
        return max(map(max, self.rows))

    def __abs__(self):
        return self.each(abs)

    def __sub__(self, other):
        return Tensor([[a - b for a, b in zip(*pair, strict=True)] for pair in zip(self.rows, other.rows, strict=True)])

    def __matmul__(self, other):
        columns = list(zip(*other.rows, strict=True))
        return Tensor([[sum(a * b for a, b in zip(row, c, strict=True)) for c in columns] for row in self.rows])


class Generator:
    def manual_seed(self, seed):
        return random.Random(seed)


def randn(rows, columns, generator):
    return Tensor([[generator.gauss(0, 1) for _ in range(min(columns, 8))] for _ in range(min(rows, 8))])
