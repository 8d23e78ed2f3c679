"""A kernel's outputs against a draw's answer, with as many baselines as it takes to be sure."""

from dataclasses import replace

import numpy as np

from perfpar.core.arrays import Array, is_floating
from perfpar.core.evidence import Evidence
from perfpar.core.verdict import Status, Verdict, worst
from perfpar.harness.draws import Draw
from perfpar.harness.gradients import GRADIENT
from perfpar.harness.kernel import PassedOver, floats_of
from perfpar.originals.quantise import saturated
from perfpar.parity import judge_ids
from perfpar.parity.exact import describe, mismatch_at, wrong_shape, wrong_structure
from perfpar.parity.kernels import DiscreteOutput, RealOutput, scales_of
from perfpar.parity.outputs import Outputs, judge_outputs, usual_depth, wrong_outputs
from perfpar.parity.places import located
from perfpar.parity.tolerance import NETWORK_DEPTH, check_baseline, distance
from perfpar.system.untouched import with_numpy_as_it_was

ASSUMED = (
    "the tolerance is an assumed one, since perfpar cannot follow the reference's"
    " arithmetic; give define_case a baseline="
)
_CLEAR_PASS = 0.6
_RUNS_FOR_A_NEAR_PASS = 3
_CLEAR_FAILURE, _RUNS_FOR_A_CLEAR_FAILURE = 3.0, 5
_LIKE_TERMS_AN_OPERATION = 32
_FEW_WRONG = 0.02
_NEAR_TIE_ROUNDINGS = 4
_FEWEST_TO_SHOW_A_TYPE = 4


class _ByKind:
    """Probabilities and logits have measures of their own, which take one baseline at a time."""

    is_unsettled = False

    def __init__(self, got: Array, want: Array, draw: Draw) -> None:
        self._got, self._want, self._draw = got, want, draw
        self._verdicts: list[Verdict] = []

    def _judge(self, baseline: Outputs, depth: int = 1) -> None:
        kind, dtype = self._draw.kernel.kind, self._draw.precision.name
        self._verdicts.append(
            judge_outputs({"": self._got}, {"": self._want}, kind, baseline, dtype, depth)
        )

    def assume(self, depth: int, terms: int) -> None:
        self._judge({}, depth)

    def admit(self, baseline: Array, gain: float, may_jump: bool) -> None:
        with np.errstate(invalid="ignore"):
            nearer = self._want + (baseline - self._want) / gain
        self._judge({"": np.where(np.isfinite(nearer), nearer, self._want)})

    def share_in_doubt(self) -> float:
        """Of its elements, those that further ties might excuse; 1 if no run has met a tie."""
        return 1.0

    def verdict(self) -> Verdict:
        order = [Status.PASS, Status.FAIL, Status.ERROR]
        return min(self._verdicts, key=lambda v: (order.index(v.status), v.error_ratio or np.inf))

    def ratio(self) -> float:
        verdict = self.verdict() if self._verdicts else Verdict(Status.FAIL)
        return verdict.error_ratio or (0.0 if verdict.passed else np.inf)


_Output = RealOutput | DiscreteOutput | _ByKind


def _in_float8(values: Array, like: Array) -> Array:
    return saturated(values.astype(np.float64), floats_of(like.dtype.name))


def _is_float8(array: Array) -> bool:
    return is_floating(array) and array.itemsize == 1


def _discrete(got: Array, want: Array, draw: Draw) -> DiscreteOutput:
    output = DiscreteOutput(got, want)
    for choice in draw.answer.arithmetic.choices if output.ratio() else ():
        keys, precision = choice.keys, draw.precision
        is_computed = is_floating(keys) and (precision.round(keys) != keys).any()
        output.admit_ties(keys, choice.axis, is_computed * _NEAR_TIE_ROUNDINGS * precision.rounding)
    return output


def _output(name: str, got: Array, draw: Draw, cancelled: Outputs) -> _Output | Verdict:
    want = draw.answer.outputs[name]
    kind = "tensor" if name.startswith(GRADIENT) else draw.kernel.kind
    if kind == "ids" or want.dtype.kind in "OSUT":
        exactly = judge_ids(got, want)
        may_tie = not exactly.passed and want.dtype.kind in "iu" and got.shape == want.shape
        return (
            Verdict(Status.PASS) if may_tie and not _discrete(got, want, draw).ratio() else exactly
        )
    if _is_float8(want) or (_is_float8(got) and draw.stored.limits.bits == 8):
        like = want if _is_float8(want) else got
        return wrong_shape(got, want) or DiscreteOutput(got.astype(float), _in_float8(want, like))
    if kind == "tensor" and want.dtype.kind in "biu":
        return wrong_shape(got, want) or _discrete(got, want, draw)
    if verdict := wrong_structure(got, want):
        if verdict.mismatch is None:
            return verdict
        return located(verdict, np.where(np.isfinite(got) != np.isfinite(want), np.inf, 0.0))
    if kind != "tensor":
        return _ByKind(got, want, draw)
    stress = draw.stress
    scales = scales_of(want, draw.precision, stress.changes_values, cancelled.get(name))
    return RealOutput(got, want, draw.precision, scales, stress.has_like_terms, stress.is_pattern)


def _widen(judged: dict[str, _Output], got: Outputs, draw: Draw, hastily: bool) -> None:
    discrete = any(
        isinstance(output, DiscreteOutput) and output.ratio() for output in judged.values()
    )
    for runs, baseline in enumerate(draw.baselines(exact_inputs=discrete), 1):
        for name, output in judged.items():
            values, want = baseline.outputs.get(name), draw.answer.outputs[name]
            if values is None or (values.shape != want.shape and not baseline.is_given):
                continue
            check_baseline(values, want)
            if isinstance(output, DiscreteOutput):
                if not baseline.has_exact_inputs:  # the order of exact inputs is beyond doubt
                    continue
                if like := [each for each in (want, got[name]) if _is_float8(each)]:
                    values = _in_float8(values, like[0])
            if isinstance(output, RealOutput):
                output.admit(values, baseline.gain, not baseline.is_given, baseline.sets_scatter)
            else:
                output.admit(values, baseline.gain, not baseline.is_given)
        ratio = max(output.ratio() for output in judged.values())
        if ratio <= _CLEAR_PASS or (ratio <= 1 and runs >= _RUNS_FOR_A_NEAR_PASS):
            return
        if hastily and runs >= _RUNS_FOR_A_CLEAR_FAILURE and _CLEAR_FAILURE < ratio < np.inf:
            return
        if baseline.is_extra and any(
            each.ratio() > 1 and each.share_in_doubt() > _FEW_WRONG for each in judged.values()
        ):
            return


def _caveat(got: Outputs, draw: Draw) -> str:
    if _assumes(draw) and not draw.is_float64:
        return ASSUMED
    wider = {each.dtype.name for each in got.values()}
    if draw.kernel.axes and draw.stored.limits.bits == 16 and wider in ({"float32"}, {"float64"}):
        return f"the output is {wider.pop()}, not {draw.stored.name}"
    return ""


def _went_through_the_narrow_type(got: Outputs, draw: Draw) -> Verdict | None:
    """A wide output beside a narrow one is wide for a reason, such as a log-sum-exp."""
    floats = {n: a for n, a in got.items() if is_floating(a) and not n.startswith(GRADIENT)}
    if draw.stored.limits.bits != 16 or all(each.itemsize > 2 for each in floats.values()):
        return None
    for name, values in floats.items():
        want = draw.answer.outputs[name]
        if values.itemsize <= 2 or want.dtype != np.float64 or name.startswith("`"):
            continue
        rounded = draw.stored.round(want)
        shows = np.isfinite(rounded) & (
            distance(rounded, want) > draw.stored.rounding / 8 * abs(want)
        )
        shows &= rounded != 0
        if np.unique(want[shows]).size < _FEWEST_TO_SHOW_A_TYPE:
            continue
        if (draw.stored.round(values[shows]) == values[shows]).all():
            first = mismatch_at(int((distance(values, want) * shows).argmax()), values, want)
            message = (
                f"it is of {values.dtype.name}, but has been rounded to {draw.stored.storage} on"
                f" the way; {describe(first)}"
            )
            return Verdict(Status.FAIL, message, mismatch=first).about(name)
    return None


def _judged(
    got: Outputs, draw: Draw, lazily: bool, hastily: bool, cancelled: Outputs
) -> tuple[dict[str, Verdict], dict[str, _Output]]:
    want = draw.answer.outputs
    names = [name for name in want if want[name].size or got[name].shape != want[name].shape]
    found = {name: _output(name, got[name], draw, cancelled) for name in names}
    judged = {name: each for name, each in found.items() if not isinstance(each, Verdict)}
    for name, each in found.items():
        if isinstance(each, Verdict) and not each.passed:
            return {name: each}, {}
    # In float64 no finer run can show how much the reference magnifies roundings.
    depth = NETWORK_DEPTH if draw.is_float64 else usual_depth(draw.kernel.kind)
    if draw.stress.has_like_terms:  # whose errors grow as the length of a sum, not as its root
        depth = max(depth, draw.longest_axis // _LIKE_TERMS_AN_OPERATION)
    for name, output in judged.items():
        if _assumes(draw):
            output.assume(depth, draw.longest_axis)
        elif lazily and isinstance(output, RealOutput):
            output.admit(draw.precision.round(want[name]))
    if not all(output.ratio() <= (_CLEAR_PASS if lazily else 0) for output in judged.values()):
        _widen(judged, got, draw, hastily)
    verdicts = {
        n: each if isinstance(each, Verdict) else each.verdict() for n, each in found.items()
    }
    return verdicts, judged


def _has_nan(got: Outputs) -> bool:
    return any(np.isnan(each).any() for each in got.values() if is_floating(each))


def _assumes(draw: Draw) -> bool:
    return not draw.kernel.baseline and (draw.is_float64 or not draw.answer.followed)


def _failure_first(verdicts: dict[str, Verdict]) -> Verdict:
    """An output that cannot be judged must not hide one that is wrong."""
    ordered = sorted(verdicts.items(), key=lambda each: each[1].status is not Status.FAIL)
    verdict = worst(verdict.about(name) for name, verdict in ordered)
    if len(verdicts) < 2:
        return verdict
    ratios = {
        name: each.error_ratio or (0.0 if each.passed else None) for name, each in verdicts.items()
    }
    return replace(verdict, evidence={**verdict.evidence, "by_output": ratios})


def _has_cancelled(output: _Output, terms: Array | None) -> bool:
    if not isinstance(output, RealOutput) or terms is None:
        return False
    return (output.is_unsettled or not output.verdict().passed) and output.is_helped_by(terms)


def _may_have_cancelled(verdict: Verdict, judged: list[_Output], draw: Draw) -> bool:
    if not any(isinstance(each, RealOutput) for each in judged) or not draw.answer.followed:
        return False
    if verdict.status is Status.FAIL:
        return verdict.error_ratio is not None
    is_unsettled = not verdict.passed or any(each.is_unsettled for each in judged)
    return is_unsettled and not draw.stress.changes_values


@with_numpy_as_it_was()
def compare(got: Outputs, draw: Draw, lazily: bool = False, hastily: bool = False) -> Verdict:
    """`lazily` runs no baseline for outputs that are hardly worse than the answer, rounded.

    `hastily` runs few for those that are far off, and is for a kernel that has already failed.
    """
    want = draw.answer.outputs
    if verdict := wrong_outputs(got, want):
        return verdict
    if draw.example:
        return draw.example.judge(got)
    if not any(output.size for output in want.values()):
        return Verdict(Status.ERROR, "nothing to compare: the reference holds no values")
    # What is far off has more often cancelled than met a tie, which takes many runs to show.
    verdicts, judged = _judged(got, draw, lazily, True, {})
    was_hasty = any(_CLEAR_FAILURE < each.ratio() < np.inf for each in judged.values())
    cancelled: Outputs = {}
    if _may_have_cancelled(_failure_first(verdicts), [*judged.values()], draw):
        found = draw.cancelled_terms(hastily)
        if any(_has_cancelled(each, found.get(name)) for name, each in judged.items()):
            cancelled = found
    if cancelled or (was_hasty and not hastily):
        verdicts, judged = _judged(got, draw, lazily, hastily, cancelled)
    verdict = _failure_first(verdicts)
    is_useless = verdict.status is Status.ERROR and draw.stress.changes_values
    if is_useless or (
        verdict.status is not Status.FAIL and any(o.is_unsettled for o in judged.values())
    ):
        raise PassedOver("rounding alone changes the answer too much to judge by")
    chooses = any(isinstance(each, DiscreteOutput) and each.ratio() for each in judged.values())
    if chooses and draw.underflows and not _has_nan(got) and draw.stress.changes_values:
        raise PassedOver("values underflow, and then tie")
    if verdict.passed:
        errors = {n: o.overall_error() for n, o in judged.items() if isinstance(o, RealOutput)}
        kept = verdict.evidence | Evidence(output_errors=errors) if errors else verdict.evidence
        verdict = replace(verdict, message=_caveat(got, draw), evidence=kept)
        return _went_through_the_narrow_type(got, draw) or verdict
    if _assumes(draw) and not draw.is_float64 and verdict.error_ratio:
        return replace(verdict, message=f"{verdict.message}; {ASSUMED}")
    return verdict
