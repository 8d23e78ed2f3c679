"""What to show, and what to run, for one result."""

import re
import shlex
from collections.abc import Mapping
from dataclasses import dataclass
from itertools import zip_longest
from typing import Any, NamedTuple

import pandas as pd

from perfpar.history.loading import History
from perfpar.history.views.scope import Scope
from perfpar.history.views.wording import FAILING

_TOKENS_BEFORE = 4
_TOKENS_AFTER = 6
_HASH_LENGTH = 10
_SPECIAL = re.compile(r"[\\^$.|?*+()\[\]{}]")


class TokenPair(NamedTuple):
    position: int
    expected: dict[str, Any] | None
    got: dict[str, Any] | None
    first_difference: bool


@dataclass(frozen=True)
class Onset:
    """Where the run of failures that a result belongs to began."""

    first_failing: str
    last_passing: str | None


def onset(scope: Scope, row: "pd.Series[Any]") -> Onset | None:
    if row["state"] not in FAILING:
        return None
    rows = scope.rows
    past = rows[(rows["benchmark"] == row["benchmark"]) & (rows["order"] <= row["order"])]
    passing = past[past["state"] == "PASS"]
    since = past[past["order"] > passing["order"].max()] if len(passing) else past
    first = since.loc[since["state"].isin(FAILING), "commit"].iloc[0]
    return Onset(first, passing["commit"].iloc[-1] if len(passing) else None)


def commit_link(history: History, commit: str) -> str | None:
    """From the project's "show_commit_url" or its git remote; only ever a web address."""
    url = history.commit_url or ""
    return url + commit if url.startswith(("https://", "http://")) and commit.isalnum() else None


def commands(scope: Scope, row: "pd.Series[Any]") -> dict[str, str]:
    """Shell commands by what they are for."""
    own = isinstance(row["variant"], str)
    name = _SPECIAL.sub(r"\\\g<0>", row["variant"] if own else row["name"])
    bench = ["--bench", f"^{name}\\." if own else f"^{name}($|\\()"]
    bench += ["--profile", "full"] if own else []  # a smaller profile may leave the case out
    commit = row["commit"][:_HASH_LENGTH]
    found = {"Reproduce": ["perfpar", "run", commit, "--again", *bench]}
    began = onset(scope, row)
    good = began.last_passing if began else _better_before(scope, row)
    if good:
        bad = began.first_failing[:_HASH_LENGTH] if began else commit
        found["Bisect"] = ["perfpar", "bisect", good[:_HASH_LENGTH], bad, *bench]
    return {purpose: shlex.join(words) for purpose, words in found.items()}


def _better_before(scope: Scope, row: "pd.Series[Any]") -> str | None:
    """The commit of the last sound result before this one, unless this one is better."""
    rows = scope.rows
    past = rows[(rows["benchmark"] == row["benchmark"]) & (rows["order"] < row["order"])]
    sound = past[(past["outcome"] == "ok") & ~past["status"].isin(FAILING)]
    if sound.empty or row["outcome"] == "skipped":
        return None
    last = sound.iloc[-1]
    gain = (float(row["value"]) - float(last["value"])) * (1 if row["higher_is_better"] else -1)
    return None if gain >= 0 else str(last["commit"])


def token_pairs(tokens: Mapping[str, Any], first_position: int | None) -> list[TokenPair]:
    """The kept part of both sequences, numbered so that they first differ at `first_position`."""
    pairs = list(zip_longest(tokens["expected"], tokens["got"]))
    ids = [[token and token["id"] for token in pair] for pair in pairs]
    first = next((n for n, (a, b) in enumerate(ids) if a != b), len(pairs))
    offset = 0 if first_position is None else first_position - first
    shown = range(max(first - _TOKENS_BEFORE, 0), min(first + _TOKENS_AFTER + 1, len(pairs)))
    return [TokenPair(n + offset, pairs[n][0], pairs[n][1], n == first) for n in shown]


def first_past_tolerance(ratios: list[float | None]) -> int | None:
    """None in the list stands for an error that is not finite."""
    return next((n for n, ratio in enumerate(ratios) if ratio is None or ratio > 1), None)
