"""When the results of one series suffice to say that it got worse, and not just unlucky.

An alert looks again after every commit, and a shared runner is now and then slow for a whole run.
So it needs more evidence than a list of likely steps does.
"""

import math
import statistics
from collections.abc import Iterator

import numpy as np

from perfpar.history.noise import (
    COMMITS_OF_HISTORY,
    Floats,
    additive,
    cautious_noise,
    noise_of,
    scatter,
    t_quantile,
)
from perfpar.history.shifts import Shift, fitted_levels

_RECENT = 12  # results; an older jump is left to the fit of steps
_RESULTS_FOR_A_LEVEL = 5
_RESULTS_TO_SHOW_SPIKES = 16
_LARGEST_SPIKE = math.log(2.5)  # that a runner is taken to make before it has shown any
_SPIKE_DEVIATIONS = 3.0
_SPIKE_GROWTH = 2.2  # on a log scale: after a spike of 1.5×, one of 2.4× is no surprise
_CHANCE_OF_A_BURST = 3e-5
_DOUBTS = 1.5  # by which a fitted change must exceed its own
_FEW_RESULTS = 10  # tell the noise so poorly that they double this


def recent_jumps(
    values: Floats, sign: int, false_alarm_rate: float, smallest: float
) -> Iterator[Shift]:
    """Recent results that were far worse than those before, where none has come back since.

    `sign` is -1 if higher is better. Only earlier results set the limit, so later ones keep it.
    """
    start = max(0, len(values) - COMMITS_OF_HISTORY - _RECENT)
    series = sign * additive(values[start:])
    for first in range(1, len(series))[-_RECENT:]:
        past = series[:first][-COMMITS_OF_HISTORY:]
        recent = past[-_RESULTS_FOR_A_LEVEL:].tolist()
        level = min(statistics.median_high(recent), max(recent[-2:]))
        size, least = series[first] - level, series[first:].min() - level
        if size <= math.log1p(smallest) or least < size / 3:
            continue
        # A first result shows no noise, and the fit makes no level of it. Later ones must tell.
        differences = np.diff(past if len(past) > 1 else series[first:])
        noise = noise_of(differences) or cautious_noise(differences)
        margin = noise.spread * t_quantile(noise.degrees_of_freedom, false_alarm_rate)
        if recent[-1] - level <= margin < size:
            before = values[start + first - len(recent) + recent.index(level)]
            after, held = values[start + first], np.median(values[start + first :])
            yield Shift(start + first, start + first, *map(float, (before, after, held)))


def is_confirmed(values: Floats, sign: int, shift: Shift, *, fear_spikes: bool = True) -> bool:
    """Whether a change for the worse has lasted, beyond both the noise and a burst of spikes.

    With `fear_spikes`, a short series that has shown none is not trusted to have none.
    """
    from scipy.special import bdtrc

    if shift.held is None:
        return False
    levels = [shift.before, shift.after, shift.held]
    *series, before, after, held = sign * additive(np.append(values, levels))
    if after - before <= _DOUBTS * shift.doubt * (1 + _FEW_RESULTS / len(values)) or held <= before:
        return False
    size, since = held - before, np.array(series[shift.last :])
    past = np.array(series[: shift.first][-COMMITS_OF_HISTORY:])
    worse = np.cumsum(since > before + size / 2)
    if spikes := _spikes(past, max(size / _SPIKE_GROWTH, size - _LARGEST_SPIKE)):
        # Of the first results since then, however many: what was once certain stays so.
        chances = bdtrc(worse - 1, np.arange(len(since)) + 1, (spikes + 1) / (len(past) + 1))
        return bool(chances.min() < _CHANCE_OF_A_BURST)
    may_spike = fear_spikes and len(past) < _RESULTS_TO_SHOW_SPIKES and size <= _LARGEST_SPIKE
    return bool(worse[-1] > 1 or not may_spike)


def _spikes(past: Floats, least: float) -> int:
    from scipy.ndimage import grey_opening

    if len(past) < 3:
        return 0
    # Two slow results may be a level, but here they count as two spikes.
    residuals = past - np.log(grey_opening(fitted_levels(np.exp(past)), 3, mode="nearest"))
    return int((residuals > max(least, _SPIKE_DEVIATIONS * scatter(residuals))).sum())
