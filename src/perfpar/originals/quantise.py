"""The one quantiser behind every baseline: plain rounding to the nearest level."""

import numpy as np

from perfpar.core.arrays import Array
from perfpar.core.precision import BLOCK, Precision


def to_levels(values: Array, bits: int, block: int) -> Array:
    """Each `block` values along the last axis share a scale. A last block may be shorter."""
    width = values.shape[-1]
    padded = np.pad(values.reshape(-1, width), ((0, 0), (0, -width % block)))
    blocks = padded.reshape(len(padded), -1, block)
    steps = np.maximum(np.abs(blocks).max(axis=2, keepdims=True), 1e-30) / (2 ** (bits - 1) - 1)
    rounded: Array = (np.rint(blocks / steps) * steps).reshape(padded.shape)
    return rounded[:, :width].reshape(values.shape)


def saturated(values: Array, precision: Precision) -> Array:
    """Rounded to a narrow floating-point type, whose largest value stands for all beyond it."""
    largest = float(precision.limits.max)
    return np.clip(values, -largest, largest).astype(precision.storage).astype(values.dtype)


def quantise_weights(weights: Array, precision: Precision) -> Array:
    """The values that they stand for once quantised. In float8 all of them share one scale."""
    if not precision.weight_bits:
        scale = np.abs(weights).max() / float(precision.limits.max)
        return np.asarray(saturated(weights / scale, precision) * scale)
    rows = weights.reshape(len(weights), -1)
    block = BLOCK if precision.in_blocks else rows.shape[1]
    if rows.shape[1] < block:  # a block then runs on into the next rows
        rows = rows.reshape(1, -1)
    return to_levels(rows, precision.weight_bits, block).reshape(weights.shape)


def int8_blocks(inputs: Array, block: int = BLOCK) -> Array:
    return to_levels(inputs, 8, block) if inputs.size else inputs


def quantise_inputs(inputs: Array, precision: Precision) -> Array:
    """What quantised weights are multiplied with."""
    if not (precision.int8_inputs and inputs.size):
        return inputs
    if precision.in_blocks:
        return int8_blocks(inputs)
    return int8_blocks(inputs.ravel(), inputs.size).reshape(inputs.shape)
