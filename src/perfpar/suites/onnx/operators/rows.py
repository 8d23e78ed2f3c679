"""Activations, softmax and norms."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from scipy import special

from perfpar.core.arrays import Array
from perfpar.suites.onnx.operators import sums

_CONTRIB_EPSILON = 1e-12


def erf(x: Array) -> Any:
    return special.erf(x)


def gelu(x: Array, *, approximate: str = "none") -> Any:
    if approximate == "tanh":
        return x * special.expit(math.sqrt(8 / math.pi) * (x + 0.044715 * x * x * x))
    return x * special.ndtr(x)


def bias_gelu(x: Array, bias: Any = 0.0, *, approximate: str = "none") -> Any:
    return gelu(x + bias, approximate=approximate)


def quick_gelu(x: Array, *, alpha: float = 1.702) -> Any:
    return x * special.expit(alpha * x)


def softplus(x: Array) -> Any:
    return np.logaddexp(x, 0)


def softmax(x: Array, *, axis: int = -1) -> Any:
    powers = np.exp(x - x.max(axis, keepdims=True, initial=-np.inf))
    return powers / sums.total(powers, axis)


def log_softmax(x: Array, *, axis: int = -1) -> Any:
    shifted = x - x.max(axis, keepdims=True, initial=-np.inf)
    return shifted - np.log(sums.total(np.exp(shifted), axis))


def hardmax(matrix: Array) -> Any:
    return (np.arange(matrix.shape[1]) == matrix.argmax(1)[:, None]).astype(matrix.dtype)


def as_matrix(along_rows: Callable[[Array], Any], x: Array, *, axis: int = 1) -> Any:
    """All the axes from `axis` on make one row."""
    matrix = x.reshape(math.prod(x.shape[:axis]), math.prod(x.shape[axis:]))
    return along_rows(matrix).reshape(x.shape)


def rms_norm(
    x: Array, scale: Array, *, axis: int = -1, epsilon: float = 1e-5, stash_type: int = 1
) -> tuple[Any, Any]:
    axes = tuple(range(axis % x.ndim, x.ndim))
    inverse = 1 / np.sqrt(sums.mean(np.square(x), axes) + epsilon)
    return x * inverse * scale, inverse


def layer_norm(
    x: Array, scale: Array, bias: Any = 0.0, *, axis: int = -1, **settings: Any
) -> tuple[Any, Any, Any]:
    mean = sums.mean(x, tuple(range(axis % x.ndim, x.ndim)))
    y, inverse = rms_norm(x - mean, scale, axis=axis, **settings)
    return y + bias, mean, inverse


def group_norm(
    x: Array,
    scale: Array,
    bias: Array,
    *,
    num_groups: int,
    epsilon: float = 1e-5,
    stash_type: int = 1,
) -> Any:
    """Before opset 21, there is one scale for a group, and not for a channel."""
    y, _, _ = layer_norm(x.reshape(len(x), num_groups, -1), np.ones(1, x.dtype), epsilon=epsilon)
    return (y.reshape(len(x), len(scale), -1) * scale[:, None] + bias[:, None]).reshape(x.shape)


def instance_norm(x: Array, scale: Array, bias: Array, *, epsilon: float = 1e-5) -> Any:
    return group_norm(x, scale, bias, num_groups=x.shape[1], epsilon=epsilon)


def batch_norm(
    x: Array,
    *by_channel: Array,
    epsilon: float = 1e-5,
    momentum: float = 0.9,
    spatial: int = 1,
    training_mode: int = 0,
) -> Any:
    if training_mode or not spatial:
        raise NotImplementedError
    scale, bias, mean, variance = (each.reshape(-1, *[1] * (x.ndim - 2)) for each in by_channel)
    return (x - mean) * (scale / np.sqrt(variance + epsilon)) + bias


def skip_layer_norm(
    x: Array,
    skip: Array,
    scale: Array,
    shift: Array | None = None,
    bias: Any = 0.0,
    *,
    epsilon: float = _CONTRIB_EPSILON,
) -> tuple[Any, ...]:
    total = x + skip + bias
    y, _, _ = layer_norm(total, scale, 0.0 if shift is None else shift, epsilon=epsilon)
    return y, None, None, total


def skip_rms_norm(
    x: Array, skip: Array, scale: Array, bias: Any = 0.0, *, epsilon: float = _CONTRIB_EPSILON
) -> tuple[Any, ...]:
    total = x + skip + bias
    return rms_norm(total, scale, epsilon=epsilon)[0], None, None, total


def embed_layer_norm(
    ids: Array,
    segment_ids: Array | None,
    words: Array,
    positions: Array,
    segments: Array | None,
    scale: Array,
    bias: Array,
    mask: Array | None = None,
    position_ids: Array | None = None,
    *,
    epsilon: float = _CONTRIB_EPSILON,
    mask_index_type: int = 1,
) -> tuple[Any, ...]:
    total = (
        words[ids] + positions[np.arange(ids.shape[1]) if position_ids is None else position_ids]
    )
    if segments is not None:
        total += segments[segment_ids]
    lengths = np.zeros(len(ids)) if mask is None else np.count_nonzero(mask, axis=1)
    return layer_norm(total, scale, bias, epsilon=epsilon)[0], lengths.astype(np.int32), total
