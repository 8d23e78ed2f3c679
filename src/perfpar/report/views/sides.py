"""What can be compared with what."""

from collections import defaultdict
from itertools import permutations

import pandas as pd

from perfpar.compare.comparison import Side
from perfpar.core.naming import VariantName
from perfpar.history.loading import History
from perfpar.report.views.scope import Scope, commit_labels


def shared_commits(history: History) -> dict[str, str]:
    """The commits measured on more than one machine or environment, newest first."""
    runs = history.table.drop_duplicates("file").drop_duplicates(["commit", "machine", "env"])
    return commit_labels(history, runs[runs.duplicated("commit", keep=False)])


def machine_sides(table: pd.DataFrame, commit: str) -> dict[str, Side]:
    places = table.loc[table["commit"] == commit, ["machine", "env"]].drop_duplicates()
    pairs = sorted(places.itertuples(index=False))
    return {f"{machine} · {env}": Side(commit, machine, env=env) for machine, env in pairs}


def variant_sides(scope: Scope, commit: str, across: str) -> dict[str, Side]:
    """`across` is a part of a variant's name."""
    names = sorted(scope.at(commit)[across].dropna().unique())
    return {name: Side(commit, scope.machine, env=scope.env, **{across: name}) for name in names}


def likeliest_pair(scope: Scope, commit: str, across: str, base: str | None) -> tuple[str, str]:
    """Of at least two `variant_sides`, those that share the most cases. `base` may be chosen."""
    rows = scope.at(commit).dropna(subset="variant").drop_duplicates("variant")
    rest = rows[[part for part in VariantName._fields if part != across]]
    offered: dict[str, set[object]] = defaultdict(set)
    ran: dict[str, set[object]] = defaultdict(set)
    for name, case, status in zip(
        rows[across], rest.itertuples(index=False), rows["status"], strict=True
    ):
        offered[name].add(case)
        ran[name] |= set() if status == "SKIP" else {case}

    def likeness(pair: tuple[str, str]) -> tuple[int, ...]:
        one, other = pair
        shared = len(ran[one] & ran[other]), len(offered[one] & offered[other])
        return one == base, *shared, len(ran[one]), one == "float32"

    return max(permutations(sorted(offered), 2), key=likeness)
