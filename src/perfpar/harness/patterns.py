"""Structure that real inputs have and noise lacks. A pattern is a function and a line below."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from perfpar.core.arrays import Array
from perfpar.core.precision import Precision
from perfpar.harness.stresses import Change, Stress

_OFFSET, _SPREAD = 1024.0, 0.2
_FEWEST_TO_THIN = 8
_FAR_BELOW = 256.0
_OUTLIER = 2048.0
_BEYOND_FLOAT16 = 2.0**17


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


def _in_place_of(values: Array, sizes: Array | float) -> Array:
    """Zeros and infinities stay, as a triangular matrix needs, and what is all negative too."""
    sign = -1 if values.size > 3 and (values <= 0).all() else 1
    return np.where((values == 0) | ~np.isfinite(values), values, sign * sizes)


def zeros(values: Array, _: Precision) -> Array:
    return np.zeros_like(values)


def rows_of_zeros(values: Array, _: Precision) -> Array:
    """The first half of the rows, and the first half of each other row."""
    halves = [slice((size + 1) // 2) for size in values.shape[-2:]]
    rows = _filled(values, (..., halves[0], slice(None)), 0) if values.ndim > 1 else values  # type: ignore[arg-type]
    return _filled(rows, (..., *halves[-1:]), 0)  # type: ignore[arg-type]


def ones(values: Array, _: Precision) -> Array:
    return _in_place_of(values, 1.0)


def positive(values: Array, _: Precision) -> Array:
    return _in_place_of(values, np.abs(values))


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
        elif size >= _FEWEST_TO_THIN:  # or the variance would be a power of two, and exact
            half[(3 * size // 8 - 1) | 1 :] = 0
        alone = max(step, _SPREAD) if axis == values.ndim else 1.0
        line = (
            np.concatenate([half, -half, np.zeros(size % 2)]) if size > 1 else np.full(size, alone)
        )
        spread = np.multiply.outer(spread, random.permutation(line))
    return _in_place_of(values, _OFFSET + spread)


def far_below_zero(values: Array, _: Precision) -> Array:
    return np.where(values == 0, 0, values - _FAR_BELOW * (values < 0).any())


def varied(values: Array, _: Precision) -> Array:
    factors = np.random.default_rng(0).uniform(0.25, 1, values.shape)
    return np.asarray(values * factors if values.any() else factors / 2)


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


def beyond_float16(values: Array, _: Precision) -> Array:
    """In place of the largest element, as in the residual stream of some models."""
    sizes = np.abs(np.where(np.isfinite(values), values, 0))
    is_largest = np.arange(values.size).reshape(values.shape) == (values.size and sizes.argmax())
    return np.where(is_largest & (sizes > 0), np.copysign(_BEYOND_FLOAT16, values), values)


def emptied(values: Array, _: Precision) -> Array:
    """A length of 0, or a row of a mask that lets nothing through."""
    empty = values.copy()
    empty[(-1,) * max(1, values.ndim - 1)] = 0
    return empty


def showing_only(ends: Sequence[int], shown: Any, hidden: Any) -> Change:
    """Each row of a mask shows only the first (0) or the last (-1) of what it showed."""

    def change(values: Array, precision: Precision) -> Array:
        is_shown = values == shown
        rank, total = is_shown.cumsum(-1), is_shown.sum(-1, keepdims=True)
        stays = (rank == 1) & (0 in ends) | (rank == total) & (-1 in ends)
        under = -np.inf if hidden < -float(precision.limits.max) else hidden
        return np.where(is_shown & ~stays, under, values)

    return change


@dataclass(frozen=True)
class Pattern:
    change: Change
    words: str  # with {} for the input
    all_at_once: bool = False  # or else on one input at a time
    needs_length: bool = False  # so it is also tried at the far end of each axis
    has_like_terms: bool = False
    keeps_exact: bool = False
    makes_zeros: bool = False
    masks: bool = False
    enlarges: bool = False  # so it is left out with the probe of magnitudes
    only_in: str | None = None  # a precision, with no other arithmetic declared

    def on(self, *names: str) -> Stress:
        return Stress(
            self.change, names, None, True, self.has_like_terms, self.keeps_exact, self.makes_zeros
        )


EMPTY_ROW = Pattern(emptied, "an empty row in {}")
VARIED = Pattern(varied, "values that differ in {}")
CONSTANT = Pattern(ones, "ones in {}", all_at_once=True, needs_length=True, has_like_terms=True)
PATTERNS = (
    CONSTANT,
    Pattern(positive, "positive values in {}", all_at_once=True),
    Pattern(zeros, "zeros in {}", has_like_terms=True, makes_zeros=True),
    Pattern(rows_of_zeros, "rows and blocks of zeros in {}", has_like_terms=True, makes_zeros=True),
    Pattern(
        offset,
        "a small spread about 1,024 in {}",
        needs_length=True,
        keeps_exact=True,
        enlarges=True,
    ),
    Pattern(far_below_zero, "values far below zero in {}", enlarges=True),
    Pattern(masked_start, "-inf over the start of {}", needs_length=True, masks=True),
    Pattern(masked_middle, "-inf over the middle of {}", needs_length=True, masks=True),
    Pattern(masked_end, "-inf over the end of {}", masks=True),
    Pattern(outliers, "a few channels × 2,048 in {}", has_like_terms=True, enlarges=True),
    Pattern(
        beyond_float16,
        "one value of 131,072, which float16 cannot hold, in {}",
        has_like_terms=True,
        enlarges=True,
        only_in="bfloat16",
    ),
)
LONG_PATTERNS = [each for each in PATTERNS if each.needs_length]
