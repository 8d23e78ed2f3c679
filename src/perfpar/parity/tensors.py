"""Judging arrays of real numbers."""

import itertools
import math
from typing import Any

import numpy as np

from perfpar.core.arrays import Array, as_array, is_floating
from perfpar.core.precision import Precision
from perfpar.core.verdict import Verdict
from perfpar.parity.exact import judge_ids, mismatch_at, wrong_structure
from perfpar.parity.tolerance import (
    NETWORK_DEPTH,
    Errors,
    as_rows,
    check_baseline,
    column_blocks,
    conclude,
    distance,
    row_blocks,
)

_SAMPLED_COLUMNS = 257
_SAMPLED_ELEMENTS = 65_537
_FEWEST_MAGNITUDES = 8
_LEAST_MASK = 1e3
_FEWEST_FOR_A_ROW, _ROW_MULTIPLE = 32, 2.0  # a row may err by so many times the whole


def _lower_median(sizes: Array, counts: Array) -> Array:
    """Of each sorted row, over the entries that count; 0 if none does."""
    rank = counts.cumsum(axis=1)
    middle = (2 * rank >= rank[:, -1:]).argmax(axis=1)
    return np.where(rank[:, -1] > 0, sizes[np.arange(len(sizes)), middle], 0.0)


def _median_magnitudes(rows: Array, most: int) -> tuple[Array, Array]:
    """Each row's median over its distinct, finite, non-zero magnitudes, and their number.

    Distinct, so that a mask value which fills most of a row does not set its scale. The lower
    median, so that of two magnitudes the mask is never the one chosen.
    """
    columns = np.linspace(0, rows.shape[1] - 1, min(most, rows.shape[1])).astype(np.intp)
    sizes = np.sort(np.abs(rows[:, columns].astype(np.float64)), axis=1)
    counts = (sizes > 0) & np.isfinite(sizes)
    counts[:, 1:] &= sizes[:, 1:] != sizes[:, :-1]
    median = _lower_median(sizes, counts)
    if (median >= _LEAST_MASK).any():
        # A mask that was added to the scores leaves many values, all close to it. They count once.
        mask = median[:, None]
        counts &= (mask < _LEAST_MASK) | (sizes == mask) | (np.abs(sizes - mask) > mask / 100)
        median = _lower_median(sizes, counts)
    return median, counts.sum(axis=1)


def typical_magnitudes(rows: Array) -> Array:
    by_row, number = _median_magnitudes(rows, _SAMPLED_COLUMNS)
    overall, _ = _median_magnitudes(rows.reshape(1, -1), _SAMPLED_ELEMENTS)
    return np.where(number >= _FEWEST_MAGNITUDES, by_row, overall)


def compare_finite(
    got: Array, want: Array, baseline: Array | None, precision: Precision, depth: int
) -> tuple[Verdict, Array]:
    """The verdict, and the worst error ÷ tolerance of each row.

    Errors count relative to an element's size plus the typical size in its row. A value near zero
    by cancellation carries the rounding of its larger terms, and one loud row or element must not
    excuse errors in the quiet ones.
    """
    check_baseline(baseline, want)
    wanted = as_rows(want)
    least_scale = typical_magnitudes(wanted) + precision.underflow / precision.rounding
    sides = [as_rows(got)] if baseline is None else [as_rows(got), as_rows(baseline)]
    row_worst = np.zeros((len(sides), len(wanted)))
    squares = np.zeros((len(sides), len(wanted)))
    largest_gaps = [0.0] * len(sides)

    def relative_error(values: Array, rows: slice, columns: slice) -> tuple[Array, float]:
        exact = wanted[rows, columns].astype(np.float64)
        gap = distance(values[rows, columns], exact)
        size = np.abs(exact)
        size[~np.isfinite(size)] = 0.0
        # Halved, so that the sum stays finite for the largest float64 values.
        return gap / 2 / (size / 2 + least_scale[rows, None] / 2), float(gap.max())

    with np.errstate(over="ignore"):
        for rows, columns in itertools.product(row_blocks(wanted), column_blocks(wanted)):
            for side, values in enumerate(sides):
                relative, gap = relative_error(values, rows, columns)
                largest_gaps[side] = max(largest_gaps[side], gap)
                row_worst[side, rows] = np.maximum(row_worst[side, rows], relative.max(axis=1))
                squares[side, rows] += np.square(relative).sum(axis=1)

        compared = max(1, int(np.count_nonzero(np.isfinite(want))))
        errors, *of_baseline = (
            Errors(float(worst.max()), float(np.sqrt(total / compared)))
            for worst, total in zip(row_worst, squares.sum(axis=1), strict=True)
        )
        allowed = (
            of_baseline[0].allowance(precision)
            if of_baseline
            else Errors.allowed_at(depth, precision, wanted.shape[1])
        )

        is_narrow = precision.accumulator_rounding < precision.rounding
        if baseline is None and is_narrow and depth < NETWORK_DEPTH:
            # One operation leaves its rows alike, so the right ones must not dilute a wrong one.
            of_a_row = math.sqrt(squares[0].max() / max(wanted.shape[1], _FEWEST_FOR_A_ROW))
            errors = errors.at_least(Errors(0.0, of_a_row / _ROW_MULTIPLE))

        limit = min(allowed.worst, errors.worst)
        row = int((row_worst[0] >= limit).argmax())
        for columns in column_blocks(wanted):
            past = relative_error(sides[0], slice(row, row + 1), columns)[0] >= limit
            if past.any():
                break
        first = mismatch_at(row * wanted.shape[1] + columns.start + int(past.argmax()), got, want)
        metrics = {"max_abs_error": largest_gaps[0], "max_rel_error": errors.worst}
        verdict = conclude(errors, allowed, first, metrics, "overall relative error")
        return verdict, row_worst[0] / allowed.worst


def judge_tensor(
    got: Any,
    want: Any,
    *,
    baseline: Any = None,
    precision: str | None = None,
    depth: int = NETWORK_DEPTH,
) -> Verdict:
    """Judge `got` against the reference `want`.

    `baseline` is the output of plain code at the same precision, and sets the tolerance.
    Without one, `depth` does.
    `precision` is the declared one; by default it is the coarser of the two arrays' types.
    """
    got, want = as_array(got), as_array(want)
    exact = want.dtype.kind != "c" and not (is_floating(want) or is_floating(got))
    if exact or want.dtype.kind in "OSUT":
        return judge_ids(got, want)
    rounding = Precision.named(precision) if precision else Precision.coarsest(got, want)
    plain = None if baseline is None else as_array(baseline)
    return wrong_structure(got, want) or compare_finite(got, want, plain, rounding, depth)[0]
