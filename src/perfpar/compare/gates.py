"""The exit codes of the commands that have no two sides: `check`, `bench`, `run` and `changes`.

Whether a case is no longer run is left to the rows of a comparison, as it is for `compare`.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, NamedTuple

from perfpar.compare.comparison import Side
from perfpar.compare.rows import Estimate, Row, SideResult, make_row
from perfpar.core.formatting import count
from perfpar.core.suite import Outcomes
from perfpar.core.verdict import Status
from perfpar.errors import Cause
from perfpar.system import git

if TYPE_CHECKING:
    from perfpar.asv.project import Project
    from perfpar.asv.running import CommitOutcome
    from perfpar.history.loading import History
    from perfpar.runner.bench.run import Timing


class Exit(NamedTuple):
    code: int
    reason: str = ""  # where the results that are printed do not give it


def exit_of_check(outcomes: Outcomes, failed: bool | None = None, verb: str = "checked") -> Exit:
    """`failed` is a suite's own word on whether its verdicts fail the gate."""
    if all(record.verdict.status is Status.SKIP for _, record in outcomes):
        return Exit(2, f"nothing was {verb}")
    if failed or (failed is None and any(record.fails_gate for _, record in outcomes)):
        return Exit(1)
    if unjudged := [(name, r.verdict) for name, r in outcomes if r.verdict.is_unjudged]:
        example = f"{unjudged[0][0]}: {unjudged[0][1].message}"
        return Exit(2, f"{count(len(unjudged), 'case')} could not be judged, such as {example}")
    return Exit(0)


def exit_of_bench(timings: "Sequence[Timing]") -> Exit:
    """The suite's own implementations do not make up for a user's that could not run."""
    outcomes = [(each.name, each.outcome.record) for each in timings]
    if any(record.fails_gate or record.verdict.is_unjudged for _, record in outcomes):
        return exit_of_check(outcomes, verb="timed")
    timed = {each.name.backend for each in timings if each.samples}
    if untimed := {each.name.backend for each in timings if each.given} - timed:
        return Exit(2, f"nothing was timed for {', '.join(sorted(untimed))}")
    return Exit(0) if timed else Exit(2, "nothing was timed")


def exit_of_run(project: "Project", outcomes: "Sequence[CommitOutcome]", strict: bool) -> Exit:
    """A commit of the past may lack a function that today's benchmarks name."""
    records = [record for outcome in outcomes for record in outcome.records.values()]
    if any(r.fails_gate for r in records) or any(outcome.plain_failures for outcome in outcomes):
        return Exit(1)
    if strict and (lost := _skipped_at_end(project, outcomes)):
        lines = [f"{row.variant} is no longer run: {row.message}" for row in lost]
        return Exit(1, "\n".join([*lines, "--no-strict allows that"]))
    is_skipped = all(record.verdict.status is Status.SKIP for record in records)
    if is_skipped and not any(outcome.plain_measured for outcome in outcomes):
        return Exit(2, "nothing was measured")
    for outcome in reversed(outcomes) if strict else ():
        for name, record in outcome.records.items():
            verdict, is_lost = record.verdict, record.verdict.cause is Cause.NOT_FOUND
            if verdict.is_unjudged and not (
                is_lost and git.is_behind_head(project.repo, outcome.commit)
            ):
                why = f"{name} was not judged at {outcome.commit[:8]}: {verdict.message}"
                return Exit(1 if is_lost else 2, f"{why}; --no-strict allows that")
    return Exit(0)


def _skipped_at_end(project: "Project", outcomes: "Sequence[CommitOutcome]") -> list[Row]:
    """Of the variants that a range's end skips, those that failed earlier or ran at its start."""
    newest = [outcome for outcome in outcomes if outcome.commit == outcomes[-1].commit]
    records = (pair for outcome in newest for pair in outcome.records.items())
    if not (skipped := {str(name) for name, r in records if r.verdict.status is Status.SKIP}):
        return []
    from perfpar.compare import known, past
    from perfpar.history.loading import open_history

    history = open_history(project.root)
    table, environments = history.table, [outcome.environment for outcome in newest]
    table = table[table["variant"].isin(skipped) & table["env"].isin(environments)]
    measured = set(table[["commit", "machine"]].itertuples(index=False, name=None))
    sides = [Side(o.commit, o.machine) for o in outcomes if (o.commit, o.machine) in measured]
    if not sides:
        return []
    history = replace(history, table=table)
    base = past.measured_before(sides[0], past.line_of(history, sides[0])) or sides[0]
    return [row for row in known.compare(history, base, sides[-1]).rows if row.lost_its_verdict]


def exit_of_changes(history: "History", alerts: int, since: str | None, strict: bool) -> Exit:
    from perfpar.history.projects import Revision
    from perfpar.history.selection import unmeasured_since

    if alerts:
        return Exit(1)
    if unread := history.unreadable_ends():
        return Exit(2, f"the newest results cannot be read, so they were not judged: {unread[0]}")
    if strict and since and (branch := unmeasured_since(history, since)):
        moved = f"{branch} has moved on from {since}, and none of that was measured"
        run = history.projects.offer("run", Revision(history.heads.get(branch, branch)))
        return Exit(2, f"{moved} on the followed branches: use {run}, or --branch")
    return Exit(0)


def left_out_since(history: "History", commit: str) -> list[str]:
    """What a place last ran up to this commit, and has left out of all its later runs."""
    from perfpar.compare.stored import as_results, outcome_of
    from perfpar.history.changes import branch_lines

    old, left_out = history.ancestry.up_to(commit), set()
    for _, rows in branch_lines(history):
        for _, own in rows.groupby(["machine", "env"], observed=True):
            is_old = own["commit"].isin(old)
            later = {*own["variant"][~is_old].dropna(), *own["benchmark"][~is_old]}
            last = own[own["order"] == own["order"][is_old].max()]
            for result in as_results(last) if later else ():
                name = result["variant"] or result["benchmark"]
                row = make_row(name, outcome_of(result), SideResult(), Estimate())
                if row.is_dropped and name not in later:
                    left_out.add(name)
    return sorted(left_out)
