"""What to show, and what to run, for one result."""

from collections.abc import Mapping
from itertools import zip_longest
from pathlib import Path
from typing import Any, NamedTuple

import pandas as pd

from perfpar.history.blame import ranges_to_bisect
from perfpar.history.lines import end_of_line
from perfpar.history.projects import Revision, selecting
from perfpar.report.views.scope import Scope
from perfpar.report.views.trend import Line, changes_of

_TOKENS_BEFORE = 4
_TOKENS_AFTER = 6


class TokenPair(NamedTuple):
    position: int
    expected: dict[str, Any] | None
    got: dict[str, Any] | None
    first_difference: bool


def commands(scope: Scope, row: "pd.Series[Any]") -> dict[str, str]:
    """Shell commands by what they are for. They need a project whose repo has the commit."""
    history, file, chosen = scope.history, Path(row["file"]), selecting(row["benchmark"])
    again = history.projects.command("run", Revision(row["commit"]), "--again", *chosen, file=file)
    if not again or row["outcome"] == "skipped":  # a run of that alone measures nothing
        return {}
    if history.table["env"][history.table["machine"] == scope.machine].nunique() > 1:
        chosen += ["--env", scope.env]
    found = {"Reproduce": again}
    line = Line(row["benchmark"], scope.machine, scope.env)
    changes = changes_of(history, line, end_of_line(history, row["commit"]))
    for fault, ends in ranges_to_bisect(scope.past(row), changes).items():
        words = "bisect", *map(Revision, ends), "--only", fault, *chosen
        title = "Bisect the accuracy" if "Bisect" in found else "Bisect"
        found[title] = history.projects.command(*words, file=file)
    return {title: command for title, command in found.items() if command}


def token_pairs(tokens: Mapping[str, Any], first_position: int | None) -> list[TokenPair]:
    """The kept part of both sequences, numbered so that they first differ at `first_position`."""
    pairs = list(zip_longest(tokens["expected"], tokens["got"]))
    ids = [[token and token["id"] for token in pair] for pair in pairs]
    first = next((n for n, (a, b) in enumerate(ids) if a != b), len(pairs))
    offset = 0 if first_position is None else first_position - first
    shown = range(max(first - _TOKENS_BEFORE, 0), min(first + _TOKENS_AFTER + 1, len(pairs)))
    return [TokenPair(n + offset, pairs[n][0], pairs[n][1], n == first) for n in shown]
