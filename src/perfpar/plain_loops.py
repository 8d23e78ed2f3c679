"""Arrays on which NumPy code adds its terms one by one, as a kernel's plain loop does.

NumPy sums in pairs and BLAS in blocks, so on long rows both are several times closer to the truth.
"""

from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from perfpar.parity.arrays import Array

_MOST_PRODUCTS = 1 << 32  # a larger matrix product would take minutes


def _sum(terms: Array, axis: Any, keepdims: bool) -> Any:
    axes = normalize_axis_tuple(range(terms.ndim) if axis is None else axis, terms.ndim)
    moved = np.moveaxis(terms, axes, range(len(axes)))
    total = moved.reshape(-1, *moved.shape[len(axes) :]).cumsum(axis=0)[-1]
    return np.expand_dims(total, axes) if keepdims else total


def _matmul(left: Array, right: Array) -> Any:
    if right.ndim == 1:
        return _sum(left * right, -1, keepdims=False)
    if left.ndim == 1:
        return _matmul(left[None], right)[..., 0, :]
    return sum(left[..., k, None] * right[..., k, None, :] for k in range(left.shape[-1]))


def _converted(value: Any, kind: type[Array]) -> Any:
    if type(value) in (tuple, list):
        return type(value)(_converted(item, kind) for item in value)
    return value.view(kind) if isinstance(value, np.ndarray) else value


class _Looping(np.ndarray[Any, Any]):
    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **options: Any) -> Any:
        inputs = _converted(inputs, np.ndarray)
        options = {key: _converted(value, np.ndarray) for key, value in options.items()}
        result = getattr(ufunc, method)(*inputs, **options)
        extras = {key for key, value in options.items() if value is not None and value is not True}
        if getattr(result, "dtype", None) == np.float32 and extras <= {"axis", "keepdims"}:
            arrays = [np.asarray(array, np.float32) for array in inputs]
            if ufunc is np.add and method == "reduce" and arrays[0].size:
                result = _sum(arrays[0], options.get("axis", 0), options.get("keepdims", False))
            elif ufunc is np.matmul and 0 < result.size * arrays[0].shape[-1] <= _MOST_PRODUCTS:
                result = _matmul(*arrays)
        return _converted(result, _Looping)

    def __array_function__(self, function: Any, types: Any, args: Any, kwargs: Any) -> Any:
        """`np.where` and its like would hand back an ordinary array."""
        return _converted(super().__array_function__(function, types, args, kwargs), _Looping)


def looping(array: Array) -> Array:
    """Code that takes it for an ordinary array, as SciPy does, still sums its rows one by one.

    That is what the Fortran order is for: NumPy pairs terms only where they are neighbours.
    """
    return np.asarray(array, order="F").view(_Looping)
