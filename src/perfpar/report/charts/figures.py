"""What the Plotly charts share. The colours read on light and dark backgrounds alike."""

import html
import math
from typing import Any

from perfpar.core.formatting import printable
from perfpar.report.states import KNOWN_FAILURE, NOT_CHECKED

Figure = dict[str, Any]  # Plotly's "data" and "layout"

RED, GREEN, AMBER, GREY = "#e5484d", "#2f9e63", "#d98a0b", "#8b93a1"
LINE_COLOURS = ("#3d7be8", "#a46be0", "#12a5b0", "#d9739f", "#b08a4a", "#7f8fa6")
SYMBOLS = ("circle", "square", "diamond", "triangle-up", "triangle-down", "star", "cross")
HIGHLIGHT = "rgba(110, 150, 230, 0.22)"
STATE_MARKERS = {
    "PASS": {"symbol": "circle", "color": GREEN},
    "FAIL": {"symbol": "x", "color": RED},
    "ERROR": {"symbol": "triangle-up", "color": RED},
    KNOWN_FAILURE: {"symbol": "diamond", "color": LINE_COLOURS[1]},
    "SKIP": {"symbol": "circle-open", "color": GREY},
    NOT_CHECKED: {"symbol": "line-ew-open", "color": GREY},
}
_LONGEST_LINE = 90


def plain(*lines: str, longest: int = _LONGEST_LINE) -> str:
    """Lines that Plotly shows as they are; it would follow links and styles in them."""
    cut = (line if len(line) <= longest else line[: longest - 1] + "…" for line in lines if line)
    return "<br>".join(html.escape(printable(line), quote=False) for line in cut)


def _log_axis(low: float, high: float) -> dict[str, Any]:
    decades = math.log10(high) - math.log10(low)
    if decades > 2.5:
        return {"type": "log", "dtick": math.ceil(decades / 6)}
    if decades <= 0.7:
        return {"type": "log"}
    # Plotly's own ticks between the decades drop the unit, and 2ms would read "2m".
    powers = range(math.floor(math.log10(low)) - 1, math.ceil(math.log10(high)) + 1)
    return {"type": "log", "tickvals": [float(f"{n}e{p}") for p in powers for n in (1, 2, 5)]}


def value_axis(unit: str, low: float, high: float, logarithmic: bool) -> dict[str, Any]:
    """Ticks in units that suit the values, such as 1.5ms."""
    suffix = {"seconds": "s", "bytes": "B"}.get(unit)
    axis: dict[str, Any] = {"tickformat": ".4~s" if suffix or low >= 1 else ".3~g"}
    axis |= {"ticksuffix": suffix} if suffix else {"title": plain(unit) if unit != "unit" else ""}
    if logarithmic and low > 0:
        axis |= _log_axis(low, high)
    elif low == high != 0:  # Plotly would show a second either side of a lone microsecond
        axis["range"] = sorted([0, 2 * low])
    return axis


def figure(traces: list[dict[str, Any]], layout: dict[str, Any]) -> Figure:
    legend = {"orientation": "h", "x": 0, "y": 1, "yanchor": "bottom", "font": {"size": 12}}
    shared = {"margin": {"l": 0, "r": 8, "t": 8, "b": 0}, "hovermode": "closest", "legend": legend}
    each = {"type": "scatter", "hoverinfo": "text", "unselected": {"marker": {"opacity": 1}}}
    return {
        "data": [each | trace for trace in traces],
        "layout": shared | {"dragmode": "zoom"} | layout,
    }


def level_line(y: float, colour: str, axis: str = "y") -> dict[str, Any]:
    """A dashed line across the plot, such as a tolerance."""
    across = {"xref": "paper", "x0": 0, "x1": 1, "yref": axis, "y0": y, "y1": y}
    return {"type": "line", **across, "line": {"color": colour, "width": 1, "dash": "dash"}}
