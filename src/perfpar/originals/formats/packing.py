"""What quantised formats share: levels packed into words, and scales for blocks of them.

A format's reader takes the tensors that it understands out of `Raws`, and gives them dequantised.
"""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import cache
from typing import Any

import ml_dtypes
import numpy as np

from perfpar.core.arrays import Array
from perfpar.originals.formats.raw import E8M0, RawTensor
from perfpar.originals.formats.stored import Encoding, Shape, StoredTensor

Raws = dict[str, RawTensor]
Settings = Mapping[str, Any]
Rows = Callable[[int, int], Array]

E4M3 = np.dtype(ml_dtypes.float8_e4m3fn)

_BYTES = np.arange(256, dtype=np.uint8)


def stems(raws: Raws, suffix: str) -> list[str]:
    return [name.removesuffix(suffix) for name in raws if name.endswith(suffix)]


def take(raws: Raws, name: str, *types: str, shape: Shape | None = None) -> RawTensor:
    """Removes a tensor, which must have one of these types, and this shape."""
    raw = raws.pop(name)
    if types and raw.dtype.name not in types:
        raise ValueError(f"{name} holds {raw.dtype.name}, not {' or '.join(types)}")
    if shape is not None and raw.shape != shape:
        raise ValueError(f"{name} has the shape {list(raw.shape)}, where {list(shape)} is needed")
    return raw


def parts(length: int, size: int) -> int:
    """Of which the last may be short."""
    return -(-length // size)


def unpacked(words: Array, bits: int) -> Array:
    """The levels along the last axis, from the lowest bit up. One may straddle two words."""
    data = np.ascontiguousarray(words).view(np.uint8)
    if bits == 8:
        return data
    span = math.lcm(bits, 8) // 8  # the fewest bytes that hold whole levels
    if short := -data.shape[-1] % span:
        data = np.pad(data, [(0, 0)] * (data.ndim - 1) + [(0, short)])
    spans = data.reshape(-1, span)
    levels = np.empty((len(spans), span * 8 // bits), np.uint8)
    for n in range(levels.shape[1]):
        byte, shift = divmod(n * bits, 8)
        level = spans[:, byte] >> shift
        if shift + bits > 8:
            level |= spans[:, byte + 1] << (8 - shift)
        levels[:, n] = level & (1 << bits) - 1
    return levels.reshape(*data.shape[:-1], data.shape[-1] * 8 // bits)


def unpacked_down(words: Rows, bits: int) -> Rows:
    """Where a 32-bit word holds levels of several rows, and `words` gives rows of those."""

    def read(start: int, stop: int) -> Array:
        # Whatever their width, 32 levels fill whole words.
        levels = unpacked(words(start // 32 * bits, parts(stop, 32) * bits).T, bits).T
        return levels[start % 32 :][: stop - start]

    return read


@cache
def _byte_values(dtype: np.dtype[Any]) -> Array:
    return _BYTES.view(dtype).astype(np.float32)


def floats(values: Array) -> Array:
    """In float32. Looking a narrow float up is quicker than converting it."""
    if values.itemsize == 1 and "float" in values.dtype.name:
        return _byte_values(values.dtype).take(values.view(np.uint8))
    return values.astype(np.float32, order="C", copy=False)


def rows_of(raw: RawTensor) -> Rows:
    rows = raw.as_rows()
    return lambda start, stop: rows[start:stop]


def int_levels(raw: RawTensor, bits: int, length: int) -> Rows:
    words = rows_of(raw)
    return lambda start, stop: unpacked(words(start, stop), bits)[:, :length]


def fp4_levels(raw: RawTensor) -> Rows:
    """E2M1, two to a byte."""
    pairs = floats(unpacked(_BYTES[:, None], 4).view(ml_dtypes.float4_e2m1fn)).view(np.uint64)[:, 0]
    words = rows_of(raw)
    return lambda start, stop: pairs.take(words(start, stop).view(np.uint8)).view(np.float32)


@dataclass(frozen=True)
class Grid:
    """A number for each block of a matrix. `read` gives a row of them for each of its rows."""

    read: Rows
    width: int  # of a block


def take_grid(raws: Raws, name: str, shape: Shape, block: tuple[int, int]) -> Grid:
    """For matrices of `shape`: a number for each `block`, or else for each row or matrix."""
    raw = raws.pop(name)
    if raw.dtype == np.uint8:
        raw = replace(raw, dtype=E8M0)
    found, stack, (rows, length) = raw.shape, shape[:-2], shape[-2:]
    if math.prod(found) == 1:
        height, width = math.prod(shape[:-1]), length
        rows = height  # a stack of matrices counts as one
    elif found == (*stack, parts(rows, block[0]), parts(length, block[1])):
        height, width = block
    elif found in (shape[:-1], (*shape[:-1], 1)):
        height, width = 1, length
    elif found in (stack, (*stack, 1, 1)):
        height, width = rows, length
    else:
        blocks = f"weights of {list(shape)} in blocks of {list(block)}"
        raise ValueError(f"{name} has the shape {list(found)}, which does not suit {blocks}")
    numbers = raw.reshaped(math.prod(found) // parts(length, width), parts(length, width))

    def read(start: int, stop: int) -> Array:
        matrix, row = np.divmod(np.arange(start, stop), rows)
        return numbers[matrix * parts(rows, height) + row // height]

    return Grid(read, width)


def take_order(raws: Raws, name: str, length: int, group: int) -> RawTensor | None:
    """Each column's group, if they are not simply in order."""
    if name not in raws:
        return None
    order = take(raws, name, "int32", "int64", shape=(length,))
    groups = order[:]
    if (groups == -1).all() or (groups == np.arange(length) // group).all():  # -1 is unset
        return None
    if groups.min() < 0 or groups.max() >= parts(length, group):
        raise ValueError(f"{name} names a group that has no scale")
    return order


def dequantised(
    shape: Shape,
    encoding: Encoding,
    levels: Rows,
    scales: Grid,
    *,
    zeros: Rows | None = None,
    biases: Rows | None = None,
    order: RawTensor | None = None,
) -> StoredTensor:
    """(level − zero) × scale + bias. The encoding's group is taken from the scales."""
    length, width = shape[-1], scales.width

    def read(start: int, stop: int) -> Array:
        values = floats(levels(start, stop))
        for operation, rows in ((np.subtract, zeros), (np.multiply, scales.read), (np.add, biases)):
            if rows is None:
                continue
            numbers = floats(rows(start, stop))
            if order is None and length % width == 0:
                groups = values.reshape(-1, length // width, width)
                operation(groups, numbers[:, :, None], out=groups)
            else:
                columns = np.arange(length) // width if order is None else order[:]
                operation(values, numbers.take(columns, axis=1), out=values)
        return values

    return StoredTensor(shape, replace(encoding, group=width if width < length else None), read)
