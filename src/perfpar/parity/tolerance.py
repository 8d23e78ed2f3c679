"""From a baseline's error to a tolerance, and from errors to a verdict."""

import math
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass

import numpy as np

from perfpar.core.arrays import Array
from perfpar.core.formatting import number
from perfpar.core.precision import Precision
from perfpar.core.verdict import Mismatch, Status, Verdict
from perfpar.parity.exact import describe

# Right code that sums in another order lands within about three times a plain baseline's error.
BASELINE_MULTIPLE = 5.0
WORST_FLOOR_ROUNDINGS = 4.0
WHOLE_FLOOR_ROUNDINGS = 2.0
NETWORK_DEPTH = 30  # of the network whose error is assumed, where there is no baseline
_LARGEST_REAL_DEPTH = 10**6
MOST_DEPTH = 10**40  # past which even float64 allows too much to judge by
_TERMS_OF_ONE_OPERATION = 1024  # a longer float32 sum errs as several operations do
# A baseline this far off would let an output of zeros through.
_USELESS_TOLERANCE = 0.4
_BLOCK_ELEMENTS = 1 << 16  # float64 temporaries of this size stay in the CPU's cache


@dataclass(frozen=True)
class Errors:
    """A relative error: of the worst element, and of the output as a whole."""

    worst: float
    whole: float

    @classmethod
    def assumed(cls, precision: Precision) -> "Errors":
        """What stands in for a missing baseline: the error of a network some 30 layers deep."""
        stored, summed = precision.rounding, precision.accumulator_rounding
        return cls(6 * stored + 400 * summed, 1.5 * stored + 40 * summed)

    @classmethod
    def allowed_at(cls, depth: float, precision: Precision, terms: int = 1) -> "Errors":
        """The tolerance with no baseline, after `depth` operations in a row.

        Their roundings are independent, so it grows as the root of the depth. No element is held
        closer than it would be by a baseline that rounds once. `terms` is the length of a sum.
        """
        if precision.limits.bits == 8:  # too coarse to judge by, which `conclude` then says
            depth = max(depth, NETWORK_DEPTH)
        elif precision.accumulator_rounding == precision.rounding:  # 16 bits hide a sum's error
            depth = max(depth, min(terms / _TERMS_OF_ONE_OPERATION, NETWORK_DEPTH))
        deep, share = cls.assumed(precision).allowance(precision), math.sqrt(depth / NETWORK_DEPTH)
        rounded_once = cls(precision.rounding, 0.0).allowance(precision)
        return cls(max(share * deep.worst, rounded_once.worst), share * deep.whole)

    def at_least(self, other: "Errors") -> "Errors":
        return Errors(max(self.worst, other.worst), max(self.whole, other.whole))

    def allowance(self, precision: Precision) -> "Errors":
        """The tolerance that follows from this error of a baseline."""
        return Errors(
            BASELINE_MULTIPLE * self.worst + WORST_FLOOR_ROUNDINGS * precision.rounding,
            BASELINE_MULTIPLE * self.whole + WHOLE_FLOOR_ROUNDINGS * precision.rounding,
        )


def depth_that_passes(judge: Callable[[int], Verdict], depth: int, verdict: Verdict) -> int | None:
    """From the `verdict` at `depth`, to a depth at which `judge` was seen to pass."""
    while (
        verdict.status is Status.FAIL and 1 < (ratio := verdict.error_ratio or 0) < MOST_DEPTH**0.5
    ):
        depth = max(depth + 1, math.ceil(depth * ratio**2))
        if (verdict := judge(depth)).passed:
            return depth
    return None


def depth_advice(option: str, depth: int) -> str:
    """`option` ends as it is typed before its value."""
    if depth > _LARGEST_REAL_DEPTH:
        return f"Only {option}{depth} would pass it, so rounding in this precision is not the cause"
    return f"It passes with {option}{depth}, if so many operations in a row made it"


def as_rows(array: Array) -> Array:
    return array.reshape(-1, array.shape[-1] if array.ndim else 1)


def row_blocks(rows: Array) -> Iterator[slice]:
    step = max(1, _BLOCK_ELEMENTS // rows.shape[1])
    return (slice(start, start + step) for start in range(0, len(rows), step))


def column_blocks(rows: Array) -> Iterator[slice]:
    starts = range(0, rows.shape[1], _BLOCK_ELEMENTS)
    return (slice(start, start + _BLOCK_ELEMENTS) for start in starts)


def distance(values: Array, want: Array) -> Array:
    """|values - want| in float64, and 0 where either is not finite."""
    with np.errstate(invalid="ignore", over="ignore"):
        gap: Array = np.abs(values.astype(np.float64, copy=False) - want)
    if not np.isfinite(gap).all():
        gap[~(np.isfinite(values) & np.isfinite(want))] = 0.0
    return gap


def check_baseline(baseline: Array | None, want: Array) -> None:
    if baseline is not None and baseline.shape != want.shape:
        shapes = f"{list(baseline.shape)}, the reference {list(want.shape)}"
        raise ValueError(f"the baseline has the shape {shapes}")


def conclude(
    errors: Errors, allowed: Errors, first: Mismatch, metrics: Mapping[str, float], whole_name: str
) -> Verdict:
    """`first` is the first element past the tolerance or, with none, the worst element."""
    if allowed.whole > _USELESS_TOLERANCE:
        message = f"the baseline is too far off to judge by: it would allow {allowed.whole:.0%}"
        return Verdict(Status.ERROR, message, metrics=metrics)
    worst_ratio, whole_ratio = errors.worst / allowed.worst, errors.whole / allowed.whole
    ratio = max(worst_ratio, whole_ratio)
    if ratio <= 1:
        return Verdict(Status.PASS, error_ratio=ratio, metrics=metrics)
    if worst_ratio >= whole_ratio:
        what = f"a relative error of {errors.worst:.2g} is {number(ratio)}× the tolerance"
    else:
        what = f"the {whole_name} of {errors.whole:.2g} is {number(ratio)}× the tolerance"
    return Verdict(Status.FAIL, f"{what}; {describe(first)}", ratio, first, metrics)
