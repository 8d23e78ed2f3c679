"""The parts that show a comparison: its verdict, its counts and its rows."""

import math
from collections.abc import Callable, Sequence
from urllib.parse import quote

import filters
import streamlit as st
from markup import Html, chip, link, muted, name, notice, show, table, tag

from perfpar.history.comparison import Comparison, Row
from perfpar.history.views import verdict
from perfpar.history.views.overview import Spark
from perfpar.history.views.verdict import TONES, Finding
from perfpar.history.views.wording import number

_ALWAYS_COUNTED = ("broke", "slower", "faster", "new", "missing")
_SHAPES = {"bad": "✕ ", "warn": "▲ ", "good": "✓ ", "known": "◆ ", "plain": ""}
_ROWS_A_PAGE = 100
_SPARK_SIZE = (130, 24)


def verdict_chip(finding: Finding) -> Html:
    tone = TONES[finding.word]
    return chip(_SHAPES[tone] + finding.verdict, tone)


def banner(found: list[Finding], *sides: str) -> Html:
    words, tone = verdict.headline(found)
    tally = verdict.counts(found)
    tiles = [
        tag(
            "div", tag("b", f"{tally[word]:,}"), word, css=f"tile {tone if tally[word] else 'none'}"
        )
        for word, tone in TONES.items()
        if tally[word] or word in _ALWAYS_COUNTED
    ]
    if (passes := verdict.passes(found)) is None:
        tiles.append(tag("div", tag("b", "?"), "parity not checked", css="tile plain"))
    else:
        tone_of_passes = "good" if passes else "none"
        tiles.append(tag("div", tag("b", f"{passes:,}"), "PASS", css=f"tile {tone_of_passes}"))
    heading = tag(
        "div", tag("h1", _SHAPES[tone] + words, css=tone), *(tag("p", side) for side in sides)
    )
    return tag("div", heading, tag("div", *tiles, css="tiles"), css="banner")


def _with_code(note: str) -> Html:
    parts = enumerate(note.split("`"))
    return tag("span", *(tag("code", part) if n % 2 else part for n, part in parts))


def remarks(comparison: Comparison) -> list[Html]:
    notes = [notice(_with_code(note)) for note in comparison.notes]
    if changes := "; ".join(map(str, comparison.environment_changes)):
        notes.insert(0, notice(f"The environment differs. {changes}", "warn"))
    return notes


def to_trend(finding: Finding, commit: str, content: str | None = None) -> Html:
    row = finding.row
    if row.kind == "parity":  # it has no figure to draw
        return to_evidence(finding, commit, content or name(finding.title))
    where = {"machine": row.machine or None, "env": row.env or None, "commit": commit}
    return link(content or name(finding.title), "trends", benchmark=row.benchmark, **where)


def to_evidence(finding: Finding, commit: str, content: str) -> Html:
    where = {"machine": finding.row.machine or None, "env": finding.row.env or None}
    return link(content, "parity", variant=finding.variant, commit=commit, **where)


def attention(found: Sequence[Finding], commit: str) -> Html:
    rows = []
    for finding in found:
        if finding.variant and finding.row.head_status and finding.row.speed is None:
            action = to_evidence(finding, commit, "Evidence")
        else:
            action = to_trend(finding, commit, "Trend")
        about = tag("div", tag("div", name(finding.title)), tag("div", finding.detail, css="why"))
        rows.append([verdict_chip(finding), about, action])
    return table([], rows, "attention")


def searchable(
    found: list[Finding], header: list[str], cells: Callable[[Finding], list[str]], css: str
) -> None:
    with st.container(horizontal=True):
        search = filters.text("q", "Search", "Words of a name or an outcome", 360)
        matches = verdict.matching(found, search)
        starts = range(0, len(matches), _ROWS_A_PAGE)
        pages = {str(n): f"{n + 1} to {min(n + _ROWS_A_PAGE, len(matches))}" for n in starts}
        first = int(filters.one("from", "Rows", pages, width=175)) if len(pages) > 1 else 0
    shown = matches[first : first + _ROWS_A_PAGE]
    if shown:
        show(table(header, map(cells, shown), css))
    else:
        show(muted("No benchmark matches."))


def sparkline(spark: Spark | None) -> str:
    known = [] if spark is None else [v for v in spark.values if not math.isnan(v)]
    if spark is None or not known:
        return ""
    width, height = _SPARK_SIZE
    middle = max(known) / 2 + min(known) / 2
    # At least a fifth of the value, so that noise looks like noise.
    span = max(max(known) - min(known), abs(middle) / 5) or 1.0
    step = (width - 8) / max(len(spark.values) - 1, 1)
    points = [
        (f"{4 + n * step:.1f}", f"{height / 2 - (value - middle) / span * (height - 8):.1f}", bad)
        for n, (value, bad) in enumerate(zip(*spark, strict=True))
        if not math.isnan(value)
    ]
    path = " ".join(f"{x},{y}" for x, y, _ in points)
    shapes = [f"<polyline points='{path}' fill='none' stroke='#4a86e8' stroke-width='1.5'/>"]
    shapes.append(f"<circle cx='{points[-1][0]}' cy='{points[-1][1]}' r='2' fill='#4a86e8'/>")
    shapes += [
        f"<path d='M{x} {y}m-3-3l6 6m0-6l-6 6' stroke='#e5484d' stroke-width='2'/>"
        for x, y, bad in points
        if bad
    ]
    size = f"width='{width}' height='{height}'"
    image = f"<svg xmlns='http://www.w3.org/2000/svg' {size}>{''.join(shapes)}</svg>"
    return tag("img", src=f"data:image/svg+xml,{quote(image)}", alt="recent results")


def reach(rows: Sequence[Row]) -> float:
    """The log ratio at the ends of an axis that holds every ratio and most intervals."""
    ends = sorted(abs(math.log(end)) for row in rows for end in (row.low, row.high) if end)
    ratios = [abs(math.log(row.ratio)) for row in rows if row.ratio]
    return min(1.1 * max([0.05, *ratios, *ends[len(ends) * 9 // 10 :][:1]]), math.log(1000))


def interval(finding: Finding, reach: float) -> str:
    """The ratio and its interval on a log axis with no change in the middle."""
    row = finding.row
    if not row.ratio:
        return ""

    def percent(ratio: float) -> float:
        return min(max(50 + 50 * math.log(ratio) / reach, 0), 100)

    parts = [tag("i", css="dot", style=f"left:{percent(row.ratio):.1f}%")]
    if row.low and row.high:
        low, high = percent(row.low), percent(row.high)
        parts.append(tag("i", css="range", style=f"left:{low:.1f}%;width:{high - low:.1f}%"))
    return tag("div", *parts, css=f"interval {TONES[finding.word] if row.speed else 'plain'}")


def axis(reach: float) -> Html:
    ends = (number(math.exp(end)) for end in (-reach, 0, reach))
    return tag("div", *(tag("span", end) for end in ends), css="axis")
