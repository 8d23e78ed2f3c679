"""The part of a history that one page looks at: one machine and one environment."""

from dataclasses import dataclass

import pandas as pd

from perfpar.history.views.wording import FAILING, NOT_CHECKED, short, states


@dataclass(frozen=True, eq=False)
class Scope:
    machine: str
    env: str
    rows: pd.DataFrame  # oldest first, one for each benchmark and commit, with a column "state"
    commits: dict[str, str]  # hash to label, newest first

    def at(self, commit: str) -> pd.DataFrame:
        return self.rows[self.rows["commit"] == commit]

    def before(self, commit: str) -> str | None:
        hashes = list(self.commits)
        place = hashes.index(commit) + 1
        return hashes[place] if place < len(hashes) else None

    def around(self, commit: str, most: int) -> list[str]:
        """The newest commits or, if `commit` is not among them, its neighbours. Newest first."""
        hashes = list(self.commits)
        place = hashes.index(commit)
        start = 0 if place < most else place - most // 2
        return hashes[start : start + most]

    def up_to(self, commit: str, most: int) -> pd.DataFrame:
        """The rows of this commit and of those before it."""
        hashes = list(self.commits)
        place = hashes.index(commit)
        return self.rows[self.rows["commit"].isin(hashes[place : place + most])]


def environments(table: pd.DataFrame) -> dict[str, list[str]]:
    """Each machine's environments. Those with the newest, then the most, results come first."""
    groups = table.groupby(["machine", "env"], observed=True)["order"].agg(["max", "size"])
    found: dict[str, list[str]] = {}
    for machine, env in groups.sort_values(["max", "size"], ascending=False, kind="stable").index:
        found.setdefault(machine, []).append(env)
    return found


def select(table: pd.DataFrame, machine: str, env: str) -> Scope:
    rows = table[(table["machine"] == machine) & (table["env"] == env)]
    rows = rows.drop_duplicates(["benchmark", "commit"], keep="last")
    return Scope(machine, env, rows.assign(state=states(rows)), commit_labels(rows))


def commit_labels(rows: pd.DataFrame) -> dict[str, str]:
    """Newest first."""
    firsts = rows.drop_duplicates("commit").iloc[::-1]
    days = firsts["date"].dt.strftime("%Y-%m-%d")
    return {
        commit: f"{short(commit)} {subject or day}"
        for commit, subject, day in zip(firsts["commit"], firsts["subject"], days, strict=True)
    }


def crashed(rows: pd.DataFrame) -> "pd.Series[bool]":
    """Runs that failed, though no verdict says so."""
    return rows["state"].isin(["PASS", NOT_CHECKED]) & (rows["outcome"] == "failed")


def failures(rows: pd.DataFrame) -> list[str]:
    """The benchmarks that are wrong or crashed, with one for each checked variant."""
    judged = verdict_rows(rows)
    wrong = judged.loc[judged["state"].isin(FAILING), "benchmark"]
    return [*wrong, *rows.loc[crashed(rows), "benchmark"]]


def failures_elsewhere(
    table: pd.DataFrame, scope: Scope, commit: str
) -> dict[tuple[str, str], int]:
    """How much fails at this commit, for each other machine and environment where anything does."""
    here = table[table["commit"] == commit]
    places = set(zip(here["machine"], here["env"], strict=True)) - {(scope.machine, scope.env)}
    counts = {place: len(failures(select(here, *place).rows)) for place in sorted(places)}
    return {place: amount for place, amount in counts.items() if amount}


def verdict_rows(rows: pd.DataFrame) -> pd.DataFrame:
    """One row for each checked variant and commit: its time, where it has one."""
    checked = rows[rows["status"].notna()]
    time_first = checked.sort_values("kind", key=lambda kind: kind != "time", kind="stable")
    return time_first.drop_duplicates(["variant", "commit"]).sort_index()
