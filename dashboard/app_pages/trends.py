"""One benchmark over commits."""

from typing import Any

import data
import filters
import findings
import pandas as pd
import panels
import streamlit as st
from filters import link_at
from page import show
from plots import draw
from result_card import commit_lines, show_commands

from perfpar.compare.paired.evidence import runs_with
from perfpar.core.formatting import short
from perfpar.history.accuracy import ACCURACY_KINDS
from perfpar.history.blame import against_the_one_before
from perfpar.history.changes import Change
from perfpar.report.changes import largest
from perfpar.report.charts.trend import trend_figure
from perfpar.report.html.evidence import verdict_lines
from perfpar.report.html.markup import (
    caption,
    chip,
    explained,
    name,
    notice,
    spaced,
    state_chip,
    tag,
)
from perfpar.report.views import kernel
from perfpar.report.views import trend as view
from perfpar.report.views.scope import Scope
from perfpar.report.views.trend import Line, Trend
from perfpar.report.wording import TONES

_RANGES = {"50": "Last 50", "200": "Last 200", "all": "All"}
_MARK_KEY = {
    "environment": "★ The environment changed.",
    "benchmark": "■ The benchmark changed.",
    "gap": "○ A result is lost.",
}


def main() -> None:
    history, lead = data.history(), _largest_change()
    wanted = st.query_params.get("commit") or (lead["commit"] if lead else "")
    with st.container(horizontal=True):
        scope = filters.scope(*(lead["machine"], lead["env"]) if lead else ())
        titles = data.remembered(lambda: view.benchmarks(scope), "titles", scope.machine, scope.env)
        if not titles:
            show(notice("Only verdicts were stored here. The Parity page shows them."))
            return
        first = lead["benchmark"] if lead and lead["benchmark"] in titles else None
        benchmark = filters.one(
            "benchmark", "Benchmark", titles, default=first, resets=["with", "commit", "last"]
        )
        last = filters.one("last", "Commits", _RANGES, default=_range_for(scope, wanted), width=120)
    focus, most = Line(benchmark, scope.machine, scope.env), None if last == "all" else int(last)
    own = scope.rows[scope.rows["benchmark"] == benchmark]
    offered, usual = data.remembered(
        lambda: view.lines_beside(history.table, focus), "beside", focus
    )
    notices = st.container()
    left, card = st.columns([7, 3], gap="medium")
    chart = left.container()
    with left:
        chosen = filters.several("with", "Draw beside it", list(offered), usual)
    others = tuple((label, offered[label]) for label in chosen)
    strips = view.covering_lines(scope, own.iloc[-1])
    asked, runs = (focus, others, most, wanted), data.paired_runs()[0]
    trend = data.remembered(
        lambda: view.trend(history, *asked, judges=strips, runs=runs), "trend", asked
    )
    drawn = trend.focus["commit"].tolist()
    commit = filters.resolve("commit", own["commit"], wanted if wanted in drawn else drawn[-1])
    row = trend.focus.iloc[drawn.index(commit) if commit in drawn else -1]
    filters.remember("commit", commit if wanted else None)
    with notices:
        filters.report_absent()
        if commit not in drawn:
            words = f"{short(commit)} lies before the last {last} commits, so the newest is shown."
            show(
                notice(
                    spaced(
                        words,
                        filters.link_here("Show all", "trends", "", last="all", commit=commit),
                    )
                )
            )
        for label in trend.unseen:
            show(notice(f"{label} has no figure at these commits, so it has no line."))

    def clicked(point: list[Any]) -> None:
        """A point of another line brings that line into focus, and keeps both drawn."""
        line = offered.get(point[1], focus)
        beside, _ = view.lines_beside(history.table, line)
        lines = {focus, *(other for _, other in others)}
        labels = [label for label, other in beside.items() if other in lines]
        filters.pin({**line._asdict(), "commit": point[0], "with": labels or ["none"]})

    with chart:
        show(tag("h1", name(titles[benchmark]), css="name"))
        figure = trend_figure(trend, row["x"])
        figure["layout"]["meta"] = repr((focus, others, drawn[0], drawn[-1]))  # see charts.js
        draw(figure, "trend", clicked)
        show(caption(_caption(trend)))
    with card, st.container(border=True):
        _card(scope, trend, row)
    show(*findings.paired_runs(runs_with(runs, *focus)))
    if whole := kernel.whole_of(scope, row):
        panels.show_kernel(scope, whole, row["commit"])
    panels.show_server(scope, row, most)


def _largest_change() -> Change | None:
    """What the page opens on, unless the URL names a benchmark."""
    if "benchmark" in st.query_params:
        return None
    place = {key: st.query_params[key] for key in ("machine", "env") if key in st.query_params}
    lasting = (each for each in data.lasting_changes() if each["still_so"])
    return largest([each for each in lasting if place.items() <= each.items()])


def _range_for(scope: Scope, wanted: str) -> str:
    """Far enough back to hold that commit, and some before it."""
    age = next((n for n, commit in enumerate(scope.commits) if commit.startswith(wanted)), 0)
    return "200" if age < 190 else "all"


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
    for mark in (marks := [mark for mark in trend.marks if mark.x == row["x"]]):
        if mark.shape:
            shape = f"{mark.shape}: " * (
                mark.shape in ("step", "drift") and mark.kind not in ACCURACY_KINDS
            )
            parts.append(explained(chip(shape + mark.text, TONES[mark.kind]), *mark.remarks))
        else:
            parts.append(notice(f"{_MARK_KEY[mark.kind]} {mark.text}"))
    before = against_the_one_before(scope.past(row))
    if before and not any(mark.kind in ("worse", "better") for mark in marks):
        parts.append(
            caption(f"That is {before[1]:.3g}× the result at {short(before[0])}, and no step.")
        )
    if row["runs"] > 1:
        parts.append(notice(f"The last of {row['runs']} runs. The export has them all."))
    if pd.notna(other := row["wrong_in"]):
        label = f"in {view.cover_label(row, other)}"
        to = link_at(label, "parity", variant=other, commit=row["commit"])
        parts.append(tag("p", state_chip("FAIL"), to, css="spaced"))
    parts.append(verdict_lines(row))
    if pd.notna(row["status"]):
        evidence = link_at("Evidence", "parity", variant=row["variant"], commit=row["commit"])
        parts.append(tag("p", evidence))
    show(*parts)
    show_commands(scope, row)


main()
