"""Is the newest commit faster, and is it still right?"""

import data
import filters
import findings
import streamlit as st
from filters import link_at
from page import show
from result_card import off_branch

from perfpar.compare.comparison import Comparison
from perfpar.compare.elsewhere import later_runs
from perfpar.core.formatting import count, quantity, short
from perfpar.history.lines import unmeasured_heads
from perfpar.history.projects import Revision
from perfpar.report.findings import Finding, headline
from perfpar.report.html.comparison import notices, verdict_chips
from perfpar.report.html.markup import (
    Html,
    caption,
    chip,
    commit_name,
    muted,
    notice,
    spaced,
    state_chip,
    state_chips,
    table,
    tag,
)
from perfpar.report.html.sparkline import sparkline
from perfpar.report.states import FAILING
from perfpar.report.views.overview import Cell, CommitLine, Overview, overview
from perfpar.report.views.parity_map import failing_commits
from perfpar.report.views.scope import Scope, off_branch_words
from perfpar.report.wording import TONES

_MOST_NEEDING_ATTENTION = 5


def main() -> None:
    with st.container(horizontal=True):
        scope = filters.scope()
        chosen = filters.one(
            "commit", "Commit", {filters.NEWEST: "The newest", **scope.commits}, width=420
        )
    filters.report_absent()
    commit = scope.newest if chosen == filters.NEWEST else chosen
    view = data.remembered(
        lambda: overview(scope, commit, data.paired_runs()[0]),
        "overview",
        scope.machine,
        scope.env,
        commit,
    )
    show(
        *(_ahead(scope) if commit == scope.newest else []),
        findings.banner(view.comparison, view.findings, "overview"),
        *_off_branch(scope, commit),
        *findings.elsewhere(view.elsewhere, commit, "overview"),
        *map(_other_run, view.other_runs),
        *notices(view.comparison),
    )

    links = findings.Links(view.comparison)
    left, right = st.columns([6, 5], gap="large")
    with left:
        show(tag("h2", "Needs attention"), *_attention(view, links, commit))
    with right:
        show(tag("h2", "Recent commits"), *_recent(view.recent, scope, commit))
    _grid(view, commit)

    def cells(finding: Finding) -> list[str]:
        row = finding.row
        state = (
            "FAIL"
            if row.wrong_in
            else row.head_status
            if row.pairs and finding.tone == "bad"
            else view.states.get(row.benchmark)
        )
        return [
            links.with_reason(finding),
            quantity(row.head, row.unit),
            verdict_chips(finding),
            state_chip(state) if state else "",
            sparkline(view.sparks.get(row.benchmark)),
        ]

    show(tag("h2", "All benchmarks", id="rows"))
    header = ["Benchmark", "Result", "Verdict", "Parity", "Recent results"]
    search = findings.searchable(view.findings, header, cells)
    others = [line for line in view.recent if line.commit != commit and line.matches(search)]
    if search.strip() and others:
        show(tag("h3", "Other recent commits that match"), _commits(others, scope, commit))


def _ahead(scope: Scope) -> list[Html]:
    """The newest stored commit must not pass for a branch that has moved on."""
    history, notices = scope.history, []
    for name, head in unmeasured_heads(history).items():
        run = history.projects.offer("run", Revision(head), machine=scope.machine)
        words = f"{name} has moved on to {short(head)}, which has no stored results."
        notices.append(notice(f"{words} {run} measures it.", "warn"))
    later = data.remembered(
        lambda: later_runs(history, scope.newest, data.paired_runs()[0]), "later", scope.newest
    )
    return notices + [
        _other_run(run, f"A later commit, {short(run.head.commit)}, was measured") for run in later
    ]


def _off_branch(scope: Scope, commit: str) -> list[Html]:
    if commit not in scope.off_branch:
        return []
    words = f"This commit is {off_branch_words(scope.history)}."
    to = (
        link_at("See the newest that is", "overview")
        if scope.newest not in scope.off_branch
        else ""
    )
    return [notice(spaced(words, to), "known")]


def _other_run(run: Comparison, opening: str = "Measured") -> Html:
    words, tone = headline(run)
    to = findings.to_run(run, "See the run")
    about = f"{opening} in pairs against {short(run.base.commit)}: {words}."
    return notice(spaced(about, to), tone)


def _attention(view: Overview, links: findings.Links, commit: str) -> list[str]:
    found = [finding for finding in view.findings if finding.tone != "plain"]
    quiet = tag("p", muted("Nothing failed here, and no change was shown to be real."))
    more = view.base and link_at("Compare with intervals", "compare", base=view.base, head=commit)
    listed = links.attention(found, _MOST_NEEDING_ATTENTION) if found else quiet
    return [listed, tag("p", more or "", css="small")]


def _commits(lines: list[CommitLine], scope: Scope, shown: str) -> Html:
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
        to = link_at(name, "overview", css, commit=line.commit)
        marks = marks or [tag("small", muted("no step"))]
        rows.append([to, tag("span", off_branch(scope, line.commit), *marks, css="chips")])
    return table([], rows, "commits")


def _recent(lines: list[CommitLine], scope: Scope, shown: str) -> list[str]:
    parts: list[str] = [_commits(lines, scope, shown)]
    listed = {line.commit for line in lines}
    if other := next((c for c in failing_commits(scope) if c not in listed), None):
        to = link_at(short(other), "parity", commit=other)
        parts.append(tag("p", muted("Parity also failed at "), to, css="small"))
    return parts


def _cell(cell: Cell | None, device: str = "") -> str:
    if cell is None:
        return ""
    moved = [chip(f"{amount} {word}", TONES[word]) for word, amount in cell.moved.items()]
    seconds = quantity(cell.seconds, "seconds")
    parts = [tag("span", device, css="device")] if device else []
    return spaced(*parts, state_chips(cell.states), seconds, *moved)


def _grid(view: Overview, commit: str) -> None:
    if view.grid:
        devices = sorted({device for cells in view.grid.values() for device in cells})
        rows = [
            [
                link_at(suite, "parity", suite=suite, commit=commit),
                backend,
                *(_cell(cells.get(device), device) for device in devices),
            ]
            for (suite, backend), cells in view.grid.items()
        ]
        how = "Times are geometric means of the passing cases."
        header = ["Suite", "Implementation", *devices]
        show(tag("h2", "Suites"), table(header, rows, "grid"), caption(how))
    if view.groups:
        cards = [tag("div", tag("div", name), _cell(cell)) for name, cell in view.groups.items()]
        how = "Times are geometric means."
        show(tag("h2", "Groups"), tag("div", *cards, css="cards"), caption(how))


main()
