"""Numbers, commits and other people's text, as the terminal, reports and pages show them."""

import math
import re
from collections.abc import Sequence

_PREFIXES = (("P", 1e15), ("T", 1e12), ("G", 1e9), ("M", 1e6), ("k", 1e3), ("", 1.0))
_SCALES = {
    "seconds": [("s", 1.0), ("ms", 1e-3), ("µs", 1e-6), ("ns", 1e-9)],
    "bytes": [("GiB", 2.0**30), ("MiB", 2.0**20), ("KiB", 2.0**10), ("B", 1.0)],
    **{unit: [(prefix + unit, size) for prefix, size in _PREFIXES] for unit in ("B/s", "FLOP/s")},
}
REPEAT = "Repeat it with "  # in a kernel's failure, before the flags of `check` that do so
_BARE_REPEAT = re.compile(f"\n{REPEAT}--.*")
_ROUNDS_TO_ONE = 0.9995
_UNPRINTABLE = re.compile(
    "[\x00-\x08\x0b-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]"
)


def printable(text: str) -> str:
    """With the characters that XML forbids, or that steer a display, spelled out."""
    return _UNPRINTABLE.sub(lambda found: ascii(found[0])[1:-1], text)


def without_bare_flags(message: str) -> str:
    """Only `check` and `bench` take those that repeat a failure, and make a command of them."""
    return _BARE_REPEAT.sub("", message)


def quantity(value: float | None, unit: str) -> str:
    """Such as "1.50 ms". `unit` is as asv spells it: "seconds", "bytes", or "unit" for none."""
    if value is None:
        return ""
    if unit not in _SCALES:
        return f"{value:.4g}" if unit == "unit" else f"{value:.4g} {unit}"
    scales = _SCALES[unit]
    name, size = next((s for s in scales if abs(value) >= _ROUNDS_TO_ONE * s[1]), scales[-1])
    value /= size
    return f"{value:.0f} {name}" if abs(value) >= 99.95 else f"{value:#.3g} {name}"


def number(value: float) -> str:
    return f"{value:,.0f}" if 999.5 <= abs(value) < 1e12 else f"{value:.3g}"


def factor(ratio: float) -> str:
    """How far a positive ratio is from 1, in either direction."""
    size = max(ratio, 1 / ratio)
    return f"{size:.2f}×" if size < 9.995 else f"{number(size)}×"


def change(ratio: float | None, word: str) -> str:
    """Such as "1.23× slower"; the word alone where there is no ratio."""
    return f"{factor(ratio)} {word}" if ratio and ratio < math.inf else word


def some_of(names: Sequence[str], most: int) -> str:
    """Such as "a, b and 3 more"."""
    more = f" and {len(names) - most:,} more" if len(names) > most else ""
    return ", ".join(names[:most]) + more


def count(amount: int, noun: str) -> str:
    return f"{amount:,} {noun}{'' if amount == 1 else 's'}"


def short(commit: str) -> str:
    return commit[:8]
