"""One benchmark over commits, with others beside it."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from perfpar.compare.comparison import Comparison
from perfpar.compare.paired.changes import with_paired_runs
from perfpar.core import naming
from perfpar.core.formatting import quantity, short
from perfpar.core.naming import PARITY, TIME
from perfpar.history.accuracy import ACCURACY_KINDS
from perfpar.history.alerts import changes_in
from perfpar.history.changes import BAD_KINDS, Change, as_records
from perfpar.history.environments import environment_changes
from perfpar.history.lines import on_line
from perfpar.history.loading import History
from perfpar.history.series import counted, in_place
from perfpar.history.shifts import fitted_levels
from perfpar.history.steps import SMALLEST_STEP, relative_noise
from perfpar.history.verdict_columns import RATES
from perfpar.report.changes import remarks, verdict
from perfpar.report.states import FAILING, states, title
from perfpar.report.views.scope import Scope

_BAND_DEVIATIONS = 2
_MOST_SIBLINGS = 5
_WITHOUT_A_VALUE = {"failed": "run failed", "skipped": "skipped"}


class Line(NamedTuple):
    benchmark: str
    machine: str
    env: str


class Mark(NamedTuple):
    x: int  # of the first commit after the change
    kind: str  # "worse", "better", one of `ACCURACY_KINDS`, "benchmark", "environment" or "gap"
    text: str
    size: float = 0.0  # of a change, on a log scale
    shape: str = ""  # as in the list of changes
    remarks: tuple[str, ...] = ()


@dataclass(frozen=True)
class Trend:
    """The first of `lines` is in focus: the band, the noise and the marks are its own.

    Each line has the table's columns and "x", "state", "text" and "stretch". Results of
    different stretches are not joined. The first also has "level", "low" and "high".
    `judges` are like lines, of other cases whose verdicts cover the one in focus.
    """

    lines: dict[str, pd.DataFrame]
    commits: pd.DataFrame  # commit, date and subject of each x
    marks: list[Mark]
    noise: float | None
    judges: dict[str, pd.DataFrame]

    @property
    def focus(self) -> pd.DataFrame:
        return next(iter(self.lines.values()))

    @property
    def unseen(self) -> list[str]:
        """The lines that have no figure at these commits."""
        return [label for label, rows in self.lines.items() if not (rows["outcome"] == "ok").any()]


def benchmarks(scope: Scope) -> dict[str, str]:
    """Name to title. Times that the newest commit has measured come first."""
    last = scope.rows[scope.rows["kind"] != "parity"].drop_duplicates("benchmark", keep="last")
    ranked = last.assign(
        unmeasured=last["outcome"] != "ok", age=-last["order"], other=last["kind"] != "time"
    ).sort_values(["unmeasured", "age", "other"], kind="stable")
    pairs = zip(ranked["benchmark"], ranked["variant"], strict=True)
    return {name: title(name, variant) for name, variant in pairs}


def lines_beside(table: pd.DataFrame, line: Line) -> tuple[dict[str, Line], list[str]]:
    """What can be drawn beside a line, by label, and the labels to draw unless asked otherwise."""
    own = table[table["benchmark"] == line.benchmark]
    first = own.iloc[0]
    here = in_place(table, line.machine, line.env)
    labels: dict[str, Line] = {}
    usual = []
    if pd.isna(first["variant"]):
        for params in here.loc[here["name"] == first["name"], "params"].unique():
            name = f"{first['name']}({params})" if params else first["name"]
            labels[f"({params})"] = line._replace(benchmark=name)
    else:
        suffix = line.benchmark.removeprefix(first["variant"])
        same_case = (here["suite"] == first["suite"]) & (here["case"] == first["case"])
        for row in here[same_case & (here["outcome"] == "ok")].drop_duplicates("benchmark").iloc:
            if row["benchmark"] == row["variant"] + suffix and row["benchmark"] != line.benchmark:
                labels[_variant_label(row)] = line._replace(benchmark=row["benchmark"])
                usual += [_variant_label(row)] if row["dtype"] == first["dtype"] else []
    for machine, env in own[["machine", "env"]].drop_duplicates().itertuples(index=False):
        labels[f"{machine} · {env}"] = Line(line.benchmark, machine, env)
    return {k: other for k, other in labels.items() if other != line}, usual[:_MOST_SIBLINGS]


def covering_lines(scope: Scope, row: "pd.Series[Any]") -> tuple[tuple[str, Line], ...]:
    """The verdicts worth a strip under its trend: each that ever failed, or else an untimed one."""
    rows = scope.rows[scope.rows["covered_by"].isin([row["covered_by"]])].dropna(subset="variant")
    rows = rows[rows["variant"] != row["variant"]]
    timed = rows.loc[(rows["kind"] == TIME) & (rows["outcome"] == "ok"), "variant"]
    untimed = sorted(set(rows["variant"]) - set(timed))
    failed = sorted(set(rows.loc[rows["state"].isin(FAILING), "variant"]))
    shown = [row["covered_by"]] if row["covered_by"] in untimed else failed or untimed[:1]
    return tuple(
        (cover_label(row, name), Line(f"{name}.track_{PARITY}", scope.machine, scope.env))
        for name in shown[:_MOST_SIBLINGS]
    )


def cover_label(row: "pd.Series[Any]", variant: str) -> str:
    """For a variant whose verdict covers this row."""
    parsed = variant != row["covered_by"] and naming.parse(variant)
    return parsed[0].case if parsed else "all shapes and probes"


def _variant_label(row: Any) -> str:
    return f"{row['backend']}/{row['dtype']}/{row['device']}"


def trend(
    history: History,
    focus: Line,
    others: tuple[tuple[str, Line], ...],
    most: int | None,
    through: str | None = None,
    smallest: float = SMALLEST_STEP,
    judges: tuple[tuple[str, Line], ...] = (),
    label: str = "",
    runs: Sequence[Comparison] = (),
) -> Trend:
    """The last `most` commits of one branch. Steps and noise come from its whole history."""
    table = on_line(history, end := _end_of_line(history, focus, through))
    own, marks, noise = _fitted(line_rows(table, focus))
    orders = dict(zip(own["commit"], own["order"], strict=True))
    marks += [
        _mark(history, {**each, "together_with": None}, orders[each["commit"]])
        for each in changes_of(history, focus, end, smallest, runs)
        if each["commit"] in orders and each["kind"] not in ("broke", "missing", "fixed")
    ]
    lost = _lost_results(history, own)
    own["stretch"] += own["order"].isin([mark.x for mark in lost]).cumsum()
    marks += lost
    lines = {label or _label_in_focus(own.iloc[0], focus, [line for _, line in others]): own}
    lines |= {label: line_rows(table, line) for label, line in others}
    commits = pd.concat(rows[["order", "commit", "date", "subject"]] for rows in lines.values())
    commits = commits.drop_duplicates("order").sort_values("order")
    if most:  # counted back from the last result of the line in focus
        commits = commits[commits["order"] >= own["order"].iloc[-most:].iloc[0]]
    place = {order: x for x, order in enumerate(commits["order"])}
    return Trend(
        {label: _placed(rows, place) for label, rows in lines.items()},
        commits.reset_index(drop=True),
        [mark._replace(x=place[mark.x]) for mark in marks if place.get(mark.x)],
        noise,
        {label: _placed(line_rows(table, line), place) for label, line in judges},
    )


def changes_of(
    history: History,
    line: Line,
    end: str,
    smallest: float = SMALLEST_STEP,
    runs: Sequence[Comparison] = (),
) -> list[Change]:
    """As the list of all changes has them. A time has its accuracy's too, and a rate its time's."""
    names, parsed = [line.benchmark], naming.parse(line.benchmark)
    if parsed and parsed[1] in (TIME, *RATES):
        names = [parsed[0].benchmark(TIME), parsed[0].benchmark(PARITY)]
    table = on_line(history, end)
    rows = in_place(table[table["benchmark"].isin(names)], line.machine, line.env)
    changes = with_paired_runs(history, changes_in(history, rows, smallest), runs, smallest)
    return as_records(in_place(changes[changes["benchmark"].isin(names)], line.machine, line.env))


def _mark(history: History, change: Change, order: int) -> Mark:
    kind, ratio = change["kind"], change["ratio"]
    if kind not in ACCURACY_KINDS:
        kind = "worse" if kind in BAD_KINDS else "better"
    size = abs(math.log(ratio)) if ratio else 1.0
    return Mark(
        int(order), kind, verdict(change), size, change["shape"], (*remarks(history, change),)
    )


def _label_in_focus(first: Any, focus: Line, others: list[Line]) -> str:
    """It says all by which the other lines differ from it."""
    what = f"({first['params']})" if first["params"] else ""
    what = what if pd.isna(first["variant"]) else _variant_label(first)
    elsewhere = any(other[1:] != focus[1:] for other in others)
    where = f"{focus.machine} · {focus.env}" if elsewhere or not what else ""
    return " on ".join(filter(None, [what, where]))


def _lost_results(history: History, own: pd.DataFrame) -> list[Mark]:
    """A mark at the result that follows each file that cannot be read."""
    ancestry, marks = history.ancestry, []
    folder, env = Path(own["file"].iloc[-1]).parent, own["env"].iloc[-1]
    commits = own["commit"].tolist()
    for commit, path in history.damaged:
        if path.parent != folder or env not in path.name or commit not in ancestry.nearest:
            continue
        after = own["order"].searchsorted(ancestry.order[ancestry.nearest[commit]], "right")
        if 0 < after < len(own) and commit in ancestry.between(*commits[after - 1 : after + 1]):
            text = f"{short(commit)} has no point, since its file cannot be read."
            marks.append(Mark(int(own["order"].iloc[after]), "gap", text))
    return marks


def _end_of_line(history: History, focus: Line, through: str | None) -> str:
    """Of a line through the commit that starts so: a followed branch, where one will do."""
    own = line_rows(history.table, focus)["commit"].tolist()
    wanted = {commit for commit in own if through and commit.startswith(through)} or set(own)
    ends = [*history.branches.values(), *reversed(own)]
    return str(next(end for end in ends if not wanted.isdisjoint(history.ancestry.line(end))))


def line_rows(table: pd.DataFrame, line: Line) -> pd.DataFrame:
    rows = in_place(table[table["benchmark"] == line.benchmark], line.machine, line.env)
    runs = rows.groupby("order")["order"].transform("size")
    rows = rows.assign(runs=runs).drop_duplicates("order", keep="last")
    # A failed build stores no version of its own.
    version = rows["version"].astype(object).where(rows["outcome"] == "ok").ffill().bfill()
    stretch = (version.notna() & (version != version.shift())).cumsum()
    return rows.assign(state=states(rows), version=version, stretch=stretch).reset_index(drop=True)


def _placed(rows: pd.DataFrame, place: dict[int, int]) -> pd.DataFrame:
    rows = rows[rows["order"].isin(place)]
    results = zip(rows["value"], rows["unit"], rows["outcome"], strict=True)
    text = [_WITHOUT_A_VALUE.get(how) or quantity(value, unit) for value, unit, how in results]
    return rows.assign(x=rows["order"].map(place), text=text)


def _fitted(rows: pd.DataFrame) -> tuple[pd.DataFrame, list[Mark], float | None]:
    """Add the level and the band. Until they are placed, marks hold the commit's order as x."""
    # The time of a wrong answer is drawn, but says nothing about the level.
    values = rows["value"].mask(rows["status"].isin(FAILING)).to_numpy(copy=True)
    wrong, right = rows["wrong_in"].notna().to_numpy(), np.flatnonzero(np.isfinite(values))
    values[right[~counted(wrong[right])]] = np.nan
    level, width = np.full(len(rows), np.nan), np.full(len(rows), np.nan)
    marks, noise = _environment_marks(rows), None
    orders = rows["order"].to_numpy()
    for start in np.flatnonzero(np.diff(rows["stretch"])) + 1:
        marks.append(
            Mark(int(orders[start]), "benchmark", "Its earlier results are not comparable.")
        )
    # A version that comes back carries on its series, as it does in the list of changes.
    versions = pd.factorize(rows["version"].astype(object), use_na_sentinel=False)[0]
    for version in reversed(dict.fromkeys(versions[::-1])):
        own = np.flatnonzero(versions == version)
        level[own], noise = fitted_levels(values[own]), relative_noise(values[own])
        width[own] = math.nan if noise is None else _BAND_DEVIATIONS * noise
    band = {"low": level * np.exp(-width), "high": level * np.exp(width)}
    return rows.assign(level=level, **band), marks, noise and _BAND_DEVIATIONS * noise


def _environment_marks(rows: pd.DataFrame) -> list[Mark]:
    ran = rows[rows["outcome"] == "ok"]
    return [
        Mark(order, "environment", "; ".join(map(str, environment_changes([(before, after)]))))
        for (_, before), (order, after) in pairwise(
            zip(ran["order"], ran["environment"], strict=True)
        )
        if before != after
    ]
