"""Time against error, with a point for each precision and implementation."""

import math
from typing import Any

from perfpar.core.formatting import number, quantity
from perfpar.report.charts.figures import (
    GREEN,
    GREY,
    LINE_COLOURS,
    RED,
    SYMBOLS,
    Figure,
    figure,
    level_line,
    plain,
    value_axis,
)
from perfpar.report.views.tradeoff import MEASURES, Choice, Point

_LABEL_SIZE = (0.14, 0.06)  # as shares of the plot
_WIDEST = 1e100  # keeps the rows beyond the errors within floating point


def tradeoff_figure(
    points: list[Point], choice: Choice, measure: str | None, limit: float | None
) -> Figure:
    """`points` come fastest first."""
    low, high = points[0].seconds, points[-1].seconds
    margin = max(math.log10(high / low) / 8, 0.1)
    across = [math.log10(low) - margin, math.log10(high) + margin]
    time_axis = {**value_axis("seconds", low, high, True), "title": "time (left is faster)"}
    layout: dict[str, Any] = {
        "height": 460,
        "showlegend": True,
        "xaxis": {**time_axis, "range": across},
        "yaxis": {"autorange": "reversed"},
    }
    ys: dict[str, Any] = {point.variant: plain(point.label) for point in points}
    below: set[str] = set()
    if measure:
        ys, layout["yaxis"] = _error_axis(points, measure)
        below = _crowded(points, ys, across, layout["yaxis"]["range"])
    errors = [point.errors[measure] for point in points if measure in point.errors]
    if limit and min(errors) <= limit <= max(errors):  # elsewhere it would part no points
        layout["shapes"] = [level_line(limit, GREEN)]

    def at(some: list[Point]) -> dict[str, Any]:
        return {"x": [p.seconds for p in some], "y": [ys[p.variant] for p in some]}

    def labelled(some: list[Point]) -> dict[str, Any]:
        names = [p.backend if p.device == "cpu" else f"{p.backend}/{p.device}" for p in some]
        return {
            **at(some),
            "mode": "markers+text",
            "text": [plain(name) for name in names],
            "textposition": ["bottom center" if p.variant in below else "top center" for p in some],
            "hovertext": [_about(point, measure) for point in some],
            "cliponaxis": False,
        }

    steps = {"mode": "lines", "line": {"color": GREY, "width": 1, "dash": "dot", "shape": "hv"}}
    traces = [{**at(choice.frontier), **steps, "name": "best trade-offs", "hoverinfo": "skip"}]
    for n, dtype in enumerate(sorted({point.dtype for point in points})):
        own = [point for point in points if point.dtype == dtype and point.state == "PASS"]
        look = {"color": LINE_COLOURS[n % len(LINE_COLOURS)], "symbol": SYMBOLS[n % len(SYMBOLS)]}
        traces.append({**labelled(own), "name": plain(dtype), "marker": {**look, "size": 12}})
    wrong = [point for point in points if point.state != "PASS"]
    cross = {"color": RED, "symbol": "x", "size": 12}
    traces.append({**labelled(wrong), "name": "wrong", "marker": cross})
    if choice.fastest:
        ring = {"color": GREEN, "symbol": "circle-open", "size": 20, "line": {"width": 2}}
        marked = {"mode": "markers", "marker": ring, "hoverinfo": "skip", "name": "fastest"}
        traces.append({**at([choice.fastest]), **marked})
    return figure(traces, layout)


def _error_axis(points: list[Point], measure: str) -> tuple[dict[str, float], dict[str, Any]]:
    """Each variant's height, and the axis. An exact result and an unknown one get rows apart."""
    errors = {p.variant: min(p.errors[measure], _WIDEST) for p in points if measure in p.errors}
    positive = [max(error, 1 / _WIDEST) for error in errors.values() if error > 0]
    # Whole decades, so that two roundings of one precision do not look far apart.
    low = math.floor(math.log10(min(positive, default=1)))
    high = max(math.ceil(math.log10(max(positive, default=1))), low + 1)
    step = math.ceil((high - low) / 6)
    ticks = {power: f"1e{power}" for power in range(low, high + 1, step)} if positive else {}
    exact, unknown = low - step, high + step
    if len(positive) < len(errors):
        ticks[exact] = "exact"
    if len(errors) < len(points):
        ticks[unknown] = "not measured"
    heights = {p.variant: 10.0**unknown for p in points}
    heights |= {variant: max(error, 10.0**exact) for variant, error in errors.items()}
    axis = {
        "type": "log",
        "tickvals": [10.0**power for power in ticks],
        "ticktext": list(ticks.values()),
        "range": [min(low, *ticks) - step / 3, max(high, *ticks) + step / 3],
        "title": f"{MEASURES[measure]} (lower is closer)",
    }
    return heights, axis


def _crowded(
    points: list[Point], ys: dict[str, float], across: list[float], up: list[float]
) -> set[str]:
    """The variants whose label goes below, since a neighbour's is above."""
    width, height = _LABEL_SIZE[0] * (across[1] - across[0]), _LABEL_SIZE[1] * (up[1] - up[0])
    above: list[tuple[float, float]] = []
    below = set()
    for point in points:
        x, y = math.log10(point.seconds), math.log10(ys[point.variant])
        if any(abs(x - a) < width and abs(y - b) < height for a, b in above):
            below.add(point.variant)
        else:
            above.append((x, y))
    return below


def _about(point: Point, measure: str | None) -> str:
    error = f"error {number(point.errors[measure])}" if measure in point.errors else ""
    return plain(point.label, quantity(point.seconds, "seconds"), error, point.state)
