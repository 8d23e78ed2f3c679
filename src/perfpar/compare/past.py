"""What a commit's past adds to its own results, where a failure stands until it is judged right."""

import math
from dataclasses import replace
from operator import itemgetter

import pandas as pd

from perfpar.compare.comparison import Comparison, Side
from perfpar.compare.rows import BASE_IS_WRONG, Parity, Row, Speed
from perfpar.compare.stored import Result, as_results, compare_results, rows_of_side
from perfpar.core.formatting import quantity
from perfpar.history.changes import BAD_KINDS, changes_at
from perfpar.history.lines import end_of_line, on_line, unresolved_failures
from perfpar.history.loading import History
from perfpar.history.noise import BEYOND_ANY_SPELL
from perfpar.history.series import trusted
from perfpar.history.shifts import SHIFT_CONFIDENCE
from perfpar.history.steps import LONG_SERIES

_PLACE = ["machine", "env"]
_series = itemgetter("benchmark", *_PLACE)


def line_of(history: History, side: Side) -> pd.DataFrame:
    """The side's rows and its ancestors', in the places where it was measured itself."""
    if side.uncommitted:
        return history.table.iloc[:0]
    rows = rows_of_side(on_line(history, side.commit), side)
    places = rows.loc[rows["commit"] == side.commit, _PLACE].drop_duplicates()
    here = pd.Series(False, rows.index)
    for machine, env in places.itertuples(index=False):
        here |= (rows["machine"] == machine) & (rows["env"] == env)
    return rows[here]


def stored_series(history: History, side: Side) -> set[tuple[str, str, str]]:
    """The benchmarks and places that have a stored result of this side. A working tree has none."""
    rows = history.table[(history.table["commit"] == side.commit) & (not side.uncommitted)]
    return set(rows[["benchmark", *_PLACE]].itertuples(index=False, name=None))


def measured_before(side: Side, line: pd.DataFrame) -> Side | None:
    earlier = line["commit"][line["commit"] != side.commit]
    return replace(side, commit=earlier.iloc[-1]) if len(earlier) else None


def _key(result: Result) -> tuple[str, ...]:
    return result["variant"] or result["benchmark"], result["machine"], result["env"]


def results_at(history: History, line: pd.DataFrame, commit: str) -> list[Result]:
    """Its own, and each failure that it has skipped or left out."""
    own = as_results(line[line["commit"] == commit])
    skipped = {_key(result): result for result in own if result["outcome"] == "skipped"}
    judged = {_key(result) for result in own if result["status"] not in (None, "SKIP")}
    wrong = unresolved_failures(history, line)
    carried = {}
    for result in as_results(wrong[wrong["commit"] != commit]):
        key, failed_at = _key(result), result["commit"]
        is_figure = result["variant"] and result["kind"] not in ("time", "parity")
        if key in judged or key in carried or is_figure:
            continue
        skip = skipped.get(key, {})
        message = f"Not measured at this commit; it failed at {failed_at[:8]}."
        if skip:
            message = f"It failed at {failed_at[:8]}, and is skipped at this commit."
        carried[key] = (skip or result) | {
            **{"commit": commit, "value": None, "outcome": "skipped", "known_failure": None},
            **{"status": skip.get("status"), "failed_at": failed_at},
            "message": f"{message} {(skip or result)['message'] or ''}".strip(),
        }
    return [*(result for result in own if _key(result) not in carried), *carried.values()]


def from_before(line: pd.DataFrame, own: list[Result], wanted: list[Result]) -> list[Result]:
    """For what a commit's run left out, the last result of an ancestor."""
    had = set(map(_key, own))
    lacking = {result["benchmark"] for result in wanted if _key(result) not in had}
    earlier = as_results(line[line["benchmark"].isin(lacking)])
    keys = set(map(_key, wanted)) - had
    return [result for result in earlier if _key(result) in keys]


def with_steps(history: History, found: Comparison, bases: list[Result]) -> Comparison:
    """A step has the ratio of its two levels, which one result on each side only estimates."""
    head = found.head.commit
    if end_of_line(history, head) == head:  # one result is no level
        return found
    compared_with = {(*_series(result), result["commit"]) for result in bases}
    steps, is_long = {}, {}
    for place in {(row.machine, row.env) for row in found.rows if row.speed}:
        changes = changes_at(history, *place, head, found.threshold)
        sized = changes[(changes["shape"] == "step") & changes["ratio"].notna()]
        for step in sized.to_dict("records"):
            if (step["benchmark"], *place, step["previous_commit"]) in compared_with:
                steps[step["benchmark"], *place] = step
        measured = rows_of_side(history.table, Side(head, place[0], env=place[1]))["commit"]
        is_long[place] = measured.nunique() >= LONG_SERIES

    def by_levels(row: Row) -> Row:
        step = steps.get((row.benchmark, row.machine, row.env))
        if step is None or not (row.speed and row.ratio) or (row.ratio > 1) != (step["ratio"] > 1):
            return row
        # In a short history a slow spell can pass for a step, so its own result must bear it out.
        is_large = min(abs(math.log(step["ratio"])), abs(math.log(row.ratio))) > BEYOND_ANY_SPELL
        if not (
            row.speed in (Speed.SLOWER, Speed.FASTER) or is_large or is_long[row.machine, row.env]
        ):
            return row
        before, after = (quantity(step[level], row.unit) for level in ("before", "after"))
        return replace(
            row,
            speed=Speed.SLOWER if step["kind"] in BAD_KINDS else Speed.FASTER,
            ratio=float(step["ratio"]),
            low=float(step["low"]),
            high=float(step["high"]),
            confidence=SHIFT_CONFIDENCE,
            note=f"(a step from a usual {before} to {after})",
        )

    return replace(found, rows=[by_levels(row) for row in found.rows])


def against_last_right(
    history: History, found: Comparison, base_line: pd.DataFrame, heads: list[Result]
) -> Comparison:
    """Wrong code's time is no standard, so a fix is held to the last time that was right."""
    fixes = {
        (row.benchmark, row.machine, row.env): row
        for row in found.rows
        if (row.parity is Parity.FIXED or row.note == BASE_IS_WRONG) and row.pairs is None
    }
    rows = base_line[base_line["benchmark"].isin({key[0] for key in fixes})]
    right = as_results(rows[trusted(rows) & rows["wrong_in"].isna()])
    keys = fixes.keys() & set(map(_series, right)) & set(map(_series, heads))
    if not keys:
        return found
    old, new = ([each for each in side if _series(each) in keys] for side in (right, heads))
    again = compare_results(history, found.base, found.head, old, new, found.threshold)
    slower = {}
    for row in again.with_speed(Speed.SLOWER):
        fix = fixes[row.benchmark, row.machine, row.env]
        note = "(against its last right time)"
        slower[fix] = replace(row, parity=fix.parity, base_status=fix.base_status, note=note)
    return replace(found, rows=[slower.get(row, row) for row in found.rows])
