"""The precision that a user declares for a server, whose weights cannot be seen."""

from dataclasses import dataclass, replace

from perfpar.core.precision import FLOAT8, GGUF, INT4, INT8, PLAIN, Precision, checked_precision
from perfpar.parity.tolerance import BASELINE_MULTIPLE, Errors

# At few bits the error comes from the weights, which all quantisers move about as far, and five
# times that error would be another model.
_FEW_BITS, _MULTIPLE_FOR_FEW_BITS = 5, 1.75


@dataclass(frozen=True)
class Declared:
    precision: Precision
    cache: Precision | None = None  # of the keys and values, where that is narrower

    @classmethod
    def named(cls, spelling: str | None, cache: str | None = None) -> "Declared":
        known = PLAIN + FLOAT8 + INT8 + INT4 + GGUF
        row = checked_precision(spelling, known, "a server's --dtype")
        # Most names give only its weights, and `activations` stands for the rest.
        weights = replace(row, in_blocks=True, int8_inputs=row.name.endswith("_int8"))
        if cache is None:
            return cls(weights)
        return cls(weights, checked_precision(cache, PLAIN + FLOAT8, "cache_dtype"))

    @property
    def name(self) -> str:
        return self.precision.name

    @property
    def label(self) -> str:
        cache = self.cache.name if self.cache else self.name
        return self.name if cache == self.name else f"{self.name} with a {cache} cache"

    @property
    def is_quantised(self) -> bool:
        return self.name not in PLAIN

    @property
    def activations(self) -> Precision:
        """Quantised servers compute in 16 bits or fewer, whatever their name says."""
        return Precision.named("bfloat16") if self.is_quantised else self.precision

    @property
    def multiple(self) -> float:
        """How many times the baseline's error is allowed."""
        few = self.name in FLOAT8 or 0 < (self.precision.weight_bits or 0) <= _FEW_BITS
        return _MULTIPLE_FOR_FEW_BITS if few else BASELINE_MULTIPLE


@dataclass(frozen=True)
class Allowance:
    """In nats."""

    margin: float  # how far one chosen token may lie below the best
    mean_gap: float  # and all of them on average
    logprobs: Errors  # of the likeliest tokens' values: the worst, and the root mean square
    total: float  # of the sum that a whole row is divided by
