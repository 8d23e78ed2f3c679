"""Stored paired runs, as evidence beside stored results."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import replace

from perfpar.compare.comparison import PARTS_OF_A_NAME, Comparison, Side
from perfpar.compare.rows import FAILING, Row, Speed, speed_of, without_repeated_rates
from perfpar.core import naming
from perfpar.history.selection import is_selected


def runs_of(
    runs: Iterable[Comparison], base: Side, head: Side, bench: Sequence[str] = ()
) -> list[Comparison]:
    """Those that measured these two sides, each with just the rows that the sides select."""
    across = base.across(head)
    found = []
    for run in runs:
        if run.base.across(run.head) == across and all(
            (ours.commit, ours.uncommitted) == (theirs.commit, theirs.uncommitted)
            and across.isdisjoint(ours.across(theirs))
            for ours, theirs in ((base, run.base), (head, run.head))
        ):
            rows = _selected([row for row in run.rows if _is_of(row, head)], bench)
            found += [replace(run, rows=rows)] if rows else []
    return found


def runs_with(
    runs: Iterable[Comparison], benchmark: str, machine: str, env: str
) -> list[Comparison]:
    """Those that measured a benchmark in this place."""
    wanted = benchmark, machine, env
    return [run for run in runs if any((r.benchmark, r.machine, r.env) == wanted for r in run.rows)]


def _is_of(row: Row, side: Side) -> bool:
    parsed = naming.parse(row.benchmark)
    own = {"machine": row.machine, "env": row.env}
    own |= {part: getattr(parsed[0], part) if parsed else "" for part in PARTS_OF_A_NAME}
    return all(getattr(side, part) in (None, value) for part, value in own.items())


def _selected(rows: list[Row], bench: Sequence[str]) -> list[Row]:
    """As for stored results: with the verdicts that cover them."""
    chosen = {row for row in rows if not bench or is_selected(row.benchmark, bench)}
    covers = {row.covered_by for row in chosen} - {None}
    verdicts = (row for row in rows if row.covered_by in covers and row.parity)
    chosen |= {row for row in verdicts if row.head is None or row.parity in FAILING}
    return [row for row in rows if row in chosen]


def paired_rows(runs: Sequence[Comparison], threshold: float) -> list[Row]:
    """`runs` come newest first."""
    sources: list[list[Row]] = []
    ran_later: set[tuple[str, ...]] = set()
    for run in runs:
        # What failed an earlier run, such as a library or the reference, may have been fixed.
        own = [r for r in run.rows if _key(r) not in ran_later or not _shows_failure(r)]
        sources.append(
            [r if run.threshold == threshold else _at_threshold(r, threshold) for r in own]
        )
        ran_later.update(_key(row) for row in own if row.ran_on_head)
    return without_repeated_rates(best_rows(sources))  # stored results have no row for them


def _shows_failure(row: Row) -> bool:
    return row.parity in FAILING or row.wrong_in is not None


def _at_threshold(row: Row, threshold: float) -> Row:
    """A figure that has not changed does not show which of its directions is the worse."""
    changed = row.speed in (Speed.SLOWER, Speed.FASTER)
    if not (row.speed and row.ratio and row.low and row.high and (changed or row.kind == "time")):
        return row
    centre, margin = math.log(row.ratio), math.log(row.high / row.low) / 2
    if changed:
        centre = abs(centre) if row.speed is Speed.SLOWER else -abs(centre)
    return replace(row, speed=speed_of(centre, margin, threshold))


def best_rows(sources: Iterable[list[Row]]) -> list[Row]:
    """An earlier source wins, unless it is unsure or passes where a later one has a failure."""
    best: dict[tuple[str, ...], Row] = {}
    for row in (row for rows in sources for row in rows):
        kept = best.setdefault(key := _key(row), row)
        if _weight(row) > _weight(kept):
            best[key] = row
    return list(best.values())


def _key(row: Row) -> tuple[str, ...]:
    """A variant's verdict stands under the name of its time, where that was selected too."""
    name = row.benchmark.removesuffix(f".track_{naming.TIME}")
    return name.removesuffix(f".track_{naming.PARITY}"), row.machine, row.env


def _weight(row: Row) -> tuple[bool, ...]:
    firm = row.speed in (Speed.SLOWER, Speed.FASTER)
    firm |= row.pairs is not None and row.ratio is not None and row.speed is not Speed.UNSURE
    fails = row.parity in FAILING and not row.failed_at
    return fails, row.ran_on_head, bool(row.failed_at), firm, row.head is not None
