"""A verdict, and the evidence behind it."""

import math
from collections.abc import Iterator, Mapping
from typing import Any

import pandas as pd

from perfpar.core.evidence import Departure
from perfpar.core.formatting import number, quantity, without_bare_flags
from perfpar.core.metric import METRICS
from perfpar.core.record import Record
from perfpar.report.charts.figures import (
    GREY,
    LINE_COLOURS,
    RED,
    Figure,
    figure,
    level_line,
    plain,
)
from perfpar.report.html.kernel_evidence import error_map_parts, failure_parts, shapes_tried_parts
from perfpar.report.html.markup import (
    Html,
    heading,
    muted,
    notice,
    state_chip,
    table,
    tag,
    with_code,
)
from perfpar.report.html.model_evidence import model_parts
from perfpar.report.views import evidence


def verdict_lines(row: "pd.Series[Any]") -> Html:
    ratio = row["error_ratio"]
    error = "" if pd.isna(ratio) else f"error is {number(ratio)}× the tolerance"
    lines = [tag("p", state_chip(row["state"]), muted(error), css="spaced")]
    if pd.notna(row["known_failure"]):
        lines.append(notice(f"Declared to fail: {row['known_failure']}"))
    if pd.notna(row["message"]):
        lines.append(tag("div", with_code(without_bare_flags(row["message"])), css="message"))
    return tag("div", *lines)


def details(record: Record) -> list[Html]:
    labels = {name: metric.label for name, metric in METRICS.items()}
    facts = {
        labels.get(name, name.replace("_", " ")): number(value)
        for name, value in record.verdict.metrics.items()
    }
    facts |= {
        "ran on": " · ".join(filter(None, [record.ran_on, record.hardware])),
        "timer": record.timer or "",
        "a call on the host": quantity(record.host_seconds, "seconds"),
        "memory": quantity(record.bytes_per_second, "B/s"),
        "arithmetic": quantity(record.flops_per_second, "FLOP/s"),
        "share of the peak": f"{record.share_of_peak:.0%}" if record.share_of_peak else "",
    }
    rows = [(muted(k), v) for k, v in {**facts, **record.environment}.items() if v]
    return [tag("h3", "Figures and environment"), table([], rows, "small")] if rows else []


def evidence_parts(record: Record | None) -> Iterator[Html | Figure]:
    if record is None:
        return
    first, kept = record.verdict.mismatch, record.verdict.evidence
    yield from model_parts(record.verdict)
    yield from failure_parts(kept)
    if departure := kept.get("departure"):
        yield _departure(departure)
    elif first:
        cells = [tag("code", text) for text in (str(list(first.index)), first.expected, first.got)]
        yield tag("div", tag("h3", "First mismatch"), table(["Index", "Expected", "Got"], [cells]))
    if kept.get("tokens"):
        yield from _tokens(kept["tokens"], first.index[0] if first and first.index else None)
    if tried := kept.get("shapes_tried"):
        yield from shapes_tried_parts(tried)
    if blocks := kept.get("error_map"):
        yield from error_map_parts(blocks, kept.get("shape"))
    if layers := kept.get("by_layer"):
        ratios = [layer["error_ratio"] for layer in layers]
        yield from _error_bars("layer", ratios, [str(layer["layer"]) for layer in layers])
    if len(ratios := kept.get("by_position") or []) > 1:
        yield from _error_bars("position", ratios, [str(n) for n in range(len(ratios))])


def _departure(departure: Departure) -> Html:
    text, start, end = departure["text"], departure["start"], departure["end"]
    token = tag("mark", text[start:end] or "∎", css="departed")
    whole = tag("div", muted(departure["prompt"]), text[:start], token, text[end:], css="message")
    got, gap = departure["got"], departure["gap"]
    cells = [
        tag("code", repr(got["piece"])) if got else muted("what no token spells"),
        tag("code", repr(departure["best"]["piece"])),
        "" if gap is None else f"{gap:.2g} nats",
        f"{departure['margin']:.2g} nats",
    ]
    facts = table(["It chose", "The best", "Below the best", "Allowed"], [cells], "small")
    return tag("div", tag("h3", "The token that left the margin"), whole, facts)


def _tokens(tokens: Mapping[str, Any], first_position: int | None) -> Iterator[Html]:
    def cell(token: dict[str, Any] | None) -> str:
        if token is None:
            return muted("the end")
        if not token["piece"]:
            return str(token["id"])
        return tag("span", tag("code", repr(str(token["piece"]))), " ", muted(str(token["id"])))

    rows = [
        [
            tag("b", f"✕ {pair.position}", css="differs")
            if pair.first_difference
            else str(pair.position),
            cell(pair.expected),
            cell(pair.got),
        ]
        for pair in evidence.token_pairs(tokens, first_position)
    ]
    yield tag("div", tag("h3", "Tokens"), table(["Position", "Expected", "Got"], rows, "small"))
    if tokens.get("text"):
        # As a literal, since spaces and unseen characters are what tokenizers differ on.
        yield tag("div", tag("h3", "Text"), tag("div", repr(tokens["text"]), css="message"))


def _error_bars(
    along: str, ratios: list[float | None], names: list[str]
) -> Iterator[Html | Figure]:
    bad = [ratio is None or ratio > 1 for ratio in ratios]
    first = bad.index(True) if any(bad) else None
    where = f"the {len(ratios):,} that were kept are within tolerance"
    if first is not None:
        where = f"first past tolerance: {names[first]}"
    yield heading("h3", f"Error by {along}", where)
    top = max([1.0, *(ratio for ratio in ratios if ratio)]) * 3
    floor = min([0.1, *(ratio for ratio in ratios if ratio)]) / 10  # a log axis has no zero
    trace = {
        "y": [top if ratio is None else max(ratio, floor) for ratio in ratios],
        "mode": "lines+markers",
        "line": {"color": GREY, "width": 1},
        "marker": {
            "color": [RED if wrong else LINE_COLOURS[0] for wrong in bad],
            "symbol": ["x" if wrong else "circle" for wrong in bad],
            "size": 7 if len(ratios) < 100 else 4,
        },
        "hovertext": [
            plain(name, "not finite" if ratio is None else f"{number(ratio)}× the tolerance")
            for name, ratio in zip(names, ratios, strict=True)
        ],
    }
    decades = math.ceil(
        math.log10(min(top / max(floor, 1e-30), 1e300)) / 5
    )  # Plotly's own ticks crowd so low a chart
    step = -(-len(names) // (4 if along == "layer" else 8))
    ticks = list(range((first or 0) % step, len(names), step))
    layout = {
        "height": 170,
        "xaxis": {"tickvals": ticks, "ticktext": [plain(names[n], longest=16) for n in ticks]},
        "yaxis": {
            "type": "log",
            "title": "error ÷ tolerance",
            "dtick": decades,
            "tickformat": ",.6~g",
        },
        "shapes": [level_line(1, RED)],
    }
    yield figure([trace], layout)
