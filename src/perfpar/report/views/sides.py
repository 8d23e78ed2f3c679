"""What can be compared with what."""

import pandas as pd

from perfpar.compare.comparison import Side
from perfpar.report.views.scope import Scope, commit_labels


def shared_commits(table: pd.DataFrame) -> dict[str, str]:
    """The commits measured on more than one machine or environment, newest first."""
    runs = table.drop_duplicates("file").drop_duplicates(["commit", "machine", "env"])
    return commit_labels(runs[runs.duplicated("commit", keep=False)])


def machine_sides(table: pd.DataFrame, commit: str) -> dict[str, Side]:
    places = table.loc[table["commit"] == commit, ["machine", "env"]].drop_duplicates()
    pairs = sorted(places.itertuples(index=False))
    return {f"{machine} · {env}": Side(commit, machine, env=env) for machine, env in pairs}


def variant_sides(scope: Scope, commit: str, across: str) -> dict[str, Side]:
    """`across` is a column. The side with the most results comes first, then those most like it."""
    rows = scope.at(commit)
    measured = rows["outcome"] == "ok"
    sizes = measured.groupby(rows[across], observed=True).sum()
    if sizes.empty:
        return {}
    in_common = rows["case"].isin(rows.loc[rows[across] == sizes.idxmax(), "case"])
    shared = (measured & in_common).groupby(rows[across], observed=True).sum()
    return {
        name: Side(commit, scope.machine, env=scope.env, **{across: name})
        for name in shared.sort_values(ascending=False, kind="stable").index
    }
