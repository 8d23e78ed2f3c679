"""Multiplying by packed 4-bit weights with the kernels that torch has."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn
from torch.nn import functional

from .llama.quantise import Packed, pack_nibbles

_TILE_OUTPUTS = 2048  # a tile that is unpacked for many rows stays in the CPU's cache
_MOST_ROWS_PACKED = 3  # with more, unpacking a tile once beats reading it for each row
_UNIT_SCALE_AND_NO_BIAS = np.array([1, 0], np.float16).view(np.uint8)


class _BagTile:
    """Some outputs of a matrix, as FBGEMM's 4-bit embedding table with one row for each input.

    A product is a sum of these rows weighted by the inputs, which is what an embedding bag
    computes straight from the nibbles. One bag for each group leaves the scaling to the end.
    """

    def __init__(self, weights: Packed) -> None:
        self.outputs = weights.outputs
        rows = pack_nibbles(weights.levels().reshape(self.outputs, -1).T)
        trailer = np.tile(_UNIT_SCALE_AND_NO_BIAS, (len(rows), 1))
        self.table = torch.from_numpy(np.ascontiguousarray(np.hstack([rows, trailer])))
        self.scales = torch.from_numpy(weights.scales.T.copy())  # [groups, outputs]
        self.zero_points = torch.from_numpy(weights.zero_points.T.copy())
        self.inputs = torch.arange(len(rows), dtype=torch.int32)
        self.group_starts = self.inputs[:: weights.group_size].contiguous()

    def _bags(self, starts: Tensor, factors: Tensor | None) -> Tensor:
        sums: Tensor = torch.ops.quantized.embedding_bag_4bit_rowwise_offsets(
            self.table, self.inputs, starts, per_sample_weights=factors
        )
        return sums[:, : self.outputs]

    def times_row(self, row: Tensor) -> Tensor:
        by_group = self._bags(self.group_starts, row)
        totals = row.view(len(by_group), -1).sum(1, keepdim=True)
        return by_group.addcmul_(totals, self.zero_points, value=-1).mul_(self.scales).sum(0)

    def times_rows(self, rows: Tensor) -> Tensor:
        if len(rows) <= _MOST_ROWS_PACKED:
            return torch.stack([self.times_row(row) for row in rows])
        weights = torch.unflatten(self._bags(self.inputs, None), 0, (len(self.scales), -1))
        weights.sub_(self.zero_points[:, None].float()).mul_(self.scales[:, None])
        return rows @ weights.flatten(0, 1)


class Float32Linear(nn.Module):
    """On the CPU only. torch's own 4-bit matmul takes float32 too, but by a scalar loop."""

    def __init__(self, weights: Packed) -> None:
        super().__init__()
        self.padding = -weights.inputs % weights.group_size
        parts = (slice(n, n + _TILE_OUTPUTS) for n in range(0, weights.outputs, _TILE_OUTPUTS))
        self.tiles = [
            _BagTile(
                Packed(
                    weights.nibbles[n], weights.scales[n], weights.zero_points[n], weights.inputs
                )
            )
            for n in parts
        ]

    def forward(self, x: Tensor) -> Tensor:
        rows = functional.pad(x, (0, self.padding)) if self.padding else x.contiguous()
        products = [tile.times_rows(rows) for tile in self.tiles]
        return products[0] if len(products) == 1 else torch.cat(products, dim=1)


class Bfloat16Linear(nn.Module):
    """torch's 4-bit matmul, whose weights are (level - 8) × scale + offset."""

    def __init__(self, weights: Packed, device: str) -> None:
        super().__init__()
        if weights.group_size not in (32, 64, 128, 256):
            raise NotImplementedError(f"torch has no kernel for groups of {weights.group_size}")
        self.outputs, self.group_size = weights.outputs, weights.group_size
        self.padding = -weights.inputs % weights.group_size
        spare_outputs = ((0, -weights.outputs % 16), (0, 0))
        levels = np.pad(weights.levels().reshape(weights.outputs, -1), spare_outputs)
        offsets = (8 - weights.zero_points.astype(np.float32)) * weights.scales
        pairs = np.stack([np.pad(a, spare_outputs).T for a in (weights.scales, offsets)], axis=2)
        self.scales_and_offsets = torch.from_numpy(pairs).to(device, torch.bfloat16).contiguous()
        if device == "cpu":
            self.kernel = torch._weight_int4pack_mm_for_cpu
            self.table = torch._convert_weight_to_int4pack_for_cpu(torch.tensor(levels).int(), 1)
        else:
            high_first = torch.from_numpy((levels[:, 0::2] << 4) | levels[:, 1::2])
            tiles = next(n for n in (8, 4, 2) if levels.shape[1] % (16 * n) == 0)
            self.kernel = torch._weight_int4pack_mm
            self.table = torch._convert_weight_to_int4pack(high_first.to(device), tiles)

    def forward(self, x: Tensor) -> Tensor:
        rows = functional.pad(x, (0, self.padding)) if self.padding else x.contiguous()
        product = self.kernel(rows, self.table, self.group_size, self.scales_and_offsets)
        return product[:, : self.outputs]


def packed_linear(weights: Packed, dtype: str, device: str) -> nn.Module:
    if dtype == "int4_bf16":
        return Bfloat16Linear(weights, device)
    if (dtype, device) == ("int4", "cpu"):
        return Float32Linear(weights)
    raise NotImplementedError(f"torch has no {dtype} kernel on {device}; it has int4_bf16")


def int4_matmul(
    nibbles: NDArray[np.uint8],
    scales: NDArray[np.float32],
    zero_points: NDArray[np.uint8],
    inputs: int,
    *,
    dtype: str = "int4",
) -> Callable[[NDArray[Any]], Tensor]:
    """The CPU kernels on their own: takes a matrix, returns the function `x @ matrix.T`."""
    linear = packed_linear(Packed(nibbles, scales, zero_points, inputs), dtype, "cpu")
    activations = torch.bfloat16 if dtype == "int4_bf16" else torch.float32
    return lambda x: linear(torch.from_numpy(x).to(activations))
