"""When the error of a result that passes has changed. Inputs are seeded, so that is no noise."""

from collections.abc import Iterator

import numpy as np

from perfpar.core import naming
from perfpar.history.noise import Floats
from perfpar.history.shifts import Shift

LESS_ACCURATE, MORE_ACCURATE = ACCURACY_KINDS = "less accurate", "more accurate"
SEVERALFOLD = 3.0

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


def accuracy_shifts(measured: Floats, judges: Floats) -> Iterator[Shift]:
    """Steps and drifts. Another judge may have other inputs, so no change is read across two."""
    if not accuracy_change(measured.min(), measured.max()):
        return
    errors, starts = measured.copy(), np.flatnonzero(np.diff(judges)) + 1
    for start in starts:  # in the last judge's terms
        errors[:start] *= (
            errors[start] / errors[start - 1] if errors[start - 1 : start + 1].all() else 1
        )
    low = high = 0  # of the errors since the last change
    for now, error in enumerate(errors[1:], 1):
        since = next((n for n in (now - 1, low, high) if accuracy_change(errors[n], error)), None)
        if since is None:
            low, high = now if error <= errors[low] else low, now if error >= errors[high] else high
            continue
        low = high = now
        if now not in starts:
            before, kind = float(errors[since]), accuracy_change(errors[since], error)
            nearest = float(errors[now:].min() if kind == LESS_ACCURATE else errors[now:].max())
            held = nearest if accuracy_change(before, nearest) == kind else None
            yield Shift(since + 1, now, before, float(error), held)
