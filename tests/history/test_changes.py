import json
import math
from itertools import pairwise

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from perfpar.history.alerts import alerts, changes_since
from perfpar.history.changes import as_records, find_changes
from perfpar.history.loading import open_history
from perfpar.history.shifts import find_shifts
from tests.history.folders import unpack
from tests.history.made_up_results import commit, noisy, variant, write


def changes_in(folder):
    return as_records(find_changes(open_history(folder)))


def test_a_step_has_its_range_size_and_direction(tmp_path):
    write(tmp_path, {"a.time_x": [*noisy([1e-9] * 10), None]})
    write(tmp_path, {"a.time_x": noisy([2e-9] * 10)}, first=11, params={"numpy": "3"})
    (change,) = changes_in(tmp_path)
    assert (change["previous_commit"], change["commit"]) == (commit(9), commit(11))
    assert (change["kind"], change["ratio"]) == ("slower", pytest.approx(2, rel=0.03))
    assert change["environment_change"] == "numpy: none → 3"
    json.dumps(change, allow_nan=False)


@pytest.mark.parametrize("other", [{"machine": "other"}, {"env": "other"}, {"version": "2"}])
def test_series_are_never_joined(tmp_path, other):
    write(tmp_path, {"a.time_x": noisy([1] * 15)})
    write(tmp_path, {"a.time_x": noisy([2] * 15)}, first=15, **other)
    assert changes_in(tmp_path) == []


def test_a_declared_figure_is_better_when_higher(tmp_path):
    config = {"results_dir": "results", "perfpar": {"higher_is_better": ["accuracy"]}}
    (tmp_path / "asv.conf.json").write_text(json.dumps(config))
    rising = noisy([1] * 10 + [2] * 10)
    write(tmp_path / "results", {"a.track_accuracy": rising, "a.track_loss": rising})
    kinds = {change["benchmark"]: change["kind"] for change in changes_in(tmp_path)}
    assert kinds == {"a.track_accuracy": "better", "a.track_loss": "worse"}


def test_faster_but_wrong_is_a_flip_and_no_speed_up(tmp_path):
    parities = [0] * 9 + [math.nan] + [1] * 5 + [0] * 5
    write(tmp_path, variant(noisy([1] * 10 + [0.2] * 5 + [1] * 5), parities))
    found = [(change["kind"], change["commit"]) for change in changes_in(tmp_path)]
    assert found == [("fixed", commit(15)), ("broke", commit(10))]


@pytest.mark.parametrize(
    ("levels", "threshold", "ratio"),
    [
        (1.015 ** (np.arange(60) // 6), 0.02, 1.143),
        (np.repeat([1, 1.04, 1.04**2], 15), 0.05, 1.082),
        (1.005 ** np.arange(60), 0.05, 1.34),
        (np.repeat([1.03, 1, 1.03, 1.06], 12), 0.05, 1.06),  # from the best level, not the first
    ],
)
@pytest.mark.parametrize("noise", [0, 0.003])
def test_creep_is_one_drift_with_its_range(tmp_path, levels, threshold, ratio, noise):
    write(tmp_path, {"a.time_x": noisy(levels, noise)})
    (drift,) = as_records(find_changes(open_history(tmp_path), threshold))
    assert (drift["kind"], drift["shape"], drift["still_so"]) == ("slower", "drift", True)
    assert drift["ratio"] == pytest.approx(ratio, abs=0.03)
    commits = [commit(number) for number in range(len(levels))]
    first, last = (commits.index(drift[end]) for end in ("previous_commit", "commit"))
    # The first and last few results of a steady slope serve as its two levels.
    assert levels[last] / levels[first] > ratio**0.8


def test_flat_series_have_no_drift():
    assert sum(bool(find_shifts(noisy([1] * 80, 0.02, seed))) for seed in range(100)) <= 2


@given(st.lists(st.floats(-1e30, 1e30) | st.sampled_from([np.nan, 0.0, 1.0, 1.5]), max_size=80))
def test_shifts_follow_one_another_and_reach_the_threshold(values):
    shifts = find_shifts(np.repeat(values, 3), 0.05)
    assert all(a.last < b.first for a, b in pairwise(shifts))
    for first, last, before, after, *_ in shifts:
        assert 0 < first <= last
        assert abs(after - before) > 0.05 * min(abs(before), abs(after))


def test_what_is_still_so_comes_first(tmp_path):
    series = {
        "time_mended": [1, 50, 1],
        "time_small": [1, 1, 1.2],
        "time_large": [1, 3, 3],
        "time_halved": [1, 9, 2],
        "time_quick": [9, 1, 1],
    }
    write(tmp_path, {name: noisy(np.repeat(levels, 8)) for name, levels in series.items()})
    write(tmp_path, {"time_gone": noisy([1] * 4 + [7] * 4)}, env="old")
    changes = changes_in(tmp_path)
    assert [(c["benchmark"], c["kind"]) for c in changes[:4]] == [
        *(("time_large", "slower"), ("time_halved", "slower"), ("time_small", "slower")),
        ("time_mended", "faster"),
    ]
    assert changes[1]["ratio_left"] == pytest.approx(2, rel=0.05)
    past = {(c["benchmark"], c["kind"]) for c in changes if not c["still_so"]}
    assert past == {("time_mended", "slower"), ("time_gone", "slower")}


@pytest.mark.slow
def test_djangos_live_regression_is_first(outside_data, tmp_path_factory):
    first = changes_in(unpack(outside_data, tmp_path_factory, "django"))[0]
    assert "FormValidate" in first["benchmark"]
    assert first["still_so"] and first["ratio"] > 100


@pytest.mark.parametrize(
    ("series", "alerted"),
    [
        ({"time_x": noisy([1] * 14 + [2] * 6)}, ["step"]),
        ({"time_x": noisy([1] * 5 + [2] * 15)}, []),
        ({"time_x": noisy([1] * 12 + [2] * 4 + [1] * 4)}, []),
        ({"time_x": noisy([1] * 19 + [0.5])}, []),
        ({"time_x": noisy([1] * 19 + [2])}, ["newest"]),
        ({"time_x": noisy([1] * 4 + [2] + [1] * 14 + [2])}, []),  # it has spiked like that before
        ({"time_x": [...] * 10 + [1.0, 9.0], "time_y": [1.0] * 12}, ["newest"]),
        ({"time_x": [*noisy([1] * 19), None]}, ["flip"]),
        ({"time_x": [*noisy([1] * 18), None, 1.0]}, []),
        (variant([1.0] * 14, [0] * 12 + [1, 0]), []),
        (variant([1.0] * 14, [0] * 13 + [1]), ["flip"]),
        (variant([...] * 13 + [1.0], [...] * 13 + [1]) | {"time_y": [1.0] * 14}, ["flip"]),
        (variant([1.0] * 13 + [...], [0] * 12 + [1, ...]) | {"time_y": [1.0] * 14}, ["flip"]),
    ],
)
def test_an_alert_is_for_what_went_bad_after_the_commit_and_is_still_so(tmp_path, series, alerted):
    write(tmp_path, series)
    assert list(alerts(changes_since(open_history(tmp_path), commit(10), 0.02))["shape"]) == alerted
