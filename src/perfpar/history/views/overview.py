"""One commit against the one before it."""

import math
import statistics
from collections import Counter, defaultdict
from dataclasses import dataclass
from typing import NamedTuple

import pandas as pd

from perfpar.history.changes import find_changes
from perfpar.history.compare import compare
from perfpar.history.comparison import Comparison, Estimate, Outcome, Side, make_row, worst_first
from perfpar.history.views.scope import Scope, crashed, verdict_rows
from perfpar.history.views.verdict import Finding, findings
from perfpar.history.views.wording import FAILING, NOT_CHECKED, STATES

_COMMITS_LISTED = 8
_COMMITS_FOR_STEPS = 60
_COMMITS_IN_SPARKLINE = 30


class Cell(NamedTuple):
    states: dict[str, int]  # worst first
    seconds: float | None  # the geometric mean of the cases that are not wrong
    ratio: float | None  # likewise, against the commit before


class CommitLine(NamedTuple):
    commit: str
    subject: str
    day: str
    states: dict[str, int]
    failed_runs: int  # that no verdict accounts for
    steps: dict[str, int]  # such as {"slower": 2}


class Spark(NamedTuple):
    values: list[float]  # NaN where there is none
    failing: list[bool]


@dataclass(frozen=True)
class Overview:
    comparison: Comparison
    base: str | None
    findings: list[Finding]
    grid: dict[tuple[str, str], dict[str, Cell]]  # (suite, back end) to device to cell
    groups: dict[str, Cell]  # benchmarks that are not perfpar's, by module or class
    recent: list[CommitLine]
    sparks: dict[str, Spark]
    states: dict[str, str]  # by benchmark


def overview(scope: Scope, commit: str) -> Overview:
    base, here = scope.before(commit), scope.at(commit)
    if base:
        before, after = (Side(one, scope.machine, env=scope.env) for one in (base, commit))
        comparison = compare(scope.rows, before, after)
    else:
        comparison = _first_commit(here, commit)
    wrong = ("FAIL", "ERROR")
    ratios = {
        row.benchmark: row.ratio
        for row in comparison.rows
        if row.ratio and row.base_status not in wrong
    }
    grid: dict[tuple[str, str], dict[str, Cell]] = defaultdict(dict)
    for (suite, backend, device), rows in verdict_rows(here).groupby(
        ["suite", "backend", "device"], observed=True
    ):
        grid[str(suite), str(backend)][str(device)] = _cell(rows, ratios)
    return Overview(
        comparison,
        base,
        findings(comparison),
        dict(grid),
        _groups(here[here["status"].isna()], ratios),
        _recent(scope, commit),
        _sparks(scope.up_to(commit, _COMMITS_IN_SPARKLINE)),
        dict(zip(here["benchmark"], here["state"], strict=True)),
    )


def _first_commit(here: pd.DataFrame, commit: str) -> Comparison:
    """Against nothing: every result is new, or broken."""
    judged = set(verdict_rows(here).index)
    rows = []
    for index, result in zip(here.index, here.to_dict("records"), strict=True):
        given = {str(name): value for name, value in result.items() if pd.notna(value)}
        measured = given["kind"] != "parity" and math.isfinite(given.get("value", math.nan))
        if given["kind"] == "rate" or not (index in judged or measured or "status" not in given):
            continue
        head = Outcome(
            given["value"] if measured else None,
            given.get("status") if index in judged else None,
            given["outcome"] == "failed" and given.get("status") != "SKIP",
            given.get("known_failure") if index in judged else None,
            given.get("message", ""),
        )
        about = {name: given[name] for name in ("kind", "unit", "machine", "env")}
        rows.append(make_row(given["benchmark"], Outcome(), head, Estimate(), **about))
    return Comparison(Side(commit), Side(commit), "stored", 0.0, worst_first(rows), [], [])


def _tally(states: "pd.Series[str]") -> dict[str, int]:
    found = Counter(states)
    return {state: found[state] for state in STATES if found[state]}


def _cell(rows: pd.DataFrame, ratios: dict[str, float]) -> Cell:
    sound = rows["state"].isin(["PASS", NOT_CHECKED]) & (rows["kind"] == "time")
    timed = rows[sound & rows["value"].between(0, math.inf, inclusive="neither")]
    changes = [ratios[name] for name in timed["benchmark"] if name in ratios]
    return Cell(
        _tally(rows["state"].mask(crashed(rows), "ERROR")),
        statistics.geometric_mean(timed["value"]) if len(timed) else None,
        statistics.geometric_mean(changes) if changes else None,
    )


def _groups(rows: pd.DataFrame, ratios: dict[str, float]) -> dict[str, Cell]:
    """By the first part of their names in which the benchmarks differ."""
    parts = {name: name.split(".") for name in rows["name"].unique()}
    longest = max(map(len, parts.values()), default=0)
    depth = next(
        (n for n in range(longest) if len({tuple(p[: n + 1]) for p in parts.values()}) > 1), 0
    )
    group = rows["name"].astype(str).map({n: p[min(depth, len(p) - 1)] for n, p in parts.items()})
    return {str(name): _cell(members, ratios) for name, members in rows.groupby(group)}


def _recent(scope: Scope, commit: str) -> list[CommitLine]:
    """The newest commits or, for an older `commit`, those around it."""
    listed = scope.around(commit, _COMMITS_LISTED)
    window = scope.up_to(scope.around(commit, _COMMITS_FOR_STEPS)[0], _COMMITS_FOR_STEPS)
    changes = find_changes(window[window["kind"] != "parity"])
    lines = []
    for one in listed:
        rows = window[window["commit"] == one]
        lines.append(
            CommitLine(
                one,
                rows["subject"].iloc[0],
                f"{rows['date'].iloc[0]:%Y-%m-%d}",
                _tally(verdict_rows(rows)["state"]),
                int(crashed(rows).sum()),
                dict(Counter(changes.loc[changes["commit"] == one, "kind"])),
            )
        )
    return lines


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
