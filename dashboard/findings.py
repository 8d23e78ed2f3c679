"""The parts that show a comparison: its verdict, its counts and its rows."""

import math
from collections.abc import Callable, Sequence
from urllib.parse import quote

import data
import filters
import streamlit as st
from page import link, show

from perfpar.compare.comparison import Comparison, Row
from perfpar.compare.drawing.markup import Html, chip, muted, name, notice, table, tag, with_code
from perfpar.compare.quantising import LOSS_NOTE
from perfpar.compare.reports.words import reason, selection_text
from perfpar.compare.views import summary
from perfpar.compare.views.overview import Spark
from perfpar.compare.views.scope import Scope, failures_elsewhere
from perfpar.compare.views.summary import TONES, Finding
from perfpar.core.formatting import number

_ALWAYS_COUNTED = ("broke", "slower", "faster", "new", "missing")
_ALWAYS_COUNTED_OF_ONE_COMMIT = ("slower", "faster")
_SHAPES = {"bad": "✕ ", "warn": "▲ ", "good": "✓ ", "known": "◆ ", "plain": ""}
_SPARK_SIZE = (130, 24)


def verdict_chip(finding: Finding) -> Html:
    tone = TONES[finding.word]
    return chip(_SHAPES[tone] + finding.verdict, tone)


def banner(comparison: Comparison, found: list[Finding], page: str, *sides: str) -> Html:
    """Each tile that counts something is a link to those rows of the page's table."""
    words, tone = summary.headline(found, bool(comparison.bench))
    counts, labels = summary.counts(found), {finding.word: finding.label for finding in found}

    def tile(amount: int, label: str, tone: str, search: str) -> Html:
        content = tag("span", tag("b", f"{amount:,}"), label)
        if not amount:
            return tag("div", content, css="tile none")
        return filters.link_here(content, page, f"tile {tone}", q=search)

    always = _ALWAYS_COUNTED_OF_ONE_COMMIT if comparison.side_names else _ALWAYS_COUNTED
    tiles = [
        tile(counts[word], labels.get(word, word), tone, word)
        for word, tone in TONES.items()
        if counts[word] or word in always
    ]
    if summary.passes(found) is None:
        tiles.append(tag("div", tag("b", "?"), "parity not checked", css="tile plain"))
    elif comparison.side_names:
        for side, named in zip(("base", "head"), comparison.side_names, strict=True):
            tiles.append(tile(summary.passes(found, side) or 0, f"PASS on {named}", "good", ""))
    else:
        tiles.append(tile(summary.passes(found) or 0, "PASS", "good", "PASS"))
    heading = tag(
        "div", tag("h1", _SHAPES[tone] + words, css=tone), *(tag("p", side) for side in sides)
    )
    return tag("div", heading, tag("div", *tiles, css="tiles"), css="banner")


def remarks(comparison: Comparison) -> list[Html]:
    notes = [notice(n, "warn" if n.startswith(LOSS_NOTE) else "plain") for n in comparison.notes]
    notes += [notice(selection_text(comparison.bench))] * bool(comparison.bench)
    if changes := "; ".join(map(str, comparison.environment_changes)):
        notes.insert(0, notice(f"The environment differs. {changes}", "warn"))
    return notes


def elsewhere(scope: Scope, commit: str, page: str) -> str:
    """A commit that is well here is not well if it fails on another machine."""
    failing = data.remembered(
        lambda: failures_elsewhere(scope, commit),
        *("elsewhere", scope.machine, scope.env, commit),
    )
    links = [
        link(f"{amount:,} on {machine} · {env}", page, commit=commit, machine=machine, env=env)
        for (machine, env), amount in failing.items()
    ]
    words = tag("span", "✕ Failing elsewhere at this commit:", *links, css="spaced")
    return notice(words, "bad") if links else ""


def with_reason(finding: Finding, commit: str) -> Html:
    """A row's name, and why it failed or was skipped."""
    why = reason(finding.row.message)
    return tag(
        "div", to_trend(finding, commit), tag("div", with_code(why), css="why") if why else ""
    )


def to_trend(finding: Finding, commit: str, content: str | None = None) -> Html:
    row = finding.row
    if row.kind == "parity":  # it has no figure to draw
        return to_evidence(finding, commit, content or name(finding.title))
    where = {"machine": row.machine or None, "env": row.env or None, "commit": commit}
    return link(content or name(finding.title), "trends", benchmark=row.benchmark, **where)


def to_evidence(finding: Finding, commit: str, content: str) -> Html:
    where = {"machine": finding.row.machine or None, "env": finding.row.env or None}
    return link(
        content, "parity", variant=finding.row.wrong_in or finding.variant, commit=commit, **where
    )


def attention(found: Sequence[Finding], commit: str) -> Html:
    rows = []
    for finding in found:
        if finding.variant and finding.row.head_status and finding.row.speed is None:
            action = to_evidence(finding, commit, "Evidence")
        else:
            action = to_trend(finding, commit, "Trend")
        about = tag(
            "div", tag("div", name(finding.title)), tag("div", with_code(finding.detail), css="why")
        )
        rows.append([verdict_chip(finding), about, action])
    return table([], rows, "attention")


def searchable(
    found: list[Finding], header: list[str], cells: Callable[[Finding], list[str]], css: str
) -> None:
    with st.container(horizontal=True):
        search = filters.search("Words of a name or an outcome")
        shown = filters.page_of(summary.matching(found, search))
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
