"""The precisions that code may declare, and how finely each rounds."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any

import ml_dtypes
import numpy as np

from perfpar.core.arrays import Array, is_floating
from perfpar.errors import UsageError

BLOCK = 32  # the quantised weights, or inputs, that share one scale

PLAIN = ("float32", "float16", "bfloat16")
FLOAT8 = ("float8_e4m3fn", "float8_e5m2")
INT8 = ("int8", "int8_bf16")
INT4 = ("int4", "int4_bf16", "int4_int8")
GGUF = (
    *(f"q{bits}_{kind}" for bits in (4, 5) for kind in ("0", "1", "k", "k_s", "k_m", "k_l")),
    *("q6_k", "q6_k_l", "q8_0"),
)

_limits = cache(ml_dtypes.finfo)  # not kept in a `Precision`, since it cannot be unpickled


@dataclass(frozen=True)
class Precision:
    name: str
    storage: str  # the floating-point type that holds its activations
    aliases: tuple[str, ...] = ()
    weight_bits: int | None = None  # of quantised weights
    int8_inputs: bool = False  # what they multiply is rounded to int8
    in_blocks: bool = True  # or else each row of weights has one scale, and so has a whole input
    product_bits: int | None = None  # of the mantissa that products keep, if fewer than are stored

    @classmethod
    def named(cls, spelling: Any) -> "Precision":
        """From a name, an alias, or a type of NumPy or torch."""
        if (name := canonical_name(spelling)) not in PRECISIONS:
            raise ValueError(f"the precision {name!r} is not one of {', '.join(PRECISIONS)}")
        return PRECISIONS[name]

    @classmethod
    def coarsest(cls, *arrays: Array) -> "Precision":
        names = [array.dtype.name for array in arrays if is_floating(array)] or ["float64"]
        return max(map(cls.named, names), key=lambda precision: precision.rounding)

    @property
    def limits(self) -> Any:
        return _limits(self.storage)

    @property
    def rounding(self) -> float:
        """The largest relative error of one rounding."""
        return 2.0 ** -((self.product_bits or int(self.limits.nmant)) + 1)

    @property
    def accumulator_rounding(self) -> float:
        """The same for its sums, which narrow types keep in float32."""
        return min(self.rounding, 2.0**-24)

    @property
    def underflow(self) -> float:
        """The absolute error allowed around zero."""
        # Fast code flushes subnormals to zero, but float16 needs its own for everyday values.
        narrow = self.limits.nexp < 8
        return float(self.limits.smallest_subnormal) if narrow else 4 * float(self.limits.tiny)

    def round(self, values: Array) -> Array:
        with np.errstate(over="ignore"):
            stored = values.astype(self.storage).astype(np.float64)
        if self.product_bits is None:
            return stored
        mantissa, exponent = np.frexp(stored)
        steps = 2.0 ** (self.product_bits + 1)
        rounded: Array = np.ldexp(np.round(mantissa * steps) / steps, exponent)
        return rounded


PRECISIONS = {
    precision.name: precision
    for precision in (
        Precision("float64", "float64", ("f64", "fp64")),
        Precision("float32", "float32", ("f32", "fp32")),
        Precision("tf32", "float32", ("tfloat32", "tensorfloat32"), product_bits=10),
        Precision("float16", "float16", ("f16", "fp16")),
        Precision("bfloat16", "bfloat16", ("bf16",)),
        Precision("float8_e4m3fn", "float8_e4m3fn", ("f8_e4m3", "float8_e4m3", "e4m3")),
        Precision("float8_e5m2", "float8_e5m2", ("f8_e5m2", "e5m2")),
        # As torch's own quantisers compute.
        Precision("int8", "float32", weight_bits=8, int8_inputs=True, in_blocks=False),
        Precision("int8_bf16", "bfloat16", weight_bits=8, int8_inputs=True, in_blocks=False),
        Precision("int4", "float32", weight_bits=4),
        Precision("int4_bf16", "bfloat16", weight_bits=4),
        Precision("int4_int8", "float32", weight_bits=4, int8_inputs=True),
        *(Precision(name, "float32", weight_bits=int(name[1]), int8_inputs=True) for name in GGUF),
    )
}
FLOATS = {name: each for name, each in PRECISIONS.items() if not each.weight_bits}
# Inputs may be stored in these, but no case computes in them.
INPUT_TYPES = {
    name: Precision(name, name) for name in ("float4_e2m1fn", "float8_e8m0fnu", "float8_e4m3fnuz")
}
_BY_ALIAS = {alias: each.name for each in PRECISIONS.values() for alias in each.aliases}
_INTEGERS = {f"{kind[0]}{n}": f"{kind}{n}" for kind in ("int", "uint") for n in (8, 16, 32, 64)}
FLOAT_TYPES = tuple(dict.fromkeys(each.storage for each in PRECISIONS.values()))
ARRAY_TYPES = ("bool", *_INTEGERS.values(), *FLOAT_TYPES)  # that a file or a program may hold


def canonical_name(spelling: Any) -> str:
    """The table's name for a precision. Any other type, such as uint32, keeps its own."""
    name = np.dtype(spelling).name if isinstance(spelling, type) else str(spelling)
    name = name.lower().removeprefix("torch.")
    return _BY_ALIAS.get(name) or _INTEGERS.get(name, name)


def checked_precision(spelling: Any, known: Sequence[str], what: str) -> Precision:
    """What a user has declared, where only some precisions have a baseline. None is float32."""
    if (name := canonical_name("float32" if spelling is None else spelling)) not in known:
        raise UsageError(f"{what} is one of {', '.join(known)}, not {name!r}")
    return PRECISIONS[name]
