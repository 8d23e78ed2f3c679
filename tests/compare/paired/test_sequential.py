import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from perfpar.compare.paired.pair import balanced_log_ratio
from perfpar.compare.paired.samples import Figure
from perfpar.compare.paired.sequential import StoppingRule
from perfpar.compare.rows import Speed

RULE = StoppingRule(benchmarks=16, threshold=0.02)
NOISES = {
    "normal": lambda rng, size: rng.normal(0, 0.015, size),
    "heavy tails": lambda rng, size: 0.01 * rng.standard_t(2, size),
    # Benchmarks differ. Of these, a limit of 26 pairs leaves about a fifth unsure.
    "uneven": lambda rng, size: rng.lognormal(-4.1, 0.75, (size[0], 1)) * rng.normal(size=size),
    "loud": lambda rng, size: rng.normal(0, 0.2, size),
    "two speeds": lambda rng, size: 0.2 * np.subtract(*rng.integers(2, size=(2, *size))),
}


def decide(log_ratios, rule):
    """The real stopping loop, with made-up ratios in place of processes."""
    figure = Figure("seconds", higher_is_better=False)
    for log_ratio in log_ratios:
        figure.add(1.0, 1.0, rule, log_ratio)
        if figure.settled:
            break
    return figure.estimate.speed, len(figure.changes)


def simulate(noise, change, count, rule=RULE):
    draws = NOISES[noise](np.random.default_rng(0), (count, rule.looks[-1]))
    return [decide(pairs, rule) for pairs in (draws + math.log(change)).tolist()]


@pytest.mark.parametrize("noise", NOISES)
def test_at_most_one_comparison_in_twenty_raises_a_false_alarm(noise):
    alarms = [speed in (Speed.SLOWER, Speed.FASTER) for speed, _ in simulate(noise, 1, 16 * 200)]
    assert np.reshape(alarms, (200, 16)).any(axis=1).mean() <= 0.05


@pytest.mark.parametrize("noise", ["normal", "heavy tails"])
def test_a_slowdown_of_five_percent_is_found_and_never_called_the_same(noise):
    speeds = [speed for speed, _ in simulate(noise, 1.05, 400)]
    assert speeds.count(Speed.SLOWER) >= 0.95 * len(speeds)
    assert Speed.SAME not in speeds


def test_pairs_are_spent_only_where_the_answer_is_open():
    assert {look for _, look in simulate("normal", 2, 50)} == {6}
    looks = [look for _, look in simulate("loud", 1, 200)]
    assert min(looks) == np.median(looks) == 26
    assert np.median([look for _, look in simulate("loud", 1.08, 200)]) > 100


def test_doubt_gets_the_pairs_that_settle_it():
    speeds = [speed for speed, _ in simulate("uneven", 1, 400)]
    assert speeds.count(Speed.UNSURE) < 0.05 * len(speeds)
    speeds = [speed for speed, _ in simulate("uneven", 1.02, 400, StoppingRule(32, 0.01, 800))]
    assert speeds.count(Speed.SLOWER) >= 0.9 * len(speeds)


@given(st.lists(st.floats(-3, 3), min_size=6, max_size=30))
def test_swapping_the_sides_mirrors_the_verdict(log_ratios):
    forward, backward = RULE.estimate(log_ratios), RULE.estimate([-x for x in log_ratios])
    assert forward.low <= forward.ratio <= forward.high
    assert forward.low == pytest.approx(1 / backward.high)
    assert (forward.speed is Speed.SLOWER) == (backward.speed is Speed.FASTER)


@given(st.integers(6, 1000))
def test_looks_rise_to_the_limit(most):
    looks = StoppingRule(1, 0.02, most).looks
    assert looks == sorted(set(looks)) and looks[-1] == most


def test_an_advantage_of_going_second_cancels():
    head_first = [True, False, False, True, False, True]
    base = [0.8 if first else 1.0 for first in head_first]
    head = [1.05 * (1.0 if first else 0.8) for first in head_first]
    assert math.exp(balanced_log_ratio(base, head, head_first)) == pytest.approx(1.05)
