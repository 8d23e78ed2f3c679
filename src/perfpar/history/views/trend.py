"""One benchmark over commits, with others beside it."""

import math
from dataclasses import dataclass
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from perfpar.history.comparison import environment_changes
from perfpar.history.noise import relative_noise
from perfpar.history.report import quantity
from perfpar.history.steps import find_steps, levels
from perfpar.history.views import wording
from perfpar.history.views.scope import Scope

_BAND_DEVIATIONS = 2
_MOST_SIBLINGS = 5


class Line(NamedTuple):
    benchmark: str
    machine: str
    env: str


class Mark(NamedTuple):
    x: int  # of the first commit after the change
    kind: str  # "worse", "better", "benchmark" or "environment"
    text: str


@dataclass(frozen=True)
class Trend:
    """The first of `lines` is in focus: the band, the noise and the marks are its own.

    Each line has the table's columns and "x", "state", "text" and "stretch". Results of
    different stretches are not comparable. The first also has "level", "low" and "high".
    """

    lines: dict[str, pd.DataFrame]
    commits: pd.DataFrame  # commit, date and subject of each x
    marks: list[Mark]
    noise: float | None

    @property
    def focus(self) -> pd.DataFrame:
        return next(iter(self.lines.values()))


def benchmarks(scope: Scope) -> dict[str, str]:
    """Name to title. Times that the newest commit has measured come first."""
    last = scope.rows[scope.rows["kind"] != "parity"].drop_duplicates("benchmark", keep="last")
    ranked = last.assign(
        unmeasured=last["outcome"] != "ok", age=-last["order"], other=last["kind"] != "time"
    ).sort_values(["unmeasured", "age", "other"], kind="stable")
    pairs = zip(ranked["benchmark"], ranked["variant"], strict=True)
    return {name: wording.title(name, variant) for name, variant in pairs}


def companions(table: pd.DataFrame, line: Line) -> tuple[dict[str, Line], list[str]]:
    """What can be drawn beside a line, by label, and the labels to draw unless asked otherwise."""
    own = table[table["benchmark"] == line.benchmark]
    first = own.iloc[0]
    here = table[(table["machine"] == line.machine) & (table["env"] == line.env)]
    labels: dict[str, Line] = {}
    usual = []
    if pd.isna(first["variant"]):
        for params in here.loc[here["name"] == first["name"], "params"].unique():
            name = f"{first['name']}({params})" if params else first["name"]
            labels[f"({params})"] = line._replace(benchmark=name)
    else:
        figure = line.benchmark.removeprefix(first["variant"])
        same_case = (here["suite"] == first["suite"]) & (here["case"] == first["case"])
        for row in here[same_case & (here["outcome"] == "ok")].drop_duplicates("benchmark").iloc:
            if row["benchmark"] == row["variant"] + figure and row["benchmark"] != line.benchmark:
                labels[_variant_label(row)] = line._replace(benchmark=row["benchmark"])
                usual += [_variant_label(row)] if row["dtype"] == first["dtype"] else []
    for machine, env in own[["machine", "env"]].drop_duplicates().itertuples(index=False):
        labels[f"{machine} · {env}"] = Line(line.benchmark, machine, env)
    return {k: other for k, other in labels.items() if other != line}, usual[:_MOST_SIBLINGS]


def _variant_label(row: Any) -> str:
    return f"{row['backend']}/{row['dtype']}/{row['device']}"


def trend(
    table: pd.DataFrame, focus: Line, others: tuple[tuple[str, Line], ...], most: int | None
) -> Trend:
    """The last `most` commits. Steps and noise come from the whole history."""
    own, marks, noise = _fitted(_line_rows(table, focus))
    first = own.iloc[0]
    label = f"({first['params']})" if first["params"] else f"{focus.machine} · {focus.env}"
    lines = {label if pd.isna(first["variant"]) else _variant_label(first): own}
    lines |= {label: _line_rows(table, line) for label, line in others}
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
    )


def _line_rows(table: pd.DataFrame, line: Line) -> pd.DataFrame:
    rows = table[table["benchmark"] == line.benchmark]
    rows = rows[(rows["machine"] == line.machine) & (rows["env"] == line.env)]
    runs = rows.groupby("order")["order"].transform("size")
    rows = rows.assign(runs=runs).drop_duplicates("order", keep="last")
    # A failed build stores no version of its own.
    version = rows["version"].astype(object).where(rows["outcome"] == "ok").ffill().bfill()
    stretch = (version.notna() & (version != version.shift())).cumsum()
    return rows.assign(state=wording.states(rows), stretch=stretch).reset_index(drop=True)


def value_text(value: float, unit: str, outcome: str) -> str:
    return {"failed": "run failed", "skipped": "skipped"}.get(outcome) or quantity(value, unit)


def _placed(rows: pd.DataFrame, place: dict[int, int]) -> pd.DataFrame:
    rows = rows[rows["order"].isin(place)]
    text = [
        value_text(*row) for row in zip(rows["value"], rows["unit"], rows["outcome"], strict=True)
    ]
    return rows.assign(x=rows["order"].map(place), text=text)


def _fitted(rows: pd.DataFrame) -> tuple[pd.DataFrame, list[Mark], float | None]:
    """Add the level and the band. Until they are placed, marks hold the commit's order as x."""
    # The time of a wrong answer is drawn, but says nothing about the level.
    values = rows["value"].mask(rows["status"].isin(wording.FAILING)).to_numpy()
    level, width = np.full(len(rows), np.nan), np.full(len(rows), np.nan)
    marks, noise = _environment_marks(rows), None
    orders, last = rows["order"].tolist(), rows.iloc[-1]
    for _, stretch in rows.groupby("stretch"):
        start, end = stretch.index[0], stretch.index[-1] + 1
        if start:
            marks.append(
                Mark(orders[start], "benchmark", "Its earlier results are not comparable.")
            )
        steps = find_steps(values[start:end])
        level[start:end] = levels(values[start:end], steps)
        noise = relative_noise(values[start:end])
        width[start:end] = math.nan if noise is None else _BAND_DEVIATIONS * noise
        for step in steps:
            before, after = level[start + step - 1], level[start + step]
            kind = "better" if (after > before) == last["higher_is_better"] else "worse"
            marks.append(
                Mark(orders[start + step], kind, wording.change(before, after, last["kind"]))
            )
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
