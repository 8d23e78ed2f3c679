"""The parts that show a comparison: its verdict, its counts and its rows."""

from collections import Counter
from collections.abc import Callable, Sequence

import data
import filters
import streamlit as st
from page import link, show

from perfpar.compare.comparison import Comparison
from perfpar.compare.past import stored_series
from perfpar.compare.rows import FAILING, Row, Speed
from perfpar.core.formatting import short
from perfpar.report.findings import Finding, label
from perfpar.report.html.comparison import (
    finding_cells,
    paired_runs_table,
    side_names,
    verdict_heading,
)
from perfpar.report.html.markup import (
    Html,
    caption,
    explained,
    muted,
    name,
    notice,
    spaced,
    table,
    tag,
)
from perfpar.report.wording import TONES, reason

_MOST_RUNS_LISTED = 10
_ELSEWHERE: dict[tuple[str, str], Callable[[Comparison], list[Row]]] = {
    ("✕ Failing", "bad"): lambda found: [row for row in found.rows if row.parity in FAILING],
    ("▲ Slower", "warn"): lambda found: found.with_speed(Speed.SLOWER),
    ("▲ Less accurate", "warn"): lambda found: found.less_accurate,
}


def banner(comparison: Comparison, found: list[Finding], page: str) -> Html:
    """What needs attention gets a tile, and the rest a line. Each links to its rows."""
    counts, sides = Counter(word for f in found for word in f.words), comparison.side_names

    def tile(amount: int, words: str, tone: str, search: str) -> Html:
        content = tag("span", tag("b", f"{amount:,}"), words)
        return filters.link_here(content, page, f"tile {tone}", q=search)

    counted = [word for word in TONES if counts[word] and word != "pass"]
    tiles = [tile(counts[w], label(w, sides), TONES[w], w) for w in counted if TONES[w] != "plain"]
    judged = [finding for finding in found if finding.variant and finding.row.parity]
    if not any(finding.row.head_status for finding in judged):
        tiles.append(tag("div", tag("b", "?"), "parity not checked", css="tile plain"))
    elif sides:
        on_base = sum(finding.row.base_status == "PASS" for finding in judged)
        for amount, named in zip((on_base, sum(f.passes for f in judged)), sides, strict=True):
            tiles += [tile(amount, f"PASS on {named}", "good", "")] * bool(amount)
    elif passing := sum(finding.passes for finding in judged):
        tiles.append(tile(passing, "PASS", "good", "PASS"))
    rest = [tile(counts[w], w, "minor", w) for w in counted if TONES[w] == "plain"]
    heading = tag("div", verdict_heading(comparison), *side_names(comparison))
    counters = tag("div", tag("div", *tiles, css="tiles"), tag("div", *rest, css="tiles"))
    return tag("div", heading, counters, css="banner")


def elsewhere(others: Sequence[Comparison], commit: str, page: str) -> list[Html]:
    notices = []
    for (words, tone), rows_of in _ELSEWHERE.items():
        sides = [(each.head, len(rows)) for each in others if (rows := rows_of(each))]
        is_here = all(side.commit == commit for side, _ in sides)
        links = [
            link(
                f"{amount:,} on {side.machine} · {side.env}" + _at(side.commit) * (not is_here),
                page if tone == "bad" else "overview",
                commit=side.commit,
                machine=side.machine,
                env=side.env,
            )
            for side, amount in sides
        ]
        opening = f"{words} elsewhere{' at this commit' * is_here}:"
        notices += [notice(spaced(opening, *links), tone)] * bool(links)
    return notices


def _at(commit: str) -> str:
    ends = data.history().branches | data.history().trunks
    branch = next((name for name, end in ends.items() if end == commit), "")
    return f" at {short(commit)}" + f", the end of {branch}" * bool(branch)


def to_run(run: Comparison, content: str) -> Html:
    return link(content, "compare", across="paired", run=run.measured_at)


def paired_runs(runs: Sequence[Comparison]) -> list[Html]:
    more = len(runs) - _MOST_RUNS_LISTED
    rest = [caption(link(f"Compare has {more:,} more", "compare", across="paired"))] * (more > 0)
    listed = paired_runs_table(runs[:_MOST_RUNS_LISTED], to_run)
    return [tag("h2", "Paired runs"), listed, *rest] if runs else []


class Links:
    """From a comparison's rows to the very results that they show."""

    def __init__(self, comparison: Comparison) -> None:
        self._head = comparison.head
        self._stored = stored_series(data.history(), comparison.head)

    def has_trend(self, finding: Finding) -> bool:
        row = finding.row
        is_stored = row.pairs is None or (row.benchmark, row.machine, row.env) in self._stored
        return is_stored and row.kind != "parity"

    def to_trend(self, finding: Finding, content: str) -> Html:
        """Or to its evidence, where it has no figure to draw."""
        row, commit = finding.row, finding.row.failed_at or self._head.commit
        if not self.has_trend(finding):
            return self.to_evidence(finding, content)
        where = {"machine": row.machine or None, "env": row.env or None, "commit": commit}
        return link(content, "trends", benchmark=row.benchmark, **where)

    def to_evidence(self, finding: Finding, content: str) -> Html:
        row = finding.row
        variant = row.wrong_in or finding.variant or row.benchmark
        where = {"machine": row.machine or None, "env": row.env or None, "variant": variant}
        if row.pairs is not None:
            return link(content, "compare", across="paired", run=row.run, **where)
        return link(content, "parity", commit=row.failed_at or self._head.commit, **where)

    def with_reason(self, finding: Finding) -> Html:
        """A row's name, and why it failed or was skipped, or where its code is wrong."""
        row = finding.row
        why = finding.cells.parity if row.wrong_in else finding.tradeoff or reason(row.message)
        return explained(self.to_trend(finding, name(finding.title)), why)

    def attention(self, found: Sequence[Finding], most: int) -> Html:
        rows = []
        for finding in found[:most]:
            row = finding.row
            is_judged = (
                finding.variant and (finding.is_notable or row.head_status) and row.speed is None
            )
            if is_judged or not self.has_trend(finding):
                action = self.to_evidence(finding, "Evidence")
            else:
                action = self.to_trend(finding, "Trend")
            rows.append([*finding_cells(finding), action])
        rest = caption(f"{len(found) - most} more in the table below") if len(found) > most else ""
        return tag("div", table([], rows, "attention"), rest)


def searchable(
    found: list[Finding], header: list[str], cells: Callable[[Finding], list[str]]
) -> str:
    """Returns what is searched for."""
    with st.container(horizontal=True):
        search = filters.search("Words of a name, an outcome or a reason")
        shown = filters.page_of([finding for finding in found if finding.matches(search)])
    if shown:
        show(table(header, map(cells, shown), "results"))
    else:
        show(muted("No benchmark matches."))
    return search
