"""What a gate on a history fails for: what has become known since a commit, and persists."""

import math
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
import pandas as pd

from perfpar.errors import UsageError
from perfpar.history.accuracy import LESS_ACCURATE
from perfpar.history.changes import (
    BAD_KINDS,
    ChangePoint,
    Series,
    as_change_point,
    branch_lines,
    change_points,
    counted_series,
    described,
    ranked,
)
from perfpar.history.confirmation import is_confirmed, recent_jumps
from perfpar.history.lines import retired_series
from perfpar.history.loading import History
from perfpar.history.series import SeriesKey
from perfpar.history.shift_cache import cached_shifts
from perfpar.history.steps import SMALLEST_STEP

_FALSE_ALARM_RATE = 0.005  # of all series together, each time that the newest results are judged


def changes_since(history: History, commit: str | None, smallest: float) -> pd.DataFrame:
    """As `find_changes`, with what is too new to be a step, and whether each is an "alert".

    A slowdown may need later results to be told from noise. It alerts in the one run whose range
    holds the result that settles it, even if its own commit lies before that range.
    """
    if commit and commit not in history.ancestry.generation:
        raise UsageError(
            f"{commit[:8]} is not in the past of any measured commit or followed branch"
        )
    old = history.ancestry.up_to(commit) if commit else set()
    parts = []
    for branch, rows in branch_lines(history):
        is_new = ~rows["commit"].isin(old).to_numpy()
        found = _with_newest(rows, smallest)
        slower = _lasting_slowdowns(found)
        series = {each.series for each in slower}
        now, then = ([*_confirmed(part, smallest, series)] for part in (rows, rows[~is_new]))
        unsure = {each for each in slower if not _is_among(each, now)}
        news = {each for each in slower if not (each in unsure or _is_among(each, then))}
        listed = [each for each in found if is_new[each.row] or each in news]
        flags = {
            "unconfirmed": np.array([each in unsure for each in listed], bool),
            "alert": np.array([each in news or each.shape == "flip" for each in listed], bool),
        }
        parts.append(described(history, branch, rows, listed).assign(**flags))
    changes = ranked(parts)
    is_harm = stands(changes) & changes["kind"].isin(BAD_KINDS)
    return changes.assign(alert=changes["alert"] & is_harm)


def lasting_changes(history: History, smallest: float = SMALLEST_STEP) -> pd.DataFrame:
    """Those of `changes_since` that persist. It is quicker, since it fits no retired series."""
    parts = []
    for branch, rows in branch_lines(history):
        retired = retired_series(history, rows)
        found = _with_newest(rows, smallest, retired)
        parts.append(described(history, branch, rows, [f for f in found if f.persists], retired))
    return ranked(parts)


def changes_in(history: History, rows: pd.DataFrame, smallest: float) -> pd.DataFrame:
    """Of a few series of one line, with what is too new to be a step."""
    return ranked([described(history, "", rows, _with_newest(rows, smallest), retired=())])


def with_alerts_on_accuracy(changes: pd.DataFrame) -> pd.DataFrame:
    is_lost = stands(changes) & (changes["kind"] == LESS_ACCURATE)
    return changes.assign(alert=changes["alert"] | is_lost)


def alerts(changes: pd.DataFrame, strict: bool = True) -> pd.DataFrame:
    """Of `changes_since`. Without `strict`, what is no longer judged raises none."""
    dropped = changes["retired"] | (changes["kind"] == "missing")
    return changes[changes["alert"] & (strict | ~dropped)]


def stands(changes: pd.DataFrame) -> "pd.Series[bool]":
    return (changes["still_so"] | changes["retired"]) & changes["known_failure"].isna()


def _lasting_slowdowns(found: Iterable[ChangePoint]) -> list[ChangePoint]:
    return [each for each in found if each.persists and each.kind in ("slower", "worse")]


def _is_among(change: ChangePoint, others: Iterable[ChangePoint]) -> bool:
    """By its levels, since later results may move a change to another commit."""
    middle = (change.before + change.held) / 2
    return any(
        other.series == change.series and (other.before < middle) == (middle < other.held)
        for other in others
    )


def _with_newest(rows: pd.DataFrame, smallest: float, unfitted: Series = ()) -> list[ChangePoint]:
    """The change points, and what is far worse than its past though it is no step yet."""
    found = change_points(rows, smallest, unfitted)
    values, fitted = rows["value"].to_numpy(), _lasting_slowdowns(found)
    newest: list[ChangePoint] = []
    for key, own, sign, rate in _series(rows):
        jumps = () if key in unfitted else recent_jumps(values[own], sign, rate, smallest)
        for jump in jumps:
            if not is_confirmed(values[own], sign, jump, fear_spikes=False):
                continue
            change = as_change_point(rows, key, own, jump)._replace(shape="newest", doubt=math.nan)
            if not _is_among(change, [*fitted, *newest]):
                # With no level after it yet, it has the ratio that `compare` gives its two commits.
                newest.append(change._replace(before=values[own[jump.first - 1]]))
    return found + newest


def _confirmed(rows: pd.DataFrame, smallest: float, wanted: Series) -> Iterator[ChangePoint]:
    """The lasting slowdowns of which these rows leave no doubt."""
    values = rows["value"].to_numpy()
    for key, own, sign, rate in _series(rows):
        if key in wanted:
            jumps = recent_jumps(values[own], sign, rate, smallest)
            for shift in [*cached_shifts(key, values[own], smallest), *jumps]:
                if is_confirmed(values[own], sign, shift):
                    yield as_change_point(rows, key, own, shift)


def _series(rows: pd.DataFrame) -> list[tuple[SeriesKey, Any, int, float]]:
    """Each with its rows' positions, -1 if higher is better, and its share of false alarms."""
    higher = rows["higher_is_better"].to_numpy()
    series = [(key, own) for key, own in counted_series(rows) if len(own) > 1]
    rate = _FALSE_ALARM_RATE / max(len(series), 1)
    return [(key, own, -1 if higher[own[-1]] else 1, rate) for key, own in series]
