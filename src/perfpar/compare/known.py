"""All that is stored of two sides, as the one comparison that every command and page shows."""

from collections.abc import Iterable
from dataclasses import replace

import pandas as pd

from perfpar.compare import advice, past
from perfpar.compare.comparison import SELECTORS, Comparison, Side
from perfpar.compare.decision import decided
from perfpar.compare.paired.evidence import best_rows, paired_rows, runs_of
from perfpar.compare.rows import worst_first
from perfpar.compare.stored import compare_results, outcome_of
from perfpar.core.formatting import count, short
from perfpar.errors import UsageError
from perfpar.history.lines import gaps, named_gaps
from perfpar.history.loading import History
from perfpar.history.projects import Revision
from perfpar.history.steps import SMALLEST_STEP

_LONGEST_LIST = 12


def compare(
    history: History,
    base: Side,
    head: Side,
    runs: Iterable[Comparison] = (),
    threshold: float = SMALLEST_STEP,
) -> Comparison:
    """Two commits, or two implementations, precisions, devices or machines.

    `runs` are any stored paired runs, newest first.
    """
    old, new = _line(history, base), _line(history, head)
    return _compare(history, base, head, old, new, runs, threshold)


def compare_with_past(
    history: History,
    head: Side,
    runs: Iterable[Comparison] = (),
    threshold: float = SMALLEST_STEP,
) -> Comparison:
    """A commit against its nearest ancestor that was measured in the same place, if it has one."""
    line = _line(history, head)
    if not (base := past.measured_before(head, line)):
        return _compare(history, head, head, line.iloc[:0], line, [], threshold)
    found = _compare(history, base, head, _line(history, base), line, runs, threshold)
    notes = []
    if skipped := gaps(history, base.commit, head.commit, line.iloc[-1:]):
        notes.append(f"A change may also come from {named_gaps(skipped)}.")
    if history.ancestry.is_guess(base.commit, head.commit):
        notes.append("With no git ancestry to go by, the commit before is a guess from dates.")
    return replace(found, notes=notes + found.notes)


def around(history: History, run: Comparison, runs: Iterable[Comparison]) -> Comparison:
    """One paired run, with whatever else is known of its sides."""
    old, new = (past.line_of(history, side) for side in (run.base, run.head))
    return _compare(history, run.base, run.head, old, new, [run, *runs], run.threshold)


def _line(history: History, side: Side) -> pd.DataFrame:
    """A paired run may be narrow, so it does not stand in for a side's stored results."""
    if len(line := past.line_of(history, side)):
        return line
    rows = history.table[history.table["commit"] == side.commit]
    for name in SELECTORS if len(rows) else ():
        if (wanted := getattr(side, name)) is not None:
            if wanted not in (there := sorted(rows[name].dropna().unique())):
                listed = ", ".join(there[:_LONGEST_LIST]) or "none"
                raise UsageError(f"{short(side.commit)} has no {name} {wanted!r}; it has: {listed}")
            rows = rows[rows[name] == wanted]
    run = history.projects.offer("run", Revision(side.commit))
    remedy = f": measure it with {run}, or compare with --run" if run else ""
    raise UsageError(f"no results are stored for {short(side.commit)}{remedy}")


def _compare(
    history: History,
    base: Side,
    head: Side,
    base_line: pd.DataFrame,
    head_line: pd.DataFrame,
    runs: Iterable[Comparison],
    threshold: float,
) -> Comparison:
    runs = runs_of(runs, base, head, history.bench)
    runs[:1] = [advice.with_whole_commands(history.projects, run) for run in runs[:1]]
    old = past.results_at(history, base_line, base.commit)
    new = past.results_at(history, head_line, head.commit)
    over_time = not base.across(head)
    older = past.from_before(base_line, old, new) if over_time else []
    if runs and not (old and new):  # stored results then have only head's failures to add
        old, new = [], [result for result in new if outcome_of(result).wrong]
    if new:
        found = compare_results(history, base, head, old + older, new, threshold)
        found = past.with_steps(history, found, old + older) if over_time and old else found
    else:
        found = replace(runs[0], rows=[], notes=[], environment_changes=[], bench=[])
    if named := sorted({short(result["commit"]) for result in older}):
        note = f"What {short(base.commit)} did not measure is compared with"
        found = replace(found, notes=[f"{note} {', '.join(named[:_LONGEST_LIST])}.", *found.notes])
    found = decided(_with_paired(found, runs, threshold), history.ancestry.is_past(head.commit))
    if over_time:
        found = past.against_last_right(history, found, base_line, new)
    notes = found.notes + advice.for_the_unsure(history.projects, found.rows, base, head)
    bench = list(history.bench) or found.bench
    return replace(found, rows=worst_first(found.rows), notes=notes, bench=bench)


def _with_paired(stored: Comparison, runs: list[Comparison], threshold: float) -> Comparison:
    """Each benchmark's best evidence. No run hides what it left out."""
    if not runs:
        return stored
    rows = best_rows([paired_rows(runs, threshold), stored.rows])
    measured = sum(row.pairs is not None for row in rows)
    reach = f"Measured in pairs: {measured:,} of {count(len(rows), 'benchmark')}."
    if set(rows).isdisjoint(stored.rows):
        patterns = [pattern for run in runs for pattern in run.bench]
        bench = list(dict.fromkeys(patterns)) if all(run.bench for run in runs) else []
        notes = [reach, *runs[0].notes]
        return replace(runs[0], rows=rows, threshold=threshold, notes=notes, bench=bench)
    notes = [f"{reach} The rest are stored results.", *stored.notes]
    return replace(stored, rows=rows, notes=notes)
