"""Two commits, implementations, precisions, devices or machines."""

from dataclasses import replace

import data
import filters
import findings
import streamlit as st
from page import show

from perfpar.compare.comparison import Comparison, Side
from perfpar.compare.drawing.markup import muted, notice, tag
from perfpar.compare.known import around, compare
from perfpar.compare.paired.evidence import runs_of
from perfpar.compare.reports import words
from perfpar.compare.reports.markdown import to_markdown
from perfpar.compare.views import sides, summary
from perfpar.compare.views.summary import Finding
from perfpar.core.formatting import short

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


def _side(side: Side, other: Side) -> str:
    """Named by what sets it apart."""
    machine = side.machine if side.machine != other.machine else None
    label = replace(side, machine=machine, env=side.env if side.env != other.env else None).label
    return tag("span", tag("code", label), " ", side.subject if side.commit != other.commit else "")


def _show(comparison: Comparison) -> None:
    base, head = comparison.base, comparison.head
    found = summary.findings(comparison)
    sides_named = (_side(head, base), muted("against ", _side(base, head)))
    show(findings.banner(comparison, found, "compare", *sides_named), *findings.remarks(comparison))
    with st.container(horizontal=True, vertical_alignment="center"):
        st.download_button(
            "Download the Markdown report",
            to_markdown(comparison),
            file_name=f"perfpar-{short(base.commit)}-{short(head.commit)}.md",
            mime="text/markdown",
            on_click="ignore",
        )
        show(tag("span", muted(words.method_text(comparison)), css="small"))

    notable = summary.findings(replace(comparison, rows=words.notable_rows(comparison)))
    rest = len(notable) - _MOST_PARITY_CHANGES
    parity = words.both_right(comparison) or words.parity_summary(comparison)
    show(
        tag("h2", "Parity ", tag("small", muted(parity))),
        findings.attention(notable[:_MOST_PARITY_CHANGES], head.commit),
        tag("p", muted(f"{rest} more in the table below"), css="small") if rest > 0 else "",
        tag("h2", "Speed ", tag("small", muted(words.speed_summary(comparison))), id="rows"),
    )
    reach = findings.reach(comparison.rows)

    def cells(finding: Finding) -> list[str]:
        before, after, ratio, interval, *_ = words.speed_cells(finding.row)
        note = finding.row.note if finding.row.note != finding.verdict else ""
        return [
            findings.with_reason(finding, head.commit),
            before,
            after,
            findings.interval(finding, reach),
            tag("span", ratio, " ", muted(f"({interval})" if interval else note)),
            findings.verdict_chip(finding),
        ]

    names = comparison.side_names or ("Base", "Head")
    header = ["Benchmark", *names, findings.axis(reach), "Ratio (interval)", "Verdict"]
    findings.searchable(summary.compared_first(found), header, cells, "results")


main()
