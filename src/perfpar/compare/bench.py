"""Implementations side by side: from the samples of `bench` to times, rates and ranks."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import groupby

import numpy as np

from perfpar.core.arrays import Array
from perfpar.core.case import Shape
from perfpar.core.naming import VariantName
from perfpar.core.record import Record
from perfpar.devices import cpu
from perfpar.devices.peaks import Peaks, Share, Work, matmuls_for
from perfpar.runner.bench.run import Timing
from perfpar.runner.peaks import find_peaks, try_to_raise

_NORMAL_QUANTILE = 1.96  # for 95% intervals
_LUCK_OF_A_PROCESS = 1.03  # the same code differs this much with its memory layout
_BEATEN = 1.1  # a share of the peak that noise does not explain


@dataclass(frozen=True, order=True)
class Interval:
    value: float
    low: float
    high: float

    @classmethod
    def of_median(cls, samples: Array, value: float) -> "Interval":
        """Between two of the samples, which assumes nothing about their distribution.

        It is scaled so that their median falls on `value`.
        """
        ordered, size = (np.sort(samples) * value / np.median(samples)).tolist(), len(samples)
        outside = max(0, math.floor((size - _NORMAL_QUANTILE * math.sqrt(size) - 1) / 2))
        return cls(value, ordered[outside], ordered[-1 - outside])

    @property
    def margin(self) -> float:
        return max(self.high - self.value, self.value - self.low) / self.value


def times_and_ratios(samples: Sequence[Sequence[float]]) -> list[tuple[Interval, Interval]]:
    """For each side's samples, one a round: its time, and its ratio to the fastest.

    A machine's speed wanders, so each round is first brought to the speed of the median round.
    """
    seconds = np.array(samples)
    levels = np.exp(np.median(np.log(seconds / np.median(seconds, 1, keepdims=True)), 0))
    times = np.median(seconds / levels * np.median(levels), 1).tolist()
    best = int(np.argmin(times))
    return [
        (Interval.of_median(own, time), Interval.of_median(own / seconds[best], time / times[best]))
        for own, time in zip(seconds, times, strict=True)
    ]


@dataclass(frozen=True)
class RankedTiming:
    """One implementation at one shape. Only a right one has a time."""

    name: VariantName
    shape: Shape
    record: Record
    seconds: Interval | None = None
    work: Work = Work()  # noqa: RUF009
    threads: int | None = None  # of the CPU, that it used
    peaks: Peaks | None = None
    ratio: Interval | None = None  # of its time to that of the fastest; None for that one

    @property
    def is_slower(self) -> bool:
        """Than the fastest, beyond noise."""
        return self.ratio is not None and self.ratio.low > _LUCK_OF_A_PROCESS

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
            "timer": self.record.timer if self.seconds else None,
        }


def _race(timings: list[Timing]) -> list[RankedTiming]:
    """At one shape: the fastest first, and those without a time last."""
    timed = [each for each in timings if each.samples]
    found = times_and_ratios([each.samples for each in timed]) if timed else []
    rows: list[RankedTiming] = []
    for timing, (seconds, ratio) in sorted(zip(timed, found, strict=True), key=lambda p: p[1][0]):
        outcome = timing.outcome
        threads = None if timing.name.device != "cpu" else cpu.threads() if outcome.threaded else 1
        row = RankedTiming(
            timing.name, timing.shape, outcome.record, seconds, outcome.work, threads
        )
        rows.append(replace(row, ratio=ratio) if rows else row)
    return rows + [
        RankedTiming(t.name, t.shape, t.outcome.record) for t in timings if not t.samples
    ]


def _peaks_of(rows: list[RankedTiming]) -> Peaks:
    dtypes = [each for row in rows if row.work.flops for each in matmuls_for(row.name.dtype)]
    peaks = find_peaks(rows[0].name.device, rows[0].threads, dtypes)
    shares = (replace(row, peaks=peaks).share for row in rows)
    is_beaten = any(share and share.value > _BEATEN for share in shares)
    return try_to_raise(peaks, dtypes) if is_beaten else peaks


def rank(timings: Sequence[Timing]) -> list[RankedTiming]:
    """This measures the peaks that it needs, unless they are in the cache."""
    races = groupby(timings, lambda each: (each.name.case, each.name.dtype, each.shape))
    rows = [row for _, race in races for row in _race(list(race))]
    counted = [row for row in rows if row.work.bytes_moved or row.work.flops]
    peaks = {
        threads: _peaks_of([row for row in counted if row.threads == threads])
        for threads in dict.fromkeys(row.threads for row in counted)
    }
    return [replace(row, peaks=peaks[row.threads]) if row in counted else row for row in rows]
