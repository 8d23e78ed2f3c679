"""The part of a history that one page looks at: one machine and one environment."""

import math
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import pandas as pd

from perfpar.core.formatting import short
from perfpar.history.lines import (
    followed_commits,
    followed_names,
    newest_followed,
    unresolved_failures,
)
from perfpar.history.loading import History
from perfpar.history.series import in_place, verdict_rows
from perfpar.report.states import FAILING, NOT_CHECKED, states


@dataclass(frozen=True, eq=False)
class Scope:
    machine: str
    env: str
    rows: pd.DataFrame  # oldest first, one for each benchmark and commit, with a column "state"
    commits: dict[str, str]  # hash to label, newest first
    history: History
    _failures: dict[str, pd.DataFrame] = field(default_factory=dict)  # by commit

    @cached_property
    def newest(self) -> str:
        """On a followed branch, if any of its commits was measured here."""
        return newest_followed(self.history, self.commits) or next(iter(self.commits))

    @cached_property
    def off_branch(self) -> set[str]:
        return self.commits.keys() - followed_commits(self.history)

    def at(self, commit: str) -> pd.DataFrame:
        return self.rows[self.rows["commit"] == commit]

    def line(self, commit: str) -> list[str]:
        """This commit and its ancestors that were measured here, oldest first."""
        return [one for one in self.history.ancestry.line(commit) if one in self.commits]

    def before(self, commit: str) -> str | None:
        return next(iter(self.line(commit)[-2:-1]), None)

    def around(self, commit: str, most: int) -> list[str]:
        """The newest commits or, if `commit` is not among them, its neighbours. Newest first."""
        hashes = list(self.commits)
        place = hashes.index(commit)
        start = 0 if place < most else place - most // 2
        return hashes[start : start + most]

    def past(self, row: "pd.Series[Any]") -> pd.DataFrame:
        """The rows of this one's benchmark that lead up to it, and itself."""
        own: pd.DataFrame = self.rows[self.rows["benchmark"] == row["benchmark"]]
        return own[own["commit"].isin(self.line(row["commit"]))]

    def up_to(self, commit: str, most: int | None = None) -> pd.DataFrame:
        """The rows of this commit and of its ancestors."""
        return self.rows[self.rows["commit"].isin(self.line(commit)[-(most or 0) :])]

    def failures(self, commit: str) -> pd.DataFrame:
        """A row for each variant that fails at this commit, or did when it was last judged."""
        if not self._ever_failed:  # spares a long history the walk to each commit
            return self.rows.iloc[:0]
        if commit not in self._failures:
            rows = verdict_rows(unresolved_failures(self.history, self.up_to(commit)))
            self._failures[commit] = rows.drop_duplicates("variant", keep="last")
        return self._failures[commit]

    @cached_property
    def _ever_failed(self) -> bool:
        return bool(self.rows["state"].isin(FAILING).any())


def environments(history: History) -> dict[str, list[str]]:
    """Each machine's. Those with the newest followed results come first, then those with most."""
    table = history.table
    followed = table["order"].where(table["commit"].isin(followed_commits(history)), -1)
    groups = followed.groupby([table["machine"], table["env"]], observed=True).agg(["max", "size"])
    found: dict[str, list[str]] = {}
    for machine, env in groups.sort_values(["max", "size"], ascending=False, kind="stable").index:
        found.setdefault(machine, []).append(env)
    return found


def select(history: History, machine: str, env: str) -> Scope:
    rows = in_place(history.table, machine, env)
    rows = rows.drop_duplicates(["benchmark", "commit"], keep="last")
    return Scope(
        machine, env, rows.assign(state=states(rows)), commit_labels(history, rows), history
    )


def off_branch_words(history: History) -> str:
    return f"not on {followed_names(history)}" if any(history.branches) else "on a side branch"


def commit_labels(history: History, rows: pd.DataFrame) -> dict[str, str]:
    """Newest first."""
    followed, off = followed_commits(history), f" ({off_branch_words(history)})"
    firsts = rows.drop_duplicates("commit").iloc[::-1]
    days = firsts["date"].dt.strftime("%Y-%m-%d")
    return {
        commit: f"{short(commit)}{off * (commit not in followed)} {subject or day}"
        for commit, subject, day in zip(firsts["commit"], firsts["subject"], days, strict=True)
    }


def has_time(rows: pd.DataFrame) -> "pd.Series[bool]":
    return (rows["kind"] == "time") & rows["value"].between(0, math.inf, inclusive="neither")


def crashed(rows: pd.DataFrame) -> "pd.Series[bool]":
    """Runs that failed, though no verdict says so."""
    return rows["state"].isin(["PASS", NOT_CHECKED]) & (rows["outcome"] == "failed")
