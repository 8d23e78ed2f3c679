"""The parts that show a comparison: its verdict, its counts and its rows."""

from collections import Counter
from collections.abc import Callable, Sequence

import data
import filters
import streamlit as st
from page import link, show

from perfpar.compare.comparison import Comparison
from perfpar.report.findings import TONES, Finding, label, reason
from perfpar.report.html.comparison import finding_cells, side_names, verdict_heading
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
from perfpar.report.views.scope import Scope, failures_elsewhere

_ALWAYS_COUNTED = ("newly failing", "slower", "faster", "new", "no longer run")
_ALWAYS_COUNTED_OF_ONE_COMMIT = ("slower", "faster")


def banner(comparison: Comparison, found: list[Finding], page: str) -> Html:
    """Each tile that counts something is a link to those rows of the page's table."""
    counts, sides = Counter(finding.word for finding in found), comparison.side_names

    def tile(amount: int, label: str, tone: str, search: str) -> Html:
        content = tag("span", tag("b", f"{amount:,}"), label)
        if not amount:
            return tag("div", content, css="tile none")
        return filters.link_here(content, page, f"tile {tone}", q=search)

    always = _ALWAYS_COUNTED_OF_ONE_COMMIT if sides else _ALWAYS_COUNTED
    tiles = [
        tile(counts[word], label(word, sides), tone, word)
        for word, tone in TONES.items()
        if word in always or (counts[word] and word != "pass")
    ]
    judged = [finding.row for finding in found if finding.variant and finding.row.parity]
    on_base, on_head = [row.base_status for row in judged], [row.head_status for row in judged]
    if not any(on_head):
        tiles.append(tag("div", tag("b", "?"), "parity not checked", css="tile plain"))
    elif sides:
        for statuses, named in zip((on_base, on_head), sides, strict=True):
            tiles.append(tile(statuses.count("PASS"), f"PASS on {named}", "good", ""))
    else:
        tiles.append(tile(on_head.count("PASS"), "PASS", "good", "PASS"))
    heading = tag("div", verdict_heading(comparison), *side_names(comparison))
    return tag("div", heading, tag("div", *tiles, css="tiles"), css="banner")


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
    words = spaced("✕ Failing elsewhere at this commit:", *links)
    return notice(words, "bad") if links else ""


def with_reason(finding: Finding, commit: str) -> Html:
    """A row's name, and why it failed or was skipped, or where its code is wrong."""
    why = finding.cells.parity if finding.row.wrong_in else reason(finding.row.message)
    return explained(to_trend(finding, commit), why)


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


def attention(found: Sequence[Finding], commit: str, most: int) -> Html:
    rows = []
    for finding in found[:most]:
        if finding.variant and finding.row.head_status and finding.row.speed is None:
            action = to_evidence(finding, commit, "Evidence")
        else:
            action = to_trend(finding, commit, "Trend")
        rows.append([*finding_cells(finding), action])
    rest = caption(f"{len(found) - most} more in the table below") if len(found) > most else ""
    return tag("div", table([], rows, "attention"), rest)


def searchable(
    found: list[Finding], header: list[str], cells: Callable[[Finding], list[str]]
) -> None:
    with st.container(horizontal=True):
        search = filters.search("Words of a name or an outcome")
        shown = filters.page_of([finding for finding in found if finding.matches(search)])
    if shown:
        show(table(header, map(cells, shown), "results"))
    else:
        show(muted("No benchmark matches."))
