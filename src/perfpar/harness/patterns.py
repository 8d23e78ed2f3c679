"""Structure that real inputs have and noise lacks. A pattern is a function and a line below."""

import re
from dataclasses import dataclass

import numpy as np

from perfpar.core.arrays import Array
from perfpar.core.precision import Precision
from perfpar.harness.operands import Operand
from perfpar.harness.stresses import Change, Stress

_OFFSET, _SPREAD = 1024.0, 0.2
_OUTLIER = 2048.0
_LENGTHS = re.compile(r"len|count|used", re.IGNORECASE)
_RUNNING_TOTALS = re.compile(r"^cu_|cum|ptr|offset|start", re.IGNORECASE)


def _corner(values: Array, first: int, last: int) -> tuple[slice, ...]:
    """All but so many at each end of each axis that is long enough: no line lies wholly in it."""
    spared = first + last
    if max(values.shape, default=0) <= spared:
        return (slice(0),) * values.ndim
    return tuple(slice(first, n - last) if n > spared else slice(None) for n in values.shape)


def _filled(values: Array, where: tuple[slice, ...], filling: float) -> Array:
    filled = values.copy()
    if values.ndim:
        filled[where] = filling
    return filled


def _sparing_masks(values: Array, others: Array | float) -> Array:
    """Zeros and infinities are structure too, as in a triangular matrix."""
    return np.where((values == 0) | ~np.isfinite(values), values, others)


def zeros(values: Array, _: Precision) -> Array:
    return np.zeros_like(values)


def rows_of_zeros(values: Array, _: Precision) -> Array:
    """The first half of the rows, and the first half of each other row."""
    halves = [slice((size + 1) // 2) for size in values.shape[-2:]]
    rows = _filled(values, (..., halves[0], slice(None)), 0) if values.ndim > 1 else values  # type: ignore[arg-type]
    return _filled(rows, (..., *halves[-1:]), 0)  # type: ignore[arg-type]


def ones(values: Array, _: Precision) -> Array:
    return _sparing_masks(values, 1.0)


def positive(values: Array, _: Precision) -> Array:
    return _sparing_masks(values, np.abs(values))


def offset(values: Array, precision: Precision) -> Array:
    """The spread sums to 0 along each axis, so that even 16 bits hold each mean exactly."""
    step = 2 * _OFFSET * precision.rounding
    spread, random = np.ones(()), np.random.default_rng(0)
    for axis, size in enumerate(values.shape, 1):
        half = np.ones(size // 2)
        if axis == values.ndim and step < _SPREAD:
            half = np.ceil(random.uniform(0.5, 1.5, half.size) * _SPREAD / step) * step
        elif axis == values.ndim:  # coarse steps must be few
            half = step * (np.arange(half.size) < half.size * (_SPREAD / step) ** 2)
        alone = max(step, _SPREAD) if axis == values.ndim else 1.0
        line = (
            np.concatenate([half, -half, np.zeros(size % 2)]) if size > 1 else np.full(size, alone)
        )
        spread = np.multiply.outer(spread, random.permutation(line))
    return _sparing_masks(values, _OFFSET + spread)


def masked_start(values: Array, _: Precision) -> Array:
    return _filled(values, _corner(values, 0, 1), -np.inf)


def masked_middle(values: Array, _: Precision) -> Array:
    return _filled(values, _corner(values, 1, 1), -np.inf)


def masked_end(values: Array, _: Precision) -> Array:
    return _filled(values, _corner(values, 1, 0), -np.inf)


def outliers(values: Array, _: Precision) -> Array:
    loud = np.atleast_1d(values).copy()
    loud[..., np.random.default_rng(0).permutation(loud.shape[-1])[:3]] *= _OUTLIER
    return loud.reshape(values.shape)


def emptied(values: Array, _: Precision) -> Array:
    """A length of 0, or a row of a mask that lets nothing through."""
    empty = values.copy()
    empty[(-1,) * max(1, values.ndim - 1)] = 0
    return empty


def can_be_emptied(name: str, operand: Operand) -> bool:
    if operand.memory.dtype == bool:
        return len(operand.shape) > 1 and operand.memory.size > 0
    is_lengths = _LENGTHS.search(name) and not _RUNNING_TOTALS.search(name)
    is_list = len(operand.shape) == 1 and operand.memory.size > 0
    return bool(is_lengths and is_list and operand.memory.dtype.kind in "iu")


@dataclass(frozen=True)
class Pattern:
    change: Change
    words: str  # with {} for the input
    all_at_once: bool = False  # or else on one input at a time
    needs_length: bool = False  # so it is also tried at the far end of each axis
    has_like_terms: bool = False
    keeps_exact: bool = False
    masks: bool = False
    enlarges: bool = False  # so it is left out with the probe of magnitudes

    def on(self, *names: str) -> Stress:
        return Stress(self.change, names, None, True, self.has_like_terms, self.keeps_exact)


EMPTY_ROW = Pattern(emptied, "an empty row in {}")
CONSTANT = Pattern(ones, "ones in {}", all_at_once=True, needs_length=True, has_like_terms=True)
PATTERNS = (
    CONSTANT,
    Pattern(positive, "positive values in {}", all_at_once=True),
    Pattern(zeros, "zeros in {}", has_like_terms=True),
    Pattern(rows_of_zeros, "rows and blocks of zeros in {}", has_like_terms=True),
    Pattern(
        offset,
        "a small spread about 1,024 in {}",
        needs_length=True,
        keeps_exact=True,
        enlarges=True,
    ),
    Pattern(masked_start, "-inf over the start of {}", needs_length=True, masks=True),
    Pattern(masked_middle, "-inf over the middle of {}", needs_length=True, masks=True),
    Pattern(masked_end, "-inf over the end of {}", masks=True),
    Pattern(outliers, "a few channels × 2,048 in {}", enlarges=True),
)
LONG_PATTERNS = [each for each in PATTERNS if each.needs_length]
