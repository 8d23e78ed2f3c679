"""Judging probabilities, which are mostly too small for any absolute bound to see."""

from typing import Any

import numpy as np

from perfpar.core.arrays import Array, as_array
from perfpar.core.precision import Precision
from perfpar.core.verdict import Verdict
from perfpar.parity.exact import fail_where, mismatch_at, wrong_structure
from perfpar.parity.tolerance import (
    BASELINE_MULTIPLE,
    NETWORK_DEPTH,
    Errors,
    as_rows,
    check_baseline,
    conclude,
    distance,
)


def _log_distance(values: Array, want: Array, precision: Precision) -> Array:
    """|log values - log want|, smoothed where the type runs out of digits.

    An exponent of size x is itself rounded, which moves its power by x roundings, so the far
    tail is weighted down by as much as that exceeds a rounding of the output.
    """
    smoothing = precision.underflow / precision.rounding
    log_want = np.log(np.maximum(want, 0) + smoothing)
    gap = distance(np.log(np.maximum(values.astype(np.float64), 0) + smoothing), log_want)
    tail = np.nan_to_num(np.abs(log_want)) * precision.accumulator_rounding / precision.rounding
    return np.asarray(gap / np.maximum(1.0, tail / 8))


def _total_variation(values: Array, want: Array) -> float:
    return float(as_rows(distance(values, want)).sum(axis=1).max() / 2)


def judge_probs(
    got: Any,
    want: Any,
    *,
    baseline: Any = None,
    precision: str | None = None,
    depth: int = NETWORK_DEPTH,
) -> Verdict:
    """Judge distributions along the last axis: each element in log space, each row as a whole."""
    got, want = as_array(got), as_array(want)
    if verdict := wrong_structure(got, want) or fail_where(
        (got < 0) & (got != want), "probabilities are negative", got, want
    ):
        return verdict
    rounding = Precision.named(precision) if precision else Precision.coarsest(got, want)
    exact = np.atleast_1d(want.astype(np.float64))

    def errors_of(values: Array) -> tuple[Errors, Array]:
        by_element = _log_distance(np.atleast_1d(values), exact, rounding)
        whole = _total_variation(np.atleast_1d(values), exact)
        return Errors(float(by_element.max()), whole), by_element

    if baseline is None:
        # Where most of a row underflows, storing it costs more than a rounding.
        stored = Errors(0.0, BASELINE_MULTIPLE * _total_variation(rounding.round(exact), exact))
        allowed = Errors.allowed_at(depth, rounding, exact.shape[-1]).at_least(stored)
    else:
        check_baseline(as_array(baseline), want)
        allowed = errors_of(as_array(baseline))[0].allowance(rounding)
    errors, by_element = errors_of(got)
    first = mismatch_at(int((by_element >= min(allowed.worst, errors.worst)).argmax()), got, want)
    metrics = {"max_log_error": errors.worst, "total_variation": errors.whole}
    return conclude(errors, allowed, first, metrics, "total variation")
