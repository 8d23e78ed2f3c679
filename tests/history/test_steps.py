import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from perfpar.history.noise import relative_noise
from perfpar.history.shifts import find_shifts
from perfpar.history.steps import levels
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
    ],
)
def test_lasting_steps_are_found_and_spikes_are_not(values, steps):
    assert steps_in(values) == steps


def test_noise_with_two_modes_hides_no_step_and_makes_none():
    slow_runner = np.random.default_rng(1).random(300) < 0.25
    values = np.array(noisy([1] * 200 + [1.08] * 100)) * np.where(slow_runner, 1.3, 1)
    assert steps_in(values) == [pytest.approx(200, abs=2)]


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
    assert relative_noise(values[:4]) is None
