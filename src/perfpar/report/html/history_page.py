"""A history and its paired runs as one HTML file, which needs no server and no network."""

from collections.abc import Iterator, Sequence
from typing import Any

import pandas as pd

from perfpar.compare.comparison import Comparison, Side
from perfpar.compare.known import around, compare_with_past
from perfpar.core.context import StatusLine
from perfpar.core.formatting import count
from perfpar.core.naming import PARITY, TIME
from perfpar.history.changes import BAD_KINDS, Change, as_records, branch_lines
from perfpar.history.lines import current_rows, unmeasured_heads
from perfpar.history.loading import History
from perfpar.history.series import verdict_rows
from perfpar.report import changes as change_list
from perfpar.report.charts.trend import trend_figure
from perfpar.report.findings import findings, method_text
from perfpar.report.html import markup
from perfpar.report.html.comparison import (
    finding_cells,
    measured_when,
    notices,
    paired_runs_table,
    ratio_cell,
    side_names,
    verdict_heading,
)
from perfpar.report.html.document import Figures, document
from perfpar.report.html.evidence import evidence_parts, verdict_lines
from perfpar.report.html.markup import Html, caption, commit_name, muted, notice, table, tag
from perfpar.report.states import FAILING, count_states, states, title
from perfpar.report.views.trend import Line, line_rows, trend

_MOST_TRENDS, _TRENDS_OF_A_QUIET_HISTORY = 24, 8
_MOST_FAILURES, _MOST_PAIRED_RUNS, _MOST_PLACES = 20, 3, 6
_ROWS_SHOWN, _MOST_ROWS = 12, 300
_COMMITS_BEFORE_A_CHANGE = 60


def report_page(
    history: History,
    paired: Sequence[Comparison],
    since: str | None,
    smallest: float,
    progress: StatusLine,
) -> str:
    figures = Figures()
    # A run of commits that the history has moved past is old news.
    past = {
        commit for end in history.branches.values() for commit in history.ancestry.line(end)[:-1]
    }
    recent: dict[tuple[Side, Side], Comparison] = {}
    for run in paired:
        if run.head.commit not in past and len(recent) < _MOST_PAIRED_RUNS:
            recent.setdefault((run.base, run.head), run)
    parts = [part for run in recent.values() for part in _comparison(around(history, run, paired))]
    if not history.table.empty:
        shown = {(base.commit, head.commit) for base, head in recent if not head.uncommitted}
        newest = _newest_commits(history, paired, smallest)
        newest = [each for each in newest if (each.base.commit, each.head.commit) not in shown]
        parts += _history(history, paired, newest, since, smallest, figures, progress)
    if others := [run for run in paired if (run.base, run.head) not in recent]:
        parts += [tag("h2", "Earlier paired runs"), paired_runs_table(others[:_MOST_ROWS])]
    parts += [notice(warning, "warn") for warning in history.warnings[:_ROWS_SHOWN]]
    return document("report", parts, figures)


def _long_table(header: Sequence[str], rows: list[list[str]], css: str) -> Iterator[Html]:
    yield table(header, rows[:_ROWS_SHOWN], css)
    if rest := rows[_ROWS_SHOWN:_MOST_ROWS]:
        yield tag("details", tag("summary", f"{len(rest):,} more"), table([], rest, css))
    if len(rows) > _MOST_ROWS:
        yield caption(f"{len(rows) - _MOST_ROWS:,} others are left out.")


def _newest_commits(
    history: History, paired: Sequence[Comparison], smallest: float
) -> list[Comparison]:
    """Each branch's against the one before it, in each place. Those that fail a gate come first."""
    rows = history.table[history.table["commit"].isin(history.branches.values())]
    places = rows[["commit", "machine", "env"]].drop_duplicates().itertuples(index=False)
    found = [compare_with_past(history, Side(c, m, env=e), paired, smallest) for c, m, e in places]
    found = [each for each in found if each.base.commit != each.head.commit]
    return sorted(found, key=lambda each: not each.exit_code())[:_MOST_PLACES]


def _comparison(run: Comparison, heading: str = "h1") -> Iterator[Html]:
    yield verdict_heading(run, heading, "" if heading == "h1" else "The newest commit: ")
    yield from side_names(run)
    yield caption(f"{measured_when(run)} {method_text(run)}".strip())
    yield from notices(run)
    rows = [[*finding_cells(finding), ratio_cell(finding)] for finding in findings(run)]
    yield from _long_table(["Verdict", "Benchmark", "Head ÷ base (interval)"], rows, "changes")
    yield Html("<hr>")


def _line_of(change: Change) -> Line:
    """The chart that shows it. A variant's verdict is drawn under its time."""
    name = change["benchmark"]
    if change["variant"] and name.endswith(f".track_{PARITY}"):
        name = f"{change['variant']}.track_{TIME}"
    return Line(name, change["machine"], change["env"])


def _history(
    history: History,
    paired: Sequence[Comparison],
    newest: list[Comparison],
    since: str | None,
    smallest: float,
    figures: Figures,
    progress: StatusLine,
) -> Iterator[Html]:
    progress("finding the changes", 0.0)
    found, notes = change_list.survey(history, paired, since, smallest)
    changes = as_records(found)
    lines = [current_rows(history, rows) for _, rows in branch_lines(history)]
    current = pd.concat(lines).drop_duplicates(["benchmark", "machine", "env", "commit"])
    # A figure such as a rate ends with the last commit that had one, and keeps that one's verdict.
    place = ["variant", "machine", "env"]
    judged = pd.concat(verdict_rows(rows).drop_duplicates(place, keep="last") for rows in lines)
    judged = judged.drop_duplicates([*place, "commit"]).assign(state=states)
    evidence = list(_evidence(history, judged[judged["state"].isin(FAILING)], figures))
    trends: dict[Line, Html] = {}
    wanted = _lines_to_draw(history, changes, current)
    for line, commit in wanted.items():
        progress(f"drawing {line.benchmark}", len(trends) / len(wanted))
        if figures.has_room:
            trends[line] = _trend(
                history, paired, line, commit, smallest, figures, f"trend-{len(trends)}"
            )

    # The page never opens on an all-clear that the newest commit belies.
    if change_list.headline(changes).tone not in ("bad", "warn"):
        yield from (part for each in newest if each.exit_code() for part in _comparison(each))
        newest = [each for each in newest if not each.exit_code()]
    yield from _banner(history, changes, count_states(judged["state"]), since, smallest)
    yield from (notice(note) for note in notes)
    anchors = {line: f"#trend-{number}" for number, line in enumerate(trends)}
    places = change_list.places(changes)

    def to_chart(change: Change, name: Html) -> Html:
        anchor = anchors.get(_line_of(change))
        return tag("a", name, href=anchor) if anchor else name

    for heading, section in change_list.sections(changes).items():
        yield tag("h2", heading)
        rows = [change_list.html_cells(history, change, places, to_chart) for change in section]
        yield from _long_table([], rows, "changes")
    yield from (part for each in newest for part in _comparison(each, "h2"))
    yield from [tag("h2", "Evidence"), *evidence] if evidence else []
    yield from [tag("h2", "Trends"), *trends.values()] if trends else []


def _banner(
    history: History,
    changes: Sequence[Change],
    parity: dict[str, int],
    since: str | None,
    smallest: float,
) -> Iterator[Html]:
    failing = sum(parity.get(state, 0) for state in FAILING)
    headline, tone = change_list.headline(changes, failing, bool(history.bench))
    yield tag("h1", headline, css=tone)
    runs = history.table.drop_duplicates("file")
    subjects = dict(zip(runs["commit"], runs["subject"], strict=True))
    for branch, end in history.branches.items():
        where = (
            f"{branch}, last stored at " if branch in unmeasured_heads(history) else f"{branch} at "
        )
        yield tag("p", muted(where.lstrip()), commit_name(end, subjects.get(end, "")))
        if end not in subjects:
            yield notice("None of the selected benchmarks was measured at that commit.", "warn")
    about = (
        f"{count(len(subjects), 'commit')} from {runs['date'].min():%Y-%m-%d} to "
        f"{runs['date'].max():%Y-%m-%d}, on {count(runs['machine'].nunique(), 'machine')}. "
        f"The headline counts changes of {smallest * 100:g}% or more"
        f"{f' after {since}' if since else ''} that are still so."
    )
    yield caption(about)
    yield tag("p", "Parity now: ", markup.state_chips(parity) if parity else "not checked")


def _evidence(history: History, failing: pd.DataFrame, figures: Figures) -> Iterator[Html]:
    for _, row in failing.iloc[:_MOST_FAILURES].iterrows():
        parts = [
            part if isinstance(part, Html) else figures.place(part)
            for part in (evidence_parts(history.record(row)) if figures.has_room else ())
        ]
        where = muted(f" on {row['machine']} · {row['env']}")
        at = tag("p", commit_name(row["commit"], row["subject"]), where, css="small")
        yield tag("section", tag("h3", markup.name(row["variant"])), at, verdict_lines(row), *parts)
    if len(failing) > _MOST_FAILURES:
        yield tag("p", muted(f"The dashboard has the other {len(failing) - _MOST_FAILURES:,}."))


def _lines_to_draw(
    history: History, changes: Sequence[Change], current: pd.DataFrame
) -> dict[Line, str]:
    """Each with the commit to point at: what changed, in its rank, and then some that did not."""
    figures = history.table[(history.table["kind"] != PARITY) & (history.table["outcome"] == "ok")]
    known = set(figures[list(Line._fields)].drop_duplicates().itertuples(index=False, name=None))
    lines: dict[Line, str] = {}
    bad = [change for change in changes if change["still_so"] and change["kind"] in BAD_KINDS]
    # Some room is kept for what got better.
    for change in [*bad[: _MOST_TRENDS * 3 // 4], *changes[len(bad) :], *bad]:
        is_drawn = _line_of(change) in known and change["commit"] in history.ancestry.order
        if is_drawn and len(lines) < _MOST_TRENDS:
            lines.setdefault(_line_of(change), change["commit"])
    times: Any = current[(current["kind"] == TIME) & (current["outcome"] == "ok")]
    for *line, commit in times[[*Line._fields, "commit"]].itertuples(index=False):
        if len(lines) < _TRENDS_OF_A_QUIET_HISTORY:
            lines.setdefault(Line(*line), commit)
    return lines


def _trend(
    history: History,
    runs: Sequence[Comparison],
    line: Line,
    commit: str,
    smallest: float,
    figures: Figures,
    anchor: str,
) -> Html:
    rows = line_rows(history.table, line)
    later = int((rows["order"] > history.ancestry.order[commit]).sum())
    view = trend(history, line, (), later + _COMMITS_BEFORE_A_CHANGE, commit, smallest, runs=runs)
    selected = int((view.commits["order"] < history.ancestry.order[commit]).sum())
    name = markup.name(title(line.benchmark, rows["variant"].iloc[0]))
    heading = tag("h3", name, tag("small", muted(f" {line.machine} · {line.env}")))
    return tag("section", heading, figures.place(trend_figure(view, selected)), id=anchor)
