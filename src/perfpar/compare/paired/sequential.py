"""Deciding from pairs of processes, with a few looks at the data as it grows.

The process is the unit of replication: calls within one share its luck with memory layout. Each
pair gives one log ratio. The chance of a false alarm is divided among all the benchmarks and all
the looks (Bonferroni), so stopping as soon as an answer is clear does not raise it.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from perfpar.compare.comparison import CompareOptions
from perfpar.compare.rows import Estimate, Speed, speed_of
from perfpar.history.noise import t_quantile

# With fewer, processes that fall into two speeds would too often all favour one side by chance.
FEWEST_PAIRS = 6
_PAIRS_FOR_ANY_DOUBT = 26

_LUCK = 0.75  # noise comes and goes, so the last look may well be this much sharper than foreseen
_ERRORS_FOR_SUSPICION = 1.75

_GROWTH = 1.63
_FALSE_ALARM_RATE = 0.05  # of a whole comparison
_FALSE_SAME_RATE = 0.05  # of one benchmark whose change is as large as the threshold
_TRIMMED_SHARE = 0.125
# Pairs this many are only spent on wild noise, and can spare more of their number.
_MANY_PAIRS, _TRIMMED_SHARE_OF_MANY = 40, 0.25


@dataclass(frozen=True)
class StoppingRule:
    benchmarks: int  # or rather tests: a time has two, and each other figure one
    threshold: float
    most_pairs: int = CompareOptions.most_pairs

    @property
    def looks(self) -> list[int]:
        """The numbers of pairs after which a verdict may be given."""
        looks = [FEWEST_PAIRS]
        while looks[-1] < self.most_pairs:
            looks.append(min(round(looks[-1] * _GROWTH), self.most_pairs))
        return looks

    @property
    def _change_rate(self) -> float:
        return _FALSE_ALARM_RATE / (max(self.benchmarks, 1) * len(self.looks))

    @property
    def _same_rate(self) -> float:
        """Only a benchmark that did change can wrongly be called the same, and only towards one
        side. So this rate is not divided among the benchmarks, and both tails are ours.
        """
        return 2 * _FALSE_SAME_RATE / len(self.looks)

    def goes_on(self, log_ratios: Sequence[float]) -> bool:
        """Whether the pairs that are left may settle an unsure benchmark, either way.

        Giving up early makes no false alarm more likely.
        """
        pairs, most = len(log_ratios), self.looks[-1]
        if pairs >= most or pairs < _PAIRS_FOR_ANY_DOUBT:
            return pairs < most
        centre, error, _ = trimmed_mean(log_ratios)
        limit, last_error = math.log1p(self.threshold), error * math.sqrt(pairs / most)
        to_be_same = last_error * t_quantile(most, self._same_rate) * _LUCK
        to_differ = limit / 2 + last_error * t_quantile(most, self._change_rate) * _LUCK
        return to_be_same <= limit or abs(centre) >= to_differ

    def seems_slower(self, log_ratios: Sequence[float]) -> bool:
        centre, error, _ = trimmed_mean(log_ratios)
        return centre >= max(math.log1p(self.threshold), _ERRORS_FOR_SUSPICION * error)

    def estimate(self, log_ratios: Sequence[float], higher_is_better: bool = False) -> Estimate:
        centre, error, freedom = trimmed_mean(log_ratios)

        def at(rate: float) -> Estimate:
            margin = error * t_quantile(freedom, rate)
            speed = speed_of(-centre if higher_is_better else centre, margin, self.threshold)
            return Estimate.around(speed, centre, margin, rate)

        return same if (same := at(self._same_rate)).speed is Speed.SAME else at(self._change_rate)


def trimmed_mean(values: Sequence[float]) -> tuple[float, float, int]:
    """With its standard error and degrees of freedom, by Tukey and McLaughlin's method.

    One disturbed process then cannot hide a change that all the others show.
    """
    ordered = np.sort(values)
    share = _TRIMMED_SHARE_OF_MANY if len(ordered) >= _MANY_PAIRS else _TRIMMED_SHARE
    cut = int(share * len(ordered))
    kept = ordered[cut : len(ordered) - cut]
    winsorised = np.clip(ordered, kept[0], kept[-1])
    squares = float(np.sum((winsorised - winsorised.mean()) ** 2))
    return float(kept.mean()), math.sqrt(squares / (len(kept) * (len(kept) - 1))), len(kept) - 1
