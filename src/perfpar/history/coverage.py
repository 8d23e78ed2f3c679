"""The verdicts that cover each time, and whether one of them shows its code to be wrong."""

import re
from collections.abc import Container, Iterable
from typing import Any

import numpy as np
import pandas as pd

from perfpar.core import naming
from perfpar.history.ancestry import Ancestry
from perfpar.history.series import failing

# A smaller profile lists fewer of perfpar's variants, so one that is not listed is given this long.
COMMITS_UNTIL_RETIRED = 10

_TIMED_SHAPE = re.compile(r"_\w+\d")  # what it adds to its case's name
TIMED_CASE_OF_A_SERVER = re.compile(r"(first_token|tokens)_x\d+")


def covers_by_name(benchmarks: Iterable[str]) -> dict[str, str]:
    """By variant, for results that do not store it: those before companion 3 and comparison 2."""
    parsed = [found for name in benchmarks if (found := naming.parse(name))]
    timed = {name for name, metric in parsed if metric == naming.TIME}
    cases: dict[naming.VariantName, list[str]] = {}
    for name in dict.fromkeys(name for name, _ in parsed):
        cases.setdefault(name._replace(case=""), []).append(name.case)
    covers = {}
    for rest, own in cases.items():
        is_server = any(map(TIMED_CASE_OF_A_SERVER.fullmatch, own))
        untimed = [case for case in own if rest._replace(case=case) not in timed]
        for case in own:
            wholes = [w for w in untimed if case.startswith(w) and case not in untimed]
            wholes = [whole for whole in wholes if _TIMED_SHAPE.fullmatch(case, len(whole))]
            cover = "server" if is_server else max(wholes, key=len, default=case)
            covers[str(rest._replace(case=case))] = str(rest._replace(case=cover))
    return covers


def with_coverage(table: pd.DataFrame, ancestry: Ancestry, listed: Container[str]) -> pd.DataFrame:
    """Fill in "covered_by", and add "wrong_in": another variant of that cover, which fails."""
    wrong_in: Any = pd.Categorical.from_codes(np.full(len(table), -1), pd.Index([], dtype=str))
    if table["variant"].isna().all():
        return table.assign(wrong_in=wrong_in)
    stored = table[table["covered_by"].notna()].drop_duplicates("variant", keep="last")
    covers = covers_by_name(table["name"].unique())
    covers.update(zip(stored["variant"], stored["covered_by"], strict=True))
    table = table.assign(covered_by=table["variant"].map(covers).astype("category"))
    suspect = table[table["covered_by"].isin(table["covered_by"][failing(table)].unique())]
    found: dict[int, str] = {}
    for _, rows in suspect.groupby(["covered_by", "machine", "env"], observed=True):
        standing = _standing_failures(rows, ancestry, listed)
        for index, variant, commit in rows[["variant", "commit"]].itertuples():
            if other := min(standing[commit].keys() - {variant}, default=None):
                found[index] = other
    if found:
        wrong_in = pd.Series(found, dtype="category").reindex(table.index)
    return table.assign(wrong_in=wrong_in)


def _standing_failures(
    rows: pd.DataFrame, ancestry: Ancestry, listed: Container[str]
) -> dict[str, dict[str, int]]:
    """By commit, each variant that failed when it was last judged, with that commit's order."""
    standing: dict[str, dict[str, int]] = {}
    facts = rows[["variant", "commit", "order", "status"]].assign(fails=failing(rows))
    for variant, commit, order, status, fails in facts.itertuples(index=False):
        if commit not in standing:
            earlier = ancestry.before.get(commit)
            while earlier and earlier not in standing:
                earlier = ancestry.before.get(earlier)
            standing[commit] = {
                name: failed_at
                for name, failed_at in standing.get(earlier or "", {}).items()
                if not listed
                or f"{name}.track_{naming.PARITY}" in listed
                or order - failed_at < COMMITS_UNTIL_RETIRED
            }
        if fails:
            standing[commit][variant] = order
        elif status in ("PASS", "FAIL"):
            standing[commit].pop(variant, None)
    return standing
