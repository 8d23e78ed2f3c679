"""How much a benchmark moves from one commit to the next when nothing has changed.

Noise is read from the differences between neighbouring results, so that a real step spoils one
difference and not the whole estimate.
"""

import math
from dataclasses import dataclass
from functools import lru_cache

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]

FEWEST_DIFFERENCES = 5
COMMITS_OF_HISTORY = 60
FALSE_ALARM_RATE = 0.05  # of a whole comparison
BEYOND_ANY_SPELL = math.log(2)  # a shared runner's slow spells stay below this

_DEVIATIONS_PER_MEDIAN = 1.4826  # of the absolute values of a normal variable
_OUTLIER_DEVIATIONS = 4.0
# Counts and sizes repeat exactly. They are treated as if they had this much noise.
_LEAST_DEVIATION = 1e-3
# Timing noise has heavy tails however long the history is.
_MOST_DEGREES_OF_FREEDOM = 6
_DIFFERENCES_FOR_TAIL = 20
_TAIL_QUANTILE = 0.9
_TAIL_DEVIATIONS = 1.645
# What a shared CI runner does to a time from one run to the next. See docs/comparing.md.
_PRIOR_SPREAD = 0.15
_DIFFERENCES_FOR_MEDIAN = 3
_JUMPS_OF_A_HABIT, _JUMP_GROWTH = 3, 1.3


@dataclass(frozen=True)
class Noise:
    """The standard deviation of the difference between two results, and how well it is known."""

    spread: float
    degrees_of_freedom: int
    assumed: bool = False
    jump: float = 0.0  # as `usual_jump`


def noise_of(differences: Floats) -> Noise | None:
    """Estimate noise from differences between neighbours; None if there are too few."""
    if len(differences) < FEWEST_DIFFERENCES:
        return None
    sizes = np.abs(differences)
    usual = _usual(sizes)
    spread = max(float(np.sqrt(np.mean(usual**2))), _LEAST_DEVIATION)
    if len(sizes) >= _DIFFERENCES_FOR_TAIL:
        # Jumps that come this often are part of the noise, not changes to the code.
        spread = max(spread, float(np.quantile(sizes, _TAIL_QUANTILE)) / _TAIL_DEVIATIONS)
    # Neighbouring differences share a result, which leaves two thirds of their information.
    return Noise(spread, min(max(2, round(len(usual) * 2 / 3)), _MOST_DEGREES_OF_FREEDOM))


def usual_jump(differences: Floats) -> float:
    """Some machines flip between two speeds. A change up to this size may be one more flip."""
    sizes = np.abs(differences)
    jumps = (
        differences[(sizes > _usual(sizes).max()) & (sizes < BEYOND_ANY_SPELL)]
        if len(sizes)
        else sizes
    )
    if len(jumps) < _JUMPS_OF_A_HABIT or jumps.min() > 0 or jumps.max() < 0:
        return 0.0
    return _JUMP_GROWTH * float(np.sort(np.abs(jumps))[-_JUMPS_OF_A_HABIT])


def spell_at(log_times: Floats, place: int) -> float:
    """As `usual_jump`, for one result that is slower than both its neighbours, which agree."""
    if not 0 < place < len(log_times) - 1:
        return 0.0
    least, most = np.sort(log_times[place] - log_times[[place - 1, place + 1]])
    return _JUMP_GROWTH * float(most) if most / 2 < least and most < BEYOND_ANY_SPELL else 0.0


def cautious_noise(differences: Floats) -> Noise:
    """For too few differences: a noisy machine is assumed, unless they show a worse one."""
    seen = 0.0
    if len(differences) >= _DIFFERENCES_FOR_MEDIAN:
        seen = _DEVIATIONS_PER_MEDIAN * np.quantile(np.abs(differences), 0.5, method="lower")
    return Noise(max(_PRIOR_SPREAD, float(seen)), _MOST_DEGREES_OF_FREEDOM, assumed=True)


def deviation(series: Floats) -> float:
    """The standard deviation of the bulk of an additive series about its levels."""
    usual = _usual(np.abs(np.diff(series)))
    return max(float(np.sqrt(np.mean(usual**2) / 2)), _LEAST_DEVIATION)


def scatter(residuals: Floats) -> float:
    """The standard deviation of the bulk of residuals."""
    return max(_DEVIATIONS_PER_MEDIAN * float(np.median(np.abs(residuals))), _LEAST_DEVIATION)


def additive(values: Floats) -> Floats:
    """Rescale so that a difference of 0.01 is about 1%: logarithms, where they exist."""
    if (values > 0).all():
        return np.log(values)
    return values / (np.abs(values).max() or 1.0)


def _usual(sizes: Floats) -> Floats:
    """Without the sizes that steps and spikes caused."""
    median = np.partition(sizes, (len(sizes) - 1) // 2)[(len(sizes) - 1) // 2]
    typical = max(_DEVIATIONS_PER_MEDIAN * median, _LEAST_DEVIATION)
    usual: Floats = sizes[sizes <= _OUTLIER_DEVIATIONS * typical]
    return usual


@lru_cache(maxsize=256)
def t_quantile(degrees_of_freedom: int, error_rate: float) -> float:
    """The half-width, in standard errors, of an interval that misses this often."""
    from scipy.special import stdtrit  # a fraction of the time that scipy.stats takes to import

    return float(stdtrit(degrees_of_freedom, 1 - error_rate / 2))
