"""Judging logits: as numbers, and as the distributions that they stand for."""

import math
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from perfpar.core.arrays import Array, as_array
from perfpar.core.precision import Precision
from perfpar.core.verdict import Status, Verdict
from perfpar.parity.exact import describe, mismatch_at, wrong_structure
from perfpar.parity.tensors import compare_finite
from perfpar.parity.tolerance import (
    BASELINE_MULTIPLE,
    NETWORK_DEPTH,
    Errors,
    as_rows,
    distance,
    row_blocks,
)

_TOP = 5
_INT8_MULTIPLE, _INT8_LUCK = 1.4, 6.0
TYPICAL_LOGIT = 8.0  # turns a relative rounding into a shift of the logits
_MOST_POSITIONS_KEPT = 4096
ONLY_SHIFTED = "they differ only by a constant in each row, so they give the same probabilities"


def _log_softmax(rows: Array) -> Array:
    shifted = np.nan_to_num(rows.astype(np.float64), nan=-1e300, posinf=1e300, neginf=-1e300)
    shifted -= shifted.max(axis=1, keepdims=True)
    shifted -= np.log(np.exp(shifted).sum(axis=1, keepdims=True))
    return shifted


def _divergences(want: Array, *others: Array) -> Array:
    """KL(want ‖ other) in nats, as [other, row]."""
    result = np.zeros((len(others), len(want)))
    for rows in row_blocks(want):
        log_want = _log_softmax(want[rows])
        weights = np.exp(log_want)
        for number, other in enumerate(others):
            result[number, rows] = (weights * (log_want - _log_softmax(other[rows]))).sum(axis=1)
    return np.maximum(result, 0.0)


def _top_agreement(got: Array, want: Array) -> dict[str, float]:
    """The share of our likeliest tokens that are the reference's too; its ties count as equal."""
    top = min(_TOP, want.shape[1])
    first = among_top = 0.0
    for rows in row_blocks(want):
        ours, theirs = got[rows].astype(np.float64), want[rows].astype(np.float64)
        best = np.take_along_axis(theirs, ours.argmax(axis=1, keepdims=True), axis=1)
        first += np.count_nonzero(best == theirs.max(axis=1, keepdims=True))
        chosen = np.take_along_axis(theirs, np.argpartition(ours, -top)[:, -top:], axis=1)
        among_top += np.count_nonzero(chosen >= np.partition(theirs, -top)[:, [-top]]) / top
    return {"top1": float(first / len(want)), "top5": float(among_top / len(want))}


def agreement(got: Any, want: Any) -> dict[str, float]:
    """Mean KL divergence and top-1 and top-5 agreement, with no verdict."""
    ours, theirs = as_rows(as_array(got)), as_rows(as_array(want))
    return {"kl": float(_divergences(theirs, ours).mean()), **_top_agreement(ours, theirs)}


def quantisation_loss(agreed: Mapping[str, float]) -> dict[str, float]:
    """From as much as is known of a quantised model's agreement with its original."""
    loss = {"quantisation_kl": agreed["kl"]} if "kl" in agreed else {}
    return loss | ({"quantisation_top1_changed": 1 - agreed["top1"]} if "top1" in agreed else {})


def spread_multiple(precision: Precision, positions: int) -> float:
    """Engines that round activations to int8 all err alike, and far more than their sums do.

    So they need little room above the baseline, once enough positions have evened out the luck.
    """
    if not precision.int8_inputs:
        return BASELINE_MULTIPLE
    return min(_INT8_MULTIPLE + _INT8_LUCK / math.sqrt(positions), BASELINE_MULTIPLE)


def _is_only_shifted(
    got: Array, want: Array, baseline: Array | None, rounding: Precision, depth: int
) -> bool:
    """Whether rows pass once each is moved so that the reference's best token agrees."""
    best = np.nan_to_num(want, nan=-np.inf).argmax(axis=1, keepdims=True)
    shift = np.take_along_axis(got, best, 1).astype(np.float64) - np.take_along_axis(want, best, 1)
    moved = got - np.nan_to_num(shift, posinf=0, neginf=0)
    plain = None if baseline is None else as_rows(baseline)
    left, _ = compare_finite(moved, want, plain, rounding, depth)
    # Each value now carries the best token's error as well as its own.
    return left.error_ratio is not None and left.error_ratio <= 2


def judge_logits(
    got: Any,
    want: Any,
    *,
    baseline: Any = None,
    precision: str | None = None,
    depth: int = NETWORK_DEPTH,
    multiple: float = BASELINE_MULTIPLE,
) -> Verdict:
    """Judge `[..., vocab]` logits. A failure's mismatch lies in the first bad position.

    Their spread may be `multiple` times the baseline's.
    """
    got, want = as_array(got), as_array(want)
    if verdict := wrong_structure(got, want):
        return verdict
    rounding = Precision.named(precision) if precision else Precision.coarsest(got, want)
    plain = None if baseline is None else as_array(baseline)
    verdict, row_ratios = compare_finite(got, want, plain, rounding, depth)
    ours, theirs = as_rows(got), as_rows(want)

    # A large offset common to a row widens the tolerance above, but cancels in the divergence.
    yardstick = rounding.round(theirs) if plain is None else as_rows(plain)
    by_row, of_yardstick = _divergences(theirs, ours, yardstick)
    assumed = Errors.assumed(rounding).whole * math.sqrt(depth / NETWORK_DEPTH)
    floor = assumed if plain is None else rounding.rounding
    # The root of twice the divergence is the spread of the logits' errors. Below 1e-7 it is
    # lost in float64's own rounding.
    spread = math.sqrt(2 * by_row.mean())
    allowed = multiple * (math.sqrt(2 * of_yardstick.mean()) + TYPICAL_LOGIT * floor)
    ratio = spread / max(allowed, 1e-6)

    if verdict.passed and ratio > 1:
        row = int(by_row.argmax())
        column = int(distance(ours[row], theirs[row].astype(np.float64)).argmax())
        first = mismatch_at(row * theirs.shape[1] + column, got, want)
        message = (
            f"the KL divergence of {by_row.mean():.2g} is past its tolerance; {describe(first)}"
        )
        verdict = Verdict(Status.FAIL, message, ratio, first, verdict.metrics)
    elif ratio <= 1 < (verdict.error_ratio or 0) / 2 and _is_only_shifted(
        ours, theirs, plain, rounding, depth
    ):
        verdict = replace(verdict, message=f"{verdict.message}; {ONLY_SHIFTED}")
    return replace(
        verdict,
        error_ratio=verdict.error_ratio and max(verdict.error_ratio, ratio),
        metrics={**verdict.metrics, "kl": float(by_row.mean()), **_top_agreement(ours, theirs)},
        evidence={"by_position": [float(f"{r:.3g}") for r in row_ratios[:_MOST_POSITIONS_KEPT]]},
    )
