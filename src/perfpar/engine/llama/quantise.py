"""4-bit weights: rounding a matrix to groups with a scale and a zero point, and packing it."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

GROUP_SIZE = 32
_HIGHEST_LEVEL = 15


def pack_nibbles(levels: NDArray[np.uint8]) -> NDArray[np.uint8]:
    """Two to a byte along the last axis, the first in the low bits; an odd length is padded."""
    if levels.shape[-1] % 2:
        levels = np.concatenate([levels, np.zeros_like(levels[..., :1])], axis=-1)
    return np.asarray(levels[..., 0::2] | (levels[..., 1::2] << 4), dtype=np.uint8)


@dataclass(frozen=True)
class Packed:
    """A matrix [outputs, inputs] whose weights are (level - zero point) × scale."""

    nibbles: NDArray[np.uint8]  # [outputs, groups, group_size / 2]; the last group is padded
    scales: NDArray[np.float32]  # [outputs, groups]
    zero_points: NDArray[np.uint8]  # [outputs, groups]
    inputs: int

    @property
    def outputs(self) -> int:
        return len(self.nibbles)

    @property
    def group_size(self) -> int:
        return int(2 * self.nibbles.shape[2])

    def levels(self) -> NDArray[np.uint8]:
        """Unpacked, as [outputs, groups, group_size]."""
        wide = self.nibbles.astype("<u2")
        return np.asarray((wide | (wide << 4)) & 0x0F0F, dtype="<u2").view(np.uint8)

    def dequantised(self) -> NDArray[np.float32]:
        weights = self.levels().astype(np.float32)
        weights -= self.zero_points[..., None].astype(np.float32)
        weights *= self.scales[..., None]
        return weights.reshape(self.outputs, -1)[:, : self.inputs]


def quantise(matrix: NDArray[Any], group_size: int = GROUP_SIZE) -> Packed:
    """Round to the nearest of 16 levels that span each group's range and hold zero exactly."""
    outputs, inputs = matrix.shape
    padded = np.pad(matrix.astype(np.float32), ((0, 0), (0, -inputs % group_size)))
    groups = padded.reshape(outputs, -1, group_size)
    # A weight that is not finite makes its scale so, and shows in the logits as it should.
    with np.errstate(invalid="ignore"):
        low = groups.min(axis=2, initial=0)
        scales = (groups.max(axis=2, initial=0) - low) / _HIGHEST_LEVEL
        steps = np.where(scales > 0, scales, 1)
        zero_points = np.rint(-low / steps).clip(0, _HIGHEST_LEVEL)
        groups /= steps[..., None]
        np.rint(groups, out=groups)
        groups += zero_points[..., None]
        levels = groups.clip(0, _HIGHEST_LEVEL, out=groups).astype(np.uint8)
        return Packed(pack_nibbles(levels), scales, zero_points.astype(np.uint8), inputs)
