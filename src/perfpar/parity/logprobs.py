"""Judging log-probabilities: of a whole vocabulary, or of its likeliest tokens."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from perfpar.core.arrays import Array, as_array
from perfpar.core.precision import Precision
from perfpar.core.verdict import Status, Verdict, worst
from perfpar.parity.exact import mismatch_at, wrong_structure
from perfpar.parity.logits import TYPICAL_LOGIT, judge_logits
from perfpar.parity.tolerance import NETWORK_DEPTH, Errors, conclude, distance

_LIKELIEST = 5  # of a whole row, whose long tail would hide an error in them


def _normalised(values: Array) -> Array:
    with np.errstate(invalid="ignore"):
        shifted = values.astype(np.float64) - values.max(axis=-1, keepdims=True)
        return np.asarray(shifted - np.log(np.exp(shifted).sum(axis=-1, keepdims=True)))


def _largest(values: Array, count: int) -> Array:
    return np.sort(values, axis=-1)[..., ::-1][..., :count]


@dataclass(frozen=True)
class Logprobs:
    values: Array
    ids: Array | None = None  # of each value, where only some tokens are listed

    @classmethod
    def of_reference(cls, want: Array, ids: Array | None = None) -> Self:
        """Whole rows may be logits. Rows that all descend from at most 0 are the top of others."""
        values = want.astype(np.float64)
        is_top = (values <= 0).all() and (values[..., :-1] >= values[..., 1:]).all()
        return cls(values if is_top or ids is not None else _normalised(values), ids)

    def top(self, count: int) -> "Logprobs":
        """NaN counts as likeliest, so that it is never left out."""
        places = np.argsort(self.values.astype(np.float64), axis=-1)[..., ::-1][..., :count]
        ids = places if self.ids is None else np.take_along_axis(self.ids, places, -1)
        return Logprobs(np.take_along_axis(self.values, places, -1), ids)

    def beside(self, values: Array, ids: Array) -> Array:
        """Our values for the tokens of another list. One that we lack lies below all of ours."""
        if self.ids is None:
            return np.take_along_axis(self.values, ids, -1)
        same = ids[..., :, None] == self.ids[..., None, :]
        found = np.take_along_axis(self.values, same.argmax(-1), -1)
        below = np.minimum(values, self.values.min(-1, keepdims=True))
        return np.where(same.any(-1), found, below)


def _errors(values: Array, want: Array) -> Array:
    """A value near 0 still carries the rounding of the logits that it was made from."""
    size = np.nan_to_num(np.abs(want), posinf=0)
    return np.asarray(distance(values, want) / (size + TYPICAL_LOGIT))


def _summed(errors: Array) -> Errors:
    return Errors(float(errors.max()), float(np.sqrt(np.square(errors).mean())))


def _judge_values(got: Array, want: Array, allowed: Errors) -> Verdict:
    if verdict := wrong_structure(got, want):
        return verdict
    errors = _errors(got, want)
    first = mismatch_at(int((errors >= min(allowed.worst, errors.max())).argmax()), got, want)
    metrics = {"max_log_error": float(distance(got, want).max())}
    return conclude(_summed(errors), allowed, first, metrics, "overall relative error")


def judge_top(
    got: Logprobs,
    want: Logprobs,
    baseline: Logprobs | None,
    rounding: Precision,
    depth: int = NETWORK_DEPTH,
) -> Verdict:
    """Each value is its own token's, and together they are the largest. Ties may fall any way."""
    count, width = got.values.shape[-1], want.values.shape[-1]
    if got.values.shape[:-1] != want.values.shape[:-1] or not 0 < count <= width:
        shapes = f"{list(got.values.shape)}, which is no part of {list(want.values.shape)}"
        return Verdict(Status.FAIL, f"the shape is {shapes}")
    allowed = Errors.allowed_at(depth, rounding)
    if baseline:
        top = _largest(baseline.values.astype(np.float64), count)[..., :width]
        allowed = _summed(_errors(top, _largest(want.values, top.shape[-1]))).allowance(rounding)
    ranked = _largest(got.values.astype(np.float64), count)
    by_rank = _judge_values(ranked, _largest(want.values, count), allowed)
    if got.ids is None:
        return by_rank
    if want.ids is None and ((got.ids < 0) | (got.ids >= width)).any():
        return Verdict(Status.FAIL, f"an id lies outside the vocabulary of {width:,}")
    if not np.diff(np.sort(got.ids, axis=-1), axis=-1).all():
        return Verdict(Status.FAIL, "a row lists an id twice")
    by_token = _judge_values(got.values, want.beside(got.values, got.ids), allowed)
    return worst([by_token, by_rank.about("these are not the likeliest tokens")])


def judge_logprobs(
    got: Any,
    want: Any,
    *,
    baseline: Any = None,
    precision: str | None = None,
    depth: int = NETWORK_DEPTH,
) -> Verdict:
    """`got` is `[..., vocab]`, or the largest `[..., k]`. `want` and `baseline` may be logits."""
    got, want = np.atleast_1d(as_array(got)), np.atleast_1d(as_array(want))
    if not (got.size and want.size) and (verdict := wrong_structure(got, want)):
        return verdict
    rounding = Precision.named(precision) if precision else Precision.coarsest(got, want)
    exact = Logprobs.of_reference(want)
    plain = None if baseline is None else Logprobs.of_reference(np.atleast_1d(as_array(baseline)))
    if got.shape != want.shape:
        return judge_top(Logprobs(got), exact, plain, rounding, depth)
    whole = judge_logits(
        got, exact.values, baseline=plain and plain.values, precision=rounding.name, depth=depth
    )
    if not whole.passed:
        return whole
    likeliest = judge_top(Logprobs(got).top(_LIKELIEST), exact, plain, rounding, depth)
    verdict = worst([whole, likeliest.about(f"of the {_LIKELIEST} likeliest")])
    return replace(verdict, metrics={**likeliest.metrics, **whole.metrics})
