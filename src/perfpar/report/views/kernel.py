"""A kernel's case: one verdict for all its shapes and probes, and a time for each timed shape."""

from typing import Any

import pandas as pd

from perfpar.compare.bench import Interval, RankedTiming
from perfpar.core import naming
from perfpar.core.naming import PARITY, TIME, VariantName
from perfpar.devices.peaks import Work
from perfpar.report.states import FAILING
from perfpar.report.views.scope import Scope, has_time

_WRONG = " (wrong)"


def whole_of(scope: Scope, row: "pd.Series[Any]") -> VariantName | None:
    """The variant of which this row's is one timed shape."""
    parsed = pd.notna(row["variant"]) and naming.parse(row["covered_by"])
    is_case = parsed and (scope.rows["variant"] == row["covered_by"]).any()
    return parsed[0] if parsed and is_case and row["covered_by"] != row["variant"] else None


def a_timed_shape(scope: Scope, row: "pd.Series[Any]") -> str | None:
    """The benchmark of the slowest timed shape, for the row of a whole case."""
    timed = timed_shapes(scope, VariantName(*row[list(VariantName._fields)]), row["commit"])
    own = [each for each in timed if each.name.backend.removesuffix(_WRONG) == row["backend"]]
    slowest = max(own, key=lambda each: each.seconds.value if each.seconds else 0, default=None)
    return slowest.name._replace(backend=row["backend"]).benchmark(TIME) if slowest else None


def verdict_at(scope: Scope, whole: VariantName, commit: str) -> "pd.Series[Any] | None":
    here = scope.at(commit)
    found = here[here["benchmark"] == whole.benchmark(PARITY)]
    return found.iloc[0] if len(found) else None


def timed_shapes(scope: Scope, whole: VariantName, commit: str) -> list[RankedTiming]:
    """Of every implementation of the case. One that is wrong at any shape says so in its name."""
    here = scope.at(commit)
    for part in ("suite", "dtype", "device"):
        here = here[here[part] == getattr(whole, part)]
    found = []
    for _, row in here[has_time(here)].iterrows():
        record = scope.history.record(row)
        backend, seconds = row["backend"], row["value"]
        if not (record and record.shape) or row["covered_by"] != str(
            whole._replace(backend=backend)
        ):
            continue
        backend += _WRONG if pd.notna(row["wrong_in"]) or row["state"] in FAILING else ""
        low, high = (seconds if pd.isna(row[end]) else row[end] for end in ("q25", "q75"))
        moved, flops = (
            r and r * seconds for r in (record.bytes_per_second, record.flops_per_second)
        )
        name, time = whole._replace(case=row["case"], backend=backend), Interval(seconds, low, high)
        found.append(RankedTiming(name, record.shape, record, time, Work(moved, flops)))
    return found
