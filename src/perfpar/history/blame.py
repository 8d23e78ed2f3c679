"""Between which commits to look for what went wrong with one result."""

from collections.abc import Iterable
from typing import Literal, NamedTuple

import pandas as pd

from perfpar.history.accuracy import LESS_ACCURATE
from perfpar.history.changes import BAD_KINDS, Change
from perfpar.history.series import failing, trusted

Fault = Literal["parity", "speed", "accuracy"]


class Onset(NamedTuple):
    """Where the run of failures that a result belongs to began."""

    first_failing: str
    last_passing: str | None


def onset(past: pd.DataFrame) -> Onset | None:
    """`past` holds a benchmark's rows on one line, and ends with the result in question."""
    crashed = past["status"].isna() & (past["outcome"] == "failed")
    wrong = failing(past) | crashed
    if not wrong.iloc[-1]:
        return None
    passing = past[(past["status"] == "PASS") | (past["status"].isna() & (past["outcome"] == "ok"))]
    since = wrong & (past["order"] > max(passing["order"], default=-1))
    return Onset(
        past["commit"][since].iloc[0], passing["commit"].iloc[-1] if len(passing) else None
    )


def against_the_one_before(past: pd.DataFrame) -> tuple[str, float] | None:
    """The commit of the last right figure before this one, and this one's ratio to it."""
    right = past[trusted(past) & (past["value"] > 0)]
    if len(right) < 2 or right.index[-1] != past.index[-1]:
        return None
    before, now = right.iloc[-2], right.iloc[-1]
    is_like = before["version"] == now["version"]
    return (before["commit"], float(now["value"]) / float(before["value"])) if is_like else None


def ranges_to_bisect(past: pd.DataFrame, changes: Iterable[Change]) -> dict[Fault, tuple[str, str]]:
    """`changes` are those of its line. Any figure that is worse than the one before gets one."""
    if began := onset(past):
        return {"parity": (began.last_passing, began.first_failing)} if began.last_passing else {}
    commit = past["commit"].iloc[-1]
    found: dict[Fault, tuple[str, str]] = {}
    before = against_the_one_before(past)
    if before and before[1] != 1 and (before[1] < 1) == past["higher_is_better"].iloc[-1]:
        found["speed"] = before[0], commit
    for change in changes:
        if change["commit"] == commit and change["kind"] in BAD_KINDS and change["shape"] != "flip":
            fault: Fault = "accuracy" if change["kind"] == LESS_ACCURATE else "speed"
            found[fault] = change["previous_commit"], commit
    return found
