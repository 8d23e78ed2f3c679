"""Numbers and commits as people read them."""

import math
from typing import Any

import pandas as pd

NOT_CHECKED = "not checked"
KNOWN_FAILURE = "known failure"
STATES = ("FAIL", "ERROR", KNOWN_FAILURE, "PASS", "SKIP", NOT_CHECKED)  # as they need attention
FAILING = STATES[:2]


def number(value: float) -> str:
    return f"{value:,.0f}" if 999.5 <= abs(value) < 1e12 else f"{value:.3g}"


def factor(ratio: float) -> str:
    """How far a positive ratio is from 1, in either direction."""
    size = max(ratio, 1 / ratio)
    return f"{size:.2f}×" if size < 9.995 else f"{number(size)}×"


def change(before: float, after: float, kind: str) -> str:
    """Such as "1.23× slower"."""
    if before == after:
        return "equal"
    up, down = {"time": ("slower", "faster"), "rate": ("faster", "slower")}.get(
        kind, ("higher", "lower")
    )
    word = up if after > before else down
    measurable = min(before, after) > 0 and 0 < after / before < math.inf
    return f"{factor(after / before)} {word}" if measurable else word


def count(amount: int, noun: str) -> str:
    return f"{amount:,} {noun}{'' if amount == 1 else 's'}"


def short(commit: str) -> str:
    return commit[:8]


def title(benchmark: str, variant: Any) -> str:
    """A benchmark's name without the `track_` that only asv needs."""
    if not isinstance(variant, str):
        return benchmark
    figure = benchmark.removeprefix(f"{variant}.track_")
    return variant if figure in ("time", "parity") else f"{variant} · {figure}"


def states(rows: pd.DataFrame) -> "pd.Series[str]":
    """Each row's status, with known failures and unchecked rows as states of their own."""
    status = rows["status"].astype(object).where(rows["status"].notna(), NOT_CHECKED)
    return status.mask((status == "FAIL") & rows["known_failure"].notna(), KNOWN_FAILURE)
