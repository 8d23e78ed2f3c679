"""Outputs of any library as NumPy arrays, and the precisions they come in."""

from dataclasses import dataclass
from typing import Any

import ml_dtypes
import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]


def as_array(output: Any) -> Array:
    """Take whatever `np.asarray` or DLPack takes, from any device."""
    if hasattr(output, "detach"):  # torch, whose bfloat16 NumPy cannot import
        tensor = output.detach().cpu()
        if str(tensor.dtype) == "torch.bfloat16":
            return np.asarray(tensor.float()).astype(ml_dtypes.bfloat16)
        return np.asarray(tensor)
    if hasattr(output, "__dlpack__") and not isinstance(output, np.ndarray):
        on_host = output.__dlpack_device__()[0] == 1
        return np.from_dlpack(output) if on_host else np.from_dlpack(output, device="cpu")
    return np.asarray(output)


def is_floating(array: Array) -> bool:
    return "float" in array.dtype.name


@dataclass(frozen=True)
class Precision:
    """How finely a floating-point type rounds."""

    name: str
    rounding: float  # the largest relative error of one rounding
    accumulator_rounding: float  # the same for its sums, which narrow types keep in float32
    underflow: float  # the absolute error allowed around zero

    @classmethod
    def named(cls, name: str) -> "Precision":
        info = ml_dtypes.finfo(np.dtype(name))  # type: ignore[no-untyped-call]
        rounding = float(info.eps) / 2
        # Fast code flushes subnormals to zero, but float16 needs its own for everyday values.
        underflow = float(info.smallest_subnormal) if info.nexp < 8 else 4 * float(info.tiny)
        return cls(name, rounding, min(rounding, 2.0**-24), underflow)

    @classmethod
    def coarsest(cls, *arrays: Array) -> "Precision":
        names = [array.dtype.name for array in arrays if is_floating(array)] or ["float64"]
        return max(map(cls.named, names), key=lambda precision: precision.rounding)

    def round(self, values: Array) -> Array:
        with np.errstate(over="ignore"):
            return values.astype(self.name).astype(np.float64)
