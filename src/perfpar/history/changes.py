"""Steps and parity flips in a history."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd

from perfpar.history.comparison import environment_changes
from perfpar.history.series import numbered_series, trusted
from perfpar.history.steps import SMALLEST_STEP, find_steps, levels

BAD_KINDS = ("broke", "slower", "worse")

_OF_FIRST_RESULT = (
    *("benchmark", "commit", "subject", "date", "order"),
    *("machine", "env", "version", "variant", "unit", "status", "message"),
)
_FOUND = ("row", "previous_row", "kind", "before", "after")


def find_changes(table: pd.DataFrame, smallest: float = SMALLEST_STEP) -> pd.DataFrame:
    """One row a change, newest first. It lies after `previous_commit`, at or before `commit`.

    `kind` is slower or faster for a time, worse or better for another figure, and broke or fixed
    for parity. `before` and `after` are the levels on each side of a step, and `ratio` is after ÷
    before. `environment_change` says what else was different at `commit`.
    """
    found = pd.DataFrame([*_steps(table, smallest), *_flips(table)], columns=list(_FOUND))
    first, previous = (table.iloc[found[name].to_numpy(np.intp)] for name in _FOUND[:2])
    before, after = (found[name].to_numpy(np.float64) for name in ("before", "after"))
    changes = first[list(_OF_FIRST_RESULT)].reset_index(drop=True)
    changes.insert(2, "kind", found["kind"])
    changes = changes.assign(
        previous_commit=previous["commit"].to_numpy(),
        before=before,
        after=after,
        ratio=after / np.where((before > 0) & (after > 0), before, np.nan),
        environment_change=[
            "; ".join(map(str, environment_changes([pair])))
            for pair in zip(previous["environment"], first["environment"], strict=True)
        ],
    )
    return changes.sort_values("order", ascending=False, kind="stable", ignore_index=True)


def _steps(table: pd.DataFrame, smallest: float) -> Iterator[tuple[Any, ...]]:
    """Wrong code is left out, so that being faster by being wrong is no step."""
    counted = np.flatnonzero(trusted(table))
    values, higher_is_better = table["value"].to_numpy(), table["higher_is_better"].to_numpy()
    is_time = (table["kind"] == "time").to_numpy()
    for _, part in numbered_series(table.iloc[counted]):
        rows = counted[part]
        steps = find_steps(values[rows], smallest)
        fitted = levels(values[rows], steps)
        for step in steps:
            row, before, after = rows[step], fitted[step - 1], fitted[step]
            worse, better = ("slower", "faster") if is_time[row] else ("worse", "better")
            kind = worse if (after > before) != higher_is_better[row] else better
            yield row, rows[step - 1], kind, before, after


def _flips(table: pd.DataFrame) -> Iterator[tuple[Any, ...]]:
    judged = (table["kind"] == "parity") & table["status"].isin(["PASS", "FAIL", "ERROR"])
    counted = np.flatnonzero(judged)
    passed = (table["status"] == "PASS").to_numpy()
    for _, part in numbered_series(table.iloc[counted]):
        rows = counted[part]
        for flip in np.flatnonzero(np.diff(passed[rows])) + 1:
            kind = "fixed" if passed[rows[flip]] else "broke"
            yield rows[flip], rows[flip - 1], kind, np.nan, np.nan


def as_records(changes: pd.DataFrame) -> list[dict[str, Any]]:
    """Strict JSON values. `DataFrame.to_json` would round a few nanoseconds to nothing."""
    plain = changes.assign(date=[date.isoformat() for date in changes["date"]])
    return [
        {str(name): None if pd.isna(item) or item == np.inf else item for name, item in row.items()}
        for row in plain.to_dict("records")
    ]
