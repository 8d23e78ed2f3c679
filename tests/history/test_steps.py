import json

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from perfpar.history.shifts import find_shifts
from perfpar.history.steps import levels, relative_noise
from tests.history.made_up_results import noisy


def steps_in(values):
    return [shift.first for shift in find_shifts(values)]


@pytest.mark.parametrize(
    ("values", "steps"),
    [
        (noisy([1] * 150 + [1.1] * 150 + [0.9] * 100), [150, 300]),
        (noisy([1] * 4 + [2] * 4), [4]),
        (noisy([1] * 50 + [1.5] * 2), [50]),
        (noisy([1] * 20 + [2] * 4 + [1] * 20), [20, 24]),
        ([0] * 10 + [3] * 10, [10]),
        ([1.0] * 5 + [np.nan, np.inf] + [2.0] * 5, [7]),
        (noisy([1] * 30 + [50] + [1] * 30), []),
        (noisy([1] * 30 + [50]), []),
        (noisy([1] * 50 + [1.012] * 50, noise=0.001), []),
        ([1.0] * 40, []),
        ([], []),
        ([5.6, 5.55, 2.3, 2.39, 7.36, 7.5, np.nan, 7.4, 7.45], [2, 4]),
        (noisy([1] * 4 + [1.5] * 2 + [1] * 3), [4, 6]),
        (noisy([1] * 30 + [3] * 2 + [1] * 30), [30, 32]),
        (noisy([1] * 30 + [3] * 2 + [1] * 15 + [3] + [1] * 15), []),
        (noisy([1] * 4 + [50] + [1] * 4), []),
        (noisy([1, 1, 1.55, 1.55, 1, 1, 1, 1, 1, 1.55, 1.55, 1]), []),  # a machine of two speeds
    ],
)
def test_lasting_steps_are_found_and_spikes_are_not(values, steps):
    assert steps_in(values) == steps


def test_noise_with_two_modes_hides_no_step_and_makes_none():
    slow_runner = np.random.default_rng(1).random(300) < 0.25
    values = np.array(noisy([1] * 200 + [1.08] * 100)) * np.where(slow_runner, 1.3, 1)
    assert steps_in(values) == [pytest.approx(200, abs=2)]


@pytest.mark.parametrize(("noise", "most_missed"), [(0.01, 0), (0.1, 3)])
def test_levels_of_two_commits_are_found_where_they_are_far_beyond_the_noise(noise, most_missed):
    demo = [5.6, 5.6, 2.3, 2.3, 7.4, 7.4, 7.4, 7.4]
    assert sum(steps_in(noisy(demo, noise, seed)) != [2, 4] for seed in range(100)) <= most_missed


@pytest.mark.parametrize("length", [9, 16, 25])
def test_few_short_windows_of_real_noise_get_a_step(outside_data, length):
    noises = json.loads((outside_data / "timing-noise.json").read_bytes())
    windows = [np.exp(noise[start : start + length]) for noise in noises for start in (10, 70)]
    assert sum(bool(steps_in(window)) for window in windows) < 0.05 * len(windows)


def test_pure_noise_seldom_has_a_step():
    assert sum(bool(steps_in(noisy([1] * 100, 0.05, seed))) for seed in range(100)) <= 2


@given(st.lists(st.floats(-1e30, 1e30) | st.sampled_from([np.nan, np.inf, 1.0]), max_size=120))
def test_steps_are_ordered_places_of_finite_values(values):
    steps = steps_in(values)
    assert steps == sorted(set(steps))
    assert all(step > 0 and np.isfinite(values[step]) for step in steps)
    assert len(levels(values, steps)) == len(values)


def test_noise_is_not_inflated_by_steps_and_unknown_without_history():
    values = noisy([1] * 100 + [3] * 100, noise=0.02)
    assert relative_noise(values) == pytest.approx(0.02, rel=0.2)
    assert relative_noise(noisy([5, 5, 2, 2, 7, 7, 7, 2, 2, 2, 2], noise=0.15)) < 0.2
    assert relative_noise(values[:4]) is None
