"""The precision that a user declares for a server."""

from dataclasses import dataclass, replace

from perfpar.core.precision import FLOAT8, GGUF, INT4, INT8, PLAIN, Precision, checked_precision
from perfpar.originals.model import Stored
from perfpar.parity.tolerance import BASELINE_MULTIPLE, Errors

# At few bits the error comes from the weights, which all quantisers move about as far, and five
# times that error would be another model.
_FEW_BITS, _MULTIPLE_FOR_FEW_BITS = 5, 1.75
# Engines that round activations to int8 all err alike, but the baseline reads another text.
_MULTIPLE_FOR_INT8 = 2.5


@dataclass(frozen=True)
class Declared:
    precision: Precision
    cache: Precision | None = None  # of the keys and values, where that is narrower
    has_stored_weights: bool = False  # quantised ones, so that it declares only the arithmetic

    @classmethod
    def named(cls, spelling: str | None, cache: str | None, stored: Stored) -> "Declared":
        known = PLAIN + FLOAT8 * (not stored.is_quantised) + INT8 + INT4 + GGUF
        row = checked_precision(spelling or stored.arithmetic, known, "a server's --dtype")
        if not stored.is_quantised:
            # Most names give only its weights, and `activations` stands for the rest.
            row = replace(row, in_blocks=True, int8_inputs=row.name.endswith("_int8"))
        narrow = None if cache is None else checked_precision(cache, PLAIN + FLOAT8, "cache_dtype")
        return cls(row, narrow, stored.is_quantised)

    @property
    def name(self) -> str:
        return self.precision.name

    @property
    def label(self) -> str:
        cache = self.cache.name if self.cache else self.name
        return self.name if cache == self.name else f"{self.name} with a {cache} cache"

    @property
    def hides_its_weights(self) -> bool:
        """It is quantised and held to the original, so the quantiser's loss is the noise."""
        return self.name not in PLAIN and not self.has_stored_weights

    @property
    def activations(self) -> Precision:
        """Quantised servers compute in 16 bits or fewer, whatever their name says."""
        return Precision.named("bfloat16" if self.hides_its_weights else self.precision.storage)

    @property
    def of_a_module(self) -> Precision:
        """For the baseline of a model that embeds."""
        if not (self.hides_its_weights or self.precision.int8_inputs):
            return self.activations
        bits = self.precision.weight_bits or _FEW_BITS  # which lose as much as float8 does
        return replace(self.precision, storage=self.activations.storage, weight_bits=bits)

    @property
    def reference_storage(self) -> str:
        """float32 takes under half the time, and errs a thousand times less than 16 bits do."""
        is_fine = self.activations.name == "float32" and not self.precision.int8_inputs
        return "float64" if is_fine else "float32"

    @property
    def multiple(self) -> float:
        """How many times the baseline's error is allowed, on average."""
        is_int8 = self.has_stored_weights and self.precision.int8_inputs
        return _MULTIPLE_FOR_INT8 if is_int8 else self.multiple_at_worst

    @property
    def multiple_at_worst(self) -> float:
        """And at a single step: a few positions magnify any rounding."""
        if self.has_stored_weights:
            return BASELINE_MULTIPLE
        few = self.name in FLOAT8 or 0 < (self.precision.weight_bits or 0) <= _FEW_BITS
        return _MULTIPLE_FOR_FEW_BITS if few else BASELINE_MULTIPLE


@dataclass(frozen=True)
class Allowance:
    """In nats."""

    margin: float  # how far one chosen token may lie below the best
    mean_gap: float  # and all of them on average
    logprobs: Errors  # of the likeliest tokens' values: the worst, and the root mean square
    total: float  # of the sum that a whole row is divided by
