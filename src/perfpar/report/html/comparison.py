"""A comparison as HTML, for the report and the dashboard."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace

from perfpar.compare.comparison import Comparison
from perfpar.compare.quantising import LOSS_NOTE
from perfpar.compare.rows import Row
from perfpar.core.formatting import count, number
from perfpar.report.findings import Finding, headline, selection_notes
from perfpar.report.html.markup import Html, chip, explained, muted, name, notice, table, tag
from perfpar.report.wording import TONES

_SHAPES = {"bad": "✕ ", "warn": "▲ ", "good": "✓ ", "known": "◆ ", "plain": ""}


def verdict_heading(comparison: Comparison, level: str = "h1", prefix: str = "") -> Html:
    text, tone = headline(comparison)
    return tag(level, prefix, _SHAPES[tone], text, css=tone)


def side_names(comparison: Comparison) -> tuple[Html, Html]:
    """Head, and what it is held against. A machine is named only where it sets them apart."""
    base, head = comparison.base, comparison.head
    if base.machine == head.machine:
        base, head = replace(base, machine=None), replace(head, machine=None)
    if base.env == head.env:
        base, head = replace(base, env=None), replace(head, env=None)
    subject = base.subject if base.commit != head.commit else ""
    against = muted("against ", tag("code", base.label), " ", subject)
    if base == head and comparison.method == "stored":
        against = muted("the first commit measured here")
    return tag("p", tag("code", head.label), " ", head.subject), tag("p", against)


def notices(comparison: Comparison) -> list[Html]:
    notes = [*comparison.notes, *selection_notes(comparison.bench)]
    found = [notice(note, "warn" if note.startswith(LOSS_NOTE) else "plain") for note in notes]
    if changes := "; ".join(map(str, comparison.environment_changes)):
        found.insert(0, notice(f"The environment differs. {changes}", "warn"))
    return found


def verdict_chip(finding: Finding) -> Html:
    return chip(_SHAPES[finding.tone] + finding.verdict, finding.tone)


def verdict_chips(finding: Finding) -> Html:
    """With both sides of a trade of accuracy for speed, and the pairs of a paired run."""
    more = [
        chip(finding.said(word), TONES[word]) for word in finding.words[1:] if finding.row.accuracy
    ]
    pairs = [chip(count(finding.row.pairs, "pair"), "plain")] if finding.row.pairs else []
    return tag("span", verdict_chip(finding), *more, *pairs, css="chips")


def finding_cells(finding: Finding) -> list[str]:
    how = muted(" · measured in pairs") if finding.is_paired_among_stored else ""
    return [verdict_chip(finding), explained(tag("span", name(finding.title), how), finding.detail)]


def paired_runs_table(
    runs: Sequence[Comparison], to_run: Callable[[Comparison, Html], Html] = lambda _, sides: sides
) -> Html:
    """A line for each: its sides, when it was made, and its headline."""
    rows = []
    for run in runs:
        sides = tag("span", tag("code", run.head.label), " against ", tag("code", run.base.label))
        text, tone = headline(run)
        said = tag("span", _SHAPES[tone], text, css=f"said {tone}")
        rows.append(
            [explained(to_run(run, sides), f"{measured_when(run)} {run.head.subject}"), said]
        )
    return table([], rows, "runs")


def measured_when(run: Comparison) -> str:
    return f"{run.measured_at[:16].replace('T', ' ')} UTC." if run.measured_at else ""


def ratio_cell(finding: Finding) -> Html:
    """With its interval, or else with why it has none."""
    cells, note = finding.cells, finding.row.note
    aside = f"({cells.interval})" if cells.interval else note if note != finding.verdict else ""
    return tag("span", cells.ratio, " ", muted(aside))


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
    return tag("div", *parts, css=f"interval {finding.tone if row.speed else 'plain'}")


def axis(reach: float) -> Html:
    ends = (number(math.exp(end)) for end in (-reach, 0, reach))
    return tag("div", *(tag("span", end) for end in ends), css="axis")
