"""The tolerance rule for a kernel's output, whose baseline can be run many times.

One run may be lucky, most of all on a few values. So the tolerance follows from the worst of
the runs so far, and the caller makes more of them while the output fails.
"""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from perfpar.core.arrays import Array
from perfpar.core.formatting import number
from perfpar.core.precision import Precision
from perfpar.core.verdict import Status, Verdict
from perfpar.parity.exact import describe, fail_where, mismatch_at
from perfpar.parity.places import located
from perfpar.parity.tensors import typical_magnitudes
from perfpar.parity.tolerance import (
    BASELINE_MULTIPLE,
    Errors,
    as_rows,
    conclude,
    distance,
    row_blocks,
)

# In 16 bits the order of a sum hardly matters, so right kernels lie much nearer the baseline.
_SCATTER_MULTIPLE, _SCATTER_FLOOR_ROUNDINGS = 2.5, 0.25
_ROW_LEAN_MULTIPLE, _ROW_LEAN_FLOOR_ROUNDINGS = 2.0, 4.0
_FEWEST_FOR_SCATTER = 100
_FEWEST_FOR_ROW_LEAN = 32
# A baseline that errs by more has crossed a threshold, or met a near tie.
_JUMP, _JUMP_ROUNDINGS = 0.045, 45
_SAME_SIDE_ROUNDINGS = 5
_ROW_JUMP_MULTIPLE = 2.0
_UNSETTLED = 0.25


def scales_of(
    want: Array, precision: Precision, by_mean: bool = False, cancelled: Array | None = None
) -> Array:
    """What each error counts against, as rows; see `compare_finite`.

    `by_mean` is for inputs far from their usual size, where most of a row may be nearly zero.
    `cancelled` is the size of the terms that cancelled to leave each element.
    """
    rows = as_rows(want)
    sizes = np.abs(rows, dtype=np.float64)
    sizes[~np.isfinite(sizes)] = 0.0
    typical = typical_magnitudes(rows)
    if by_mean:
        typical = np.maximum(typical, sizes.mean(axis=1))
    with np.errstate(over="ignore"):
        sizes += typical[:, None] + precision.underflow / precision.rounding
    if cancelled is not None:
        np.maximum(sizes, as_rows(cancelled), out=sizes)
    return np.minimum(sizes, np.finfo(np.float64).max, out=sizes)


def relative_errors(values: Array, want: Array, scales: Array) -> Array:
    """Signed, as rows, and 0 where either is not finite."""
    with np.errstate(invalid="ignore", over="ignore"):
        errors: Array = np.subtract(as_rows(values), as_rows(want), dtype=np.float64)
        if not np.isfinite(errors).all():
            errors[~as_rows(np.isfinite(values) & np.isfinite(want))] = 0.0
        errors /= scales
    return errors


@dataclass(frozen=True)
class _Spread:
    worst: float = 0.0
    whole: float = 0.0
    row_lean: float = 0.0  # the most that one row is scaled by
    scatter: float = 0.0  # what is left without the rows' leans

    def union(self, other: "_Spread") -> "_Spread":
        return _Spread(*map(max, vars(self).values(), vars(other).values()))


class RealOutput:
    """An output of real numbers, with the shape and the infinities that it should have."""

    def __init__(
        self,
        got: Array,
        want: Array,
        precision: Precision,
        scales: Array,
        has_like_errors: bool = False,
        may_lie_on_kinks: bool = False,
    ) -> None:
        """Like errors, as of constant inputs, have no scatter to judge by. On a kink or a tie, an
        element that shaking moves by half its size could be anything, and is not judged.
        """
        self.got, self.want, self.precision = got, want, precision
        self._scales, self._may_lie_on_kinks = scales, may_lie_on_kinks
        self._errors = relative_errors(got, want, self._scales)
        self._compared = max(1, int(np.count_nonzero(np.isfinite(want))))
        self._of_got: _Spread | None = None
        self._baseline = _Spread()
        self._assumed = Errors(0.0, 0.0)
        self._is_loose: Array | None = None
        self._has_jumped = False
        self._is_sharp = precision.accumulator_rounding < precision.rounding and not has_like_errors

    @cached_property
    def _wanted(self) -> Array:
        zeros = np.broadcast_to(np.int8(0), self.want.shape)
        return relative_errors(self.want, zeros, self._scales).astype(np.float32)

    @cached_property
    def _weights(self) -> Array:
        weights: Array = np.einsum("ij,ij->i", self._wanted, self._wanted, dtype=np.float64)
        return weights

    @property
    def is_unsettled(self) -> bool:
        """Whether rounding alone moves most of it too far for a verdict to mean anything."""
        return self._is_loose is not None and float(self._is_loose.mean()) > 0.5

    def is_helped_by(self, cancelled: Array) -> bool:
        """Whether a fair share of its error, or of its slack, lies where such terms are larger."""
        is_larger = as_rows(cancelled) > self._scales
        if self.ratio() <= 1:
            return bool(is_larger.any())
        sizes = np.abs(self._errors)
        squares = (sizes / sizes.max()) ** 2
        return bool(is_larger.flat[sizes.argmax()] or squares[is_larger].sum() > squares.sum() / 8)

    def _row_leans(self, errors: Array) -> tuple[Array, Array]:
        weights = self._weights
        slopes = np.einsum("ij,ij->i", errors, self._wanted) / np.maximum(weights, 1e-30)
        return slopes, weights

    def _spread(self, errors: Array) -> _Spread:
        with np.errstate(over="ignore", invalid="ignore"):
            squares = float(np.einsum("ij,ij->", errors, errors))
            spread = _Spread(max(errors.max(), -errors.min()), (squares / self._compared) ** 0.5)
            if not self._is_sharp:
                return spread
            slopes, weights = self._row_leans(errors)
            # A typical element weighs a quarter, since its scale is twice its size.
            slopes[weights < _FEWEST_FOR_ROW_LEAN / 4] = 0.0
            left = max(0.0, squares - float(slopes**2 @ weights))
        enough = weights.sum() >= _FEWEST_FOR_SCATTER / 4
        scatter = (left / self._compared) ** 0.5 if enough else 0.0
        return replace(spread, row_lean=float(np.abs(slopes).max()), scatter=scatter)

    def assume(self, depth: int, terms: int) -> None:
        """For a reference whose rounding cannot be followed."""
        self._assumed = Errors.allowed_at(depth, self.precision, terms)
        self._is_sharp = False

    def admit(
        self, baseline: Array, gain: float = 1.0, may_jump: bool = False, sets_scatter: bool = True
    ) -> None:
        """Widen the tolerance by a run whose errors are `gain` times those of a plain kernel.

        Where it jumps, it excuses that element alone, or that row if much of the row jumps.
        """
        errors = relative_errors(baseline, self.want, self._scales)
        for rows in row_blocks(errors):
            largest = float(np.abs(errors[rows]).max())
            if may_jump and gain > 1:
                self._excuse_the_same_side(rows, errors[rows], largest)
            if may_jump and self._may_lie_on_kinks:
                self._excuse_tied_rows(rows, errors[rows])
            errors[rows] /= gain
            if may_jump:
                self._excuse_jumps(rows, errors[rows], largest / gain, gain)
        spread = self._spread(errors)
        self._baseline = self._baseline.union(
            spread if sets_scatter else replace(spread, scatter=0)
        )

    def _excuse_the_same_side(self, rows: slice, errors: Array, largest: float) -> None:
        """Where a run is far off and the output is off alike, both crossed one threshold."""
        near, own = _SAME_SIDE_ROUNDINGS * self.precision.rounding, self._errors[rows]
        if largest > 4 * near:
            own[(np.abs(errors) > 4 * near) & (np.abs(own - errors) <= near)] = 0.0
            self._of_got, self._has_jumped = None, True

    def _excuse_tied_rows(self, rows: slice, errors: Array) -> None:
        """What equal values share evenly, such as a maximum's gradient, may all go to one."""
        sizes = np.abs(self._wanted[rows])
        is_tied = ((np.abs(errors) > 0.9 * sizes) & (sizes > 0)).mean(axis=1) > 0.5
        if is_tied.any():
            self._errors[rows][is_tied], self._of_got = 0.0, None

    def _excuse_jumps(self, rows: slice, errors: Array, largest: float, gain: float) -> None:
        """They are taken out of `errors`, so that they widen nothing else."""
        if largest <= (least := min(_JUMP, _JUMP_ROUNDINGS * self.precision.rounding)):
            return
        jumps, scales, own = np.abs(errors) > least, self._scales[rows], self._errors[rows]
        gaps = np.abs(errors) * scales * jumps
        whole_rows = jumps.mean(axis=1, keepdims=True) >= 1 / 8
        slack = np.where(whole_rows, gaps.max(axis=1, keepdims=True), gaps) / scales
        # A row that is only scaled, as by a long sum, leaves its small elements as sharp as ever.
        slack = np.minimum(slack, _ROW_JUMP_MULTIPLE * np.abs(errors).max(axis=1, keepdims=True))
        slack *= max(2 * gain, BASELINE_MULTIPLE)
        if self._is_loose is None:
            self._is_loose = np.zeros(self._errors.shape, bool)
        self._is_loose[rows] |= slack > 2 * _UNSETTLED
        own[self._is_loose[rows] & self._may_lie_on_kinks] = 0.0
        own[np.abs(own) <= slack] = errors[jumps] = 0.0
        self._of_got = None

    def _allowed(self) -> Errors:
        of_runs = Errors(self._baseline.worst, self._baseline.whole).allowance(self.precision)
        return of_runs.at_least(self._assumed)

    def _sharper_ratios(self, found: _Spread) -> tuple[float, float]:
        if not self._is_sharp:
            return 0.0, 0.0
        plain, rounding = self._baseline, self.precision.rounding
        row_lean = _ROW_LEAN_MULTIPLE * plain.row_lean + _ROW_LEAN_FLOOR_ROUNDINGS * rounding
        scatter = _SCATTER_MULTIPLE * plain.scatter + _SCATTER_FLOOR_ROUNDINGS * rounding
        return found.row_lean / row_lean, found.scatter / scatter

    def _found(self) -> _Spread:
        self._of_got = self._of_got or self._spread(self._errors)
        return self._of_got

    def ratio(self) -> float:
        found, allowed = self._found(), self._allowed()
        usual = found.worst / allowed.worst, found.whole / allowed.whole
        return float(max(*usual, *self._sharper_ratios(found)))

    def overall_error(self) -> float:
        """Up to one rounding of the answer, and more for a few values, it is luck that differs."""
        luck = self.precision.rounding * max(0.15, 2 / self._compared**0.5)
        return max(float(self._found().whole), float(luck))

    def share_in_doubt(self) -> float:
        if not self._has_jumped:
            return 1.0
        return float(np.mean(np.abs(self._errors) > _SAME_SIDE_ROUNDINGS * self.precision.rounding))

    def verdict(self) -> Verdict:
        found, allowed = self._found(), self._allowed()
        got, want = as_rows(self.got), as_rows(self.want)
        largest = max(float(distance(got[rows], want[rows]).max()) for rows in row_blocks(want))
        ratios = np.abs(self._errors).reshape(self.want.shape)
        ratios /= allowed.worst
        first = mismatch_at(int((ratios >= min(1, ratios.max())).argmax()), self.got, self.want)
        metrics = {"max_abs_error": largest, "max_rel_error": float(found.worst)}
        errors = Errors(float(found.worst), found.whole)
        verdict = conclude(errors, allowed, first, metrics, "overall relative error")
        if verdict.status is Status.ERROR:
            return verdict
        ratio = self.ratio()
        if ratio <= 1:
            return replace(verdict, error_ratio=ratio)
        if ratio != verdict.error_ratio:
            row_lean, scatter = self._sharper_ratios(found)
            what = f"the errors' scatter of {found.scatter:.2g}"
            if row_lean > scatter:
                slopes = self._row_leans(self._errors)[0]
                row = int(np.abs(np.abs(slopes) - found.row_lean).argmin())
                what = f"row {row:,} is the true row × {1 + slopes[row]:z.3f}, which"
            message = f"{what} is {number(ratio)}× the tolerance; {describe(first)}"
            verdict = Verdict(Status.FAIL, message, ratio, first, metrics)
        return located(verdict, ratios)


def _has_repeats(rows: Array) -> Array:
    ordered = np.sort(rows, axis=1)
    repeats: Array = (ordered[:, 1:] == ordered[:, :-1]).any(axis=1, keepdims=True)
    return repeats


class DiscreteOutput:
    """Integers or float8, which must be equal except where the baseline's own rounding shows."""

    is_unsettled = False

    def __init__(self, got: Array, want: Array) -> None:
        self.got, self.want = got, want
        self._wrong = as_rows(np.asarray((got != want) & ~((got != got) & (want != want))))
        self._lowest = self._highest = as_rows(want)
        # Rows of ids, as from top-k: a tie may go either way, but not to one id twice.
        self._repeats = np.zeros((len(self._wrong), 1), bool)
        if self._wrong.any() and not _has_repeats(as_rows(want)).any():
            self._repeats = _has_repeats(as_rows(got))

    def assume(self, depth: int, terms: int) -> None:
        pass

    def admit(self, baseline: Array, gain: float = 1.0, may_jump: bool = False) -> None:
        got, run = as_rows(self.got), as_rows(baseline)
        self._lowest, self._highest = np.fmin(self._lowest, run), np.fmax(self._highest, run)
        if self._repeats.any() and _has_repeats(run).any():
            self._repeats[:] = False
        self._wrong &= ~((self._lowest <= got) & (got <= self._highest)) | self._repeats

    def admit_ties(self, keys: Array, axis: int, near: float) -> None:
        """If these are ids along an axis of `keys`, any other id of an equal key will do."""
        got, want = self.got, self.want
        if want.ndim == keys.ndim - 1:
            got, want = np.expand_dims(got, axis), np.expand_dims(want, axis)
        if want.ndim != keys.ndim or not {got.dtype.kind, want.dtype.kind} <= set("iu"):
            return
        keys, got, want = (np.moveaxis(each, axis, -1) for each in (keys, got, want))
        size = keys.shape[-1]
        if keys.shape[:-1] != want.shape[:-1] or want.min() < 0 or want.max() >= size:
            return
        ids = got.astype(np.int64)
        chosen, due = (np.take_along_axis(keys, each, -1) for each in (ids % size, want))
        ties = chosen == due
        if near:
            with np.errstate(invalid="ignore"):
                ties |= np.isfinite(due) & (np.abs(chosen - due) <= near * np.abs(due))
        ties &= (ids == ids % size) & ~_has_repeats(as_rows(ids)).reshape(*ids.shape[:-1], 1)
        self._wrong &= ~np.moveaxis(ties, -1, axis).reshape(self._wrong.shape)

    def share_in_doubt(self) -> float:
        return float(self._wrong.mean()) if (self._lowest < self._highest).any() else 1.0

    def ratio(self) -> float:
        return np.inf if self._wrong.any() else 0.0

    def verdict(self) -> Verdict:
        wrong = self._wrong.reshape(self.want.shape)
        failure = fail_where(wrong, "values differ", self.got, self.want)
        return located(failure, np.where(wrong, np.inf, 0.0)) if failure else Verdict(Status.PASS)
