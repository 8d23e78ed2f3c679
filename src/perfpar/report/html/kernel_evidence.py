"""At which shapes and inputs a kernel fails, in which outputs, and where in them."""

import math
from collections.abc import Iterator, Mapping

from perfpar.core.evidence import ErrorMap, Evidence, ShapesTried
from perfpar.core.formatting import number
from perfpar.report.bench.table import shape_words
from perfpar.report.charts.figures import RED, STATE_MARKERS, Figure, figure, plain
from perfpar.report.html.markup import Html, chip, explained, heading, table, tag, with_code

_DECADES = 2  # of error ÷ tolerance, either side of 1
_PALE, _BLUE = "rgba(61, 123, 232, 0.08)", "rgba(61, 123, 232, 0.5)"
_SCALE = [[0, _PALE], [0.5, _BLUE], [0.5, "rgba(229, 72, 77, 0.65)"], [1, RED]]


def failure_parts(kept: Evidence) -> Iterator[Html]:
    named = {"The smallest": kept.get("smallest_failure"), "The worst": kept.get("worst_failure")}
    rows = [
        [
            title,
            explained(
                shape_words(failure["shape"]), failure["probe"] or "with the case's own inputs"
            ),
            _about(failure["error_ratio"]),
        ]
        for title, failure in named.items()
        if failure
    ]
    if rows:
        header = ["", "Shape and inputs", "Error"]
        yield tag("div", tag("h3", "Where it fails"), table(header, rows, "small failures"))
    if outputs := kept.get("by_output"):
        rows = [
            [
                with_code(name or "the output"),
                chip(_about(ratio), "bad" if ratio is None or ratio > 1 else "good"),
            ]
            for name, ratio in outputs.items()
        ]
        yield tag("div", tag("h3", "By output and gradient"), table([], rows, "small"))


def shapes_tried_parts(tried: ShapesTried) -> Iterator[Html | Figure]:
    """A row for each axis, with a mark at the size that each shape has there."""
    axes = tried["axes"]
    outcomes = [
        ("passed", tried["passed"], "PASS", -0.2),
        ("failed", tried["failed"], "FAIL", 0.2),
        ("passed over", tried["passed_over"], "SKIP", 0.0),
    ]
    counts = ", ".join(f"{len(shapes):,} {word}" for word, shapes, _, _ in outcomes if shapes)
    yield heading("h3", "Shapes tried", counts)
    if sum(len(shapes) for _, shapes, _, _ in outcomes) < 2:
        return
    traces = [
        {
            "name": word,
            "mode": "markers",
            "x": [max(size, 0.5) for shape in shapes for size in shape],  # a log axis has no zero
            "y": [row + offset for _ in shapes for row in range(len(axes))],
            "hovertext": [
                plain(shape_words(dict(zip(axes, shape, strict=True))), word)
                for shape in shapes
                for _ in axes
            ],
            "marker": {**STATE_MARKERS[state], "size": 8},
        }
        for word, shapes, state, offset in outcomes
        if shapes
    ]
    largest = max(size for _, shapes, _, _ in outcomes for shape in shapes for size in shape)
    sizes = [4**power for power in range(int(math.log(max(largest, 1), 4)) + 2)]
    rows = {"tickvals": list(range(len(axes))), "ticktext": [plain(axis) for axis in axes]}
    layout = {
        "height": 80 + 44 * len(axes),
        "showlegend": True,
        "xaxis": {"type": "log", "tickvals": sizes, "tickformat": ",d"},
        "yaxis": {**rows, "range": [len(axes) - 0.5, -0.5], "zeroline": False},
    }
    yield figure(traces, layout)


def error_map_parts(blocks: ErrorMap, shape: Mapping[str, int] | None) -> Iterator[Html | Figure]:
    ratios = blocks["ratios"]
    where = f" at {shape_words(shape)}" if shape else ""
    yield heading("h3", "Error map", f"the output{where}; red is past the tolerance")
    *leading, columns = blocks["shape"] or [1]
    trace = {
        "type": "heatmap",
        "x": [start - 0.5 for start in (*blocks["column_starts"], columns)],
        "y": [start - 0.5 for start in (*blocks["row_starts"], math.prod(leading))],
        "z": [[_shade(ratio) for ratio in row] for row in ratios],
        "hovertext": [[_about(ratio) for ratio in row] for row in ratios],
        "hoverinfo": "text",
        "zmin": -_DECADES,
        "zmax": _DECADES,
        "colorscale": _SCALE,
        "showscale": False,
    }
    rows = {"autorange": "reversed", "tickvals": blocks["row_starts"][:: len(ratios) // 6 + 1]}
    plain_axis = {"showgrid": False, "zeroline": False}
    layout = {
        "height": 100 + min(16 * len(ratios), 150),
        "xaxis": {**plain_axis, "title": {"text": "column", "standoff": 18}, "tickformat": ",d"},
        "yaxis": {**plain_axis, **rows, "title": "row"},
    }
    yield figure([], layout) | {"data": [trace]}


def _shade(ratio: float | None) -> float:
    """Clear of the scale's middle, so that 1 itself is within the tolerance."""
    if ratio is None:
        return _DECADES
    decades = math.log10(max(ratio, 10**-_DECADES))
    return max(decades, 0.05) if ratio > 1 else min(decades, -0.05)


def _about(ratio: float | None) -> str:
    return "plainly wrong" if ratio is None else f"{number(ratio)}× the tolerance"
