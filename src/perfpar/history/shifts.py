"""The steps and drifts of one series that matter, and how much of each is left at its end."""

import math
from collections.abc import Iterator
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from perfpar.history.noise import Floats, additive, deviation, scatter
from perfpar.history.steps import SMALLEST_STEP, find_steps, levels

# Among creep, a step is a change of its own from this many times the threshold.
_STANDS_OUT = 2.0
_STEPS_OF_A_RAMP = 3
_PENALTY_PER_STAIR = 10.0  # in squared deviations
_FARTHEST_RESIDUAL = 3.0
_SHORTEST_SLOPE = 6
_SLOPE_ERRORS = 6.0  # far more than chance allows, since real noise comes in bursts
_NEARLY_ALL = 0.8  # of a change, on a log scale: one of which this much is left has held whole
SHIFT_CONFIDENCE = 0.997
_MEDIAN_ERRORS = 3 * 1.25  # three standard errors of a median, in those of a mean


class Shift(NamedTuple):
    """A step if `first` is `last`, and otherwise a drift."""

    first: int  # the index of the first value that has left the old level
    last: int  # of the first value at the new level
    before: float
    after: float
    held: float | None  # the later level that came nearest to `before`; None if one came back
    doubt: float = 0.0  # of the log of after ÷ before, at `SHIFT_CONFIDENCE`


def find_shifts(values: ArrayLike, smallest: float = SMALLEST_STEP) -> list[Shift]:
    """Oldest first. Values that are not finite are passed over."""
    given = np.asarray(values, dtype=np.float64)
    positions = np.flatnonzero(np.isfinite(given))
    series = given[positions]
    if not (steps := _all_steps(series)):
        return []
    fit = _Fit(series, [0, *steps, len(series)], smallest)
    return [
        Shift(
            int(positions[fit.edges[start + 1]]),
            int(positions[fit.edges[end]]),
            fit.levels[start],
            fit.levels[end],
            fit.held(start, end),
            fit.doubt(start, end, fit.scatter),
        )
        for leg in fit.legs()
        for start, end in fit.changes_in(*leg)
    ]


def fitted_levels(values: ArrayLike) -> Floats:
    """For each value, the level that `find_shifts` takes it to have."""
    given = np.asarray(values, dtype=np.float64)
    positions = np.flatnonzero(np.isfinite(given))
    return levels(given, positions[_all_steps(given[positions])].tolist())


def _all_steps(series: Floats) -> list[int]:
    """Of any size. The fit takes a steady slope for noise, so slopes are cut into stairs here."""
    edges = [0, *find_steps(series), len(series)]
    return [edge for start, end in pairwise(edges) for edge in _stairs(series, start, end)][1:]


def _stairs(series: Floats, start: int, end: int) -> list[int]:
    """Where the stretches of this part start: it is halved while its ranks clearly rise or fall."""
    length = end - start
    if length >= _SHORTEST_SLOPE and np.ptp(part := series[start:end]) > 0:
        ranks = np.searchsorted(np.sort(part), part)
        fit = np.corrcoef(ranks, np.arange(length))[0, 1] ** 2
        if fit * (length - 2) > _SLOPE_ERRORS**2 * (1 - fit):
            middle = start + length // 2
            return _stairs(series, start, middle) + _stairs(series, middle, end)
    return [start]


class _Fit:
    """A series as stretches of one level each. Methods take and give numbers of stretches."""

    def __init__(self, series: Floats, edges: list[int], smallest: float) -> None:
        self.edges, self.smallest, self.additive = edges, smallest, additive(series)
        self.levels = [float(np.median(series[a:b])) for a, b in pairwise(edges)]
        self.deviation = deviation(self.additive)
        # A spike spoils two differences, and only one residual.
        self.scatter = scatter(self.additive - levels(self.additive, edges[1:-1]))

    def size(self, start: int, end: int) -> float:
        """The change as a share of the smaller side, with its sign."""
        before, after = self.levels[start], self.levels[end]
        least = min(abs(before), abs(after))
        if least == 0:
            return math.copysign(math.inf, after - before) if after != before else 0.0
        return (after - before) / least

    def legs(self) -> Iterator[tuple[int, int]]:
        """From each sustained low to the next high, and back. Lesser turns are passed over."""
        start, far, low, high = 0, 0, 0, 0
        for now in range(1, len(self.levels)):
            if far == start:  # no direction yet
                low, high = (
                    pick(low, high, now, key=self.levels.__getitem__) for pick in (min, max)
                )
                if self.size(low, high) > self.smallest:
                    start, far = sorted((low, high))
                continue
            onward = self.size(far, now) * math.copysign(1, self.size(start, far))
            if onward > 0:
                far = now
            elif onward < -self.smallest:
                yield start, far
                start, far = far, now
        if far != start:
            yield start, far

    def changes_in(self, start: int, end: int) -> Iterator[tuple[int, int]]:
        """A leg's steps that stand out, and the drifts that the others add up to."""
        sign = math.copysign(1, self.size(start, end))
        sizes = {n: sign * self.size(n, n + 1) for n in range(start, end)}
        limit = _STANDS_OUT * max(self.smallest, float(np.median(list(sizes.values()))))
        if not self._is_ramp(start, end):
            limit = _STANDS_OUT * self.smallest
        large = [n for n, size in sizes.items() if size > limit]
        for after_large, next_large in pairwise([start - 1, *large, end]):
            piece = range(after_large + 1, next_large)
            own = [n for n in piece if sizes[n] > self.smallest]
            creep = math.prod(1 + sizes[n] for n in piece if n not in own) - 1
            adds_up = piece and sign * self.size(piece.start, piece.stop) > self.smallest
            if adds_up and (
                not own or creep > self.smallest or self._is_ramp(piece.start, piece.stop)
            ):
                yield piece.start, piece.stop
            else:
                yield from ((n, n + 1) for n in own)
            if next_large < end:
                yield next_large, next_large + 1

    def _is_ramp(self, start: int, end: int) -> bool:
        """Whether the steps between two stretches are only how a slope was fitted."""
        if end - start < _STEPS_OF_A_RAMP:
            return False
        inner = np.split(self.additive, self.edges[1:-1])[start + 1 : end]
        values = np.concatenate(inner)
        x = np.arange(len(values))
        off_slope = values - np.polyval(np.polyfit(x, values, 1), x)
        off_stairs = np.concatenate([part - np.median(part) for part in inner])
        slope, stairs = (
            np.minimum((off / self.deviation) ** 2, _FARTHEST_RESIDUAL**2).sum()
            for off in (off_slope, off_stairs)
        )
        return bool(slope <= stairs + _PENALTY_PER_STAIR * (len(inner) - 1))

    def doubt(self, start: int, end: int, deviation: float) -> float:
        lengths = np.diff(self.edges)[[start, end]]
        return _MEDIAN_ERRORS * deviation * math.sqrt((1 / lengths).sum())

    def held(self, start: int, end: int) -> float | None:
        sign = math.copysign(1, self.size(start, end))
        nearest = min(range(end, len(self.levels)), key=lambda n: sign * self.levels[n])
        left, doubt = sign * self.size(start, nearest), self.doubt(start, nearest, self.deviation)
        if left > 0 and math.log1p(left) >= _NEARLY_ALL * math.log1p(abs(self.size(start, end))):
            return self.levels[end]
        return self.levels[nearest] if left > max(self.smallest, doubt) else None
