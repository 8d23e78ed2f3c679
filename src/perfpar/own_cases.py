"""Judging users' own outputs: what is behind `assert_parity` and `define_case`."""

import copy
import sys
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any, Literal, get_args

import numpy as np

from perfpar import parity
from perfpar.case import Context, Trial
from perfpar.parity import Status, Verdict, as_array
from perfpar.parity.arrays import Array, Precision, is_floating
from perfpar.parity.tolerance import BASELINE_MULTIPLE
from perfpar.plain_loops import looping
from perfpar.tensor_files import dtype_named

Kind = Literal["tensor", "probs", "logits", "ids"]
Outputs = dict[str, Array]

_JUDGES = {
    "tensor": parity.judge_tensor,
    "probs": parity.judge_probs,
    "logits": parity.judge_logits,
}
_ORDER_HINT = (
    "\nAn error this small is a wrong constant, or a long sum in another order. For a sum, "
    "give define_case a baseline= that adds as the implementation does."
)
_NO_BASELINE = (
    "the tolerance is the loose, assumed one, since the reference does not compute in the type "
    "of its inputs; give define_case a baseline= that does"
)


def check_kind(kind: str) -> None:
    if kind not in get_args(Kind):
        raise ValueError(f"kind is {kind!r}; use tensor, probs, logits or ids")


def type_name(dtype: Any) -> str:
    """NumPy's name for a type of NumPy or torch, or for a short name such as bf16."""
    spelled = np.dtype(dtype).name if isinstance(dtype, type) else str(dtype)
    return dtype_named(spelled.removeprefix("torch.")).name


def _holds_several(value: Any) -> bool:
    """A tuple of numbers, or a list of rows of one length, is one array."""
    if not isinstance(value, tuple | list):
        return False
    shapes = {tuple(item.shape) for item in value if getattr(item, "ndim", 0)}
    if isinstance(value, list):
        return len(shapes) > 1 or any(isinstance(item, Mapping) for item in value)
    return bool(shapes) or any(isinstance(item, Mapping) or _holds_several(item) for item in value)


def outputs(value: Any, fetch: Callable[[Any], Array] = as_array, name: str = "") -> Outputs:
    """Several outputs come as dicts and tuples, which may be nested. A lone one has no name."""
    if _holds_several(value):
        value = dict(enumerate(value))
    if not isinstance(value, Mapping):
        return {} if value is None else {name: fetch(value)}
    found: Outputs = {}
    for key, item in value.items():
        found |= outputs(item, fetch, f"{name}[{key!r}]" if name else f"output {key!r}")
    return found


def _judge_one(
    got: Array, want: Array, kind: Kind, baseline: Array | None, dtype: str | None
) -> Verdict:
    if kind == "ids" or (kind == "tensor" and want.dtype.kind in "biu"):
        return parity.judge_ids(got, want)
    return _JUDGES[kind](got, want, baseline=baseline, precision=dtype)


def judge_outputs(
    got: Outputs, want: Outputs, kind: Kind, baseline: Outputs, dtype: str | None
) -> Verdict:
    if not want:
        return Verdict(Status.ERROR, "nothing to compare: the reference gave no output")
    if not baseline.keys() <= want.keys():
        raise ValueError("the baseline must have the same outputs as the reference")
    if got.keys() != want.keys():
        found, wanted = (
            ", ".join(name or "one output" for name in side) or "no output" for side in (got, want)
        )
        return Verdict(Status.FAIL, f"expected {wanted}; got {found}")
    verdicts = (
        (name, _judge_one(got[name], want[name], kind, baseline.get(name), dtype)) for name in want
    )
    return parity.worst(verdict.about(name) if name else verdict for name, verdict in verdicts)


def _rounded(value: Any, dtype: str) -> Any:
    if isinstance(value, np.ndarray) and is_floating(value):
        return value.astype(dtype)
    if hasattr(value, "is_floating_point") and value.is_floating_point():
        return value.to(getattr(sys.modules["torch"], dtype), copy=True)
    if type(value) in (list, tuple):
        return type(value)(_rounded(item, dtype) for item in value)
    return _cast(value, dtype) if type(value) is dict else copy.deepcopy(value)


def _cast(arguments: Mapping[str, Any], dtype: str) -> dict[str, Any]:
    return {key: _rounded(value, dtype) for key, value in arguments.items()}


def _closer(*verdicts: Verdict) -> Verdict:
    return min(verdicts, key=lambda verdict: (not verdict.passed, verdict.error_ratio or np.inf))


@dataclass(frozen=True)
class OwnCase:
    inputs: Callable[[np.random.Generator], Mapping[str, Any]]
    reference: Callable[..., Any]
    kind: Kind
    baseline: Callable[..., Any] | None

    def prepare(self, context: Context) -> Trial:
        timed = self._trial(context, seed=0)

        def judge() -> Verdict:
            # An output that is never written can hold the right answer, left in that memory by an
            # earlier call on the same inputs. It will hardly do so for two sets of inputs.
            if not (first := timed.judge()).passed:
                return first
            second = self._trial(context, seed=1).judge()
            if not second.passed:
                return second.about("on a second draw of the inputs")
            return parity.worst([first, second])

        return Trial(timed.call, judge)

    def _trial(self, context: Context, seed: int) -> Trial:
        drawn = self.inputs(np.random.default_rng(seed))
        if not isinstance(drawn, Mapping):
            raise TypeError(f"inputs must return a dict of arguments, not {type(drawn).__name__}")
        rounded = _cast(drawn, context.dtype)
        arrays = [key for key, value in rounded.items() if isinstance(value, np.ndarray)]
        given = _cast(rounded, context.dtype)
        given.update({key: context.place(given[key]) for key in arrays})

        def judge() -> Verdict:
            got = outputs(context.target(**given), context.fetch)
            for key in (key for key, value in rounded.items() if hasattr(value, "__dlpack__")):
                if as_array(given[key]).tobytes() != as_array(rounded[key]).tobytes():
                    return Verdict(Status.FAIL, f"the argument {key} was modified")
            return self._judge(got, drawn, context.dtype)

        return Trial(lambda: context.target(**given), judge)

    def _judge(self, got: Outputs, drawn: Mapping[str, Any], dtype: str) -> Verdict:
        def run(function: Callable[..., Any], stored: str, computed: str) -> Outputs:
            return outputs(function(**_cast(_cast(drawn, stored), computed)), _copied)

        def against(baseline: Outputs) -> Verdict:
            return judge_outputs(got, want, self.kind, baseline, dtype)

        want = run(self.reference, dtype, "float64")
        if want and not any(output.size for output in want.values()):
            return Verdict(Status.ERROR, "nothing to compare: the reference holds no values")
        if self.baseline:
            return against(run(self.baseline, dtype, dtype))

        # A run at the reference's own precision is no baseline: its error would be zero.
        with np.errstate(over="ignore", invalid="ignore"):
            plain = {
                name: output
                for name, output in run(self.reference, dtype, dtype).items()
                if name in want and output.dtype.name == dtype != want[name].dtype.name
            }
        verdict = against(plain)
        if not plain:
            loose = verdict.passed and dtype != "float64" and any(map(is_floating, want.values()))
            return replace(verdict, message=_NO_BASELINE) if loose else verdict
        precision = Precision.named(dtype)
        if precision.accumulator_rounding == precision.rounding:
            if verdict.status is not Status.FAIL or not against({}).passed:
                return verdict
            if (retried := against(self._with_loops(plain, want, drawn, dtype))).passed:
                return retried
            return replace(verdict, message=verdict.message + _ORDER_HINT)
        if verdict.status is Status.FAIL:
            return verdict
        # NumPy can sum in the narrow type itself, which no kernel does, and would then excuse
        # real faults. So the error must also be usual, or what rounding the inputs brings.
        unrounded = run(self.reference, "float64", "float64")
        bound = _closer(against({}), against({name: unrounded[name] for name in plain}))
        return bound if verdict.status is Status.ERROR else parity.worst([verdict, bound])

    def _with_loops(
        self, plain: Outputs, want: Outputs, drawn: Mapping[str, Any], dtype: str
    ) -> Outputs:
        """A baseline that adds to the tolerance the error of summing term by term.

        That error counts once, not as a multiple: no usual order of summing is worse, and a
        wrong constant must not hide behind it.
        """
        arguments = {
            key: looping(value) if isinstance(value, np.ndarray) else value
            for key, value in _cast(drawn, dtype).items()
        }
        try:
            looped = outputs(self.reference(**arguments), _copied)
        except Exception:  # the reference needs ordinary arrays
            return plain
        if not judge_outputs(looped, want, self.kind, {}, dtype).passed:
            return plain
        widened = {}
        with np.errstate(invalid="ignore"):
            for name, output in plain.items():
                gap = (looped[name] - want[name]) / BASELINE_MULTIPLE
                further = want[name] + gap + np.copysign(output - want[name], gap)
                widened[name] = np.where(np.isfinite(further), further, output)
        return widened


def _copied(output: Any) -> Array:
    """A reference may write each answer into one buffer."""
    return np.array(as_array(output))
