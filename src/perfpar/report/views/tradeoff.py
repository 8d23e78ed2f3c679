"""Speed against accuracy: every precision and implementation of one case, at one commit."""

import math
import re
from contextlib import suppress
from typing import NamedTuple

import pandas as pd

from perfpar.compare.quantising import QUANTISED
from perfpar.core.formatting import number
from perfpar.core.metric import METRICS
from perfpar.history.loading import History
from perfpar.history.series import verdict_rows
from perfpar.report.states import FAILING
from perfpar.report.views.scope import Scope, has_time

ERROR_RATIO = "error_ratio"
# Those that can be compared across precisions come first. A tolerance grows with the rounding
# of its precision, so error ÷ tolerance cannot.
_ERRORS = ("kl", "total_variation", "max_rel_error", "max_abs_error", "max_log_error")
MEASURES = {name: METRICS[name].label[0].upper() + METRICS[name].label[1:] for name in _ERRORS}
MEASURES[ERROR_RATIO] = "Error ÷ tolerance"
# A quantised kernel is judged on its own weights. Beside other precisions, its error is what
# quantising loses, and is unknown where that was not measured.
_LOSS_PREFIX = "quantisation_"
_THOUSANDS = re.compile(r"(?<=\d)(?<!^0),(?=\d{3}(,|$))")


class Point(NamedTuple):
    variant: str
    benchmark: str
    backend: str
    dtype: str
    device: str
    state: str
    seconds: float
    errors: dict[str, float]  # by key of MEASURES; empty where the comparison is exact

    @property
    def label(self) -> str:
        return f"{self.backend}/{self.dtype}/{self.device}"


class Choice(NamedTuple):
    fastest: Point | None  # of those that pass and are good enough
    frontier: list[Point]  # passing points that no other beats on both counts, fastest first


def cases(scope: Scope, commit: str) -> list[str]:
    """The timed cases: first those that measure what quantising loses, then by their precisions."""
    here = scope.at(commit)
    here = here[(here["outcome"] == "ok") & here["status"].notna()]
    facts = here.assign(timed=has_time(here), loss=_is_loss(here)).groupby(
        ["suite", "case"], observed=True
    )
    sizes = facts.agg(loss=("loss", "any"), dtypes=("dtype", "nunique"), timed=("timed", "sum"))
    ranked = sizes[sizes["timed"] > 0].sort_values(
        ["loss", "dtypes", "timed"], ascending=False, kind="stable"
    )
    return [f"{suite}.{case}" for suite, case in ranked.index]


def loss_cases(scope: Scope, commit: str) -> list[str]:
    """The cases that measure what quantising loses."""
    here = scope.at(commit)
    rows = here[_is_loss(here)]
    return sorted({f"{a}.{b}" for a, b in zip(rows["suite"], rows["case"], strict=True)})


def _is_loss(rows: pd.DataFrame) -> "pd.Series[bool]":
    named = rows["name"].str.contains(f".track_{_LOSS_PREFIX}", regex=False)
    return named & (rows["outcome"] == "ok")


def points(history: History, scope: Scope, commit: str, case: str) -> list[Point]:
    """Fastest first. Code that fails another case does not pass."""
    rows = verdict_rows(scope.at(commit))
    rows = rows[has_time(rows) & rows["variant"].str.startswith(f"{case}/")]
    mixed = not all(map(QUANTISED.match, rows["dtype"]))
    found = []
    for _, row in rows.iterrows():
        record = history.record(row)
        metrics = dict(record.verdict.metrics) if record else {}
        has_loss = any(name.startswith(_LOSS_PREFIX) for name in metrics)
        if has_loss or (mixed and QUANTISED.match(row["dtype"])):
            metrics = {name: metrics.get(_LOSS_PREFIX + name, math.nan) for name in MEASURES}
        metrics[ERROR_RATIO] = row["error_ratio"]
        errors = {n: metrics[n] for n in MEASURES if math.isfinite(metrics.get(n, math.nan))}
        point = Point._make([*row[list(Point._fields[:6])], row["value"], errors])
        is_wrong = pd.notna(row["wrong_in"]) and point.state not in FAILING
        found.append(point._replace(state="FAIL") if is_wrong else point)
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
    good_enough = [p for p in frontier if limit is None or _within(p.errors[measure], limit)]
    return Choice(next(iter(passing if limit is None else good_enough), None), frontier)


def read_limit(typed: str) -> float | None:
    """A number as the page writes it. None if it is no limit."""
    with suppress(ValueError):
        limit = float(_THOUSANDS.sub("", typed.strip()))
        return limit if 0 <= limit < math.inf else None
    return None


def _within(error: float, limit: float) -> bool:
    """The error that a row shows, typed as a limit, admits that row."""
    return error <= limit or read_limit(number(error)) == limit
