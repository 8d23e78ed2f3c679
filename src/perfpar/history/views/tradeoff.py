"""Speed against accuracy: every precision and back end of one case, at one commit."""

import math
from typing import NamedTuple

from perfpar.history.loading import History
from perfpar.history.views.scope import Scope, verdict_rows

ERROR_RATIO = "error_ratio"
# Those that can be compared across precisions come first. A tolerance grows with the rounding
# of its precision, so error ÷ tolerance cannot.
MEASURES = {
    "kl": "KL divergence",
    "total_variation": "Total variation",
    "max_rel_error": "Largest relative error",
    "max_abs_error": "Largest absolute error",
    "max_log_error": "Largest error in log space",
    ERROR_RATIO: "Error ÷ tolerance",
}
# A quantised kernel is judged on its own weights. Its user also pays what quantising loses.
_LOSS_PREFIX = "quantisation_"


class Point(NamedTuple):
    variant: str
    benchmark: str
    backend: str
    dtype: str
    device: str
    state: str
    seconds: float
    errors: dict[str, float]  # by key of MEASURES; empty where the comparison is exact


class Choice(NamedTuple):
    fastest: Point | None  # of those that pass and are good enough
    frontier: list[Point]  # passing points that no other beats on both counts, fastest first


def cases(scope: Scope, commit: str) -> list[str]:
    """The timed cases, first those with the most precisions to choose from."""
    rows = verdict_rows(scope.at(commit))
    timed = rows[(rows["kind"] == "time") & (rows["outcome"] == "ok")]
    sizes = timed.groupby(["suite", "case"], observed=True)["dtype"].agg(["nunique", "size"])
    ranked = sizes.sort_values(["nunique", "size"], ascending=False, kind="stable")
    return [f"{suite}.{case}" for suite, case in ranked.index]


def points(history: History, scope: Scope, commit: str, case: str) -> list[Point]:
    """Fastest first."""
    rows = verdict_rows(scope.at(commit))
    timed = (rows["kind"] == "time") & rows["value"].between(0, math.inf, inclusive="neither")
    found = []
    for _, row in rows[timed & rows["variant"].str.startswith(f"{case}/")].iterrows():
        record = history.record(row)
        metrics = {**(record.verdict.metrics if record else {}), ERROR_RATIO: row["error_ratio"]}
        errors = {
            name: max(metrics[name], metrics.get(_LOSS_PREFIX + name, 0.0))
            for name in MEASURES
            if math.isfinite(metrics.get(name, math.nan))
        }
        found.append(Point._make([*row[list(Point._fields[:6])], row["value"], errors]))
    return sorted(found, key=lambda point: point.seconds)


def measures(found: list[Point]) -> dict[str, str]:
    return {key: label for key, label in MEASURES.items() if any(key in p.errors for p in found)}


def choose(found: list[Point], measure: str | None, limit: float | None) -> Choice:
    """With no measure the case is judged exactly, and every pass is good enough."""
    passing = [point for point in found if point.state == "PASS"]
    if measure is None:
        return Choice(next(iter(passing), None), [])
    frontier: list[Point] = []
    for point in passing:
        best_so_far = frontier[-1].errors[measure] if frontier else math.inf
        if point.errors.get(measure, math.inf) < best_so_far:
            frontier.append(point)
    good_enough = passing if limit is None else [p for p in frontier if p.errors[measure] <= limit]
    return Choice(next(iter(good_enough), None), frontier)
