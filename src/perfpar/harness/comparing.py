"""A kernel's outputs against a draw's answer, with as many baselines as it takes to be sure."""

from dataclasses import replace

import numpy as np

from perfpar.core.arrays import Array, is_floating
from perfpar.core.precision import Precision
from perfpar.core.verdict import Status, Verdict, worst
from perfpar.harness.draws import Draw
from perfpar.harness.kernel import PassedOver
from perfpar.originals.quantise import saturated
from perfpar.parity import judge_ids
from perfpar.parity.exact import wrong_shape, wrong_structure
from perfpar.parity.kernels import DiscreteOutput, RealOutput
from perfpar.parity.outputs import Outputs, judge_outputs, usual_depth, wrong_outputs
from perfpar.parity.places import located
from perfpar.parity.tolerance import NETWORK_DEPTH, check_baseline

ASSUMED = (
    "the tolerance is an assumed one, since perfpar cannot follow the reference's"
    " arithmetic; give define_case a baseline="
)
_TF32_HINT = (
    "\nThe error is the size of TF32's, which rounds the factors of a matrix product to 11 bits."
    " If that is meant, declare tf32 as the precision."
)
_CLEAR_PASS = 0.6
_RUNS_FOR_A_NEAR_PASS = 3
_FEW_WRONG = 0.02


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
    return saturated(values.astype(np.float64), Precision.named(like.dtype.name))


def _is_float8(array: Array) -> bool:
    return is_floating(array) and array.itemsize == 1


def _output(got: Array, want: Array, draw: Draw) -> _Output | Verdict:
    kind = draw.kernel.kind
    if kind == "ids" or want.dtype.kind in "OSUT":
        return judge_ids(got, want)
    if _is_float8(want) or (_is_float8(got) and draw.stored.limits.bits == 8):
        like = want if _is_float8(want) else got
        return wrong_shape(got, want) or DiscreteOutput(got.astype(float), _in_float8(want, like))
    if kind == "tensor" and want.dtype.kind in "biu":
        return wrong_shape(got, want) or DiscreteOutput(got, want)
    if verdict := wrong_structure(got, want):
        if verdict.mismatch is None:
            return verdict
        return located(verdict, np.where(np.isfinite(got) != np.isfinite(want), np.inf, 0.0))
    if kind != "tensor":
        return _ByKind(got, want, draw)
    return RealOutput(got, want, draw.precision, by_mean=draw.stress.changes_values)


def _widen(judged: dict[str, _Output], got: Outputs, draw: Draw) -> None:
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
        if baseline.is_extra and any(
            each.ratio() > 1 and each.share_in_doubt() > _FEW_WRONG for each in judged.values()
        ):
            return


def _caveat(got: Outputs, draw: Draw, assumes: bool) -> str:
    if assumes and draw.stored.name != "float64":
        return ASSUMED
    wider = {each.dtype.name for each in got.values()}
    if draw.kernel.axes and draw.stored.limits.bits == 16 and wider in ({"float32"}, {"float64"}):
        return f"the output is {wider.pop()}, not {draw.stored.name}"
    return ""


def _looks_like_tf32(verdict: Verdict, draw: Draw) -> bool:
    rounding = Precision.named("tf32").rounding
    error = verdict.metrics.get("max_rel_error", 0.0)
    could_be = draw.stored.name == "float32" and draw.answer.arithmetic.products > 0
    return could_be and verdict.status is Status.FAIL and rounding / 4 < error < 12 * rounding


def compare(got: Outputs, draw: Draw, lazily: bool = False) -> Verdict:
    """`lazily` runs no baseline for outputs that are hardly worse than the answer, rounded."""
    want = draw.answer.outputs
    if verdict := wrong_outputs(got, want):
        return verdict
    if draw.example:
        return draw.example.judge(got)
    if not any(output.size for output in want.values()):
        return Verdict(Status.ERROR, "nothing to compare: the reference holds no values")
    names = [name for name in want if want[name].size or got[name].shape != want[name].shape]
    found = {name: _output(got[name], want[name], draw) for name in names}
    judged = {name: each for name, each in found.items() if not isinstance(each, Verdict)}
    for name, each in found.items():
        if isinstance(each, Verdict) and not each.passed:
            return each.about(name)

    is_exact = draw.stored.name == "float64"
    assumes = not draw.kernel.baseline and (is_exact or not draw.answer.followed)
    # In float64 no finer run can show how much the reference magnifies roundings.
    depth = NETWORK_DEPTH if is_exact else usual_depth(draw.kernel.kind)
    for name, output in judged.items():
        if assumes:
            output.assume(depth, draw.longest_axis)
        elif lazily and isinstance(output, RealOutput):
            output.admit(draw.precision.round(want[name]))
    settled = all(output.ratio() <= (_CLEAR_PASS if lazily else 0) for output in judged.values())
    if not settled:
        _widen(judged, got, draw)
    verdicts = {
        n: each if isinstance(each, Verdict) else each.verdict() for n, each in found.items()
    }
    verdict = worst(each.about(name) for name, each in verdicts.items())
    if verdict.status is not Status.FAIL and any(each.is_unsettled for each in judged.values()):
        raise PassedOver("rounding alone changes the answer too much to judge by")
    chooses = any(isinstance(each, DiscreteOutput) and each.ratio() for each in judged.values())
    if chooses and draw.underflows and draw.stress.changes_values:
        raise PassedOver("values underflow, and then tie")
    if _looks_like_tf32(verdict, draw):
        return replace(verdict, message=verdict.message + _TF32_HINT)
    if assumes and not is_exact and verdict.status is Status.FAIL and verdict.error_ratio:
        return replace(verdict, message=f"{verdict.message}; {ASSUMED}")
    caveat = _caveat(got, draw, assumes) if verdict.passed else ""
    return replace(verdict, message=caveat) if caveat else verdict
