"""Every step, drift and break of the history, ranked by what is still so."""

import data
import filters
import findings
import streamlit as st
from page import link, show

from perfpar.core.naming import TIME
from perfpar.history.accuracy import ACCURACY_KINDS, SEVERALFOLD
from perfpar.history.changes import Change
from perfpar.history.steps import SMALLEST_STEP
from perfpar.report import changes as words
from perfpar.report.html.markup import Html, muted, notice, table, tag

_LISTS = {"lasting": "Still so", "all": "Also the past"}
_MOST_RESULTS_FOR_THE_PAST = 100_000  # beyond that, fitting retired series is worth asking for


def main() -> None:
    history = data.history()
    changes = [each for each in data.lasting_changes() if words.section_of(each) != words.PAST]
    headline, tone = words.headline(changes)
    about = (
        f"Breaks, changes of {SMALLEST_STEP:.0%} or more, and errors that grew or shrank "
        f"{SEVERALFOLD:g}× or more, that are still so."
    )
    show(
        tag("h1", headline, css=tone), tag("p", muted(about)), *map(notice, words.notes_on(history))
    )
    with st.container(horizontal=True):
        is_long = len(history.table) > _MOST_RESULTS_FOR_THE_PAST
        listed = filters.one("list", "List", _LISTS, default=None if is_long else "all", width=175)
        if listed == "all":
            changes = [*changes, *words.sections(data.all_changes()).get(words.PAST, [])]
        search = filters.search("Words of a name, a commit or an outcome")
        shown = filters.page_of([change for change in changes if words.matches(change, search)])
    places = words.places(changes)
    for heading, section in words.sections(shown).items():
        rows = [words.html_cells(history, c, places, _to_chart, _to_commits) for c in section]
        show(tag("h2", heading), table([], rows, "changes"))
    if search and not shown:
        show(muted("No change matches."))
    show(*findings.paired_runs(data.paired_runs()[0]))


def _to_chart(change: Change, name: Html) -> Html:
    """A break leads to its evidence, which links to its chart where it has one."""
    place = {key: change[key] for key in ("machine", "env", "commit")}
    benchmark, variant = change["benchmark"], change["variant"]
    if change["shape"] == "paired":
        where = {key: change[key] for key in ("machine", "env")}
        run = change["paired"]["run"]
        return link(
            name, "compare", across="paired", run=run, variant=variant or benchmark, **where
        )
    if change["kind"] in ACCURACY_KINDS:
        benchmark = f"{variant}.track_{TIME}"
    if variant and (
        change["shape"] == "flip"
        or benchmark not in data.history().table["benchmark"].cat.categories
    ):
        return link(name, "parity", variant=variant, **place)
    return link(name, "trends", benchmark=benchmark, **place)


def _to_commits(change: Change, commits: Html) -> Html:
    place = {key: change[key] for key in ("machine", "env")}
    if change["shape"] == "paired":
        return link(commits, "compare", across="paired", run=change["paired"]["run"])
    if not change["previous_commit"]:
        return link(commits, "overview", commit=change["commit"], **place)
    return link(commits, "compare", base=change["previous_commit"], head=change["commit"], **place)


main()
