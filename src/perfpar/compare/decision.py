"""What rows mean for one another. Every comparison, stored or paired, ends here."""

from dataclasses import replace
from operator import attrgetter

from perfpar.compare.comparison import Comparison
from perfpar.compare.rows import (
    BASE_IS_WRONG,
    DECLARED_BUT_PASSES,
    FAILING,
    HEAD_IS_WRONG,
    WRONG_ELSEWHERE,
    Parity,
    Row,
    Speed,
    worst_first,
)
from perfpar.errors import UNJUDGED, Cause
from perfpar.history.accuracy import MORE_ACCURATE

_cover = attrgetter("covered_by", "machine", "env")


def decided(found: Comparison, head_is_past: bool) -> Comparison:
    """A commit of the past may lack a function that today's benchmarks name."""
    rows = found.rows if head_is_past else [_with_lost_function(row) for row in found.rows]
    found = replace(found, rows=worst_first(_with_covering_verdicts(_with_declared_cases(rows))))
    if found.base.dtype != found.head.dtype:  # each has a tolerance of its own
        found = replace(found, rows=[row.without_accuracy() for row in found.rows])
    return _only_shared(found) if found.base.across(found.head) else found


def _with_lost_function(row: Row) -> Row:
    """Or a gate would stay green for ever once a rename had got past it."""
    is_lost = row.parity is Parity.SKIPPED and row.cause == Cause.NOT_FOUND
    return replace(row, parity=Parity.NO_LONGER_RUN) if is_lost else row


def _with_declared_cases(rows: list[Row]) -> list[Row]:
    """A timed shape shares its case's declared failure. Its pass is no fix while the case fails."""
    cases = (row for row in rows if row.variant == row.covered_by)
    declared = {_cover(row) for row in cases if row.parity is Parity.KNOWN_FAILURE}

    def undeclared(row: Row) -> Row:
        shares = row.message.startswith(DECLARED_BUT_PASSES) and _cover(row) in declared
        was_wrong = row.base_status in ("FAIL", "ERROR")
        return replace(row, parity=Parity.PASS, message="") if shares and not was_wrong else row

    return [undeclared(row) for row in rows]


def _with_covering_verdicts(rows: list[Row]) -> list[Row]:
    """Code that is wrong in any case is not called faster in another, nor its fix slower."""
    wrong: dict[object, str] = {}
    fixed = set()
    for row in worst_first(row for row in rows if row.covered_by):
        is_newly_declared = row.parity is Parity.KNOWN_FAILURE and row.base_status == "PASS"
        if row.parity in FAILING or is_newly_declared:
            wrong.setdefault(_cover(row), row.variant)
        elif row.parity is Parity.FIXED and row.base_status != "PASS":
            fixed.add(_cover(row))

    def covered(row: Row) -> Row:
        if (variant := wrong.get(_cover(row))) and row.head_status == "PASS":
            row = replace(
                row.without_accuracy() if row.accuracy == MORE_ACCURATE else row, wrong_in=variant
            )
            if row.speed is Speed.FASTER:
                note = WRONG_ELSEWHERE if row.kind == "time" else HEAD_IS_WRONG
                return replace(row, speed=None, note=note)
        elif _cover(row) in fixed and row.speed is Speed.SLOWER:
            return replace(row, speed=None, note=BASE_IS_WRONG)
        return row

    return [covered(row) for row in rows]


def _only_shared(found: Comparison) -> Comparison:
    """Between unlike sides, a case that only one has run is neither new nor dropped."""

    def counts(row: Row) -> bool:
        on_base = row.base is not None or row.base_status not in (None, "SKIP")
        fails = row.parity in (*FAILING, Parity.FIXED) or row.base_status in ("FAIL", "ERROR")
        return on_base == row.ran_on_head or fails or row.cause in UNJUDGED

    rows = list(filter(counts, found.rows))
    left_out = len(found.rows) - len(rows)
    notes = [f"Left out: {left_out} that only one side has run."] if left_out else []
    changes = found.environment_changes
    if found.base.backend != found.head.backend:  # each has libraries of its own
        changes = [change for change in changes if change.base and change.head]
    return replace(found, rows=rows, notes=[*found.notes, *notes], environment_changes=changes)
