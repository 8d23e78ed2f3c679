"""Matrix products, plain and quantised. Integers are summed in float64, which holds them all."""

from typing import Any

import numpy as np

from perfpar.core.arrays import Array
from perfpar.originals.formats.packing import unpacked
from perfpar.suites.onnx.operators import sums
from perfpar.suites.onnx.operators.windows import conv

INT8_LEVEL = 4  # the `accuracy_level` at which MatMulNBits may round its input to int8
_WEIGHTS_AT_ONCE = 1 << 18  # widened in blocks that stay in the CPU's cache
_MOST_IN_ORDER = 1 << 27  # multiplications that a plain loop does in about a second


def matmul(a: Array, b: Array) -> Any:
    y = a @ b
    if y.dtype != np.float32 or not sums.LONG < a.shape[-1] <= _MOST_IN_ORDER / max(1, y.size):
        return y
    columns = [b] if b.ndim == 1 else np.moveaxis(b, -1, 0)[..., None, :]
    return np.concatenate([sums.total(a * column) for column in columns], -1).reshape(y.shape)


def gemm(a: Array, b: Array, c: Any = 0.0, *, beta: float = 1.0, **settings: Any) -> Any:
    if a.dtype.kind != "f":
        raise NotImplementedError
    return fused_matmul(a, b, **settings) + (beta * c if beta else 0.0)


def fused_matmul(
    a: Array,
    b: Array,
    *,
    alpha: float = 1.0,
    transA: int = 0,
    transB: int = 0,
    transBatchA: int = 0,
    transBatchB: int = 0,
) -> Any:
    def turned(x: Array, batch: int, matrix: int) -> Array:
        x = np.moveaxis(x, 0, -2) if batch else x
        return x.mT if matrix and x.ndim > 1 else x

    return alpha * matmul(turned(a, transBatchA, transA), turned(b, transBatchB, transB))


def _steps(levels: Array, zero: Array | None, axes_after: int = 0) -> Any:
    """A list of zero points runs along the axis that has `axes_after` behind it."""
    if zero is not None and zero.ndim == 1:
        zero = zero.reshape(-1, *[1] * axes_after)
    return np.subtract(levels, 0 if zero is None else zero, dtype=np.float64)


def _levels(steps: Array, scale: Array, zero: Array) -> Any:
    limits = np.iinfo(zero.dtype)
    levels = np.rint(steps.astype(scale.dtype) * scale) + zero
    return np.clip(levels, limits.min, limits.max).astype(zero.dtype)


def matmul_integer(a: Array, b: Array, a_zero: Any = None, b_zero: Any = None) -> Any:
    return (_steps(a, a_zero, 1) @ _steps(b, b_zero)).astype(np.int32)


def matmul_integer_to_float(
    a: Array,
    b: Array,
    a_scale: Array,
    b_scale: Array,
    a_zero: Any = None,
    b_zero: Any = None,
    bias: Any = 0,
) -> Any:
    return matmul_integer(a, b, a_zero, b_zero).astype(a_scale.dtype) * (a_scale * b_scale) + bias


def dynamic_quantize_matmul(
    a: Array, b: Array, b_scale: Array, b_zero: Any = None, bias: Any = 0
) -> Any:
    least, most = a.min(initial=0), a.max(initial=0)
    scale = np.asarray((most - least) / 255 or 1, a.dtype)
    zero = np.rint(-least / scale)
    levels = np.clip(np.rint(a / scale) + zero, 0, 255)
    return matmul_integer_to_float(levels, b, scale, b_scale, zero, b_zero, bias)


def qlinear_matmul(*inputs: Array) -> Any:
    a, a_scale, a_zero, b, b_scale, b_zero, y_scale, y_zero = inputs
    if a_scale.size > 1 or y_scale.size > 1:
        raise NotImplementedError
    return _levels(matmul_integer(a, b, a_zero, b_zero), a_scale * b_scale / y_scale, y_zero)


def conv_integer(x: Array, w: Array, x_zero: Any = None, w_zero: Any = None, **window: Any) -> Any:
    return conv(_steps(x, x_zero), _steps(w, w_zero, w.ndim - 1), **window).astype(np.int32)


def qlinear_conv(*inputs: Array, **window: Any) -> Any:
    x, x_scale, x_zero, w, w_scale, w_zero, y_scale, y_zero, *bias = inputs
    steps = conv(_steps(x, x_zero), _steps(w, w_zero, w.ndim - 1), *bias, **window)
    return _levels(steps, (x_scale * w_scale / y_scale).reshape(-1, *[1] * (x.ndim - 2)), y_zero)


def matmul_n_bits(
    a: Array,
    packed: Array,
    scales: Array,
    zeros: Array | None = None,
    groups: Array | None = None,
    bias: Any = 0.0,
    *,
    K: int,
    N: int,
    block_size: int,
    bits: int = 4,
    accuracy_level: int = 0,
) -> Any:
    if 8 % bits:
        raise NotImplementedError
    if accuracy_level == INT8_LEVEL:
        peaks = np.maximum.reduceat(np.abs(a), np.arange(0, K, block_size), -1)
        steps = np.where(peaks > 0, peaks / 127, 1).take(np.arange(K) // block_size, -1)
        a = np.rint(a / steps) * steps
    packed, scales = packed.reshape(N, -1), scales.reshape(N, -1)
    if zeros is None:
        zeros = np.full_like(scales, 2 ** (bits - 1))
    elif zeros.dtype == np.uint8:
        zeros = unpacked(zeros.reshape(N, -1), bits)
    zeros = zeros.reshape(N, -1).astype(a.dtype)
    block = np.arange(K) // block_size if groups is None else groups[:K]
    columns, step = [], max(1, _WEIGHTS_AT_ONCE // K)
    for rows in (slice(start, start + step) for start in range(0, N, step)):
        weights = unpacked(packed[rows], bits)[:, :K] - zeros[rows].take(block, 1)
        weights *= scales[rows].take(block, 1)
        columns.append(a @ weights.T)
    return np.concatenate(columns, -1) + bias
