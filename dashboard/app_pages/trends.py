"""One benchmark over commits."""

from typing import Any

import data
import filters
import pandas as pd
import streamlit as st
from markup import chip, link, muted, name, notice, show, tag
from result_card import commit_lines, show_commands, verdict_lines
from trend_chart import draw_trend

from perfpar.history.views import trend as view
from perfpar.history.views.scope import Scope
from perfpar.history.views.trend import Line, Trend

_RANGES = {"50": "Last 50", "200": "Last 200", "all": "All"}
_MARK_KEY = {
    "environment": "★ The environment changed.",
    "benchmark": "■ The benchmark changed.",
}
_MARK_TONES = {"worse": "warn", "better": "good"}


def main() -> None:
    table = data.history().table
    with st.container(horizontal=True):
        scope = filters.scope()
        titles = data.remembered(lambda: view.benchmarks(scope), "titles", scope.machine, scope.env)
        if not titles:
            show(notice("Only verdicts were stored here. The Parity page shows them."))
            return
        benchmark = filters.one("benchmark", "Benchmark", titles, resets=["with", "commit"])
        focus = Line(benchmark, scope.machine, scope.env)
        last = filters.one("last", "Commits", _RANGES, default=_range_for(scope), width=120)
    offered, usual = data.remembered(lambda: view.companions(table, focus), "companions", focus)
    notices = st.container()
    left, card = st.columns([7, 3], gap="medium")
    chart = left.container()
    with left:
        chosen = filters.several("with", "Draw beside it", list(offered), usual) if offered else []
    others = tuple((label, offered[label]) for label in chosen)
    most = None if last == "all" else int(last)
    trend = data.remembered(
        lambda: view.trend(table, focus, others, most), "trend", focus, others, most
    )
    commits = trend.focus["commit"].tolist()
    commit = filters.resolve("commit", commits, commits[-1])
    filters.remember("commit", st.query_params.get("commit"))
    row = trend.focus.iloc[commits.index(commit)]
    with notices:
        filters.report_absent()

    def clicked(point: list[Any]) -> None:
        """A point of another line brings that line into focus, and keeps both drawn."""
        line = offered.get(point[1], focus)
        beside, _ = view.companions(table, line)
        drawn = {focus, *(other for _, other in others)}
        labels = [label for label, other in beside.items() if other in drawn]
        filters.pin({**line._asdict(), "commit": point[0], "with": labels or ["none"]})

    with chart:
        show(tag("h1", name(titles[benchmark]), css="name"))
        draw_trend(trend, row["x"], f"trend {focus} {row['commit']}", clicked)
        show(tag("p", muted(_caption(trend)), css="small"))
    with card, st.container(border=True):
        _card(scope, trend, row)


def _range_for(scope: Scope) -> str:
    """Far enough back to hold the commit that a link asks for."""
    asked = st.query_params.get("commit", "")
    age = next((n for n, commit in enumerate(scope.commits) if commit.startswith(asked)), 0)
    return "200" if age < 200 else "all"


def _caption(trend: Trend) -> str:
    band = "There is not enough history for a noise band."
    if trend.noise is not None:
        band = f"The band is this benchmark's usual noise, ±{trend.noise:.1%}."
    better = "Higher" if trend.focus["higher_is_better"].iloc[-1] else "Lower"
    kinds = {mark.kind for mark in trend.marks}
    key = "".join(f" {words}" for kind, words in _MARK_KEY.items() if kind in kinds)
    return f"{better} is better. {band}{key} Click a point for its commit; drag to zoom."


def _card(scope: Scope, trend: Trend, row: "pd.Series[Any]") -> None:
    parts = [commit_lines(scope, row), tag("p", tag("b", row["text"], css="figure"))]
    for mark in trend.marks:
        if mark.x == row["x"] and mark.kind in _MARK_TONES:
            parts.append(tag("p", chip(f"step: {mark.text}", _MARK_TONES[mark.kind])))
        elif mark.x == row["x"]:
            parts.append(notice(f"{_MARK_KEY[mark.kind]} {mark.text}"))
    if row["runs"] > 1:
        parts.append(notice(f"The last of {row['runs']} runs. The export has them all."))
    parts.append(verdict_lines(row))
    if pd.notna(row["status"]):
        where = {"variant": row["variant"], "commit": row["commit"], **filters.place(scope)}
        parts.append(tag("p", link("Evidence", "parity", **where)))
    show(*parts)
    show_commands(scope, row)


main()
