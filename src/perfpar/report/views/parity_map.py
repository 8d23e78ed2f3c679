"""The status of every case at every commit."""

from dataclasses import dataclass
from typing import Any

import pandas as pd

from perfpar.history.series import verdict_rows
from perfpar.report.states import FAILING, STATES
from perfpar.report.views.scope import Scope

_COMMITS_SHOWN = 16
_RANK = {state: rank for rank, state in enumerate(STATES)}


@dataclass(frozen=True)
class ParityMap:
    variants: list[str]  # worst first
    commits: list[str]  # oldest first
    cells: pd.DataFrame  # the table's columns, and "rank"
    failures: list[str]  # those that failed when last judged, as of the chosen commit

    def cell(self, variant: str, commit: str) -> "pd.Series[Any] | None":
        found = self.cells[(self.cells["variant"] == variant) & (self.cells["commit"] == commit)]
        return found.iloc[0] if len(found) else None

    def worst_at(self, commit: str) -> str | None:
        here = self.cells[self.cells["commit"] == commit]
        ranked = here.sort_values(["rank", "error_ratio"], ascending=[True, False])
        failing = ranked.loc[ranked["state"].isin(FAILING), "variant"]
        return next(iter([*failing, *self.failures, *ranked["variant"]]), None)


def suites(scope: Scope) -> list[str]:
    return sorted(scope.rows.loc[scope.rows["status"].notna(), "suite"].unique())


def variants(scope: Scope) -> list[str]:
    return sorted(scope.rows.loc[scope.rows["status"].notna(), "variant"].unique())


def failing_commits(scope: Scope) -> list[str]:
    """Those on a followed branch, newest first."""
    failing = scope.rows.loc[scope.rows["state"].isin(FAILING), "commit"].unique()
    return [commit for commit in failing[::-1] if commit not in scope.off_branch]


def parity_map(scope: Scope, commit: str, suite: str | None) -> ParityMap:
    commits = scope.around(commit, _COMMITS_SHOWN)[::-1]
    rows = scope.rows[scope.rows["commit"].isin(commits)]
    cells = verdict_rows(rows[rows["suite"] == suite] if suite else rows)
    cells = cells.astype({"variant": str, "commit": str}).assign(rank=cells["state"].map(_RANK))
    variants = list(cells.groupby("variant")["rank"].min().sort_values(kind="stable").index)
    wrong = set(scope.failures(commit)["variant"])
    return ParityMap(variants, commits, cells, [name for name in variants if name in wrong])
