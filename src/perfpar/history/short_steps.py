"""The steps of a series that is too short to learn its noise from.

Its noise and its levels are fitted together, since a step would pass for noise, or noise for steps,
if either were taken first. That fit is generous, and each of its steps must then pass a t test.
"""

import math

import numpy as np

from perfpar.history.noise import BEYOND_ANY_SPELL, Floats, t_quantile, usual_jump

SHORTEST_LEVEL = 2

_DEVIATIONS = np.geomspace(0.002, 0.5, 13)[:, None, None]
_SHARE_OF_SPIKES, _SIZE_OF_SPIKES = 0.03, 0.1
_PENALTY = 7.0
_LEAST_DEVIATION = 0.003
_LONE_SPIKE = 3.0  # the largest residual counts as at most this many times the next
_ERROR_RATE = 0.03
# Slow spells last a few results, and come with noisy machines. Both raise the bar for a step.
_RESULTS_OF_A_SPELL = 6.0
_QUIET_TO_NOISY, _BAR_WHEN_NOISY = (0.015, 0.05), 1.3


def short_steps(series: Floats) -> list[int]:
    """`series` is additive."""
    steps = _generous_fit(series)
    while steps and (firmness := _firmness(series, steps)).min() < 1:
        del steps[firmness.argmin()]
    return steps


def _generous_fit(series: Floats) -> list[int]:
    """The best levels for each deviation, and of those fits the likeliest."""
    residuals = series[:, None] - np.unique(series)  # [point, level]
    usual, spike = (
        (1 + (residuals / scale) ** 2 / 4) ** -2.5 / scale
        for scale in (_DEVIATIONS, _SIZE_OF_SPIKES)
    )
    loss = -2 * np.log((1 - _SHARE_OF_SPIKES) * usual + _SHARE_OF_SPIKES * spike)
    total = np.pad(loss.cumsum(axis=1), [(0, 0), (1, 0), (0, 0)])  # [deviation, end, level]
    best = np.full(total.shape[:2], np.inf)
    best[:, 0], last_start = 0, np.zeros(best.shape, np.intp)
    for end in range(SHORTEST_LEVEL, len(series) + 1):
        starts = slice(end - SHORTEST_LEVEL + 1)
        cost = best[:, starts] + (total[:, end, None] - total[:, starts]).min(axis=2) + _PENALTY
        best[:, end], last_start[:, end] = cost.min(axis=1), cost.argmin(axis=1)
    likeliest, edges = last_start[best[:, -1].argmin()], [len(series)]
    while edges[-1]:
        edges.append(int(likeliest[edges[-1]]))
    return edges[-2:0:-1]


def _firmness(series: Floats, steps: list[int]) -> Floats:
    """Each step's t statistic, as a multiple of what it needs."""
    stretches = np.split(series, steps)
    lengths, levels = np.array([(len(each), np.median(each)) for each in stretches]).T
    residuals = np.sort(np.abs(series - np.repeat(levels, lengths.astype(int))))
    residuals[-1] = min(residuals[-1], max(_LONE_SPIKE * residuals[-2], _LEAST_DEVIATION))
    freedom = len(series) - len(stretches)
    deviation = max(math.sqrt((residuals**2).sum() / freedom), _LEAST_DEVIATION)
    sizes, errors = np.abs(np.diff(levels)), deviation * np.sqrt(1 / lengths[1:] + 1 / lengths[:-1])
    spells = 1 + _RESULTS_OF_A_SPELL / np.minimum(lengths[1:], lengths[:-1])
    spells *= np.interp(deviation, _QUIET_TO_NOISY, (1, _BAR_WHEN_NOISY))
    bar = t_quantile(freedom, _ERROR_RATE) * np.where(sizes > BEYOND_ANY_SPELL, 1, spells)
    differences = np.diff(series)
    is_a_flip = sizes < [usual_jump(np.delete(differences, step - 1)) for step in steps]
    firmness: Floats = np.where(is_a_flip, 0, sizes / errors / bar)
    return firmness
