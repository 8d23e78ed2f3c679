"""The words of `bench`, which the terminal and the page share."""

import statistics
from collections.abc import Callable, Sequence

from perfpar.compare.bench import Row
from perfpar.core.case import Shape
from perfpar.core.formatting import count, factor, quantity, rate
from perfpar.devices.peaks import Peaks

WORD_COLUMNS = ("shape", "implementation", "status")  # the others hold numbers
_WIDE_MARGIN = 0.1
_LUCK_OF_A_PROCESS = 1.03  # the same code differs this much with its memory layout


def shape_words(shape: Shape) -> str:
    return " ".join(f"{axis}={size}" for axis, size in shape.items())


def peak_words(peaks: Peaks) -> str:
    return count(peaks.threads, "thread") if peaks.threads else ""


def _time(row: Row) -> str:
    if not (time := row.seconds):
        return ""
    return f"{quantity(time.value, 'seconds')} ± {time.margin:.{int(time.margin < 0.0995)}%}"


def _share(row: Row) -> str:
    if not (share := row.share) or not row.peaks:
        return ""
    which = ", ".join(filter(None, [share.bound, peak_words(row.peaks)]))
    return f"{'! ' if share.too_high else ''}{share.value:.{int(share.value < 0.0095)}%} of {which}"


def _rank(row: Row) -> str:
    if not row.ratio:
        return "fastest" if row.seconds else ""
    is_slower = row.ratio.low > _LUCK_OF_A_PROCESS
    return f"{factor(row.ratio.value)} {'slower' if is_slower else '(within noise)'}"


_CELLS: dict[str, Callable[[Row], str]] = {
    "shape": lambda row: shape_words(row.shape),
    "implementation": lambda row: row.name.backend,
    "status": lambda row: row.record.verdict.status,
    "time": _time,
    "on the host": lambda row: quantity(row.host_seconds, "seconds"),
    "memory": lambda row: rate(row.bytes_per_second, "B/s"),
    "arithmetic": lambda row: rate(row.flops_per_second, "FLOP/s"),
    "share of the peak": _share,
    "rank": _rank,
}


def columns(rows: Sequence[Row]) -> dict[str, list[str]]:
    """Heading: cells, without the columns that would be empty. A shape is named once."""
    found = {heading: [cell(row) for row in rows] for heading, cell in _CELLS.items()}
    shapes = found["shape"]
    found["shape"] = [
        now if now != last else "" for last, now in zip(["", *shapes], shapes, strict=False)
    ]
    return {heading: cells for heading, cells in found.items() if any(cells)}


def warnings(rows: Sequence[Row]) -> list[str]:
    found = [
        f"{' '.join(filter(None, [str(row.name), shape_words(row.shape)]))} runs at "
        f"{factor(row.share.value)} the peak of a {row.share.bound}: its work is not done, is not "
        "waited for, or is less than the case says"
        for row in rows
        if row.share and row.share.too_high
    ]
    found += dict.fromkeys(
        f"{row.name} has no time, since it is wrong in another case"
        for row in rows
        if row.record.verdict.passed and not row.seconds
    )
    margins = [row.seconds.margin for row in rows if row.seconds]
    if margins and statistics.median(margins) > _WIDE_MARGIN:
        found.append("most times are unsure by more than 10%: run this again on a quiet machine")
    return found


def circumstances(rows: Sequence[Row]) -> list[str]:
    """Where the times were taken, and by which timers."""
    places = dict.fromkeys(f"ran on {r.name.device}: {r.record.hardware}" for r in rows if r.timer)
    users: dict[str, dict[str, None]] = {}
    for row in rows:
        if row.timer:
            users.setdefault(row.timer, {})[row.name.backend] = None
    timers = [
        f"timer of {', '.join(backends)}: {timer}" if len(users) > 1 else f"timer: {timer}"
        for timer, backends in users.items()
    ]
    return [*places, *timers]
