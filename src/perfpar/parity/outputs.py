"""Judging all that a function returns, which may be several arrays."""

from collections.abc import Callable, Mapping
from functools import partial
from numbers import Integral
from typing import Any, Literal, get_args

import numpy as np

from perfpar.core.arrays import Array, as_array, is_floating
from perfpar.core.precision import Precision
from perfpar.core.verdict import Status, Verdict, worst
from perfpar.parity import judge_ids, judge_logits, judge_probs, judge_tensor
from perfpar.parity.logprobs import judge_logprobs
from perfpar.parity.tolerance import MOST_DEPTH, NETWORK_DEPTH, depth_advice, depth_that_passes

Kind = Literal["tensor", "probs", "logits", "logprobs", "ids"]
Outputs = dict[str, Array]

_JUDGES = {
    "tensor": judge_tensor,
    "probs": judge_probs,
    "logits": judge_logits,
    "logprobs": judge_logprobs,
}
_WIDENED_HINT = "\nIt was judged as float64. If it was computed in a narrower type, give dtype=."


def check_kind(kind: str) -> None:
    if kind not in get_args(Kind):
        raise ValueError(f"kind is {kind!r}; use tensor, probs, logits, logprobs or ids")


def usual_depth(kind: Kind) -> int:
    """Logits come out of a whole network. Anything else is taken for one operation's output."""
    return NETWORK_DEPTH if kind in ("logits", "logprobs") else 1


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
    got: Array, want: Array, kind: Kind, baseline: Array | None, dtype: str | None, depth: int
) -> Verdict:
    if kind == "ids" or (kind == "tensor" and want.dtype.kind in "biu"):
        return judge_ids(got, want)
    return _JUDGES[kind](got, want, baseline=baseline, precision=dtype, depth=depth)


def wrong_outputs(got: Outputs, want: Outputs) -> Verdict | None:
    if not want:
        return Verdict(Status.ERROR, "nothing to compare: the reference gave no output")
    if got.keys() != want.keys():
        found, wanted = (
            ", ".join(name or "one output" for name in side) or "no output" for side in (got, want)
        )
        return Verdict(Status.FAIL, f"expected {wanted}; got {found}")
    return None


def judge_outputs(
    got: Outputs,
    want: Outputs,
    kind: Kind,
    baseline: Outputs,
    dtype: str | None,
    depth: int = NETWORK_DEPTH,
) -> Verdict:
    if want and not baseline.keys() <= want.keys():
        raise ValueError("the baseline must have the same outputs as the reference")
    if verdict := wrong_outputs(got, want):
        return verdict
    verdicts = (
        (name, _judge_one(got[name], want[name], kind, baseline.get(name), dtype, depth))
        for name in want
    )
    return worst(verdict.about(name) if name else verdict for name, verdict in verdicts)


def assert_parity(
    got: Any,
    want: Any,
    *,
    kind: Kind = "tensor",
    baseline: Any = None,
    dtype: Any = None,
    depth: int | None = None,
) -> None:
    """Raise AssertionError unless `got` agrees with the reference `want`, best in float64.

    `baseline`, the output of plain code at the same precision, sets the tolerance. Without
    one it is that of `depth` operations in a row: by default one, or 30 for logits and
    log-probabilities. `dtype` is the precision that `got` was computed in, if its type does not
    show it.

    >>> import numpy as np, perfpar
    >>> x = np.linspace(0, 1, 5)
    >>> perfpar.assert_parity(np.exp(x.astype(np.float32)), np.exp(x))
    >>> perfpar.assert_parity(np.float32(1 + x + x * x / 2), np.exp(x))
    Traceback (most recent call last):
    AssertionError: FAIL: ... first at [1]: expected 1.28402542, got 1.28125...
    """
    __tracebackhide__ = True
    check_kind(kind)
    if depth is not None and not (isinstance(depth, Integral) and 1 <= depth < MOST_DEPTH):
        raise ValueError(f"depth is {depth!r}; use a whole number of operations, from 1 up")
    if depth and baseline is not None:
        raise ValueError("give baseline= or depth=, not both: each sets the tolerance")
    if baseline is got is not None:
        raise ValueError("got is its own baseline, so its errors would set their own tolerance")
    depth = int(depth or usual_depth(kind))
    precision = None if dtype is None else Precision.named(dtype).name
    found, wanted = outputs(got), outputs(want)
    # A typed `1` or `[0, 1]` stands for real numbers, where an array of integers must be equal.
    typed = isinstance(want, int | list) and "" in wanted and wanted[""].dtype.kind == "i"
    if typed and kind != "ids" and all(is_floating(output) for output in found.values()):
        wanted = outputs(np.asarray(want, np.float64))
    judge = partial(judge_outputs, found, wanted, kind, outputs(baseline), precision)
    if not (verdict := judge(depth)).passed:
        widened = dtype is None and all(map(_holds_only_float32, found.values()))
        hint = _WIDENED_HINT if widened and verdict.error_ratio else ""
        if baseline is None and (enough := depth_that_passes(judge, depth, verdict)):
            hint += f"\n{depth_advice('depth=', enough)}."
        raise AssertionError(f"{verdict.status}: {verdict.message}{hint}")


def _holds_only_float32(array: Array) -> bool:
    """As after `.tolist()` or `.double()`."""
    with np.errstate(over="ignore"):
        return array.dtype == np.float64 and np.array_equal(array, array.astype(np.float32))
