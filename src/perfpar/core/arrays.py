"""Outputs of any library as NumPy arrays."""

import sys
from functools import cache
from importlib import import_module
from typing import Any

import ml_dtypes
import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]


def is_tensor(value: Any) -> bool:
    return hasattr(value, "untyped_storage")


def as_array(output: Any) -> Array:
    """Take whatever `np.asarray` or DLPack takes, from any device."""
    try:
        return _on_host(output)
    except NotImplementedError as error:  # which would pass for a refusal of the input
        raise TypeError(f"a {type(output).__name__} cannot be read as an array: {error}") from error


def _on_host(output: Any) -> Array:
    if hasattr(output, "detach"):  # torch
        tensor = output.detach().cpu()
        name = str(tensor.dtype).removeprefix("torch.")
        if hasattr(ml_dtypes, name):  # NumPy cannot import it, but can its bits
            bits = getattr(sys.modules["torch"], f"int{8 * tensor.element_size()}")
            return np.asarray(tensor.view(bits)).view(name)
        return np.asarray(tensor)
    # NumPy takes no bfloat16 or float8 by DLPack. JAX and CuPy have ml_dtypes' own types.
    if hasattr(ml_dtypes, getattr(getattr(output, "dtype", None), "name", "")):
        return np.asarray(output.get() if hasattr(output, "get") else output)
    if hasattr(output, "__dlpack__") and not isinstance(output, np.ndarray):
        on_host = output.__dlpack_device__()[0] == 1
        return np.from_dlpack(output) if on_host else np.from_dlpack(output, device="cpu")
    return np.asarray(output)


def as_tensor(array: Array) -> Any:
    """A torch tensor that shares the array's memory."""
    torch = import_module("torch")
    if array.dtype != np.float64 and hasattr(ml_dtypes, name := array.dtype.name):
        return torch.from_numpy(array.view(f"i{array.itemsize}")).view(getattr(torch, name))
    return torch.from_numpy(array)


def is_floating(array: Array) -> bool:
    return _is_floating(array.dtype)


@cache
def _is_floating(dtype: np.dtype[Any]) -> bool:
    return "float" in dtype.name  # which NumPy works out anew each time, slowly
