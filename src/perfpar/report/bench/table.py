"""The table and the words of `bench`, which the terminal and the page share."""

import statistics
from collections.abc import Callable, Sequence
from itertools import groupby
from typing import Any

from perfpar.compare.bench import RankedTiming
from perfpar.core.case import Shape
from perfpar.core.formatting import change, count, factor, quantity
from perfpar.devices.peaks import Peaks
from perfpar.devices.timing import AFTER_A_WAIT
from perfpar.report.terminal.cells import Parts, table_of, text
from perfpar.report.terminal.verdicts import status_label

_WORD_COLUMNS = ("shape", "implementation", "status")  # the others hold numbers
_WIDE_MARGIN = 0.1


def shape_words(shape: Shape) -> str:
    return " ".join(f"{axis}={size}" for axis, size in shape.items())


def peak_words(peaks: Peaks) -> str:
    return count(peaks.threads, "thread") if peaks.threads else ""


def _time(row: RankedTiming) -> str:
    if not (time := row.seconds):
        return ""
    return f"{quantity(time.value, 'seconds')} ± {time.margin:.{int(time.margin < 0.0995)}%}"


def _share(row: RankedTiming) -> str:
    if not (share := row.share) or not row.peaks:
        return ""
    which = ", ".join(filter(None, [share.bound, peak_words(row.peaks)]))
    return f"{'! ' if share.too_high else ''}{share.value:.{int(share.value < 0.0095)}%} of {which}"


def _rank(row: RankedTiming) -> str:
    if not row.ratio:
        return "fastest" if row.seconds else ""
    return change(row.ratio.value, "slower" if row.is_slower else "(within noise)")


_CELLS: dict[str, Callable[[RankedTiming], str]] = {
    "shape": lambda row: shape_words(row.shape),
    "implementation": lambda row: row.name.backend,
    "status": lambda row: row.record.verdict.status,
    "time": _time,
    "on the host": lambda row: quantity(
        row.record.host_seconds if row.seconds else None, "seconds"
    ),
    "memory": lambda row: quantity(row.bytes_per_second, "B/s"),
    "arithmetic": lambda row: quantity(row.flops_per_second, "FLOP/s"),
    "share of the peak": _share,
    "rank": _rank,
}


def by_case(rows: Sequence[RankedTiming]) -> dict[str, list[RankedTiming]]:
    """Under a heading for each case and precision."""
    groups = groupby(rows, lambda row: f"{row.name.case}, {row.name.dtype}")
    return {heading: list(group) for heading, group in groups}


def columns(rows: Sequence[RankedTiming]) -> dict[str, list[str]]:
    """Heading: cells, without the columns that would be empty. A shape is named once."""
    found = {heading: [cell(row) for row in rows] for heading, cell in _CELLS.items()}
    shapes = found["shape"]
    found["shape"] = [
        now if now != last else "" for last, now in zip(["", *shapes], shapes, strict=False)
    ]
    return {heading: cells for heading, cells in found.items() if any(cells)}


def warnings(rows: Sequence[RankedTiming]) -> list[str]:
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
    found += dict.fromkeys(
        f"{row.name} waits for the GPU, as .item() does: its time counts all that the host does "
        "from then on, such as further launches"
        for row in rows
        if row.seconds and (row.record.timer or "").endswith(AFTER_A_WAIT)
    )
    margins = [row.seconds.margin for row in rows if row.seconds]
    if margins and statistics.median(margins) > _WIDE_MARGIN:
        found.append("most times are unsure by more than 10%: run this again on a quiet machine")
    return found


def circumstances(rows: Sequence[RankedTiming]) -> list[str]:
    """Where the times were taken, and by which timers."""
    timed = [row for row in rows if row.seconds]
    places = dict.fromkeys(f"ran on {row.name.device}: {row.record.hardware}" for row in timed)
    users: dict[str | None, dict[str, None]] = {}
    for row in timed:
        users.setdefault(row.record.timer, {})[row.name.backend] = None
    timers = [
        f"timer of {', '.join(backends)}: {timer}" if len(users) > 1 else f"timer: {timer}"
        for timer, backends in users.items()
    ]
    return [*places, *timers]


def terminal_parts(rows: Sequence[RankedTiming]) -> Parts:
    for heading, some in by_case(rows).items():
        cells: dict[str, Any] = columns(some)
        cells["status"] = [status_label(row.record) for row in some]
        named = {name: cells.pop(name) for name in _WORD_COLUMNS if name in cells}
        yield from (text(heading, "bold"), table_of(named, cells), "")
    yield from circumstances(rows)
