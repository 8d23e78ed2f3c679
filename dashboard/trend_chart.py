"""A figure over commits, with parity and error ÷ tolerance below it on the same axis."""

import math
from collections.abc import Callable
from typing import Any

import pandas as pd
from charts import (
    AMBER,
    GREEN,
    GREY,
    HIGHLIGHT,
    LINE_COLOURS,
    RED,
    STATE_MARKERS,
    draw,
    plain,
    value_axis,
)

from perfpar.history.views.trend import Trend
from perfpar.history.views.wording import FAILING, number, short

Trace = dict[str, Any]

_MARK_COLOURS = {"worse": AMBER, "better": GREEN, "benchmark": GREY, "environment": GREY}
_MARK_SYMBOLS = {
    "worse": "triangle-up",
    "better": "triangle-down",
    "benchmark": "square",
    "environment": "star",
}
_LABELS_ACROSS = 8
_FEW_COMMITS = 14
_GAP = 22  # between panels, in pixels like the heights below


def draw_trend(
    trend: Trend, selected: int, key: str, on_click: Callable[[list[Any]], None]
) -> None:
    lines = list(trend.lines.items())
    checked = any(rows["status"].notna().any() for _, rows in lines)
    has_errors = any((rows["error_ratio"] > 0).any() for _, rows in lines)
    heights = {"y4": 40, "y": 270 if checked else 360, "y2": 20 * len(lines) + 6}
    heights |= {"y3": 95} if has_errors else {}
    traces = [_band(trend.focus), *_marks(trend)]
    for row, (label, rows) in enumerate(lines):
        colour = LINE_COLOURS[row % len(LINE_COLOURS)]
        traces += _line(label, rows, colour, in_focus=row == 0) + _strip(label, rows, row)
        if has_errors:
            traces.append(_errors(label, rows, colour))

    values = pd.concat(rows["value"] for _, rows in lines)
    low, high = values.min(), values[values < math.inf].max()
    labels = [plain(label, longest=26) for label, _ in lines] if checked else ["not checked"]
    axes = {
        "y4": {"visible": False, "range": [-1.8, 2], "fixedrange": True},
        "y": value_axis(trend.focus["unit"].iloc[-1], low, high, high > 8 * low),
        "y2": {
            "tickvals": list(range(len(labels))),
            "ticktext": labels,
            "range": [len(lines) - 0.5, -0.5],
            "showgrid": False,
            "zeroline": False,
            "fixedrange": True,
        },
        "y3": {
            "type": "log",
            "title": {"text": "error ÷ tolerance", "font": {"size": 12}},
            "nticks": 4,
            "dtick": _decades_a_tick(pd.concat(rows["error_ratio"] for _, rows in lines)),
            "tickformat": ".3~g",
        },
    }
    total = sum(heights.values()) + _GAP * (len(heights) - 2)
    layout: dict[str, Any] = {"height": total + 85, "showlegend": len(lines) > 1}
    top = total
    for name, height in heights.items():
        domain = [max(top - height, 0) / total, top / total]
        layout[f"yaxis{name[1:]}"] = {**axes[name], "domain": domain}
        top -= height + (0 if name == "y4" else _GAP)
    layout["xaxis"] = {**_commit_axis(trend.commits), "anchor": list(heights)[-1]}
    layout["shapes"] = _shapes(trend, selected, has_errors)
    draw(traces, layout, key, on_click)


def _decades_a_tick(ratios: "pd.Series[float]") -> int | None:
    """Plotly's own ticks crowd so low a panel."""
    drawn = [1.0, *ratios[ratios.between(0, math.inf, inclusive="neither")]]
    decades = math.log10(max(drawn)) - math.log10(min(drawn))
    return math.ceil(decades / 4) if decades > 1 else None


def _points(label: str, rows: pd.DataFrame, *facts: Any) -> Trace:
    """What makes the points of a trace explain themselves and answer a click."""
    about = zip(rows["commit"], rows["subject"], rows["date"], *facts, strict=True)
    return {
        "x": rows["x"].tolist(),
        "customdata": [[commit, label] for commit in rows["commit"]],
        "hovertext": [
            plain(f"{short(commit)} {subject or f'{date:%Y-%m-%d}'}", label, " · ".join(rest))
            for commit, subject, date, *rest in about
        ],
        "showlegend": False,
        "legendgroup": label,
        "mode": "markers",
    }


def _line(label: str, rows: pd.DataFrame, colour: str, in_focus: bool) -> list[Trace]:
    measured = rows[rows["outcome"] == "ok"]
    size = 7 if len(rows) <= 60 else 4
    traces = [
        {
            **_points(label, part, part["text"], part["state"]),
            "y": part["value"].tolist(),
            "mode": "lines+markers",
            "name": plain(label, longest=40),
            "showlegend": number == 0,
            "line": {"color": colour, "width": (2 if in_focus else 1.2) * size / 7},
            "marker": {"size": size if in_focus else size - 2},
        }
        for number, (_, part) in enumerate(measured.groupby("stretch"))
    ]
    wrong = measured[measured["state"].isin(FAILING)]
    crosses = {"y": wrong["value"].tolist(), "marker": {**STATE_MARKERS["FAIL"], "size": 13}}
    return [*traces, _points(label, wrong, wrong["text"], wrong["state"]) | crosses]


def _strip(label: str, rows: pd.DataFrame, place: int) -> list[Trace]:
    shown = rows["state"].mask(rows["status"].isna() & (rows["outcome"] == "failed"), "ERROR")
    size = 11 if len(rows) <= 40 else 6
    return [
        {
            **_points(label, part, part["text"], part["state"]),
            "y": [place] * len(part),
            "yaxis": "y2",
            "marker": {**STATE_MARKERS[str(state)], "size": size},
        }
        for state, part in rows.groupby(shown)
    ]


def _errors(label: str, rows: pd.DataFrame, colour: str) -> Trace:
    rows = rows[rows["error_ratio"] > 0]
    facts = [f"{number(ratio)}× the tolerance" for ratio in rows["error_ratio"]]
    return {
        **_points(label, rows, facts),
        "y": rows["error_ratio"].tolist(),
        "yaxis": "y3",
        "mode": "lines+markers",
        "line": {"color": colour, "width": 1.2},
        "marker": {"size": 5},
    }


def _band(rows: pd.DataFrame) -> Trace:
    """A rectangle for each level."""
    xs: list[float | None] = []
    ys: list[float | None] = []
    for _, part in rows.groupby((rows["low"] != rows["low"].shift()).cumsum()):
        left, right = part["x"].iloc[0] - 0.5, part["x"].iloc[-1] + 0.5
        low, high = part["low"].iloc[0], part["high"].iloc[0]
        if math.isfinite(low):
            xs += [left, right, right, left, left, None]
            ys += [low, low, high, high, low, None]
    look = {"fill": "toself", "fillcolor": "rgba(61, 123, 232, 0.16)", "mode": "none"}
    return {"x": xs, "y": ys, **look, "hoverinfo": "skip", "showlegend": False}


def _marks(trend: Trend) -> list[Trace]:
    """Steps get a label where there is room, the newest first."""
    traces = []
    last_label = math.inf
    for mark in sorted(trend.marks, reverse=True):
        room = last_label - mark.x >= len(trend.commits) / _LABELS_ACROSS
        if labelled := mark.kind in ("worse", "better") and room:
            last_label = mark.x
        colour = _MARK_COLOURS[mark.kind]
        traces.append(
            {
                "x": [mark.x - 0.5],
                "y": [0 if mark.kind in ("worse", "better") else -1.2],
                "yaxis": "y4",
                "mode": "markers+text" if labelled else "markers",
                "text": [mark.text],
                "textposition": "top center",
                "textfont": {"color": colour, "size": 12},
                "cliponaxis": False,
                "hovertext": [plain(*mark.text.split("; "))],
                "customdata": [[trend.commits["commit"][mark.x], next(iter(trend.lines))]],
                "marker": {"color": colour, "size": 10, "symbol": _MARK_SYMBOLS[mark.kind]},
                "showlegend": False,
            }
        )
    return traces


def _shapes(trend: Trend, selected: int, has_errors: bool) -> list[Trace]:
    upright = {"yref": "paper", "y0": 0, "y1": 0.93, "layer": "below"}
    half = max(0.12, len(trend.commits) / 250)
    column = {"x0": selected - half, "x1": selected + half, "fillcolor": HIGHLIGHT}
    shapes = [{"type": "rect", **upright, **column, "line": {"width": 0}}]
    for mark in trend.marks:
        line = {"color": _MARK_COLOURS[mark.kind], "width": 1, "dash": "dot"}
        shapes.append(
            {"type": "line", **upright, "x0": mark.x - 0.5, "x1": mark.x - 0.5, "line": line}
        )
    if has_errors:
        across = {"xref": "paper", "x0": 0, "x1": 1, "yref": "y3", "y0": 1, "y1": 1}
        shapes.append(
            {"type": "line", **across, "line": {"color": RED, "width": 1, "dash": "dash"}}
        )
    return shapes


def _commit_axis(commits: pd.DataFrame) -> dict[str, Any]:
    many = len(commits) > _FEW_COMMITS
    ticks = commits.iloc[:: math.ceil(len(commits) / (7 if many else 8))]
    by_date = many and ticks["date"].dt.date.is_unique
    labels = ticks["date"].dt.strftime("%Y-%m-%d") if by_date else ticks["commit"].map(short)
    margin = max(0.5, len(commits) / 80)
    return {
        "tickvals": ticks.index.tolist(),
        "ticktext": [plain(label) for label in labels],
        "range": [-margin, len(commits) - 1 + margin],
        "showgrid": False,
        "zeroline": False,
    }
