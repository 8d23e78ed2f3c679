"""Lasting changes of level in a noisy series.

A long series is fitted by a piecewise-constant function, with a penalty for each step. The loss is
capped below that penalty, so a spike costs less than the steps that would follow it. It is
fitted twice: real noise is skewed and often has two modes, and the second fit takes its loss from
the residuals of the first.
"""

from collections.abc import Callable
from itertools import pairwise

import numpy as np
from numpy.typing import ArrayLike

from perfpar.history.noise import BEYOND_ANY_SPELL, Floats, additive, deviation, noise_of
from perfpar.history.short_steps import SHORTEST_LEVEL, short_steps

# Twice the negative log likelihood of residuals, which are in standard deviations.
Loss = Callable[[Floats], Floats]

SMALLEST_STEP = 0.02

LONG_SERIES = 30
_LEAST_PENALTY = 15.0
_PENALTY_PER_LOG_LENGTH = 3.0
# One result is never a step, two can be at an end of the series, and three anywhere.
_LOSS_CAP = 0.7
# The first of two fits passes over bursts, so that the second learns how common they are.
_FIRST_LOSS_CAP = 0.3
_FARTHEST_BURST = 25.0
_NEARNESS = 6.0
_NEWEST = 3
_RESIDUAL_GRID = np.linspace(-60, 60, 1201)
_KERNEL = (1 + np.linspace(-6, 6, 121) ** 2) ** -2.5
_NEARBY = np.array([0.8, 0.9, 1.0, 0.9, 0.8])
_LEVELS_PER_DEVIATION = 3
_BLOCK = 96


def find_steps(values: Floats) -> list[int]:
    """The index of the first value after each step, of any size. The values must be finite."""
    if len(values) < 2 * SHORTEST_LEVEL:
        return []
    steps = (short_steps if len(values) < LONG_SERIES else _long_steps)(additive(values))
    medians = [np.median(stretch) for stretch in np.split(values, steps)]
    return [step for step, rise in zip(steps, np.diff(medians), strict=True) if rise]


def quiet_differences(logs: Floats) -> Floats:
    """Between neighbours; NaN at a short series' large steps, which are too many to stand out."""
    differences = np.diff(logs)
    if (
        2 * SHORTEST_LEVEL <= len(logs) < LONG_SERIES
        and np.abs(differences).max() > BEYOND_ANY_SPELL
    ):
        places = np.array(short_steps(logs), np.intp) - 1
        differences[places[np.abs(differences[places]) > BEYOND_ANY_SPELL]] = np.nan
    return differences


def relative_noise(values: ArrayLike) -> float | None:
    """The standard deviation of one result as a fraction of its level.

    None where there is too little history. About 95% of results lie within twice this.
    """
    series = np.asarray(values, dtype=np.float64)
    differences = quiet_differences(additive(series[np.isfinite(series)]))
    noise = noise_of(differences[~np.isnan(differences)])
    return noise.spread / 2**0.5 if noise else None


def _long_steps(logs: Floats) -> list[int]:
    series = logs / (unit := deviation(logs))
    penalty = max(_LEAST_PENALTY, _PENALTY_PER_LOG_LENGTH * np.log(len(series)))
    first_steps = _fit(series, _first_loss(penalty), penalty)
    # The newest results may be the start of a step: they must not pass for usual noise.
    residuals = (series - levels(series, first_steps))[:-_NEWEST]
    loss = _learnt_loss(residuals, _LOSS_CAP * penalty)
    steps = _centred(series, _fit(series, loss, penalty), loss)
    far = max(_FARTHEST_BURST, BEYOND_ANY_SPELL / unit)
    return sorted({*steps, *_brief_levels(series - levels(series, steps), far)})


def _brief_levels(residuals: Floats, far: float) -> list[int]:
    """The edges of each two like results that lie far out, unless single ones do so too."""
    places = np.flatnonzero(np.abs(residuals[:-1]) > far)
    firsts, seconds = places[::2], places[1::2]
    if len(firsts) != len(seconds) or (seconds - firsts != 1).any():
        return []
    alike = firsts[np.abs(residuals[firsts] - residuals[seconds]) < far / 2]
    return [int(edge) for first in alike for edge in (first, first + 2) if edge]


def levels(values: ArrayLike, steps: list[int]) -> Floats:
    """For each value, the median of the stretch between steps that it lies in."""
    series = np.asarray(values, dtype=np.float64)
    fitted = np.full(len(series), np.nan)
    for start, end in pairwise([0, *steps, len(series)]):
        stretch = series[start:end]
        if np.isfinite(stretch).any():
            fitted[start:end] = np.median(stretch[np.isfinite(stretch)])
    return fitted


def _first_loss(penalty: float) -> Loss:
    return lambda residuals: np.where(
        np.abs(residuals) < _FARTHEST_BURST,
        np.minimum(5 * np.log1p(residuals**2 / 4), _FIRST_LOSS_CAP * penalty),
        _LOSS_CAP * penalty,
    )


def _learnt_loss(residuals: Floats, cap: float) -> Loss:
    grid = _RESIDUAL_GRID
    counts = np.bincount(_nearest_on_grid(residuals), minlength=len(grid))
    density = np.convolve(counts, _KERNEL, mode="same")
    table = -2 * np.log(density / density.max() + np.exp(-cap / 2))
    return lambda residuals: table[_nearest_on_grid(residuals)]


def _nearest_on_grid(residuals: Floats) -> np.ndarray:
    low, second, high = _RESIDUAL_GRID[[0, 1, -1]]
    places: Floats = np.rint((np.clip(residuals, low, high) - low) / (second - low))
    return places.astype(np.intp)


def _fit(series: Floats, loss_of: Loss, penalty: float) -> list[int]:
    """The steps of the best fit whose levels lie on a fine grid.

    This is the Viterbi recursion. Within a block it is solved for all points at once, and again
    until another step no longer helps, which is far quicker than a Python loop over points.
    """
    grid = np.unique(np.round(series * _LEVELS_PER_DEVIATION)) / _LEVELS_PER_DEVIATION
    cost = np.zeros(len(grid))  # of the best fit so far that ends at each level
    start = np.zeros(len(grid), dtype=np.intp)  # of that fit's last stretch
    last_start = np.empty(len(series), dtype=np.intp)  # of the best fit up to each point
    for first in range(0, len(series), _BLOCK):
        block = series[first : first + _BLOCK]
        points = np.arange(len(block))
        loss = loss_of(block[:, None] - grid)  # [point, level]
        total = np.cumsum(loss, axis=0)
        best = (cost + total).min(axis=1)
        while True:
            entering = (np.append(cost.min(), best[:-1]) + penalty)[:, None] - (total - loss)
            entered = np.minimum(np.minimum.accumulate(entering, axis=0), cost)
            ending = entered + total
            previous, best = best, ending.min(axis=1)
            if (previous - best).max() < 1e-6:
                break
        enters_here = (entering == entered) & (entering < cost)
        starts = np.maximum.accumulate(np.where(enters_here, first + points[:, None], start))
        last_start[first + points] = starts[points, ending.argmin(axis=1)]
        cost, start = ending[-1], starts[-1]
    steps = [len(series)]
    while steps[-1] > 0:
        steps.append(int(last_start[steps[-1] - 1]))
    return steps[-2:0:-1]


def _centred(series: Floats, steps: list[int], loss: Loss) -> list[int]:
    """Where a step's place is in doubt, choose the one that is likeliest to be near the truth."""
    edges = [0, *steps, len(series)]
    for i in range(1, len(edges) - 1):
        start, step, end = edges[i - 1 : i + 2]
        before, after = _level(series[start:step], loss), _level(series[step:end], loss)
        both = series[start:end]
        gain = loss(both - before) - loss(both - after)
        if (size := abs(after - before)) > _FARTHEST_BURST:
            # The loss is capped, so it cannot tell which level a stray result is far nearer to.
            gain += _NEARNESS * (np.abs(both - before) - np.abs(both - after)) / size
        cost = np.cumsum(gain)[:-1]
        chance = np.exp((cost.min() - cost) / 2)
        edges[i] = start + 1 + int(np.convolve(chance, _NEARBY)[2:-2].argmax())
    return edges[1:-1]


def _level(stretch: Floats, loss: Loss) -> float:
    candidates = np.quantile(stretch, 0.5, method="lower") + np.linspace(-2, 2, 21)
    return float(candidates[loss(stretch[:, None] - candidates).sum(axis=0).argmin()])
