"""Which case was right at which commit, and the evidence where it was not."""

import data
import filters
import streamlit as st
from markup import Html, address, link, muted, name, notice, show, state_chip, state_mark, tag
from result_card import commit_lines, show_commands, show_details, show_evidence

from perfpar.history.views import parity_map as view
from perfpar.history.views.parity_map import ParityMap
from perfpar.history.views.scope import Scope
from perfpar.history.views.wording import NOT_CHECKED, STATES, count, short

_ALL = "all"


def main() -> None:
    with st.container(horizontal=True):
        scope = filters.scope()
        suites = view.suites(scope)
        if suites:
            last_failure = next(iter(view.failing_commits(scope)), None)
            newest = st.query_params.get("commit") == filters.NEWEST
            commit = filters.commit(scope.commits, None if newest else last_failure, ["variant"])
            options = {_ALL: "All", **{suite: suite for suite in suites}}
            suite = filters.one("suite", "Suite", options, resets=["variant"], width=175)
    if not suites:
        _not_checked(scope)
        return
    cases = data.remembered(
        lambda: view.parity_map(scope, commit, None if suite == _ALL else suite),
        *("parity", scope.machine, scope.env, commit, suite),
    )
    variant = filters.resolve("variant", cases.variants, cases.worst_at(commit) or "")
    filters.remember("variant", variant)
    filters.report_absent()

    left, right = st.columns([11, 10], gap="medium")
    with left:
        legend = [state_chip(state) for state in STATES if state != NOT_CHECKED]
        show(
            tag("h1", "Parity by case and commit", css="name"),
            tag("p", *legend, css="chips"),
            _map(cases, scope, suite, variant, commit),
        )
    with right, st.container(border=True):
        row = cases.cell(variant, commit)
        if row is None:
            show(notice(f"{variant or 'Parity'} was not checked at {short(commit)}."))
            return
        where = {"benchmark": row["benchmark"], "commit": commit, **filters.place(scope)}
        trend = link("Trend", "trends", **where) if row["kind"] != "parity" else ""
        show(
            tag("h2", name(variant), " ", tag("small", trend), css="first"),
            commit_lines(scope, row),
        )
        show_evidence(scope, row)
        show_commands(scope, row)
        show_details(row)


def _map(cases: ParityMap, scope: Scope, suite: str, variant: str, commit: str) -> Html:
    """Oldest commit on the left. Every cell is a link to its evidence."""
    cells = cases.cells
    states = dict(
        zip(zip(cells["variant"], cells["commit"], strict=True), cells["state"], strict=True)
    )
    place = {"suite": suite, **filters.place(scope)}

    def cell(case: str, one: str) -> Html:
        state = states.get((case, one))
        if state is None:
            return tag("td")
        mark = tag(
            "a",
            state_mark(state),
            css="view current" if (case, one) == (variant, commit) else "view",
            href=address("parity", variant=case, commit=one, **place),
            title=f"{state} at {scope.commits[one]}",
        )
        return tag("td", mark)

    head = [tag("th", tag("span", short(one)), title=scope.commits[one]) for one in cases.commits]
    rows = [
        tag("tr", tag("td", name(case)), *(cell(case, one) for one in cases.commits))
        for case in cases.variants
    ]
    header = tag("thead", tag("tr", tag("th", muted("oldest to newest →")), *head))
    return tag("div", tag("table", header, tag("tbody", *rows), css="map"), css="scrolls")


def _not_checked(scope: Scope) -> None:
    benchmarks = count(scope.rows["benchmark"].nunique(), "benchmark")
    show(
        tag("h1", "Parity: not checked"),
        tag("p", f"This history has {benchmarks}, and nothing that checks their answers."),
        tag("p", "To judge an implementation now, or at every commit:"),
    )
    st.code("perfpar check SUITE --impl FILE.py:NAME\nperfpar init", language=None)


main()
