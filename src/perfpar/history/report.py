"""The words and figures of a comparison, which all its formats share."""

import re
from collections import Counter

from perfpar.history.comparison import Comparison, Parity, Row, Speed

NOTABLE_PARITY = (
    Parity.NEWLY_FAILING,
    Parity.FIXED,
    Parity.STILL_FAILING,
    Parity.NO_LONGER_RUN,
    Parity.KNOWN_FAILURE,
)
SPEED_COLUMNS = ("Benchmark", "Base", "Head", "Ratio", "Interval", "Verdict", "Parity")

_SCALES = {
    "seconds": (("s", 1.0), ("ms", 1e-3), ("µs", 1e-6), ("ns", 1e-9)),
    "bytes": (("GiB", 2**30), ("MiB", 2**20), ("KiB", 2**10), ("B", 1)),
}
_OTHER_WORDS = {Speed.SLOWER: "worse", Speed.FASTER: "better"}
_UNPRINTABLE = re.compile(
    "[\x00-\x08\x0b-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]"
)
_LONGEST_REASON = 300


def printable(text: str) -> str:
    """With the characters that XML forbids, or that steer a display, spelled out."""
    return _UNPRINTABLE.sub(lambda found: ascii(found[0])[1:-1], text)


def quantity(value: float | None, unit: str) -> str:
    if value is None:
        return ""
    if unit not in _SCALES:
        return f"{value:.4g}" if unit == "unit" else f"{value:.4g} {unit}"
    scales = _SCALES[unit]
    name, size = next((scale for scale in scales if abs(value) >= scale[1]), scales[-1])
    scaled = value / size
    return f"{scaled:.0f} {name}" if abs(scaled) >= 100 else f"{scaled:#.3g} {name}"


def speed_word(row: Row) -> str:
    if row.speed is None:
        return ""
    return str(row.speed) if row.kind == "time" else _OTHER_WORDS.get(row.speed, str(row.speed))


def verdict_text(row: Row) -> str:
    """Such as "1.23× slower" or "unsure: too little history"."""
    if row.speed in (Speed.SLOWER, Speed.FASTER) and row.ratio:
        return f"{max(row.ratio, 1 / row.ratio):.2f}× {speed_word(row)}"
    return ": ".join(filter(None, [speed_word(row), row.note]))


def reason(message: str) -> str:
    """Why something failed, on one line. A traceback ends with its cause, so its end is kept."""
    lines = message.strip().splitlines() or [""]
    line = lines[0] if len(lines) == 1 else f"{lines[0]} … {lines[-1].strip()}"
    return line if len(line) <= _LONGEST_REASON else line[:_LONGEST_REASON] + "…"


def names(comparison: Comparison) -> dict[Row, str]:
    """Each row's benchmark, with its machine and environment where there are several."""
    rows = comparison.rows
    varying = [key for key in ("machine", "env") if len({getattr(row, key) for row in rows}) > 1]
    return {
        row: row.benchmark + "".join(f" [{getattr(row, key)}]" for key in varying) for row in rows
    }


def speed_cells(row: Row) -> list[str]:
    """What `SPEED_COLUMNS` holds after the benchmark's name."""
    checked = row.head_status if row.base_status or row.head_status else "not checked"
    return [
        quantity(row.base, row.unit),
        quantity(row.head, row.unit),
        "" if row.ratio is None else f"{row.ratio:.3f}",
        "" if row.low is None else f"{row.low:.3f} to {row.high:.3f}",
        verdict_text(row),
        checked or "",
    ]


def measured_rows(comparison: Comparison) -> list[Row]:
    return [row for row in comparison.rows if row.head is not None]


def parity_summary(comparison: Comparison) -> str:
    counts = Counter(row.parity for row in comparison.rows)
    parts = [f"{counts[parity]} {parity}" for parity in Parity if counts[parity]]
    if unchecked := sum(row.parity is None and not row.head_status for row in comparison.rows):
        parts.append(f"{unchecked} not checked")
    return ", ".join(parts) or "not checked"


def speed_summary(comparison: Comparison) -> str:
    ranked = [row for speed in Speed for row in comparison.with_speed(speed)]
    parts = [f"{count} {word}" for word, count in Counter(map(speed_word, ranked)).items()]
    if rest := sum(row.speed is None for row in measured_rows(comparison)):
        parts.append(f"{rest} not compared")
    return ", ".join(parts) or "nothing was compared"


def headline(comparison: Comparison, strict: bool = False) -> str:
    code = comparison.exit_code(strict)
    if code == 2:
        return "Nothing was measured"
    if code == 0:
        return ", ".join(["No regression found", *_doubts(comparison)])
    failing = [Parity.NEWLY_FAILING, Parity.STILL_FAILING] + [Parity.NO_LONGER_RUN] * strict
    counts = {str(parity): len(comparison.with_parity(parity)) for parity in failing}
    counts |= Counter(map(speed_word, comparison.with_speed(Speed.SLOWER)))
    return "Failed: " + ", ".join(f"{count} {word}" for word, count in counts.items() if count)


def _doubts(comparison: Comparison) -> list[str]:
    """What a passing comparison has left unjudged."""
    doubts = []
    if unsure := comparison.with_speed(Speed.UNSURE):
        worst = max((row.ratio or 1.0 for row in unsure if row.kind == "time"), default=1.0)
        suspect = f" (one took {worst:.2f}× as long)" if worst > 1 + comparison.threshold else ""
        doubts.append(f"{len(unsure)} unsure{suspect}")
    if uncompared := sum(row.speed is None for row in measured_rows(comparison)):
        doubts.append(f"{uncompared} not compared")
    if dropped := comparison.with_parity(Parity.NO_LONGER_RUN):
        doubts.append(f"{len(dropped)} no longer run")
    return doubts


def method_text(comparison: Comparison) -> str:
    how = {
        "stored": "Stored results, judged against each benchmark's past noise",
        "paired": "Measured in pairs of fresh processes",
    }[comparison.method]
    return f"{how}. Ratios are head ÷ base. A change counts from {comparison.threshold * 100:g}%."
