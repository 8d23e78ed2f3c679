"""When the error of a result that passes has changed. Inputs are seeded, so that is no noise."""

import json
import math
from collections.abc import Mapping

from perfpar.core import naming
from perfpar.core.verdict import finite_or_none
from perfpar.history.noise import Floats
from perfpar.history.shifts import Shift

LESS_ACCURATE, MORE_ACCURATE = ACCURACY_KINDS = "less accurate", "more accurate"
SEVERALFOLD = 4.0  # another order of a long sum alone can make it 3
ANOTHER_JUDGE = "the benchmarks or perfpar changed too, which may explain a change in accuracy"

_JUDGED_BY_DRAWS = {"sampler", "server"}  # their "error" is how unlikely the tokens were
_OF_LOG_PROBABILITIES = "logprobs"


def has_steady_error(benchmark: str, covered_by: str | None) -> bool:
    if not (parsed := naming.parse(benchmark)):
        return False
    name, cover = parsed[0], naming.parse(covered_by or "")
    is_drawn = not _JUDGED_BY_DRAWS.isdisjoint([name.suite, cover[0].case if cover else ""])
    return not is_drawn or name.case == _OF_LOG_PROBABILITIES


def accuracy_change(before: float, after: float) -> str | None:
    if max(before, after) == 0 or max(before, after) < SEVERALFOLD * min(before, after):
        return None
    return LESS_ACCURATE if after > before else MORE_ACCURATE


def largest_change(
    before: Mapping[str, float], after: Mapping[str, float]
) -> tuple[str | None, float | None]:
    """Of the outputs that both have, with its ratio. A loss in one outweighs a gain in another."""
    pairs = [(before[name], after[name]) for name in before.keys() & after.keys()]

    def weight(pair: tuple[float, float]) -> tuple[bool, float]:
        size = max(pair) / min(pair) if min(pair) else math.inf if max(pair) else 1.0
        return accuracy_change(*pair) == LESS_ACCURATE, size

    old, new = max(pairs, key=weight, default=(0.0, 0.0))
    return accuracy_change(old, new), finite_or_none(new / old) if old and new else None


def errors_of(stored: object) -> dict[str, float]:
    """From the table's column "errors"."""
    return dict(json.loads(stored)) if isinstance(stored, str) else {}


def accuracy_shifts(errors: Floats) -> list[Shift]:
    """The steps and drifts of one output's error, oldest first."""
    shifts: list[Shift] = []
    low = high = 0  # of the errors since the last change
    for now, error in enumerate(errors.tolist()):
        since = next(
            (n for n in (max(now - 1, 0), low, high) if accuracy_change(errors[n], error)), None
        )
        if since is None:
            low, high = now if error <= errors[low] else low, now if error >= errors[high] else high
            continue
        low = high = now
        kind = accuracy_change(errors[since], error)
        last = shifts[-1] if shifts and since + 1 < now else None
        if (
            last
            and last.first < last.last == since
            and accuracy_change(last.before, last.after) == kind
        ):
            since = shifts.pop().first - 1  # the drift goes on
        before = float(errors[since])
        nearest = float(errors[now:].min() if kind == LESS_ACCURATE else errors[now:].max())
        held = nearest if accuracy_change(before, nearest) == kind else None
        shifts.append(Shift(since + 1, now, before, error, held, math.nan))
    return shifts
