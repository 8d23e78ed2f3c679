"""What the Numba kernels share: compilation, float16, a vectorisable exp and threads."""

import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from typing import Any, TypeVar, cast

import numba
import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import intrinsic as _intrinsic
from numpy.typing import NDArray

from .numba_cache import kept_on_disk

Array = NDArray[Any]
Function = TypeVar("Function", bound=Callable[..., Any])
intrinsic: Callable[[Callable[..., Any]], Callable[..., Any]] = _intrinsic

f32 = np.float32
_FLOAT, _HALF, _INT32 = ir.FloatType(), ir.HalfType(), ir.IntType(32)
# Below this many elements a thread takes longer to wake than to work.
_ELEMENTS_A_THREAD = 1 << 17


def exact(function: Function) -> Function:
    """Compile a function for kernels to call, with its arithmetic as written."""
    options = {"fastmath": False, "no_cpython_wrapper": True}  # unset, it follows the caller's
    return cast(Function, numba.njit(error_model="numpy", **options)(function))


def vectorised(function: Function) -> Function:
    """Compile a loop whose sums may be reordered. Infinities keep their meaning."""
    options = {"fastmath": {"reassoc", "contract", "nsz"}, "no_cpython_wrapper": True}
    return cast(Function, numba.njit(error_model="numpy", **options)(function))


def kernel(function: Function) -> Function:
    """Compile a function for Python to call, from several threads, and keep it on disk."""
    return cast(Function, kept_on_disk(numba.njit(error_model="numpy", nogil=True)(function)))


def storage(array: Array) -> Array:
    """The array as a kernel takes it. Numba has no float16, so those go as their bits."""
    if array.dtype not in (np.float32, np.float16):
        raise TypeError(f"expected float32 or float16, got {array.dtype}")
    array = np.ascontiguousarray(array)
    return array.view(np.uint16) if array.dtype == np.float16 else array


@intrinsic
def widen(typing: Any, stored: Any) -> Any:
    """An element of `storage` as a float32."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        is_half = stored == types.uint16
        return builder.fpext(builder.bitcast(values[0], _HALF), _FLOAT) if is_half else values[0]

    return types.float32(stored), generate


@intrinsic
def narrow(typing: Any, value: Any, array: Any) -> Any:
    """A float32 as an element of this `storage`."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        if array.dtype == types.float32:
            return values[0]
        return builder.bitcast(builder.fptrunc(values[0], _HALF), ir.IntType(16))

    return array.dtype(types.float32, array), generate


@intrinsic
def larger(typing: Any, first: Any, second: Any) -> Any:
    """A maximum that LLVM will vectorise, since it need not treat NaN in any set way."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        form = ir.FunctionType(_FLOAT, [_FLOAT, _FLOAT])
        maximum = builder.module.declare_intrinsic("llvm.maxnum", [_FLOAT], form)
        return builder.call(maximum, values, fastmath=("nnan", "nsz"))

    return types.float32(types.float32, types.float32), generate


@intrinsic
def _multiply_add(typing: Any, first: Any, second: Any, third: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        form = ir.FunctionType(_FLOAT, [_FLOAT] * 3)
        return builder.call(
            builder.module.declare_intrinsic("llvm.fmuladd", [_FLOAT], form), values
        )

    return types.float32(types.float32, types.float32, types.float32), generate


@intrinsic
def _low_bits_as_exponent(typing: Any, value: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.bitcast(builder.shl(builder.bitcast(values[0], _INT32), _INT32(23)), _FLOAT)

    return types.float32(types.float32), generate


EXP_FLOOR = f32(-88)
# Adding this rounds a float32 to a whole number, and leaves a biased exponent in its low bits.
_ROUNDER = f32(1.5 * 2**23 + 127)


@exact
def floored(exponent: Any) -> Any:
    return EXP_FLOOR if exponent < EXP_FLOOR else exponent  # NaN stays NaN


@exact
def exp(exponent: Any) -> Any:
    """e to a `floored` power of at most 0, within three roundings; exactly 0 at the floor."""
    rounded = _multiply_add(exponent, f32(1.4426950408889634), _ROUNDER)
    twos = rounded - _ROUNDER
    # ln 2 in two parts, of which the first multiplies without rounding
    rest = _multiply_add(twos, f32(-0.693359375), exponent)
    rest = _multiply_add(twos, f32(2.1219444e-4), rest)
    # The polynomial of degree 5 with the least relative error on ±ln 2 / 2
    series = _multiply_add(rest, f32(0.008290229), f32(0.041898392))
    series = _multiply_add(series, rest, f32(0.1666764))
    series = _multiply_add(series, rest, f32(0.49999145))
    series = _multiply_add(series, rest, f32(0.9999997))
    return _multiply_add(series, rest, f32(1)) * _low_bits_as_exponent(rounded)


@exact
def inverse_of(temperature: Any) -> Any:
    return f32(min(1 / np.float64(temperature), 3e38))


@cache
def _pool(process: int) -> ThreadPoolExecutor:
    """One for each process, since threads do not survive a fork."""
    return ThreadPoolExecutor(numba.config.NUMBA_NUM_THREADS, "perfpar-sampling")


def in_threads(work: Callable[[int, int], object], rows: int, row_size: int) -> None:
    """Call `work(part, parts)` for each part. OMP_NUM_THREADS and NUMBA_NUM_THREADS limit them.

    Numba's own `prange` aborts after a fork or when two threads call it, by threading layer.
    """
    limit = int(os.environ.get("OMP_NUM_THREADS", "").partition(",")[0] or rows)
    worthwhile = rows * row_size // _ELEMENTS_A_THREAD
    parts = max(1, min(limit, numba.config.NUMBA_NUM_THREADS, rows, worthwhile))
    others = [_pool(os.getpid()).submit(work, part, parts) for part in range(1, parts)]
    work(0, parts)
    for other in others:
        other.result()
