"""Weights that stay in their files, and are read some rows at a time."""

import math
from bisect import bisect_right
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache
from itertools import accumulate
from pathlib import Path
from typing import Any

import numpy as np

from perfpar.core.arrays import Array
from perfpar.core.precision import BLOCK

Shape = tuple[int, ...]

_TILE_ELEMENTS = 1 << 21


@dataclass(frozen=True)
class Encoding:
    """How a tensor's values are stored, and so how much of them may have been lost."""

    name: str  # a NumPy type if they are not quantised, else what the makers call it
    bits: int | None = None  # of a quantised level
    group: int | None = None  # the values in a row that share a scale; None for a row or more
    is_float: bool = False  # the levels are those of a narrow floating-point type
    input_block: int = BLOCK  # the activations that share a scale, where an engine rounds them


@dataclass(frozen=True)
class StoredTensor:
    """Its rows lie along the last axis, and are counted through all the others.

    `read(start, stop)` gives them dequantised, as [stop - start, shape[-1]]. Real numbers come in
    float32 unless they are stored in float64.
    """

    shape: Shape
    encoding: Encoding
    read: Callable[[int, int], Array]
    is_read_whole: bool = False  # a row costs as much to read as the matrix that it lies in

    @classmethod
    def of(cls, values: Array, encoding: Encoding) -> "StoredTensor":
        rows = values.reshape(-1, values.shape[-1] if values.ndim else 1)
        return cls(values.shape, encoding, lambda start, stop: rows[start:stop])

    @property
    def rows(self) -> int:
        return math.prod(self.shape[:-1])

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    def whole(self) -> Array:
        return self.read(0, self.rows).reshape(self.shape)

    def tiles(self) -> Iterator[tuple[slice, Array]]:
        """All its rows, a few megabytes at a time."""
        step = max(1, _TILE_ELEMENTS // max(1, math.prod(self.shape[-1:])))
        span = math.prod(self.shape[-2:-1]) if self.is_read_whole else step
        for start in range(0, self.rows, span):
            values = self.read(start, min(start + span, self.rows))
            for at in range(0, len(values), step):
                tile = values[at : at + step]
                yield slice(start + at, start + at + len(tile)), tile

    def cut(self, start: int, shape: Shape) -> "StoredTensor":
        """The rows from `start` on, as a tensor with the same last axis."""
        return replace(self, shape=shape, read=lambda a, b: self.read(start + a, start + b))

    def part(self, index: int) -> "StoredTensor":
        """One entry of the first axis, such as an expert."""
        return self.cut(index * math.prod(self.shape[1:-1]), self.shape[1:])

    def picked(self, rows: Sequence[int]) -> "StoredTensor":
        """Some rows of a matrix."""

        def read(start: int, stop: int) -> Array:
            if self.is_read_whole or start == stop:
                return self.read(0, self.rows)[list(rows[start:stop])]
            return np.concatenate([self.read(row, row + 1) for row in rows[start:stop]])

        return replace(self, shape=(len(rows), self.shape[-1]), read=read)

    def kept(self) -> "StoredTensor":
        """In memory from its first use on."""
        rows = cache(lambda: self.read(0, self.rows))
        return StoredTensor(self.shape, self.encoding, lambda start, stop: rows()[start:stop])

    def mapped(self, change: Callable[[Array], Array]) -> "StoredTensor":
        """With a function applied that treats each row alone, and keeps its length."""
        return replace(self, read=lambda start, stop: change(self.read(start, stop)))

    def rebuilt(self, shape: Shape, change: Callable[[Array], Array]) -> "StoredTensor":
        """With a function applied to all of it, which is then read at once."""

        def read(start: int, stop: int) -> Array:
            return change(self.whole()).reshape(-1, shape[-1])[start:stop]

        return StoredTensor(shape, self.encoding, read, is_read_whole=True)

    def transposed(self) -> "StoredTensor":
        """With its last two axes swapped."""
        if len(self.shape) > 2:
            return stacked([self.part(n).transposed() for n in range(self.shape[0])])
        return self.rebuilt(self.shape[::-1], np.transpose)


def coarsest(tensors: Sequence[StoredTensor]) -> Encoding:
    return min((each.encoding for each in tensors), key=lambda each: each.bits or math.inf)


def _in_a_row(tensors: Sequence[StoredTensor], shape: Shape) -> StoredTensor:
    starts = [0, *accumulate(each.rows for each in tensors)]

    def read(start: int, stop: int) -> Array:
        parts = [
            tensors[n].read(max(start - starts[n], 0), min(stop, starts[n + 1]) - starts[n])
            for n in range(bisect_right(starts, start) - 1, bisect_right(starts, stop - 1))
        ]
        return parts[0] if len(parts) == 1 else np.concatenate(parts)

    return StoredTensor(shape, coarsest(tensors), read, any(x.is_read_whole for x in tensors))


def stacked(tensors: Sequence[StoredTensor]) -> StoredTensor:
    """Along a new first axis."""
    if len({each.shape for each in tensors}) > 1:
        raise ValueError("tensors of several shapes cannot be stacked")
    return _in_a_row(tensors, (len(tensors), *tensors[0].shape))


def joined(tensors: Sequence[StoredTensor], axis: int = 0) -> StoredTensor:
    """Concatenated along an axis."""
    first = tensors[0].shape
    axis %= len(first)
    if len({each.shape[:axis] + each.shape[axis + 1 :] for each in tensors}) > 1:
        raise ValueError("tensors of several shapes cannot be joined")
    shape = (*first[:axis], sum(each.shape[axis] for each in tensors), *first[axis + 1 :])
    if axis == len(first) - 1:
        return StoredTensor(
            shape,
            coarsest(tensors),
            lambda start, stop: np.hstack([each.read(start, stop) for each in tensors]),
            any(each.is_read_whole for each in tensors),
        )
    if axis == 0:
        return _in_a_row(tensors, shape)
    return stacked([joined([x.part(n) for x in tensors], axis - 1) for n in range(first[0])])


Tensors = Mapping[str, StoredTensor]
# From the stored tensors, the text model's settings and the shapes of a network's state dict.
Renaming = Callable[[Tensors, Mapping[str, Any], Mapping[str, Shape]], Tensors]


@dataclass(frozen=True)
class Checkpoint:
    files: tuple[Path, ...]
    tensors: Tensors
    arithmetic: str = "float32"  # in which its engines compute, unless a user says otherwise
    # Where its names and layouts are not those that `transformers` loads.
    renaming: Renaming | None = None
    # Its makers move a scale from a matrix's columns into the norm or the matrix before it.
    is_rescaled: bool = False

    @property
    def is_quantised(self) -> bool:
        return any(each.encoding.bits for each in self.tensors.values())

    @property
    def parameters(self) -> int:
        return sum(each.size for each in self.tensors.values())
