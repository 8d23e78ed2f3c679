"""Which case was right at which commit, and the evidence where it was not."""

import data
import filters
import findings
import streamlit as st
from filters import link_at
from page import address, show, show_command
from result_card import commit_lines, show_evidence

from perfpar.compare.comparison import Side
from perfpar.compare.elsewhere import elsewhere
from perfpar.core.formatting import count, short
from perfpar.history.projects import spelled
from perfpar.report.html.markup import (
    Html,
    muted,
    name,
    notice,
    spaced,
    state_chip,
    state_mark,
    tag,
)
from perfpar.report.states import NOT_CHECKED, STATES
from perfpar.report.views import kernel
from perfpar.report.views import parity_map as view
from perfpar.report.views.parity_map import ParityMap
from perfpar.report.views.scope import Scope

_ALL = "all"


def main() -> None:
    with st.container(horizontal=True):
        scope = filters.scope()
        suites = view.suites(scope)
        if suites:
            last_failure = next(iter(view.failing_commits(scope)), None)
            newest = st.query_params.get("commit") == filters.NEWEST
            commit = filters.commit(scope.commits, None if newest else last_failure)
            options = {_ALL: "All", **{suite: suite for suite in suites}}
            suite = filters.one("suite", "Suite", options, resets=["variant"], width=175)
    if not suites:
        _not_checked(scope)
        return
    cases = data.remembered(
        lambda: view.parity_map(scope, commit, None if suite == _ALL else suite),
        *("parity", scope.machine, scope.env, commit, suite),
    )
    known = data.remembered(lambda: view.variants(scope), "variants", scope.machine, scope.env)
    variant = filters.resolve("variant", known, cases.worst_at(commit) or "")
    filters.remember("variant", variant)
    filters.report_absent()
    here = Side(commit, scope.machine, env=scope.env)
    others = data.remembered(lambda: elsewhere(data.history(), here), "elsewhere", here)
    if notices := findings.elsewhere(others, commit, "parity"):
        show(*notices)

    left, right = st.container(key="evidence_first").columns([11, 10], gap="medium")
    with left:
        legend = [state_chip(state) for state in STATES if state != NOT_CHECKED]
        show(
            tag("h1", "Parity by case and commit", css="name"),
            tag("p", *legend, css="chips"),
            _map(cases, scope, suite, variant, commit),
        )
    with right, st.container(border=True):
        row = cases.cell(variant, commit)
        _last_failure(scope, variant, commit)
        if row is None:
            show(notice(f"{variant or 'Parity'} was not checked at {short(commit)}."))
            return
        timed = row["benchmark"] if row["kind"] != "parity" else kernel.a_timed_shape(scope, row)
        trend = link_at("Trend", "trends", benchmark=timed, commit=commit) if timed else ""
        show(
            tag("h2", name(variant), " ", tag("small", trend), css="first"),
            commit_lines(scope, row),
        )
        show_evidence(scope, row)


def _last_failure(scope: Scope, variant: str, commit: str) -> None:
    wrong = scope.failures(commit)
    for failed in wrong.loc[(wrong["variant"] == variant) & (wrong["commit"] != commit), "commit"]:
        to = link_at(f"See it at {short(failed)}", "parity", variant=variant, commit=failed)
        words = f"{variant} failed when it was last judged."
        show(notice(spaced(words, to), "bad"))


def _map(cases: ParityMap, scope: Scope, suite: str, variant: str, commit: str) -> Html:
    """Oldest commit on the left. Every cell is a link to its evidence."""
    cells = cases.cells
    states = dict(
        zip(zip(cells["variant"], cells["commit"], strict=True), cells["state"], strict=True)
    )
    place = {"suite": suite, "machine": scope.machine, "env": scope.env}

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

    head = [
        tag(
            "th",
            tag("span", short(one)),
            title=scope.commits[one],
            css="off" * (one in scope.off_branch),
        )
        for one in cases.commits
    ]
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
    )
    show_command("See an implementation judged", spelled("check", "softmax", "--backend", "numpy"))
    show_command("In the project's folder, set up checks for every commit", spelled("init"))


main()
