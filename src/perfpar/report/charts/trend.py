"""A figure over commits, with parity and error ÷ tolerance below it on the same axis."""

import math
from typing import Any

import pandas as pd

from perfpar.core.formatting import number, short
from perfpar.history.accuracy import ACCURACY_KINDS, LESS_ACCURATE, MORE_ACCURATE
from perfpar.report.charts import figures as charts
from perfpar.report.charts.figures import AMBER, GREEN, GREY, RED, STATE_MARKERS, plain
from perfpar.report.states import FAILING
from perfpar.report.views.trend import Mark, Trend

Trace = dict[str, Any]

_MARKERS = {
    "worse": {"color": AMBER, "symbol": "triangle-up"},
    "better": {"color": GREEN, "symbol": "triangle-down"},
    LESS_ACCURATE: {"color": AMBER, "symbol": "diamond"},
    MORE_ACCURATE: {"color": GREEN, "symbol": "diamond"},
    "benchmark": {"color": GREY, "symbol": "square"},
    "environment": {"color": GREY, "symbol": "star"},
    "gap": {"color": RED, "symbol": "circle-open"},
}
_DASHES = ("solid", "dash", "dot", "dashdot")
# A figure does not know its width, so these must fit on a phone.
_LABELS_ACROSS, _ROWS_OF_LABELS, _MOST_TICKS = 4, 2, 4
_CLOSE_BESIDE = 0.5  # of the room of a label
_FEW_COMMITS = 14
_GAP, _STRIP, _LEGEND_ROW = 26, 32, 20  # in pixels, like the heights below
_CAPTION = {"xref": "paper", "x": 0, "xanchor": "left", "yanchor": "bottom", "showarrow": False}


def trend_figure(trend: Trend, selected: int | None, height: int | None = None) -> charts.Figure:
    """`height` is that of the panel of values."""
    lines, strips = list(trend.lines.items()), _strips(trend)
    has_errors = any((rows["error_ratio"] > 0).any() for _, rows in lines + strips)
    heights = {"y4": 54, "y": height or (270 if strips else 380)}
    heights |= {"y2": _STRIP * len(strips)} if strips else {}
    heights |= {"y3": 85} if has_errors else {}
    traces, notes = [_band(trend.focus), *_marks(trend)], []
    for row, (label, rows) in enumerate(lines):
        traces += _line(label, rows, row)
    for row, (label, rows) in enumerate(strips):
        traces += _strip(label, rows, row)
        if label in trend.lines and has_errors:
            traces.append(_errors(label, rows, _look(list(trend.lines).index(label))))
        elif has_errors:
            traces.append(_errors(label, rows, {"color": GREY}))
        title = "runs that failed" if rows["status"].isna().all() else "parity"
        title += f": {label}" if len(lines) > 1 or len(strips) > 1 else ""
        notes.append({"text": plain(title, longest=56), "yref": "y2", "y": row - 0.15})
    if has_errors:
        notes.append({"text": "error ÷ tolerance", "yref": "y3 domain", "y": 1})

    values = pd.concat(rows["value"] for _, rows in lines)
    low, high = values.min(), values[values < math.inf].max()
    ratios = pd.concat(rows["error_ratio"] for _, rows in lines + strips)
    hidden = {"visible": False, "fixedrange": True}
    axes = {
        "y4": {**hidden, "range": [-1.8, 3.4]},
        "y": charts.value_axis(trend.focus["unit"].iloc[-1], low, high, high > 8 * low),
        "y2": {**hidden, "range": [len(strips) - 0.7, -0.7]},
        "y3": {"type": "log", "nticks": 4, "dtick": _decades_a_tick(ratios), "tickformat": ".3~g"},
    }
    gaps = {"y": 10 if strips else 0, "y2": _GAP if has_errors else 0}
    total = sum(height + gaps.get(name, 0) for name, height in heights.items())
    legend = _LEGEND_ROW * len(lines) if len(lines) > 1 else 0
    layout: dict[str, Any] = {"height": total + legend + 45, "showlegend": len(lines) > 1}
    top = total
    for name, size in heights.items():
        domain = [max(top - size, 0) / total, top / total]
        layout[f"yaxis{name[1:]}"] = {**axes[name], "domain": domain}
        top -= size + gaps.get(name, 0)
    layout["xaxis"] = {**_commit_axis(trend.commits), "anchor": list(heights)[-1]}
    layout["shapes"] = _shapes(trend, selected, has_errors)
    layout["annotations"] = [{**_CAPTION, **n, "font": {"size": 11, "color": GREY}} for n in notes]
    return charts.figure(traces, layout)


def _strips(trend: Trend) -> list[tuple[str, pd.DataFrame]]:
    """The rows that have a verdict or whose run failed, of each line that has any."""
    found = [
        (label, rows[rows["status"].notna() | (rows["outcome"] == "failed")])
        for label, rows in (trend.lines | trend.judges).items()
    ]
    return [(label, rows) for label, rows in found if len(rows)]


def _look(row: int) -> dict[str, str]:
    """A colour comes back with another dash."""
    lap, place = divmod(row, len(charts.LINE_COLOURS))
    return {"color": charts.LINE_COLOURS[place], "dash": _DASHES[lap % len(_DASHES)]}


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


def _line(label: str, rows: pd.DataFrame, row: int) -> list[Trace]:
    measured = rows[rows["outcome"] == "ok"]
    size, in_focus = 7 if len(rows) <= 60 else 4, row == 0
    traces = [
        {
            **_points(label, part, part["text"], part["state"]),
            "y": part["value"].tolist(),
            "mode": "lines+markers",
            "name": plain(label, longest=70),
            "showlegend": number == 0,
            "line": {**_look(row), "width": (2 if in_focus else 1.4) * size / 7},
            "marker": {
                "size": size - (not in_focus),
                "symbol": charts.SYMBOLS[row % len(charts.SYMBOLS)],
            },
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


def _errors(label: str, rows: pd.DataFrame, look: dict[str, str]) -> Trace:
    rows = rows[rows["error_ratio"] > 0]
    facts = [f"{number(ratio)}× the tolerance" for ratio in rows["error_ratio"]]
    return {
        **_points(label, rows, facts),
        "y": rows["error_ratio"].tolist(),
        "yaxis": "y3",
        "mode": "lines+markers",
        "line": {**look, "width": 1.2},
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


def label_rows(trend: Trend) -> dict[Mark, int]:
    """The changes that get a label, each with its row. The largest choose first.

    A label must not seem to belong to a larger change, so none is put close beside one.
    """
    room = (len(trend.commits) + 1) / _LABELS_ACROSS
    placed: dict[Mark, int] = {}
    for mark in sorted(
        (m for m in trend.marks if m.size), key=lambda m: (m.kind in ACCURACY_KINDS, -m.size)
    ):
        taken = {row for other, row in placed.items() if abs(other.x - mark.x) < room}
        is_crowded = any(0 < abs(other.x - mark.x) < room * _CLOSE_BESIDE for other in placed)
        if not is_crowded and (free := [row for row in range(_ROWS_OF_LABELS) if row not in taken]):
            placed[mark] = free[0]
    return placed


def _marks(trend: Trend) -> list[Trace]:
    """The largest are drawn last, so that they lie on top and take the click."""
    on_top = {"yaxis": "y4", "cliponaxis": False, "showlegend": False}
    traces = [
        {
            "x": [mark.x - 0.5],
            "y": [0 if mark.size and mark.kind not in ACCURACY_KINDS else -1.2],
            "mode": "markers",
            "hovertext": [plain(*mark.text.split("; "))],
            "customdata": [[trend.commits["commit"][mark.x], next(iter(trend.lines))]],
            "marker": {**_MARKERS[mark.kind], "size": 10},
            **on_top,
        }
        for mark in sorted(trend.marks, key=lambda mark: mark.size)
    ]
    edge = len(trend.commits) / _LABELS_ACROSS / 3  # within this of an end, a label turns inward

    def side(x: float) -> str:
        return "left" if x > len(trend.commits) - 1 - edge else "right" if x < edge else "center"

    return traces + [
        {
            "x": [mark.x - 0.5],
            "y": [1.3 + 1.4 * row],
            "mode": "text",
            "text": [mark.text],
            "textposition": f"middle {side(mark.x - 0.5)}",
            "textfont": {"color": _MARKERS[mark.kind]["color"], "size": 12},
            "hoverinfo": "skip",
            **on_top,
        }
        for mark, row in label_rows(trend).items()
    ]


def _shapes(trend: Trend, selected: int | None, has_errors: bool) -> list[Trace]:
    upright = {"yref": "paper", "y0": 0, "y1": 0.92, "layer": "below"}
    half = max(0.12, len(trend.commits) / 250)
    shapes: list[Trace] = []
    if selected is not None:
        column = {"x0": selected - half, "x1": selected + half, "fillcolor": charts.HIGHLIGHT}
        shapes.append({"type": "rect", **upright, **column, "line": {"width": 0}})
    for mark in trend.marks:
        line = {"color": _MARKERS[mark.kind]["color"], "width": 1, "dash": "dot"}
        shapes.append(
            {"type": "line", **upright, "x0": mark.x - 0.5, "x1": mark.x - 0.5, "line": line}
        )
    return [*shapes, charts.level_line(1, RED, "y3")] if has_errors else shapes


def _commit_axis(commits: pd.DataFrame) -> dict[str, Any]:
    """Plotly chooses the ticks, so that a zoom keeps some. Each is relabelled with its commit."""
    labels = [plain(short(commit)) for commit in commits["commit"]]
    if len(commits) > _FEW_COMMITS:
        labels = [
            f"{day:%Y-%m-%d}<br>{own}" for day, own in zip(commits["date"], labels, strict=True)
        ]
    margin = max(0.5, len(commits) / 80)
    between = (f"{x / 2:g}" for x in range(-1, math.ceil(2 * (len(commits) + margin))))
    return {
        "nticks": _MOST_TICKS + 1,
        "tickformat": ".1~f",
        "labelalias": dict.fromkeys(["−0.5", *between], " ")
        | {str(x): own for x, own in enumerate(labels)},
        "tickangle": 0,
        "range": [-margin, len(commits) - 1 + margin],
        "showgrid": False,
        "zeroline": False,
    } | ({"dtick": 1} if len(commits) <= _MOST_TICKS else {})
