"""Which results may be joined into one series, and which count in it."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

SERIES_COLUMNS = ("benchmark", "machine", "env", "version")
SeriesKey = tuple[str, ...]


def in_place(table: pd.DataFrame, machine: str, env: str) -> pd.DataFrame:
    return table[(table["machine"] == machine) & (table["env"] == env)]


def numbered_series(table: pd.DataFrame, wanted: Any) -> Iterator[tuple[SeriesKey, Any]]:
    """Each series' key and the positions of its wanted rows: oldest first, one for a commit."""
    positions = np.flatnonzero(wanted)
    if (table := table.iloc[positions]).empty:
        return
    codes, labels = zip(*(pd.factorize(table[name]) for name in SERIES_COLUMNS), strict=True)
    names = [found.tolist() for found in labels]
    series = np.asarray(np.ravel_multi_index(codes, list(map(len, names))))
    order = table["order"].to_numpy()
    rows = np.lexsort((order, series))
    ends_series = np.append(np.diff(series[rows]) != 0, True)
    last_run = ends_series | np.append(np.diff(order[rows]) != 0, True)
    for part in np.split(rows[last_run], np.flatnonzero(ends_series[last_run])[:-1] + 1):
        key = tuple(known[code[part[0]]] for known, code in zip(names, codes, strict=True))
        yield key, positions[part]


def trusted(table: pd.DataFrame) -> NDArray[np.bool_]:
    """The rows that hold a value of code that is not known to be wrong."""
    counts = ~table["kind"].isin(["parity", "rate"]) & ~table["status"].isin(["FAIL", "ERROR"])
    mask: NDArray[np.bool_] = counts.to_numpy() & np.isfinite(table["value"].to_numpy())
    return mask


def failing(table: pd.DataFrame) -> "pd.Series[bool]":
    """A known failure excuses a wrong answer, never a crash."""
    status = table["status"]
    return (status == "ERROR") | ((status == "FAIL") & table["known_failure"].isna())


def counted(is_covered_wrong: NDArray[np.bool_]) -> NDArray[np.bool_]:
    """Of one series' trusted results, by whether another verdict showed their code to be wrong.

    Once that is fixed they drop out, so that the fix is held to the last right level. Until then
    they stay, or one standing failure would hide every slowdown.
    """
    return ~is_covered_wrong | is_covered_wrong[-1:].any()


def verdict_rows(rows: pd.DataFrame) -> pd.DataFrame:
    """One row for each checked variant, commit and place: its time, where it has one."""
    checked = rows[rows["status"].notna()]
    ranks = checked["kind"].astype(str).map({"time": 0, "parity": 1})
    ranked = checked.iloc[np.argsort(ranks.to_numpy(float), kind="stable")]
    return ranked.drop_duplicates(["variant", "commit", "machine", "env"]).sort_index()
