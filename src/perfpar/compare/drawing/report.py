"""A history and its paired runs as one HTML file, which needs no server and no network."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import pandas as pd

from perfpar.compare.changes import BAD_KINDS, as_records, branch_lines, sections
from perfpar.compare.comparison import Comparison, Row, Side
from perfpar.compare.drawing import markup
from perfpar.compare.drawing.change_rows import change_cells
from perfpar.compare.drawing.document import Figures, document
from perfpar.compare.drawing.evidence import evidence_parts, verdict_lines
from perfpar.compare.drawing.markup import Html, chip, commit_name, muted, notice, table, tag
from perfpar.compare.drawing.trend_chart import trend_figure
from perfpar.compare.known import around, compare_with_past
from perfpar.compare.reports import change_words, words
from perfpar.compare.reports.change_words import Change
from perfpar.compare.views import change_list, summary
from perfpar.compare.views.change_list import line_of
from perfpar.compare.views.states import FAILING, STATES, states, title
from perfpar.compare.views.summary import TONES
from perfpar.compare.views.trend import Line, trend
from perfpar.core.formatting import count
from perfpar.core.naming import PARITY, TIME
from perfpar.history.lines import current_rows
from perfpar.history.loading import History
from perfpar.history.series import verdict_rows

_MOST_TRENDS, _TRENDS_OF_A_QUIET_HISTORY = 24, 8
_MOST_FAILURES, _MOST_PAIRED_RUNS, _MOST_PLACES = 20, 3, 6
_ROWS_SHOWN, _MOST_ROWS = 12, 300
_COMMITS_BEFORE_A_CHANGE = 60


def report_page(
    history: History,
    paired: Sequence[Comparison],
    since: str | None,
    smallest: float,
    progress: Callable[[str, float], None],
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
        parts += _history(history, newest, since, smallest, figures, progress)
    parts += [notice(warning, "warn") for warning in history.warnings[:_ROWS_SHOWN]]
    return document("report", parts, figures)


def _long_table(header: Sequence[str], rows: list[list[str]], css: str) -> Iterator[Html]:
    yield table(header, rows[:_ROWS_SHOWN], css)
    if rest := rows[_ROWS_SHOWN:_MOST_ROWS]:
        yield tag("details", tag("summary", f"{len(rest):,} more"), table([], rest, css))
    if len(rows) > _MOST_ROWS:
        yield tag("p", muted(f"{len(rows) - _MOST_ROWS:,} others are left out."), css="small")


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
    found = summary.findings(run)
    headline, tone = summary.headline(found, bool(run.bench))
    head, base = (tag("span", tag("code", s.label), " ", s.subject) for s in (run.head, run.base))
    yield tag(heading, headline if heading == "h1" else f"The newest commit: {headline}", css=tone)
    yield tag("p", head, muted(" against "), base)
    when = f"{run.measured_at[:16].replace('T', ' ')} UTC. " if run.measured_at else ""
    yield tag("p", muted(when + words.method_text(run)), css="small")
    yield from map(notice, filter(None, [words.selection_text(run.bench), *run.notes]))
    yield from (notice(f"The environment differs. {c}", "warn") for c in run.environment_changes)
    rows: list[list[str]] = [
        [
            chip(finding.verdict, TONES[finding.word]),
            tag("div", markup.name(finding.title), tag("div", finding.detail, css="why")),
            muted(" ".join(_ratio(finding.row))),
        ]
        for finding in found
    ]
    yield from _long_table(["Verdict", "Benchmark", "Head ÷ base (interval)"], rows, "changes")
    yield Html("<hr>")


def _ratio(row: Row) -> list[str]:
    ratio, interval = words.speed_cells(row)[2:4]
    return [ratio, f"({interval})"] if interval else [ratio]


def _history(
    history: History,
    newest: list[Comparison],
    since: str | None,
    smallest: float,
    figures: Figures,
    progress: Callable[[str, float], None],
) -> Iterator[Html]:
    progress("finding the changes", 0.0)
    found, notes = change_list.survey(history, since, smallest)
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
            trends[line] = _trend(history, line, commit, smallest, figures, f"trend-{len(trends)}")

    # The page never opens on an all-clear that the newest commit belies.
    if change_list.counts(changes).keys().isdisjoint(BAD_KINDS):
        yield from (part for each in newest if each.exit_code() for part in _comparison(each))
        newest = [each for each in newest if not each.exit_code()]
    yield from _banner(history, changes, Counter(judged["state"]), since, smallest)
    yield from (notice(note) for note in notes)
    anchors = {line: f"#trend-{number}" for number, line in enumerate(trends)}
    places = change_words.places(changes)

    def to_chart(change: Change, name: Html) -> Html:
        anchor = anchors.get(line_of(change))
        return tag("a", name, href=anchor) if anchor else name

    for heading, section in sections(changes).items():
        yield tag("h2", heading)
        rows = [change_cells(history, change, places, to_chart) for change in section]
        yield from _long_table([], rows, "changes")
    yield from (part for each in newest for part in _comparison(each, "h2"))
    yield from [tag("h2", "Evidence"), *evidence] if evidence else []
    yield from [tag("h2", "Trends"), *trends.values()] if trends else []


def _banner(
    history: History,
    changes: Sequence[Change],
    parity: Counter[str],
    since: str | None,
    smallest: float,
) -> Iterator[Html]:
    live = change_list.counts(changes)
    failing = sum(parity[state] for state in FAILING)
    live["still failing"] = max(0, failing - live["broke"])
    headline, tone = change_list.headline(live)
    if history.bench and tone in ("good", "plain"):
        headline, tone = headline + words.AMONG_SELECTED, "plain"
    yield tag("h1", headline, css=tone)
    runs = history.table.drop_duplicates("file")
    subjects = dict(zip(runs["commit"], runs["subject"], strict=True))
    for branch, end in history.branches.items():
        yield tag("p", muted(f"{branch} at ".lstrip()), commit_name(end, subjects.get(end, "")))
        if end not in subjects:
            yield notice("None of the selected benchmarks was measured at that commit.", "warn")
    about = (
        f"{count(len(subjects), 'commit')} from {runs['date'].min():%Y-%m-%d} to "
        f"{runs['date'].max():%Y-%m-%d}, on {count(runs['machine'].nunique(), 'machine')}. "
        f"The headline counts changes of {smallest * 100:g}% or more"
        f"{f' after {since}' if since else ''} that are still so."
    )
    yield tag("p", muted(about), css="small")
    counted = {state: parity[state] for state in STATES if parity[state]}
    yield tag("p", "Parity now: ", markup.state_chips(counted) if counted else "not checked")


def _evidence(history: History, failing: pd.DataFrame, figures: Figures) -> Iterator[Html]:
    for _, row in failing.iloc[:_MOST_FAILURES].iterrows():
        record = history.record(row)
        parts = [
            part if isinstance(part, Html) else figures.place(part)
            for part in (evidence_parts(record.verdict) if record and figures.has_room else ())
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
        if line_of(change) in known and len(lines) < _MOST_TRENDS:
            lines.setdefault(line_of(change), change["commit"])
    times: Any = current[(current["kind"] == TIME) & (current["outcome"] == "ok")]
    for *line, commit in times[[*Line._fields, "commit"]].itertuples(index=False):
        if len(lines) < _TRENDS_OF_A_QUIET_HISTORY:
            lines.setdefault(Line(*line), commit)
    return lines


def _trend(
    history: History, line: Line, commit: str, smallest: float, figures: Figures, anchor: str
) -> Html:
    rows = history.table[history.table["benchmark"] == line.benchmark]
    rows = rows[(rows["machine"] == line.machine) & (rows["env"] == line.env)]
    later = int((rows["order"] > history.ancestry.order[commit]).sum())
    view = trend(history, line, (), later + _COMMITS_BEFORE_A_CHANGE, commit, smallest)
    selected = int((view.commits["order"] < history.ancestry.order[commit]).sum())
    name = markup.name(title(line.benchmark, rows["variant"].iloc[0]))
    heading = tag("h3", name, tag("small", muted(f" {line.machine} · {line.env}")))
    return tag("section", heading, figures.place(trend_figure(view, selected)), id=anchor)
