"""Implementations side by side: time against shape, and the roofline."""

import math
from collections.abc import Sequence
from itertools import cycle
from typing import Any

from perfpar.compare.bench import RankedTiming
from perfpar.core.case import Shape
from perfpar.core.formatting import quantity
from perfpar.devices.peaks import Peaks
from perfpar.report.bench.table import peak_words, shape_words
from perfpar.report.charts.figures import (
    GREY,
    LINE_COLOURS,
    SYMBOLS,
    Figure,
    figure,
    plain,
    value_axis,
)

_HEIGHT = 380
_ROOM = 4.0  # the factor by which the roofline reaches past its points and its ridge


def _looks(rows: Sequence[RankedTiming]) -> dict[str, dict[str, Any]]:
    """A colour and a shape for each implementation that has a time."""
    backends = sorted({row.name.backend for row in rows if row.seconds})
    return {
        backend: {"color": colour, "symbol": symbol, "size": 9}
        for backend, colour, symbol in zip(backends, cycle(LINE_COLOURS), cycle(SYMBOLS))
    }


def _about(row: RankedTiming) -> str:
    return plain(
        row.name.backend,
        shape_words(row.shape),
        quantity(row.seconds.value, "seconds") if row.seconds else "",
        quantity(row.bytes_per_second, "B/s"),
        quantity(row.flops_per_second, "FLOP/s"),
        f"{row.share.value:.0%} of the peak" if row.share else "",
    )


def _tick(shape: Shape) -> str:
    return plain(*shape_words(shape).split())


def time_against_shape(rows: Sequence[RankedTiming]) -> Figure | None:
    """For the rows of one case and precision. The shapes are in the order of their best times."""
    timed = [(row, row.seconds) for row in rows if row.seconds]
    if not timed:
        return None
    timed.sort(key=lambda pair: pair[1].value)
    shapes = list({shape_words(row.shape): row.shape for row, _ in timed}.values())
    traces = []
    for backend, marker in _looks(rows).items():
        own = [pair for pair in timed if pair[0].name.backend == backend]
        own.sort(key=lambda pair: shapes.index(pair[0].shape))
        trace = {
            "name": plain(backend),
            "mode": "lines+markers",
            "x": [shapes.index(row.shape) for row, _ in own],
            "y": [time.value for _, time in own],
            "error_y": {
                "array": [time.high - time.value for _, time in own],
                "arrayminus": [time.value - time.low for _, time in own],
                "thickness": 1,
                "color": marker["color"],
            },
            "marker": marker,
            "line": {"color": marker["color"], "width": 1.5},
            "hovertext": [_about(row) for row, _ in own],
        }
        traces.append(trace)
    across = {
        "tickvals": list(range(len(shapes))),
        "ticktext": [_tick(shape) for shape in shapes],
        "range": [-0.4, len(shapes) - 0.6],
        "showgrid": False,
        "zeroline": False,
    }
    up = value_axis("seconds", timed[0][1].value, timed[-1][1].value, logarithmic=True)
    up["title"] = {"text": "time of a call (lower is faster)", "standoff": 12}
    return figure(traces, {"height": _HEIGHT, "xaxis": across, "yaxis": up, "showlegend": True})


def share_against_shape(rows: Sequence[RankedTiming]) -> Figure | None:
    """For stored results, on the axis of `time_against_shape`. None if none has a share."""
    chart = time_against_shape(rows)
    if not (chart and any(row.record.share_of_peak for row in rows)):
        return None
    for trace, backend in zip(chart["data"], _looks(rows), strict=True):
        own = {_tick(r.shape): r.record.share_of_peak for r in rows if r.name.backend == backend}
        ticks = chart["layout"]["xaxis"]["ticktext"]
        trace |= {"y": [own[ticks[x]] for x in trace["x"]], "error_y": None}
    title = {"text": "share of the device's peak", "standoff": 12}
    chart["layout"]["yaxis"] = {"tickformat": ".3~%", "rangemode": "tozero", "title": title}
    return chart


def _roof(peaks: Peaks, copy: float, matmul: float, ends: list[float], cached: bool) -> Any:
    intensities = sorted([*ends, matmul / copy])
    name = ", ".join(filter(None, ["peak in a cache" if cached else "peak", peak_words(peaks)]))
    return {
        "name": name,
        "mode": "lines",
        "x": intensities,
        "y": [min(matmul, copy * intensity) for intensity in intensities],
        "line": {
            "color": GREY,
            "width": 1 if peaks.threads == 1 else 2.5,
            "dash": "dot" if cached else "solid",
        },
        "hovertext": plain(name, quantity(copy, "B/s"), quantity(matmul, "FLOP/s")),
    }


def _log_axis(title: str, values: list[float], margin: float) -> dict[str, Any]:
    low, high = min(values) / margin, max(values) * margin
    axis = value_axis("unit", low, high, logarithmic=True)
    return axis | {
        "title": {"text": title, "standoff": 12},
        "range": [math.log10(low), math.log10(high)],
    }


def roofline(rows: Sequence[RankedTiming]) -> Figure | None:
    """For the rows of one case and precision. None unless the case counts its FLOP and bytes."""
    points = [
        (row, row.flops_per_second / row.bytes_per_second, row.flops_per_second)
        for row in rows
        if row.flops_per_second and row.bytes_per_second
    ]
    if not points:
        return None
    roofs = {
        (peaks.threads, cached): (peaks, copy, matmul)
        for row, _, _ in points
        if (peaks := row.peaks) and (matmul := peaks.flops_per_second(row.name.dtype))
        for cached in {False, row.work.may_be_cached}
        if (copy := peaks.bytes_per_second(1 if cached else math.inf))
    }
    across = [x for _, x, _ in points] + [matmul / copy for _, copy, matmul in roofs.values()]
    ends = [min(across) / _ROOM, max(across) * _ROOM]
    traces: list[dict[str, Any]] = []
    for backend, marker in _looks(rows).items():
        own = [point for point in points if point[0].name.backend == backend]
        trace = {
            "name": plain(backend),
            "mode": "markers",
            "x": [x for _, x, _ in own],
            "y": [y for _, _, y in own],
            "marker": marker | {"opacity": 0.85},
            "hovertext": [_about(row) for row, _, _ in own],
        }
        traces.append(trace)
    traces += [_roof(*roof, ends, cached) for (_, cached), roof in roofs.items()]
    heights: list[float] = [y for trace in traces for y in trace["y"]]
    layout = {
        "height": _HEIGHT,
        "xaxis": _log_axis("FLOP for each byte", ends, margin=1),
        "yaxis": _log_axis("FLOP/s", heights, margin=1.5),
    }
    return figure(traces, layout)
