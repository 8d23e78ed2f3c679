"""How every output names a benchmark and its parity."""

from collections import Counter
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    import pandas as pd

NOT_CHECKED = "not checked"
KNOWN_FAILURE = "known failure"
STATES = ("FAIL", "ERROR", KNOWN_FAILURE, "PASS", "SKIP", NOT_CHECKED)  # as they need attention
FAILING = STATES[:2]


def title(benchmark: str, variant: Any) -> str:
    """A benchmark's name without the `track_` that only asv needs."""
    if not isinstance(variant, str):
        return benchmark
    metric = benchmark.removeprefix(f"{variant}.track_")
    return variant if metric in ("time", "parity") else f"{variant} · {metric}"


def states(rows: "pd.DataFrame") -> "pd.Series[str]":
    """Each row's status, with known failures and unchecked rows as states of their own."""
    status = rows["status"].astype(object).where(rows["status"].notna(), NOT_CHECKED)
    return status.mask((status == "FAIL") & rows["known_failure"].notna(), KNOWN_FAILURE)


def count_states(found: Iterable[str]) -> dict[str, int]:
    """Worst first."""
    amounts = Counter(found)
    return {state: amounts[state] for state in STATES if amounts[state]}
