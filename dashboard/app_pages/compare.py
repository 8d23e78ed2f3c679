"""Two commits, back ends, precisions, devices or machines."""

from dataclasses import replace

import data
import filters
import findings
import streamlit as st
from markup import muted, notice, show, tag

from perfpar.history import report
from perfpar.history.compare import compare
from perfpar.history.comparison import Comparison, Side
from perfpar.history.report_markdown import to_markdown
from perfpar.history.views import sides, verdict
from perfpar.history.views.scope import Scope
from perfpar.history.views.verdict import Finding
from perfpar.history.views.wording import count, short

_ACROSS = {
    "commit": "Commits",
    "backend": "Back ends",
    "dtype": "Precisions",
    "device": "Devices",
    "machine": "Machines",
    "paired": "Paired runs",
}
_STORED = "stored"
_MOST_PARITY_CHANGES = 10


def main() -> None:
    stored, problems = data.paired_runs()
    kinds = {"paired": _ACROSS["paired"]} if data.history().table.empty else _ACROSS
    with st.container(horizontal=True):
        resets = ["base", "head", "commit", "run"]
        across = filters.one("across", "Compare", kinds, resets=resets, width=140)
        if across == "commit":
            comparison = _of_commits(stored)
        elif across == "paired":
            comparison = _of_paired_runs(stored)
        else:
            comparison = _at_one_commit(across)
    filters.report_absent()
    for problem in problems:
        show(notice(problem, "warn"))
    if isinstance(comparison, str):
        show(notice(comparison))
    else:
        _show(comparison, at_one_commit=across not in ("commit", "paired"))


def _stored(base: Side, head: Side) -> Comparison:
    return data.remembered(lambda: compare(data.history().table, base, head), "compare", base, head)


def _of_commits(stored: list[Comparison]) -> Comparison | str:
    scope = filters.scope()
    if len(scope.commits) < 2:
        return "Only one commit has been measured here. Run: perfpar run --last 2"
    default = filters.resolve("commit", scope.commits, next(iter(scope.commits)))
    default = filters.resolve("head", scope.commits, default)
    base = filters.one("base", "Base", scope.commits, default=scope.before(default) or default)
    head = filters.one("head", "Head", scope.commits, default=default)
    if base == head:
        return "Choose two different commits."
    if paired := _by_time(sides.paired_runs(stored, base, head, scope.machine)):
        labels = {when: f"Paired, {when[:19]}" for when in paired} | {_STORED: "Stored results"}
        if (when := filters.one("run", "Measurements", labels, width=250)) != _STORED:
            return _with_stored_failures(paired[when], scope)
    return _stored(*(Side(commit, scope.machine, env=scope.env) for commit in (base, head)))


def _with_stored_failures(run: Comparison, scope: Scope) -> Comparison:
    if not (amount := sides.failures_left_out(scope, run)):
        return run
    note = f"This run leaves out {count(amount, 'failure')} that the head's stored results hold."
    return replace(run, notes=[note, *run.notes])


def _by_time(runs: list[Comparison]) -> dict[str, Comparison]:
    return {(run.measured_at or "").replace("T", " "): run for run in runs}


def _of_paired_runs(stored: list[Comparison]) -> Comparison | str:
    if not (runs := _by_time(stored)):
        return "No paired run is stored. Run: perfpar compare BASE HEAD --run"
    labels = {
        when: f"{when[:19]}: {r.head.label} against {r.base.label}" for when, r in runs.items()
    }
    return runs[filters.one("run", "Run", labels)]


def _at_one_commit(across: str) -> Comparison | str:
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
    return sides.only_shared(_stored(options[base], options[head]))


def _side(side: Side, other: Side) -> str:
    """Named by what sets it apart."""
    machine = side.machine if side.machine != other.machine else None
    label = replace(side, machine=machine, env=side.env if side.env != other.env else None).label
    return tag("span", tag("code", label), " ", side.subject if side.commit != other.commit else "")


def _show(comparison: Comparison, at_one_commit: bool) -> None:
    base, head = comparison.base, comparison.head
    found = (verdict.findings_at_one_commit if at_one_commit else verdict.findings)(comparison)
    sides_named = (_side(head, base), muted("against ", _side(base, head)))
    show(findings.banner(found, *sides_named), *findings.remarks(comparison))
    with st.container(horizontal=True, vertical_alignment="center"):
        st.download_button(
            "Download the Markdown report",
            to_markdown(comparison),
            file_name=f"perfpar-{short(base.commit)}-{short(head.commit)}.md",
            mime="text/markdown",
            on_click="ignore",
        )
        show(tag("span", muted(report.method_text(comparison)), css="small"))

    notable = [finding for finding in found if finding.row.parity in report.NOTABLE_PARITY]
    rest = len(notable) - _MOST_PARITY_CHANGES
    summary = "" if at_one_commit else report.parity_summary(comparison)
    show(
        tag("h2", "Parity ", tag("small", muted(summary))) if summary or notable else "",
        findings.attention(notable[:_MOST_PARITY_CHANGES], head.commit),
        tag("p", muted(f"{rest} more in the table below"), css="small") if rest > 0 else "",
        tag("h2", "Speed ", tag("small", muted(report.speed_summary(comparison)))),
    )
    reach = findings.reach(comparison.rows)

    def cells(finding: Finding) -> list[str]:
        before, after, ratio, interval, *_ = report.speed_cells(finding.row)
        note = finding.row.note if finding.row.note != finding.verdict else ""
        return [
            findings.to_trend(finding, head.commit),
            before,
            after,
            findings.interval(finding, reach),
            tag("span", ratio, " ", muted(f"({interval})" if interval else note)),
            findings.verdict_chip(finding),
        ]

    header = ["Benchmark", "Base", "Head", findings.axis(reach), "Ratio (interval)", "Verdict"]
    findings.searchable(verdict.compared_first(found), header, cells, "results")


main()
