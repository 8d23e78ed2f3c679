"""What the probes do to a draw of the inputs: to their values, and to how they lie in memory."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from perfpar.core.arrays import Array
from perfpar.core.precision import Precision
from perfpar.harness.kernel import Domain, PassedOver
from perfpar.harness.operands import Operand

Change = Callable[[Array, Precision], Array]  # of one input's values, which it leaves as they are
Layout = Callable[[int, Operand], Operand]  # also gets the array's place among the arguments

_SHORTEST_LOUD_AXIS = 8
_LOUDEST = 64
_ROW_PADDING = 8  # elements, which keeps rows aligned to 16 bytes


@dataclass(frozen=True)
class Stress:
    change: Change | None = None
    names: Sequence[str] = ()  # the inputs that it changes; by default, all that may be scaled
    layout: Layout | None = None
    is_pattern: bool = False  # so it counts only where plain code gets a finite answer
    has_like_terms: bool = False  # see `Arithmetic` for these two
    keeps_exact: bool = False
    makes_zeros: bool = False

    @property
    def changes_values(self) -> bool:
        return self.change is not None or self.is_pattern

    def changed(self, operand: Operand, domain: Domain | None, precision: Precision) -> Operand:
        assert self.change
        if not operand.is_floating:
            return operand.holding(self.change(operand.values, precision))
        operand = operand.cast(np.float64)
        values = self.change(operand.values, precision)
        if domain == "positive":
            if self.is_pattern and (values <= 0).any():
                raise PassedOver("it leaves the input's domain")
            values = np.maximum(values, float(precision.limits.tiny))
        elif isinstance(domain, tuple | list):
            values = np.clip(values, *domain)
        largest, sizes = float(precision.limits.max), np.abs(values)
        if (too_large := sizes > largest).any():
            is_meant = (sizes == np.inf) & (precision.limits.bits > 8)
            if (too_large & ~is_meant & (np.abs(operand.values) <= largest / 2)).any():
                raise PassedOver("the inputs leave the precision's range")
        return operand.holding(values)


NO_STRESS = Stress()


def scaled_by(factor: float) -> Change:
    return lambda values, _: values * factor


def with_loud_ends(values: Array, _: Precision) -> Array:
    """The last element of a long sum is lost in 16-bit rounding, unless it weighs as the rest."""
    factors = np.ones(values.shape, np.float32)
    for axis, size in enumerate(values.shape):
        if size >= _SHORTEST_LOUD_AXIS:
            last = np.moveaxis(factors, axis, 0)[-1:]
            np.maximum(last, min(_LOUDEST, 2 ** (size.bit_length() // 2)), out=last)
    return np.asarray(values * factors)


def centred(values: Array, _: Precision) -> Array:
    """So that inputs of one sign get both. Zeros stay, as a triangular matrix needs."""
    finite = values[np.isfinite(values)]
    return np.where(values == 0, 0.0, values - (finite.mean() if finite.size else 0.0))


def _within(operand: Operand, margins: Sequence[int]) -> Operand:
    """As a slice of an array that is larger by these margins, on both sides of each axis."""
    sides = list(zip(operand.shape, margins, strict=True))
    filler = np.nan if operand.is_floating else operand.memory.max(initial=0)
    whole = np.full([size + 2 * margin for size, margin in sides], filler, operand.memory.dtype)
    inner = whole[tuple(slice(margin, margin + size) for size, margin in sides)]
    inner[...] = operand.values
    return operand.laid_out_as(inner)


def with_gaps_between_rows(place: int, operand: Operand) -> Operand:
    """Each argument has gaps of its own, or one's stride would serve for another's."""
    if len(operand.shape) < 2:
        return operand
    return _within(operand, [*[0] * (len(operand.shape) - 1), _ROW_PADDING * (place + 1)])


def with_gaps_on_outer_axes(place: int, operand: Operand) -> Operand:
    if len(operand.shape) < 3:
        return operand
    return _within(operand, [0, *[1 + place % 3] * (len(operand.shape) - 2), 0])


def with_gaps_in(only: int) -> Layout:
    return lambda place, each: with_gaps_between_rows(0, each) if place == only else each


def at_an_odd_offset(place: int, operand: Operand) -> Operand:
    dense = operand.laid_out_as(operand.values.copy())
    return replace(dense, offset=1 + 2 * (place % 2)) if operand.shape else operand
