"""Reductions that add.

The reference gives them float64. Given float32, a long sum errs as a plain loop does, which NumPy's
own sum in pairs would hide.
"""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from perfpar.core.arrays import Array

LONG = 1 << 14  # terms; the usual tolerance covers a shorter sum in any order


def total(x: Array, axes: Any = -1) -> Any:
    """With the summed axes kept. A long one runs forwards or backwards, whichever errs more."""
    usual = x.sum(axes, keepdims=True)
    if x.dtype != np.float32 or x.size <= LONG * usual.size:
        return usual
    ends = range(-np.size(axes), 0)
    rows = np.moveaxis(x, axes, ends).reshape(usual.size, -1)
    one, other = (rows[:, ::step].cumsum(1)[:, -1].reshape(usual.shape) for step in (1, -1))
    exact = x.sum(axes, np.float64, keepdims=True)
    return np.where(np.abs(one - exact) > np.abs(other - exact), one, other)


def mean(x: Array, axes: tuple[int, ...]) -> Any:
    return total(x, axes) / math.prod(x.shape[axis] for axis in axes)


def _log_sum_exp(x: Array, axes: tuple[int, ...]) -> Any:
    most = np.nan_to_num(x.max(axes, keepdims=True), posinf=0, neginf=0)
    return most + np.log(total(np.exp(x - most), axes))


REDUCTIONS: dict[str, Callable[[Array, tuple[int, ...]], Any]] = {
    "ReduceL1": lambda x, axes: total(np.abs(x), axes),
    "ReduceL2": lambda x, axes: np.sqrt(total(x * x, axes)),
    "ReduceLogSum": lambda x, axes: np.log(total(x, axes)),
    "ReduceLogSumExp": _log_sum_exp,
    "ReduceMean": mean,
    "ReduceSum": total,
    "ReduceSumSquare": lambda x, axes: total(x * x, axes),
}


def reduce(
    name: str, x: Array, axes: Any = (), *, keepdims: int = 1, noop_with_empty_axes: int = 0
) -> Any:
    if x.dtype.kind != "f" or not x.size or not x.ndim:
        raise NotImplementedError
    axes = tuple(np.ravel(axes)) or (() if noop_with_empty_axes else tuple(range(x.ndim)))
    y = REDUCTIONS[name](x, axes)
    return y if keepdims else y.squeeze(axes)


def lp_normalization(x: Array, *, axis: int = -1, p: int = 2) -> Any:
    norm = REDUCTIONS[f"ReduceL{p}"](x, (axis,))
    return x / np.where(norm == 0, 1, norm)
