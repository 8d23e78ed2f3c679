"""What to show, and what to run, for one result."""

import re
import shlex
from collections.abc import Mapping
from itertools import zip_longest
from typing import Any, NamedTuple

import pandas as pd

from perfpar.history.changes import BAD_KINDS
from perfpar.report.states import FAILING
from perfpar.report.views.scope import Scope
from perfpar.system import git

_TOKENS_BEFORE = 4
_TOKENS_AFTER = 6
_HASH_LENGTH = 10


class TokenPair(NamedTuple):
    position: int
    expected: dict[str, Any] | None
    got: dict[str, Any] | None
    first_difference: bool


class Onset(NamedTuple):
    """Where the run of failures that a result belongs to began."""

    first_failing: str
    last_passing: str | None


def onset(scope: Scope, row: "pd.Series[Any]") -> Onset | None:
    if row["state"] not in FAILING:
        return None
    rows = scope.up_to(row["commit"])
    past = rows[rows["benchmark"] == row["benchmark"]]
    passing = past[past["state"] == "PASS"]
    since = past[past["order"] > passing["order"].max()] if len(passing) else past
    first = since.loc[since["state"].isin(FAILING), "commit"].iloc[0]
    return Onset(first, passing["commit"].iloc[-1] if len(passing) else None)


def commands(scope: Scope, row: "pd.Series[Any]") -> dict[str, str]:
    """Shell commands by what they are for. They need a project whose repo has the commit."""
    repo = scope.history.repo
    if not (repo and git.commit_hash(repo, row["commit"])):
        return {}
    if isinstance(row["variant"], str):
        # A smaller profile may leave the case out, and a device is used only if it is named.
        chosen = ["--bench", f"^{re.escape(row['variant'])}\\.", "--profile", "full"]
        chosen += ["--device", row["device"]] if row["device"] != "cpu" else []
    else:
        chosen = ["--bench", f"^{re.escape(row['benchmark'])}$"]
    found = {"Reproduce": ["perfpar", "run", row["commit"][:_HASH_LENGTH], "--again", *chosen]}
    if ends := _good_and_bad(scope, row):
        found["Bisect"] = ["perfpar", "bisect", *(end[:_HASH_LENGTH] for end in ends), *chosen]
    return {purpose: shlex.join(words) for purpose, words in found.items()}


def _good_and_bad(scope: Scope, row: "pd.Series[Any]") -> tuple[str, str] | None:
    """Only for a failure, or for a change for the worse that is more than noise."""
    if began := onset(scope, row):
        return (began.last_passing, began.first_failing) if began.last_passing else None
    changes = scope.changes(row["commit"], row["benchmark"])
    earlier = changes.loc[changes["kind"].isin(BAD_KINDS), "previous_commit"].dropna()
    return (earlier.iloc[0], row["commit"]) if len(earlier) else None


def token_pairs(tokens: Mapping[str, Any], first_position: int | None) -> list[TokenPair]:
    """The kept part of both sequences, numbered so that they first differ at `first_position`."""
    pairs = list(zip_longest(tokens["expected"], tokens["got"]))
    ids = [[token and token["id"] for token in pair] for pair in pairs]
    first = next((n for n, (a, b) in enumerate(ids) if a != b), len(pairs))
    offset = 0 if first_position is None else first_position - first
    shown = range(max(first - _TOKENS_BEFORE, 0), min(first + _TOKENS_AFTER + 1, len(pairs)))
    return [TokenPair(n + offset, pairs[n][0], pairs[n][1], n == first) for n in shown]
