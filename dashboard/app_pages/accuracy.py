"""Which precision and back end is the fastest that is good enough?"""

import math
from collections.abc import Callable
from typing import Any

import data
import filters
import streamlit as st
from charts import GREEN, GREY, LINE_COLOURS, RED, draw, log_axis, plain, value_axis
from markup import link, muted, notice, show, state_chip, table, tag

from perfpar.history.report import quantity
from perfpar.history.views import tradeoff
from perfpar.history.views.scope import Scope
from perfpar.history.views.tradeoff import Choice, Point
from perfpar.history.views.wording import number

_SYMBOLS = ("circle", "square", "diamond", "triangle-up", "star", "hexagon")


def main() -> None:
    with st.container(horizontal=True):
        scope = filters.scope()
        commit = filters.commit(scope.commits)
        cases = tradeoff.cases(scope, commit)
        if cases:
            case = filters.one("case", "Case", cases, resets=["measure", "limit"], width=260)
            points = tradeoff.points(data.history(), scope, commit, case)
            measures = tradeoff.measures(points)
            measure = (
                filters.one("measure", "Error", measures, resets=["limit"], width=220)
                if measures
                else None
            )
            typed = filters.text("limit", "Good enough up to", "Any pass", 150) if measures else ""
    filters.report_absent()
    if not cases:
        _not_checked(scope, commit)
        return
    limit = _limit(typed)
    choice = tradeoff.choose(points, measure, limit)
    _verdict(choice, measure, limit)
    left, right = st.columns([6, 5], gap="medium")
    with left:
        _chart(points, choice, measure, limit)
    with right:
        rows = [
            [
                link(_label(p), "parity", variant=p.variant, commit=commit, **filters.place(scope)),
                quantity(p.seconds, "seconds"),
                number(p.errors[measure])
                if measure in p.errors
                else muted("not measured" if measure else ""),
                state_chip(p.state),
            ]
            for p in points
        ]
        show(table(["Back end", "Time", "Error" if measure else "", "Parity"], rows, "results"))


def _label(point: Point) -> str:
    return f"{point.backend}/{point.dtype}/{point.device}"


def _limit(typed: str) -> float | None:
    if not typed.strip():
        return None
    try:
        if 0 <= (limit := float(typed)) < math.inf:
            return limit
    except ValueError:
        pass
    show(notice(f"{typed!r} is not a limit. Type a number such as 1e-4.", "warn"))
    return None


def _verdict(choice: Choice, measure: str | None, limit: float | None) -> None:
    within = "" if limit is None else f" with an error up to {number(limit)}"
    if choice.fastest is None:
        show(tag("h1", f"Nothing passes{within}", css="warn"))
        return
    best = choice.fastest
    about = [f"It takes {quantity(best.seconds, 'seconds')}."]
    if measure is None:
        about.append("This case has no measure of error: it passes or it does not.")
    elif measure in best.errors:
        about.append(f"{tradeoff.MEASURES[measure]}: {number(best.errors[measure])}.")
    else:
        about.append("What its precision loses was not measured in this case.")
    if measure == tradeoff.ERROR_RATIO:
        about.append("Each precision has a tolerance of its own.")
    show(
        tag("h1", f"Fastest that passes{within}: {_label(best)}"), tag("p", muted(" ".join(about)))
    )


def _chart(points: list[Point], choice: Choice, measure: str | None, limit: float | None) -> None:
    drawn = [point for point in points if measure is None or measure in point.errors]
    errors = [point.errors[measure] for point in drawn] if measure else []
    # A log axis has no zero, so an exact result lies a decade below the smallest error.
    floor = min([error for error in errors if error > 0], default=1e-15) / 10

    def at(some: list[Point]) -> dict[str, Any]:
        ys = [max(p.errors[measure], floor) if measure else plain(_label(p)) for p in some]
        return {"x": [point.seconds for point in some], "y": ys}

    def about(point: Point) -> str:
        error = f"error {number(point.errors[measure])}" if measure else ""
        return plain(_label(point), quantity(point.seconds, "seconds"), error, point.state)

    frontier = {"color": GREY, "width": 1, "dash": "dot", "shape": "hv"}
    traces = [
        {
            **at(choice.frontier),
            "mode": "lines",
            "line": frontier,
            "name": "best trade-offs",
            "hoverinfo": "skip",
        }
    ]
    dtypes = sorted({point.dtype for point in drawn})
    for n, dtype in enumerate(dtypes):
        own = [point for point in drawn if point.dtype == dtype and point.state == "PASS"]
        look = {"color": LINE_COLOURS[n % len(LINE_COLOURS)], "symbol": _SYMBOLS[n % len(_SYMBOLS)]}
        traces.append(
            {**at(own), "name": plain(dtype), "marker": {**look, "size": 12}, **_texts(own, about)}
        )
    wrong = [point for point in drawn if point.state != "PASS"]
    cross = {"color": RED, "symbol": "x", "size": 12}
    traces.append({**at(wrong), "name": "wrong", "marker": cross, **_texts(wrong, about)})
    if choice.fastest in drawn:
        ring = {"color": GREEN, "symbol": "circle-open", "size": 20, "line": {"width": 2}}
        marked = {"mode": "markers", "marker": ring, "hoverinfo": "skip", "name": "fastest"}
        traces.append({**at([p for p in drawn if p == choice.fastest]), **marked})

    low, high = points[0].seconds, points[-1].seconds
    margin = max(math.log10(high / low) / 8, 0.1)
    span = [math.log10(low) - margin, math.log10(high) + margin]
    layout: dict[str, Any] = {
        "height": 460,
        "showlegend": True,
        "xaxis": {
            **value_axis("seconds", low, high, True),
            "title": "time (left is faster)",
            "range": span,
        },
        "yaxis": {"autorange": "reversed"},
    }
    if measure:
        title = f"{tradeoff.MEASURES[measure]} (lower is closer)"
        layout["yaxis"] = {**log_axis(floor * 10, max(*errors, floor * 10)), "title": title}
        layout["yaxis"]["tickformat"] = ".1~e"
    if limit:
        line = {"color": GREEN, "width": 1, "dash": "dash"}
        across = {"xref": "paper", "x0": 0, "x1": 1, "y0": limit, "y1": limit}
        layout["shapes"] = [{"type": "line", **across, "line": line}]
    draw(traces, layout, "accuracy")


def _texts(points: list[Point], about: Callable[[Point], str]) -> dict[str, Any]:
    return {
        "mode": "markers+text",
        "text": [
            plain(p.backend if p.device == "cpu" else f"{p.backend}/{p.device}") for p in points
        ],
        "textposition": [("top center", "bottom center")[n % 2] for n in range(len(points))],
        "hovertext": [about(point) for point in points],
        "cliponaxis": False,
    }


def _not_checked(scope: Scope, commit: str) -> None:
    where = {"commit": commit, **filters.place(scope)}
    show(
        tag("h1", "Accuracy: not checked"),
        tag("p", "No case was both timed and judged at this commit."),
        tag("p", link("See its times", "overview", **where)),
    )


main()
