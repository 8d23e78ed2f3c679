"""The results that are one history: those on the line of a commit or a branch."""

from collections.abc import Container, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

from perfpar.core.formatting import some_of
from perfpar.history.coverage import COMMITS_UNTIL_RETIRED
from perfpar.history.loading import History
from perfpar.history.series import SERIES_COLUMNS, failing

_NOT_MEASURED = "not measured"
_GAPS_NAMED = 3
_SILENCE_UNTIL_RETIRED = pd.Timedelta(days=90)


class Gap(NamedTuple):
    """A commit that may be to blame for a change, and has no result to say so."""

    commit: str
    why: str


def on_line(history: History, commit: str) -> pd.DataFrame:
    """The rows of a commit and of those that lead up to it."""
    ancestry = history.ancestry
    orders = np.zeros(len(ancestry.order), bool)
    orders[[ancestry.order[one] for one in ancestry.line(commit)]] = True
    return history.table if orders.all() else history.table[orders[history.table["order"]]]


def end_of_line(history: History, commit: str) -> str:
    """Of a line through the commit: a followed branch, where one will do."""
    onward = history.ancestry.onward(commit)
    return next((end for end in history.branches.values() if end in onward), onward[-1])


def followed_commits(history: History) -> set[str]:
    """The measured commits that lie on a followed branch."""
    return {commit for end in history.branches.values() for commit in history.ancestry.line(end)}


def followed_names(history: History) -> str:
    return " or ".join(history.branches) or "the newest commit"


def newest_followed(history: History, among: Container[str]) -> str | None:
    """The end of the first branch that no other carries on, of those commits alone."""
    lines = [
        [c for c in history.ancestry.line(end) if c in among] for end in history.branches.values()
    ]
    passed = {commit for line in lines for commit in line[:-1]}
    return next((line[-1] for line in lines if line and line[-1] not in passed), None)


def unmeasured_heads(history: History) -> dict[str, str]:
    """The followed branches whose last commit has no stored result, each with that commit."""
    return {
        name: head for name, head in history.heads.items() if head not in history.ancestry.order
    }


def ordering_notes(history: History) -> list[str]:
    """What a reader should know about which commits were joined, and in what order."""
    ancestry, followed = history.ancestry, followed_commits(history)
    notes = []
    if guessed := len(followed & ancestry.guessed):
        notes.append(
            f"The order of {guessed + 1:,} commits is a guess from their dates: neither a git repo "
            "nor their results say what came before them. A rebase can make a break look like a "
            "fix. For the true order, read the results in a full clone of the project."
        )
    if others := len(ancestry.order) - len(followed):
        names = followed_names(history)
        notes.append(
            f"Left out: {others:,} of the measured commits, which are not on the line of {names}."
            + (' The "branches" of asv.conf.json say which to follow.' if history.repo else "")
        )
    return notes


def retired_series(history: History, rows: pd.DataFrame) -> set[tuple[str, ...]]:
    """Those of one line's series that are no longer measured, and so say nothing about today.

    A run that left a benchmark out does not retire it, or `--bench` would hide a failure.
    """
    last = rows[rows["outcome"] != "skipped"].drop_duplicates(list(SERIES_COLUMNS), keep="last")
    runs = rows.drop_duplicates("file")
    newest = runs.groupby(["machine", "env"], observed=True)["order"].max().to_dict()
    recent = {
        machine: np.unique(orders)[-COMMITS_UNTIL_RETIRED:][0]
        for machine, orders in runs.groupby("machine", observed=True)["order"]
    }
    measured = last[last["outcome"] == "ok"]
    versions = {key[:3]: key[3] for key in _keys(measured)}
    too_old = runs["date"].max() - _SILENCE_UNTIL_RETIRED
    retired = set()
    facts = (last[name] for name in ("name", "variant", "order", "date", "outcome"))
    for key, name, variant, order, date, outcome in zip(_keys(last), *facts, strict=True):
        _, machine, env, version = key
        # A smaller profile lists fewer of perfpar's variants, so they are given longer.
        missed = order < (recent[machine] if isinstance(variant, str) else newest[machine, env])
        if (
            (outcome == "ok" and versions[key[:3]] != version)
            or (missed and history.listed and name not in history.listed)
            or newest[machine, env] < recent[machine]
            or date < too_old
        ):
            retired.add(key)
    return retired


def current_rows(history: History, rows: pd.DataFrame) -> pd.DataFrame:
    """The last row of each of a line's series that is not retired."""
    last = rows.drop_duplicates(list(SERIES_COLUMNS), keep="last")
    retired = retired_series(history, rows)
    return last[[key not in retired for key in _keys(last)]]


def unresolved_failures(history: History, rows: pd.DataFrame) -> pd.DataFrame:
    """Of one line: each last result that is a failure. A skip since then resolves none."""
    is_plain = rows["status"].isna()
    wrong = failing(rows) | (is_plain & (rows["outcome"] == "failed"))
    if not wrong.any():
        return rows.iloc[:0]
    ran = rows[(rows["status"] != "SKIP") & ~(is_plain & (rows["outcome"] == "skipped"))]
    last = ran.drop_duplicates(["benchmark", "machine", "env"], keep="last")
    last = last[wrong[last.index]]
    retired = retired_series(history, ran) if len(last) else set()
    return last[np.array([key not in retired for key in _keys(last)], bool)]


def _keys(rows: pd.DataFrame) -> Iterator[tuple[str, ...]]:
    return zip(*(rows[name] for name in SERIES_COLUMNS), strict=True)


def named_gaps(found: Sequence[Gap]) -> str:
    notable_first = sorted(found, key=lambda gap: gap.why == _NOT_MEASURED)
    return some_of([f"{gap.commit[:8]} ({gap.why})" for gap in notable_first], _GAPS_NAMED)


def gaps(history: History, earlier: str, later: str, own: pd.DataFrame) -> list[Gap]:
    """The commits between two results of a series. `own` has that series' rows, of any kind."""
    commits = history.ancestry.between(earlier, later)
    if not commits:
        return []
    folder = Path(own["file"].iloc[-1]).parent
    why = {c: f"{path.name} cannot be read" for c, path in history.damaged if path.parent == folder}
    own = own[own["commit"].isin(commits)]
    for commit, outcome, status in zip(own["commit"], own["outcome"], own["status"], strict=True):
        wrong = "its answer is wrong" if status in ("FAIL", "ERROR") else ""
        why[commit] = {"failed": "its run failed", "skipped": "skipped"}.get(outcome, wrong)
    return [Gap(c, why.get(c, _NOT_MEASURED)) for c in commits if why.get(c) != ""]
