"""The steps, drifts and breaks of a history, with those that persist first."""

import math
from collections.abc import Container, Iterable, Iterator, Mapping
from dataclasses import replace
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

import numpy as np
import pandas as pd

from perfpar.core.naming import PARITY, TIME
from perfpar.core.verdict import finite_or_none
from perfpar.errors import UNJUDGED
from perfpar.history.accuracy import (
    ACCURACY_KINDS,
    LESS_ACCURATE,
    accuracy_shifts,
    errors_of,
    has_steady_error,
)
from perfpar.history.environments import environment_changes
from perfpar.history.lines import end_of_line, gaps, on_line, retired_series
from perfpar.history.loading import History
from perfpar.history.series import SeriesKey, counted, failing, in_place, numbered_series, trusted
from perfpar.history.shift_cache import cached_shifts
from perfpar.history.shifts import Shift
from perfpar.history.steps import SMALLEST_STEP

Series = Container[SeriesKey]
Change = Mapping[str, Any]  # one of `as_records`

BAD_KINDS = ("broke", "missing", "slower", "worse", LESS_ACCURATE)

_WORDS = {TIME: ("slower", "faster"), PARITY: ACCURACY_KINDS}
_OF_NEW_RESULT = (
    *("benchmark", "commit", "subject", "date", "order"),
    *("machine", "env", "version", "variant", "unit", "status", "message", "known_failure"),
    "error_ratio",
)

_fitted: WeakKeyDictionary[History, dict[tuple[Any, ...], pd.DataFrame]] = WeakKeyDictionary()


class ChangePoint(NamedTuple):
    """A change, by the positions of its rows among those of one line."""

    series: SeriesKey
    row: int
    previous_row: int | None
    kind: str
    shape: str
    persists: bool
    before: float = math.nan
    after: float = math.nan
    held: float = math.nan
    doubt: float = math.nan  # of the log ratio


def find_changes(history: History, smallest: float = SMALLEST_STEP) -> pd.DataFrame:
    """One row for each change on the followed branches, with the columns of docs/history.md."""
    return ranked(
        described(history, branch, rows, change_points(rows, smallest))
        for branch, rows in branch_lines(history)
    )


def changes_at(
    history: History, machine: str, env: str, commit: str, smallest: float = SMALLEST_STEP
) -> pd.DataFrame:
    """Those that one commit made in one place. A line is fitted once for all its commits."""
    end = end_of_line(history, commit)
    known, key = _fitted.setdefault(history, {}), (machine, env, end, smallest)
    if key not in known:
        rows = in_place(history.table, machine, env)
        known[key] = find_changes(replace(history, table=rows, branches={"": end}), smallest)
    return known[key][known[key]["commit"] == commit]


def change_points(rows: pd.DataFrame, smallest: float, unfitted: Series = ()) -> list[ChangePoint]:
    """Being faster by being wrong is no step."""
    values, is_right = rows["value"].to_numpy(), rows["wrong_in"].isna().to_numpy()
    shifts = [
        as_change_point(rows, key, own, shift)
        for key, own in counted_series(rows)
        if key not in unfitted
        for shift in cached_shifts(key, values[own], smallest)
    ]
    shifts += _of_accuracy(rows)
    steps = [each for each in shifts if each.kind in BAD_KINDS or is_right[each.row]]
    return [*steps, *_flips(rows), *_crashes(rows)]


def branch_lines(history: History) -> Iterator[tuple[str, pd.DataFrame]]:
    for branch, end in (history.branches or {"": ""}).items():
        yield branch, on_line(history, end)


def ranked(parts: Iterable[pd.DataFrame]) -> pd.DataFrame:
    """What is still wrong, slower or less accurate, each by size; then still better; the past."""
    changes = pd.concat(parts, ignore_index=True)
    live = changes["still_so"] & changes["known_failure"].isna()
    keys = {
        "past": ~live,
        "fixed": ~changes["retired"],
        "good": live & ~changes["kind"].isin(BAD_KINDS),
        "sound": live & (changes["kind"] != "broke"),
        "of accuracy": live & changes["kind"].isin(ACCURACY_KINDS),
        "size": -np.abs(np.log(changes["ratio_left"].where(live))).fillna(np.inf) * live,
        "age": -changes["order"],
    }
    order = pd.DataFrame(keys).fillna(0).sort_values(list(keys), kind="stable").index
    # Branches share their past. Of its copies, the one that persists comes first.
    same = ["benchmark", "machine", "env", "commit", "kind"]
    return _with_partners(changes.loc[order].drop_duplicates(same, ignore_index=True))


def _with_partners(changes: pd.DataFrame) -> pd.DataFrame:
    """Where a commit changed both a variant's time and its accuracy, each names the other."""
    of_accuracy = changes["kind"].isin(ACCURACY_KINDS)
    is_either = of_accuracy | changes["benchmark"].astype(str).str.endswith(f".track_{TIME}")
    places = zip(*(changes[name] for name in ("variant", "machine", "env", "commit")), strict=True)
    keys = [*zip(places, of_accuracy, is_either, strict=True)]
    sizes = zip(keys, changes["kind"], changes["ratio"], strict=True)
    found = {key: {"kind": kind, "ratio": ratio} for key, kind, ratio in sizes if key[-1]}
    partners = [found.get((place, not own, counts)) for place, own, counts in keys]
    return changes.assign(together_with=pd.Series(partners, dtype=object))


def described(
    history: History,
    branch: str,
    rows: pd.DataFrame,
    found: list[ChangePoint],
    retired: Series | None = None,
) -> pd.DataFrame:
    new = rows.iloc[[each.row for each in found]]
    old = rows.iloc[
        [each.row if each.previous_row is None else each.previous_row for each in found]
    ]
    changes = new[list(_OF_NEW_RESULT)].reset_index(drop=True)
    changes["known_failure"] = changes["known_failure"].mask(changes["status"] == "ERROR")
    changes.insert(2, "kind", pd.Series([each.kind for each in found], dtype=str))
    changes["unit"] = changes["unit"].astype(str).mask(changes["kind"].isin(ACCURACY_KINDS), "unit")
    before, after, held, doubt = np.array([each[-4:] for each in found], float).reshape(-1, 4).T
    earlier = [
        None if f.previous_row is None else c for f, c in zip(found, old["commit"], strict=True)
    ]
    ranges = list(zip(earlier, new["commit"], strict=True))
    if retired is None:
        retired = retired_series(history, rows) if found else set()
    persists = np.array([each.persists and each.series not in retired for each in found], bool)
    places = rows.groupby(["benchmark", "machine", "env"], observed=True).indices if found else {}
    facts = rows[["commit", "outcome", "status", "file"]]

    def gaps_of(each: ChangePoint, first: str | None, last: str) -> list[dict[str, str]]:
        if first is None or not history.ancestry.between(first, last):
            return []
        own = facts.iloc[places[each.series[:3]]]
        return [gap._asdict() for gap in gaps(history, first, last, own)]

    positive = np.where((before > 0) & (after > 0), before, np.nan)
    return changes.assign(
        previous_commit=pd.Series(earlier, dtype=object),
        before=before,
        after=after,
        ratio=after / positive,
        low=after / positive * np.exp(-doubt),
        high=after / positive * np.exp(doubt),
        environment_change=[
            "; ".join(map(str, environment_changes([pair])))
            for pair in zip(old["environment"], new["environment"], strict=True)
        ],
        judge_changed=old["judge"].cat.codes.to_numpy() != new["judge"].cat.codes.to_numpy(),
        shape=[each.shape for each in found],
        still_so=persists,
        retired=np.array([_is_retired_failure(rows, each, retired) for each in found], bool),
        ratio_left=np.where(persists, held / positive, np.nan),
        branch=branch,
        gaps=pd.Series([gaps_of(f, *r) for f, r in zip(found, ranges, strict=True)], dtype=object),
        order_guessed=[bool(a and history.ancestry.is_guess(a, b)) for a, b in ranges],
    )


def _is_retired_failure(rows: pd.DataFrame, change: ChangePoint, retired: Series) -> bool:
    """It was never fixed, unless in a later environment of the same machine."""
    if not (change.kind == "broke" and change.persists and change.series in retired):
        return False
    later = rows.iloc[change.row :]
    later = later[(later["benchmark"] == change.series[0]) & (later["machine"] == change.series[1])]
    later = later[(later["outcome"] != "skipped") & (later["order"] == later["order"].max())]
    return bool(later.empty or (failing(later) | (later["outcome"] == "failed")).any())


def counted_series(rows: pd.DataFrame) -> Iterator[tuple[SeriesKey, Any]]:
    """As `numbered_series`, without the figures of code that another verdict showed to be wrong."""
    wrong = rows["wrong_in"].notna().to_numpy()
    for key, own in numbered_series(rows, trusted(rows)):
        yield key, own[counted(wrong[own])]


def as_change_point(rows: pd.DataFrame, key: SeriesKey, own: Any, shift: Shift) -> ChangePoint:
    """A shift of the series whose rows lie at `own`."""
    first, last, before, after, held, doubt = shift
    worse, better = _WORDS.get(rows["kind"].iat[own[last]], ("worse", "better"))
    kind = worse if (after > before) != rows["higher_is_better"].iat[own[last]] else better
    levels = before, after, math.nan if held is None else held, doubt
    shape = "step" if first == last else "drift"
    return ChangePoint(key, own[last], own[first - 1], kind, shape, held is not None, *levels)


def _of_accuracy(rows: pd.DataFrame) -> Iterator[ChangePoint]:
    """Each output and gradient is followed apart, or one large error would hide the others."""
    wrong, stored = rows["wrong_in"].notna().to_numpy(), rows["errors"]
    for key, every in numbered_series(rows, (rows["kind"] == PARITY) & stored.notna()):
        own = every[counted(wrong[every])]
        if stored.iloc[own].nunique() > 1 and has_steady_error(
            key[0], str(rows["covered_by"].iat[own[-1]])
        ):
            for _, errors in pd.DataFrame([*map(errors_of, stored.iloc[own])]).items():
                for shift in accuracy_shifts(errors.dropna().to_numpy(float)):
                    yield as_change_point(rows, key, own[errors.notna()], shift)


def _flips(rows: pd.DataFrame) -> Iterator[ChangePoint]:
    """A case that has failed from its first result is a break with no commit before it."""
    skipped, passed = ((rows["status"] == status).to_numpy() for status in ("SKIP", "PASS"))
    levels = np.where(passed, 0, 1 + failing(rows).to_numpy())  # 1 is a declared failure
    for key, every in numbered_series(rows, (rows["kind"] == "parity") & rows["status"].notna()):
        own = every[~skipped[every]]
        steps = np.diff(levels[own], prepend=0)
        for turn in (turns := np.flatnonzero(steps)):
            kind = "fixed" if passed[own[turn]] else "broke" if steps[turn] > 0 else None
            persists = turn == turns[-1]
            if kind and (turn or (persists and levels[own[turn]] > 1)):
                yield ChangePoint(
                    key, own[turn], own[turn - 1] if turn else None, kind, "flip", persists
                )
        if len(own) and own[-1] != every[-1]:
            first_skip = every[np.flatnonzero(every == own[-1])[0] + 1]
            yield ChangePoint(key, first_skip, own[-1], "missing", "flip", True)
        elif not len(own) and rows["cause"].iat[every[-1]] in UNJUDGED:
            yield ChangePoint(key, every[0], None, "missing", "flip", True)


def _crashes(rows: pd.DataFrame) -> Iterator[ChangePoint]:
    """Benchmarks with no verdict that used to run, and fail now. Past failures are too many."""
    ran = rows["status"].isna() & (rows["outcome"] != "skipped")
    failed = (rows["outcome"] == "failed").to_numpy()
    # A run that failed may have stored no version.
    for key, own in numbered_series(rows.assign(version=""), ran):
        if failed[own[-1]] and not failed[own].all():
            last_good = np.flatnonzero(~failed[own])[-1]
            series = (*key[:3], rows["version"].iat[own[-1]])
            yield ChangePoint(series, own[last_good + 1], own[last_good], "broke", "flip", True)


def as_records(changes: pd.DataFrame) -> list[Change]:
    """Strict JSON values. `DataFrame.to_json` would round a few nanoseconds to nothing."""
    plain = changes.assign(date=[date.isoformat() for date in changes["date"]])
    return [finite_or_none(row) for row in plain.to_dict("records")]
