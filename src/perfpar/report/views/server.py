"""A server's cases: the two times that its users feel, and the verdicts on its text."""

from typing import Any, NamedTuple

import pandas as pd

from perfpar.core.naming import TIME, VariantName
from perfpar.core.record import Record
from perfpar.history.coverage import TIMED_CASE_OF_A_SERVER
from perfpar.history.series import verdict_rows
from perfpar.report.states import STATES
from perfpar.report.views.scope import Scope
from perfpar.report.views.trend import Line

_CHARTS = {
    "Time to the first token": {"": ("first_token", TIME)},
    "Time between tokens": {
        "median": ("tokens", "between_tokens_median"),
        "99th percentile": ("tokens", "between_tokens_p99"),
    },
}


class ServerPanel(NamedTuple):
    users: int  # at once
    charts: dict[str, dict[str, Line]]  # by title, the lines that were measured, by label
    verdicts: pd.DataFrame  # of all its cases at the commit, worst first


def _its_rows(scope: Scope, row: "pd.Series[Any]") -> pd.DataFrame:
    """Of all the server's cases. Empty unless the row is of a timed case of a server."""
    rows = scope.rows
    if pd.isna(row["variant"]) or not TIMED_CASE_OF_A_SERVER.fullmatch(row["case"]):
        return rows.iloc[:0]
    return rows[rows["covered_by"] == str(row["covered_by"])]


def server_of(scope: Scope, row: "pd.Series[Any]") -> ServerPanel | None:
    """The charts leave out the one that holds nothing but this row's benchmark."""
    rows = _its_rows(scope, row)
    if rows.empty:
        return None
    name, users = VariantName(*row[list(VariantName._fields)]), row["case"].rpartition("_x")[2]
    measured = set(rows.loc[rows["outcome"] == "ok", "benchmark"])
    charts: dict[str, dict[str, Line]] = {}
    for title, lines in _CHARTS.items():
        for label, (case, metric) in lines.items():
            benchmark = name._replace(case=f"{case}_x{users}").benchmark(metric)
            if benchmark in measured and (len(lines) > 1 or benchmark != row["benchmark"]):
                charts.setdefault(title, {})[label] = Line(benchmark, scope.machine, scope.env)
    verdicts = verdict_rows(rows[rows["commit"] == row["commit"]])
    worst_first = verdicts.sort_values("state", key=lambda s: s.map(STATES.index), kind="stable")
    return ServerPanel(int(users), charts, worst_first)


def with_departure(scope: Scope, server: ServerPanel) -> Record | None:
    """The first verdict that shows the text, with the token that left the margin."""
    records = (scope.history.record(row) for _, row in server.verdicts.iterrows())
    return next((each for each in records if each and "departure" in each.verdict.evidence), None)
