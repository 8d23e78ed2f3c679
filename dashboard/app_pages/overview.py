"""Is the newest commit faster, and is it still right?"""

import data
import filters
import findings
import streamlit as st
from markup import (
    Html,
    chip,
    commit_name,
    link,
    muted,
    notice,
    show,
    state_chip,
    state_chips,
    table,
    tag,
)

from perfpar.history.report import quantity
from perfpar.history.views import verdict
from perfpar.history.views.overview import Cell, CommitLine, Overview, overview
from perfpar.history.views.parity_map import failing_commits
from perfpar.history.views.scope import Scope, failures_elsewhere
from perfpar.history.views.verdict import TONES, Finding
from perfpar.history.views.wording import FAILING, change, count, short

_MOST_NEEDING_ATTENTION = 5


def main() -> None:
    with st.container(horizontal=True):
        scope = filters.scope()
        chosen = filters.one(
            "commit", "Commit", {filters.NEWEST: "The newest", **scope.commits}, width=420
        )
    filters.report_absent()
    commit = next(iter(scope.commits)) if chosen == filters.NEWEST else chosen
    view = data.remembered(
        lambda: overview(scope, commit), "overview", scope.machine, scope.env, commit
    )
    show(
        findings.banner(view.findings, *_sides(view, scope)),
        _elsewhere(scope, commit),
        *findings.remarks(view.comparison),
    )

    left, right = st.columns([6, 5], gap="large")
    with left:
        show(tag("h2", "Needs attention"), *_attention(view, scope, commit))
    with right:
        show(tag("h2", "Recent commits"), *_recent(view.recent, scope, commit))
    _grid(view, scope, commit)

    def cells(finding: Finding) -> list[str]:
        row, state = finding.row, view.states.get(finding.row.benchmark)
        firm = TONES[finding.word] != "plain" or row.base is None or row.head is None
        return [
            findings.to_trend(finding, commit),
            quantity(row.head, row.unit),
            findings.verdict_chip(finding),
            "" if firm else muted(change(row.base or 0, row.head or 0, row.kind)),
            state_chip(state) if state else "",
            findings.sparkline(view.sparks.get(row.benchmark)),
        ]

    show(tag("h2", "All benchmarks"))
    header = ["Benchmark", "Result", "Verdict", "", "Parity", "Recent results"]
    findings.searchable(view.findings, header, cells, "results")


def _sides(view: Overview, scope: Scope) -> list[str]:
    def side(commit: str) -> Html:
        return commit_name(commit, scope.commits[commit].removeprefix(short(commit)))

    head = side(view.comparison.head.commit)
    if view.base is None:
        return [head, muted("the first commit measured here")]
    return [head, muted("against ", side(view.base))]


def _elsewhere(scope: Scope, commit: str) -> str:
    """A commit that is well here is not well if it fails on another machine."""
    failing = data.remembered(
        lambda: failures_elsewhere(data.history().table, scope, commit),
        *("elsewhere", scope.machine, scope.env, commit),
    )
    links = [
        link(
            f"{amount:,} on {machine} · {env}", "overview", commit=commit, machine=machine, env=env
        )
        for (machine, env), amount in failing.items()
    ]
    words = tag("span", "✕ Failing elsewhere at this commit:", *links, css="spaced")
    return notice(words, "bad") if links else ""


def _attention(view: Overview, scope: Scope, commit: str) -> list[str]:
    found = verdict.needing_attention(view.findings)
    parts: list[str] = [findings.attention(found[:_MOST_NEEDING_ATTENTION], commit)]
    if not found:
        parts = [tag("p", muted("Nothing failed here, and no change was shown to be real."))]
    rest = len(found) - _MOST_NEEDING_ATTENTION
    last: list[str] = [muted(f"{rest} more in the table below")] if rest > 0 else []
    if view.base:
        sides = {"base": view.base, "head": commit, **filters.place(scope)}
        last.append(link("Compare with intervals", "compare", **sides))
    return [*parts, tag("p", *last, css="spaced small")]


def _recent(lines: list[CommitLine], scope: Scope, shown: str) -> list[str]:
    rows = []
    for line in lines:
        failing = {s: n for s, n in line.states.items() if s in FAILING}
        marks = [chip(f"{n} {kind}", TONES[kind]) for kind, n in line.steps.items()]
        if line.failed_runs:
            marks.append(chip(f"! {count(line.failed_runs, 'run')} failed", "bad"))
        if line.states:
            ran = {state: n for state, n in line.states.items() if state != "SKIP"}
            marks.append(state_chips(failing or ran or line.states))
        name = commit_name(line.commit, line.subject or line.day)
        css = "current" if line.commit == shown else ""
        to = link(name, "overview", css, commit=line.commit, **filters.place(scope))
        rows.append([to, tag("span", *marks or [tag("small", muted("no step"))], css="chips")])
    parts: list[str] = [table([], rows, "commits")]
    listed = {line.commit for line in lines}
    if other := next((c for c in failing_commits(scope) if c not in listed), None):
        to = link(short(other), "parity", commit=other, **filters.place(scope))
        parts.append(tag("p", muted("Parity also failed at "), to, css="small"))
    return parts


def _cell(cell: Cell | None) -> str:
    if cell is None:
        return ""
    moved = change(1, cell.ratio, "time") if cell.ratio and round(cell.ratio, 2) != 1 else ""
    return tag(
        "span",
        state_chips(cell.states),
        quantity(cell.seconds, "seconds"),
        muted(moved),
        css="spaced",
    )


def _grid(view: Overview, scope: Scope, commit: str) -> None:
    if view.grid:
        devices = sorted({device for cells in view.grid.values() for device in cells})
        rows = [
            [
                link(suite, "parity", suite=suite, commit=commit, **filters.place(scope)),
                backend,
                *(_cell(cells.get(device)) for device in devices),
            ]
            for (suite, backend), cells in view.grid.items()
        ]
        how = (
            "Times are geometric means of the passing cases; their change is not tested for noise."
        )
        header = ["Suite", "Back end", *devices]
        show(tag("h2", "Suites"), table(header, rows, "grid"), tag("p", muted(how), css="small"))
    if view.groups:
        cards = [tag("div", tag("div", name), _cell(cell)) for name, cell in view.groups.items()]
        how = "Times are geometric means; their change is not tested for noise."
        show(
            tag("h2", "Groups"), tag("div", *cards, css="cards"), tag("p", muted(how), css="small")
        )


main()
