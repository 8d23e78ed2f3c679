"""Implementations side by side: from the samples of `bench` to times, rates and ranks."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import groupby

import numpy as np

from perfpar.core.case import Shape
from perfpar.core.naming import VariantName
from perfpar.core.record import Record
from perfpar.devices import cpu
from perfpar.devices.peaks import Peaks, Share, Work, matmuls_for
from perfpar.runner.bench.run import Timing
from perfpar.runner.peaks import find_peaks, try_to_raise

_NORMAL_QUANTILE = 1.96  # for 95% intervals
_BEATEN = 1.1  # a share of the peak that noise does not explain


@dataclass(frozen=True)
class Interval:
    value: float
    low: float
    high: float

    @classmethod
    def of_median(cls, samples: Sequence[float]) -> "Interval":
        """Between two of the samples, which assumes nothing about their distribution."""
        ordered, size = sorted(samples), len(samples)
        outside = max(0, math.floor((size - _NORMAL_QUANTILE * math.sqrt(size) - 1) / 2))
        return cls(float(np.median(ordered)), ordered[outside], ordered[-1 - outside])

    @property
    def margin(self) -> float:
        return max(self.high - self.value, self.value - self.low) / self.value

    def around(self, value: float) -> "Interval":
        return Interval(value, self.low * value / self.value, self.high * value / self.value)


def times_and_ratios(samples: Sequence[Sequence[float]]) -> list[tuple[Interval, Interval]]:
    """For each side's samples, one a round: its time, and its ratio to the fastest.

    A machine's speed wanders, so each round is first brought to the speed of the median round.
    """
    seconds = np.array(samples)
    levels = np.exp(np.median(np.log(seconds / np.median(seconds, 1, keepdims=True)), 0))
    times = np.median(seconds / levels * np.median(levels), 1).tolist()
    best = int(np.argmin(times))
    return [
        (
            Interval.of_median(own.tolist()).around(time),
            Interval.of_median((own / seconds[best]).tolist()).around(time / times[best]),
        )
        for own, time in zip(seconds, times, strict=True)
    ]


@dataclass(frozen=True)
class Row:
    """One implementation at one shape. Only a right one has a time."""

    name: VariantName
    shape: Shape
    record: Record
    seconds: Interval | None = None
    work: Work = Work()  # noqa: RUF009
    timer: str | None = None
    host_seconds: float | None = None
    peaks: Peaks | None = None
    ratio: Interval | None = None  # of its time to that of the fastest; None for that one

    def _rate(self, amount: float | None) -> float | None:
        return amount / self.seconds.value if amount and self.seconds else None

    @property
    def bytes_per_second(self) -> float | None:
        return self._rate(self.work.bytes_moved)

    @property
    def flops_per_second(self) -> float | None:
        return self._rate(self.work.flops)

    @property
    def share(self) -> Share | None:
        if not (self.peaks and self.seconds):
            return None
        return self.peaks.share(self.work, self.name.dtype, self.seconds.value)

    def to_json(self) -> dict[str, object]:
        return {
            "case": self.name.case,
            "backend": self.name.backend,
            "shape": dict(self.shape),
            "dtype": self.name.dtype,
            "device": self.name.device,
            "status": self.record.verdict.status,
            "seconds": self.seconds.value if self.seconds else None,
            "bytes_per_second": self.bytes_per_second,
            "flops_per_second": self.flops_per_second,
            "share_of_peak": self.share.value if self.share else None,
            "timer": self.timer,
        }


def _race(timings: list[Timing]) -> list[tuple[Timing, Row]]:
    """At one shape: the fastest first, and those without a time last."""
    timed = [each for each in timings if each.samples]
    found = (
        zip(timed, times_and_ratios([each.samples for each in timed]), strict=True) if timed else ()
    )
    rows: list[tuple[Timing, Row]] = []
    for timing, (seconds, ratio) in sorted(found, key=lambda pair: pair[1][0].value):
        outcome = timing.outcome
        facts = outcome.work, outcome.timer, outcome.host_seconds
        row = Row(timing.name, timing.shape, outcome.record, seconds, *facts)
        rows.append((timing, replace(row, ratio=ratio) if rows else row))
    return rows + [(t, Row(t.name, t.shape, t.outcome.record)) for t in timings if t not in timed]


def _with_peaks(rows: dict[int, Row], threads: int | None) -> dict[int, Row]:
    device = next(iter(rows.values())).name.device
    dtypes = [each for r in rows.values() if r.work.flops for each in matmuls_for(r.name.dtype)]
    peaks = find_peaks(device, threads, dtypes)
    shares = (replace(row, peaks=peaks).share for row in rows.values())
    if any(share and share.value > _BEATEN for share in shares):
        peaks = try_to_raise(peaks, dtypes)
    return {place: replace(row, peaks=peaks) for place, row in rows.items()}


def rank(timings: Sequence[Timing]) -> list[Row]:
    """This measures the peaks that it needs, unless they are in the cache."""
    races = groupby(timings, lambda each: (each.name.case, each.name.dtype, each.shape))
    ranked = [pair for _, race in races for pair in _race(list(race))]
    rows = {place: row for place, (_, row) in enumerate(ranked)}
    by_threads: dict[int | None, dict[int, Row]] = {}
    for place, row in rows.items():
        if row.work.bytes_moved or row.work.flops:
            on_cpu = cpu.threads() if ranked[place][0].outcome.threaded else 1
            by_threads.setdefault(on_cpu if row.name.device == "cpu" else None, {})[place] = row
    for threads, some in by_threads.items():
        rows |= _with_peaks(some, threads)
    return list(rows.values())


def by_case(rows: Sequence[Row]) -> dict[str, list[Row]]:
    """Under a heading for each case and precision."""
    groups = groupby(rows, lambda row: f"{row.name.case}, {row.name.dtype}")
    return {heading: list(group) for heading, group in groups}
