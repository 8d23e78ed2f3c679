"""Two commits, implementations, precisions, devices or machines."""

import data
import filters
import findings
import streamlit as st
from page import show

from perfpar.compare.comparison import Comparison, Side
from perfpar.compare.known import around, compare
from perfpar.compare.paired.evidence import runs_of
from perfpar.core.formatting import short
from perfpar.report import findings as words
from perfpar.report.findings import Finding
from perfpar.report.html import comparison as html
from perfpar.report.html.markup import heading, muted, notice, tag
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
        resets = ["base", "head", "run", "from"]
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
        return "Only one commit has been measured here. Run `perfpar run --last 2`."
    default = filters.resolve("commit", scope.commits, next(iter(scope.commits)))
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
        return "No paired run is stored. Run `perfpar compare BASE HEAD --run`."
    labels = {
        when: f"{when[:19].replace('T', ' ')}: {run.head.label} against {run.base.label}"
        for when, run in runs.items()
    }
    when = filters.one("run", "Run", labels)
    filters.remember("commit", st.query_params.get("commit"))
    return data.remembered(lambda: around(data.history(), runs[when], stored), "run", when)


def _at_one_commit(across: str, stored: list[Comparison]) -> Comparison | str:
    table = data.history().table
    if across == "machine":
        commits = data.remembered(lambda: sides.shared_commits(table), "shared commits")
        if not commits:
            return "No commit has been measured on two machines or environments."
        options = sides.machine_sides(table, filters.commit(commits, resets=["base", "head"]))
    else:
        scope = filters.scope()
        options = sides.variant_sides(scope, filters.commit(scope.commits), across)
    if len(options) < 2:
        return f"This commit has not been measured with two {_ACROSS[across].lower()}."
    names = list(options)
    base = filters.one("base", "Base", names)
    head = filters.one("head", "Head", names, default=next(n for n in names if n != base))
    if base == head:
        return "Choose two different sides."
    pair = options[base], options[head]
    return data.remembered(lambda: compare(data.history(), *pair, stored), "sides", pair)


def _show(comparison: Comparison) -> None:
    base, head = comparison.base, comparison.head
    found = words.findings(comparison)
    show(findings.banner(comparison, found, "compare"), *html.notices(comparison))
    with st.container(horizontal=True, vertical_alignment="center"):
        st.download_button(
            "Download the Markdown report",
            to_markdown(comparison),
            file_name=f"perfpar-{short(base.commit)}-{short(head.commit)}.md",
            mime="text/markdown",
            on_click="ignore",
        )
        show(tag("span", muted(words.method_text(comparison)), css="small"))

    notable = [finding for finding in found if finding.is_notable]
    show(
        heading("h2", "Parity", words.parity_summary(comparison)),
        findings.attention(notable, head.commit, _MOST_PARITY_CHANGES),
        heading("h2", "Speed", words.speed_summary(comparison), id="rows"),
    )
    reach = html.reach(comparison.rows)

    def cells(finding: Finding) -> list[str]:
        name, levels = findings.with_reason(finding, head.commit), finding.cells[:2]
        ratio = html.interval(finding, reach), html.ratio_cell(finding)
        return [name, *levels, *ratio, html.verdict_chip(finding)]

    names = words.speed_columns(comparison.side_names)[:3]
    header = [*names, html.axis(reach), "Ratio (interval)", "Verdict"]
    # After what needs attention come the rows that have a ratio.
    found.sort(key=lambda finding: finding.tone == "plain" and finding.row.ratio is None)
    findings.searchable(found, header, cells)


main()
