import json
import math

import pytest

from perfpar.history.changes import as_records, find_changes
from tests.history.made_up_results import commit, noisy, table_of, variant, write


def changes_in(folder):
    return as_records(find_changes(table_of(folder)))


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
