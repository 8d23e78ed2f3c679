"""One commit against the one before it."""

import math
import statistics
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import pandas as pd

from perfpar.compare.comparison import Comparison, Side
from perfpar.compare.elsewhere import elsewhere
from perfpar.compare.known import around, compare_with_past
from perfpar.compare.paired.evidence import runs_of
from perfpar.history.changes import changes_at
from perfpar.history.series import verdict_rows
from perfpar.history.steps import LONG_SERIES
from perfpar.report.findings import Finding, findings
from perfpar.report.states import FAILING, NOT_CHECKED, count_states
from perfpar.report.views.scope import Scope, crashed, has_time
from perfpar.report.wording import TONES, has_words

_COMMITS_LISTED = 12
_COMMITS_IN_SPARKLINE = 30


class Cell(NamedTuple):
    states: dict[str, int]  # worst first
    seconds: float | None  # the geometric mean of the cases that are not wrong
    moved: dict[str, int]  # what was shown to have changed, such as {"slower": 2}


class CommitLine(NamedTuple):
    commit: str
    subject: str
    day: str
    states: dict[str, int]
    failed_runs: int  # that no verdict accounts for
    steps: dict[str, int]  # such as {"slower": 2}

    def matches(self, search: str) -> bool:
        tone = "bad" if self.failed_runs or self.states.keys() & FAILING else "plain"
        return has_words(search, tone, self.commit, self.subject, *self.steps)


class Spark(NamedTuple):
    values: list[float]  # NaN where there is none
    failing: list[bool]


@dataclass(frozen=True)
class Overview:
    comparison: Comparison
    base: str | None
    findings: list[Finding]
    grid: dict[tuple[str, str], dict[str, Cell]]  # (suite, implementation) to device to cell
    groups: dict[str, Cell]  # benchmarks that are not perfpar's, by module or class
    recent: list[CommitLine]
    sparks: dict[str, Spark]
    states: dict[str, str]  # by benchmark
    other_runs: list[Comparison]  # paired runs of this commit against an earlier one than `base`
    elsewhere: list[Comparison]  # of other machines, environments and branches


def overview(scope: Scope, commit: str, runs: Sequence[Comparison] = ()) -> Overview:
    """`runs` are any stored paired runs, newest first."""
    base, here = scope.before(commit), scope.at(commit)
    head = Side(commit, scope.machine, env=scope.env)
    comparison = compare_with_past(scope.history, head, runs)
    others = {
        run.base.commit: run
        for run in reversed(runs)
        if run.base.commit not in (base, commit)
        and runs_of([run], replace(head, commit=run.base.commit), head)
    }
    found = findings(comparison)
    moved = {f.row.benchmark: _moves(f) for f in found}
    grid: dict[tuple[str, str], dict[str, Cell]] = defaultdict(dict)
    for (suite, backend, device), rows in _standing(scope, commit).groupby(
        ["suite", "backend", "device"], observed=True
    ):
        grid[str(suite), str(backend)][str(device)] = _cell(rows, moved)
    return Overview(
        comparison,
        base,
        found,
        dict(grid),
        _groups(here[here["status"].isna()], moved),
        _recent(scope, commit, runs),
        _sparks(scope.up_to(commit, _COMMITS_IN_SPARKLINE)),
        dict(zip(here["benchmark"], here["state"], strict=True)),
        [around(scope.history, run, runs) for run in others.values()],
        elsewhere(scope.history, head, runs, with_branches=commit == scope.newest),
    )


def _standing(scope: Scope, commit: str) -> pd.DataFrame:
    """A row for each variant: its verdict at this commit, or a failure that nothing has undone.

    A PASS of code that fails another case is left out.
    """
    verdicts = pd.concat([verdict_rows(scope.at(commit)), scope.failures(commit)])
    verdicts = verdicts.drop_duplicates("variant", keep="last")
    return verdicts[(verdicts["state"] != "PASS") | verdicts["wrong_in"].isna()]


def _moves(finding: Finding) -> list[str]:
    return [
        word for word in finding.words if word != finding.parity_word and TONES[word] != "plain"
    ]


def _cell(rows: pd.DataFrame, moved: dict[str, list[str]]) -> Cell:
    timed = rows[
        has_time(rows) & rows["state"].isin(["PASS", NOT_CHECKED]) & rows["wrong_in"].isna()
    ]
    return Cell(
        count_states(rows["state"].mask(crashed(rows), "ERROR")),
        statistics.geometric_mean(timed["value"]) if len(timed) else None,
        dict(Counter(word for name in rows["benchmark"] for word in moved.get(name, ()))),
    )


def _groups(rows: pd.DataFrame, moved: dict[str, list[str]]) -> dict[str, Cell]:
    """By the first part of their names in which the benchmarks differ."""
    parts = {name: name.split(".") for name in rows["name"].unique()}
    longest = max(map(len, parts.values()), default=0)
    depth = next(
        (n for n in range(longest) if len({tuple(p[: n + 1]) for p in parts.values()}) > 1), 0
    )
    group = rows["name"].astype(str).map({n: p[min(depth, len(p) - 1)] for n, p in parts.items()})
    return {str(name): _cell(members, moved) for name, members in rows.groupby(group)}


def _recent(scope: Scope, commit: str, runs: Sequence[Comparison]) -> list[CommitLine]:
    """The newest commits or, for an older `commit`, those around it."""
    listed = scope.around(commit, _COMMITS_LISTED)
    window = scope.rows[scope.rows["commit"].isin(listed)]
    lines = []
    for one in listed:
        rows = window[window["commit"] == one]
        lines.append(
            CommitLine(
                one,
                rows["subject"].iloc[0],
                f"{rows['date'].iloc[0]:%Y-%m-%d}",
                count_states(_standing(scope, one)["state"]),
                int(crashed(rows).sum()),
                dict(Counter(_step_words(scope, rows, runs))),
            )
        )
    return lines


def _step_words(scope: Scope, rows: pd.DataFrame, runs: Sequence[Comparison]) -> list[str]:
    """Of one commit's rows. A long history's list of changes has them, but for wrong code."""
    commit = rows["commit"].iloc[0]
    is_right = rows["wrong_in"].isna().all() and not rows["state"].isin(FAILING).any()
    is_paired = any(run.head.commit == commit for run in runs)
    if len(scope.commits) >= LONG_SERIES and is_right and not is_paired:
        changes = changes_at(scope.history, scope.machine, scope.env, commit)
        return list(changes.loc[changes["shape"] != "flip", "kind"])
    own = compare_with_past(scope.history, Side(commit, scope.machine, env=scope.env), runs)
    return [word for finding in findings(own) for word in _moves(finding)]


def _sparks(rows: pd.DataFrame) -> dict[str, Spark]:
    """Only results of a benchmark's latest version, since others are not comparable."""
    sparks: dict[str, Spark] = {}
    versions: dict[str, str] = {}
    columns = (rows[name].tolist() for name in ("benchmark", "version", "value", "state"))
    for benchmark, version, value, state in zip(*columns, strict=True):
        changed = math.isfinite(value) and versions.setdefault(benchmark, version) != version
        if changed or benchmark not in sparks:
            sparks[benchmark] = Spark([], [])
        if changed:
            versions[benchmark] = version
        sparks[benchmark].values.append(value if math.isfinite(value) else math.nan)
        sparks[benchmark].failing.append(state in FAILING)
    return sparks
