import json
import math
from dataclasses import replace

import pytest

from perfpar.compare.comparison import Side
from perfpar.compare.known import compare
from perfpar.compare.paired.store import load_comparisons, save_comparison
from perfpar.compare.rows import Parity, SideResult, parity_change
from perfpar.errors import UsageError
from perfpar.history.loading import open_history
from perfpar.report.findings import headline
from tests.history.folders import write_result
from tests.history.made_up_results import commit, noisy, table_of, variant, write


def between(folder, base, head, **settings):
    return compare(open_history(folder), Side(commit(base)), Side(commit(head)), **settings)


def test_each_benchmark_is_held_to_its_own_noise(tmp_path):
    series = {
        "time_quiet": noisy([1] * 30 + [1.2]),
        "time_loud": [*noisy([1] * 29, 0.2), 1, 1.2],
        "time_quicker": noisy([1] * 30 + [0.5]),
        "time_steady": [*noisy([1] * 29), 1, 1.005],
        "track_errors": [0] * 30 + [3],
    }
    write(tmp_path, series)
    comparison = between(tmp_path, 29, 30)
    assert {row.benchmark: row.speed for row in comparison.rows} == {
        "time_quiet": "slower",
        "time_loud": "unsure",
        "time_quicker": "faster",
        "time_steady": "same",
        "track_errors": "slower",
    }
    assert comparison.exit_code() == 1
    lenient = between(tmp_path, 29, 30, threshold=0.5).rows
    assert next(row for row in lenient if row.benchmark == "time_quiet").speed == "same"


@pytest.mark.slow
@pytest.mark.parametrize("commits", [8, 40])
def test_noise_alone_seldom_fails_a_comparison(tmp_path, commits):
    write(tmp_path, {f"time_{n}": noisy([1] * commits, 0.05, n) for n in range(600)})
    history = open_history(tmp_path)
    table = history.table
    alarms = 0
    for group in range(60):
        part = table[table["benchmark"].isin([f"time_{10 * group + n}" for n in range(10)])]
        rows = compare(
            replace(history, table=part), Side(commit(commits - 2)), Side(commit(commits - 1))
        ).rows
        alarms += any(row.speed in ("slower", "faster") for row in rows)
    assert alarms <= 3


@pytest.mark.parametrize(
    ("last_three", "there_and_back"),
    [
        ([1, 1.25, 1], ["unsure", "unsure"]),
        ([1, 3, 1], ["slower", "faster"]),
        ([1, 1.5, 1.3], ["slower", "faster"]),
        ([1, 0.8, 1], ["faster", "slower"]),
    ],
)
def test_one_slow_result_in_a_short_history_may_be_the_machine(
    tmp_path, last_three, there_and_back
):
    write(tmp_path, {"time_it": noisy([1] * 9 + last_three)})
    assert [between(tmp_path, n, n + 1).rows[0].speed for n in (9, 10)] == there_and_back


def test_with_little_history_only_a_large_change_counts(tmp_path):
    write(tmp_path, {"time_x": [1.0, 1.0, 1.3, 9.0]})
    comparison = between(tmp_path, 1, 2)
    assert [(row.speed, row.ratio) for row in comparison.rows] == [("unsure", pytest.approx(1.3))]
    assert f"`perfpar compare {commit(1)[:10]} {commit(2)[:10]} --run " in comparison.notes[0]
    assert "in a clone of the project" in comparison.notes[0]
    said = "No regression found, 1 unsure (one took 1.30× as long)"
    assert headline(comparison).text == f"{said}. Not enough history to judge speed"
    assert between(tmp_path, 0, 3).exit_code() == 1


def test_a_result_whose_own_samples_scatter_is_given_more_room(tmp_path):
    for number, quartiles in enumerate([(0.99, 1.01), (1.99, 2.01), (0.8, 4.0)]):
        row = [
            [min(number + 1.0, 2.0)],
            [],
            "v1",
            None,
            None,
            None,
            None,
            *([q] for q in quartiles),
        ]
        write_result(tmp_path, number, {"time_x": row})
    assert [between(tmp_path, 0, head).rows[0].speed for head in (1, 2)] == ["slower", "unsure"]


def test_implementations_far_apart_need_no_history(tmp_path):
    write(tmp_path, variant([1.0], [0]) | variant([222.0], [0], "torch"))
    sides = (Side(commit(0), backend=name) for name in ("numpy", "torch"))
    assert [row.speed for row in compare(open_history(tmp_path), *sides).rows] == ["slower"]


@pytest.mark.parametrize(
    ("values", "code"), [([5.0, math.inf], 1), ([5.0, -math.inf], 0), ([math.inf, math.inf], 0)]
)
def test_a_figure_that_becomes_infinitely_bad_fails(tmp_path, values, code):
    write(tmp_path, {"time_x": [1.0, 1.0], "track_loss": values})
    comparison = between(tmp_path, 0, 1)
    assert comparison.exit_code() == code
    assert "Infinity" not in json.dumps(comparison.to_json())


def test_a_machine_that_only_one_side_has_is_not_passed_over(tmp_path):
    write(tmp_path, variant([1.0, 1.0], [0, 0]))
    write(tmp_path, variant([1.0], [1]), machine="gpu", first=1)
    failing = between(tmp_path, 0, 1).with_parity(Parity.NEWLY_FAILING)
    assert [row.machine for row in failing] == ["gpu"]
    write(tmp_path, variant([1.0], [0]), machine="gpu", first=1)
    dropped = between(tmp_path, 1, 0)
    assert "Head has no results in 1 of" in dropped.notes[0]
    assert (dropped.exit_code(), dropped.exit_code(strict=False)) == (1, 0)


def test_parity_comes_first_and_wrong_code_is_never_faster(tmp_path):
    steady, nan = noisy([1] * 19), math.nan
    write(
        tmp_path,
        variant([*steady, 0.1], [0] * 19 + [1], case="broken")
        | variant([*steady[:-1], 0.2, 1], [0] * 18 + [1, 0], case="mended")
        | variant([*steady, 1], [1] * 20, case="stuck")
        | variant([*steady, nan], [0] * 19 + [nan], case="dropped")
        | variant([*steady, 2], [0] * 20, case="slow"),
    )
    assert [(row.parity, row.speed) for row in between(tmp_path, 18, 19).rows] == [
        ("newly failing", None),
        ("fixed", None),
        ("still failing", None),
        ("no longer run", None),
        ("pass", "slower"),
    ]


def test_a_known_failure_excuses_a_wrong_answer_only():
    known = SideResult(1.0, "FAIL", known_failure="rounds badly")
    assert parity_change(known, known) is Parity.KNOWN_FAILURE
    assert parity_change(known, replace(known, status="ERROR")) is Parity.NEWLY_FAILING
    assert parity_change(known, replace(known, status="PASS")) is Parity.FIXED


def test_a_dropped_case_fails_unless_that_is_allowed(tmp_path):
    write(tmp_path, {"time_x": [1.0, 1.0], "time_y": [1.0, ...]})
    comparison = between(tmp_path, 0, 1)
    assert (comparison.exit_code(), comparison.exit_code(strict=False)) == (1, 0)


@pytest.mark.parametrize(("value", "version"), [(None, "1"), (math.nan, "1"), (9.0, "2")])
def test_a_comparison_of_nothing_exits_2(tmp_path, value, version):
    write(tmp_path, {"time_x": noisy([1] * 10)})
    write(tmp_path, {"time_x": [value]}, first=10, version=version)
    assert between(tmp_path, 9, 10).exit_code() == 2


def test_implementations_and_machines_are_compared_at_one_commit(tmp_path):
    fast, slow, right = noisy([1] * 12), noisy([3] * 12, seed=1), [0] * 12
    write(tmp_path, variant(fast, right) | variant(slow, right, "torch"), params={"cpu": "A"})
    write(tmp_path, variant(slow, right), machine="laptop", params={"cpu": "B"})
    history, side = open_history(tmp_path), Side(commit(11), "box", "numpy")

    (row,) = compare(history, side, replace(side, backend="torch")).rows
    assert (row.speed, row.ratio) == ("slower", pytest.approx(3, rel=0.05))
    machines = compare(history, replace(side, machine="laptop"), side)
    assert [row.speed for row in machines.rows] == ["faster"]
    assert machines.environment_changes == [("cpu", "B", "A")]
    with pytest.raises(UsageError, match="no backend 'jax'; it has: numpy, torch"):
        compare(history, side, replace(side, backend="jax"))


def test_an_upgraded_environment_is_followed_but_another_machine_is_not(tmp_path):
    write(tmp_path, {"time_x": noisy([1] * 10)}, env="np1", params={"numpy": "1"})
    write(tmp_path, {"time_x": [2.0]}, first=10, env="np2", params={"numpy": "2"})
    write(tmp_path, {"time_x": [2.0]}, first=11, machine="other")
    upgraded = between(tmp_path, 9, 10)
    assert upgraded.rows[0].speed == "slower"
    assert upgraded.environment_changes == [("numpy", "1", "2")]
    with pytest.raises(UsageError, match="share no machine"):
        between(tmp_path, 9, 11)


def test_stored_comparisons_overwrite_nothing_and_survive_a_bad_neighbour(tmp_path):
    write(tmp_path, variant(noisy([1] * 9 + [2]), [0] * 10), params={"cpu": "A"})
    comparison = replace(between(tmp_path, 8, 9), measured_at="2030-01-01T00:00:00+00:00")
    paths = [save_comparison(tmp_path, comparison) for _ in range(4)]
    paths[0].write_text("{")
    paths[1].write_text(json.dumps({"version": 99}))
    comparisons, warnings = load_comparisons([tmp_path])
    assert comparisons == [comparison, comparison]
    assert len(warnings) == 2 and any("newer perfpar" in warning for warning in warnings)
    assert len(table_of(tmp_path)) == 20
