"""Two commits, implementations, precisions, devices or machines."""

import data
import filters
import findings
import streamlit as st
from page import show
from plots import draw_parts

from perfpar.compare.advice import paired_run
from perfpar.compare.comparison import Comparison, Side
from perfpar.compare.known import around, compare
from perfpar.compare.paired.evidence import runs_of
from perfpar.core.formatting import short, without_bare_flags
from perfpar.core.record import Record
from perfpar.history.projects import Revision
from perfpar.report import findings as words
from perfpar.report.findings import Finding
from perfpar.report.html import comparison as html
from perfpar.report.html.evidence import evidence_parts
from perfpar.report.html.markup import heading, muted, name, notice, tag, with_code
from perfpar.report.markdown import to_markdown
from perfpar.report.views import sides

_ACROSS = {
    "commit": "Commits",
    "backend": "Implementations",
    "dtype": "Precisions",
    "device": "Devices",
    "machine": "Machines",
    "paired": "Paired runs",
}
_MEASUREMENTS = {"all": "Paired runs and stored results", "stored": "Stored results alone"}
_MOST_PARITY_CHANGES = 10


def main() -> None:
    stored, problems = data.paired_runs()
    kinds = {"paired": _ACROSS["paired"]} if data.history().table.empty else _ACROSS
    with st.container(horizontal=True):
        resets = ["base", "head", "run", "from", "variant"]
        across = filters.one("across", "Compare", kinds, resets=resets, width=140)
        if across == "commit":
            comparison = _of_commits(stored)
        elif across == "paired":
            comparison = _of_paired_runs(stored)
        else:
            comparison = _at_one_commit(across, stored)
    filters.report_absent()
    for problem in problems:
        show(notice(problem, "warn"))
    if isinstance(comparison, str):
        show(notice(comparison))
    else:
        _show(comparison)


def _of_commits(stored: list[Comparison]) -> Comparison | str:
    scope = filters.scope()
    if len(scope.commits) < 2:
        more = data.history().projects.offer(
            "run", Revision(scope.newest), "--last", "2", machine=scope.machine
        )
        return (
            "Only one commit has been measured here."
            + f" {more} adds the one before it." * bool(more)
        )
    default = filters.resolve("commit", scope.commits, scope.newest)
    default = filters.resolve("head", scope.commits, default)
    base = filters.one("base", "Base", scope.commits, default=scope.before(default) or default)
    head = filters.one("head", "Head", scope.commits, default=default, resets=["commit"])
    filters.remember("commit", head)  # for another kind of comparison
    if base == head:
        return "Choose two different commits."
    pair = Side(base, scope.machine, env=scope.env), Side(head, scope.machine, env=scope.env)
    runs = runs_of(stored, *pair)
    if runs and filters.one("run", "Measurements", _MEASUREMENTS, width=250) == "stored":
        runs = []
    return data.remembered(lambda: compare(data.history(), *pair, runs), "sides", pair, bool(runs))


def _of_paired_runs(stored: list[Comparison]) -> Comparison | str:
    if not (runs := {run.measured_at or "": run for run in stored}):
        return f"No paired run is stored. {_first_paired_run()}"
    labels = {
        when: f"{when[:19].replace('T', ' ')}: {run.head.label} against {run.base.label}"
        for when, run in runs.items()
    }
    when = filters.one("run", "Run", labels, resets=["variant"])
    filters.remember("commit", st.query_params.get("commit"))
    return data.remembered(lambda: around(data.history(), runs[when], stored), "run", when)


def _first_paired_run() -> str:
    history = data.history()
    *_, base, head = "", "", *history.ancestry.line(next(iter(history.branches.values()), ""))
    run = base and paired_run(history.projects, Side(base), Side(head))
    return f"{run} measures the last two commits in pairs." if run else ""


def _at_one_commit(across: str, stored: list[Comparison]) -> Comparison | str:
    table = data.history().table
    if across == "machine":
        commits = data.remembered(lambda: sides.shared_commits(data.history()), "shared commits")
        if not commits:
            return "No commit has been measured on two machines or environments."
        options = sides.machine_sides(table, filters.commit(commits, resets=["base", "head"]))
    else:
        scope = filters.scope()
        options = sides.variant_sides(scope, commit := filters.commit(scope.commits), across)
    if len(options) < 2:
        return f"This commit has not been measured with two {_ACROSS[across].lower()}."
    names = list(options)
    asked = filters.resolve("base", names, "")
    usual = [asked, *(each for each in names if each != asked)][not asked :][:2]
    if across != "machine":
        usual = [*sides.likeliest_pair(scope, commit, across, asked)]
    base = filters.one("base", "Base", names, default=usual[0])
    head = filters.one("head", "Head", names, default=usual[1])
    if base == head:
        return "Choose two different sides."
    pair = options[base], options[head]
    return data.remembered(lambda: compare(data.history(), *pair, stored), "sides", pair)


def _paired_evidence(found: list[Finding]) -> None:
    """A paired run keeps its own, since no stored result is of that very code and moment."""
    wanted = [st.query_params.get(key) for key in ("variant", "machine", "env")]
    asked = (f for f in found if [f.variant or f.row.benchmark, f.row.machine, f.row.env] == wanted)
    if finding := next((each for each in asked if each.row.pairs is not None), None):
        for key, value in zip(("variant", "machine", "env"), wanted, strict=True):
            filters.remember(key, value)
        row = finding.row
        message = without_bare_flags(row.failure.message if row.failure else row.message)
        with st.container(border=True):
            show(
                tag("h2", name(finding.title), css="first"),
                tag(
                    "p",
                    html.verdict_chips(finding),
                    muted(finding.detail * (not message)),
                    css="spaced",
                ),
                tag("div", with_code(message), css="message") if message else "",
            )
            draw_parts(evidence_parts(Record(row.failure) if row.failure else None), "paired")


def _show(comparison: Comparison) -> None:
    base, head = comparison.base, comparison.head
    found = words.findings(comparison)
    show(findings.banner(comparison, found, "compare"), *html.notices(comparison))
    _paired_evidence(found)
    with st.container(horizontal=True, vertical_alignment="center"):
        st.download_button(
            "Download the Markdown report",
            to_markdown(comparison),
            file_name=f"perfpar-{short(base.commit)}-{short(head.commit)}.md",
            mime="text/markdown",
            on_click="ignore",
        )
        show(tag("span", muted(words.method_text(comparison)), css="small"))

    links, notable = findings.Links(comparison), [f for f in found if f.is_notable]
    show(
        heading("h2", "Parity", words.parity_summary(comparison)),
        links.attention(notable, _MOST_PARITY_CHANGES),
    )
    if summary := words.accuracy_summary(comparison):
        changed = [finding for finding in found if finding.row.accuracy]
        show(heading("h2", "Accuracy", summary), links.attention(changed, _MOST_PARITY_CHANGES))
    show(heading("h2", "Speed", words.speed_summary(comparison), id="rows"))
    reach = html.reach(comparison.rows)

    def cells(finding: Finding) -> list[str]:
        named, levels = links.with_reason(finding), finding.cells[:2]
        ratio = html.interval(finding, reach), html.ratio_cell(finding)
        return [named, *levels, *ratio, html.verdict_chips(finding)]

    names = words.speed_columns(comparison.side_names)[:3]
    header = [*names, html.axis(reach), "Ratio (interval)", "Verdict"]
    # After what needs attention come the rows that have a ratio.
    found.sort(key=lambda finding: finding.tone == "plain" and finding.row.ratio is None)
    findings.searchable(found, header, cells)


main()
