"""`changes --since PREVIOUS --fail`, as CI runs it."""

import json
import math
from dataclasses import replace

import numpy as np
import pytest
from typer.testing import CliRunner

from perfpar.cli.app import build_app
from perfpar.core.record import Record
from perfpar.core.verdict import Status, Verdict
from perfpar.errors import Cause, UsageError
from perfpar.history.alerts import alerts, changes_since
from perfpar.history.loading import open_history
from tests import scratch
from tests.dashboard.histories import KERNEL, PEER, PLAIN, timed_shape
from tests.history.folders import commit_hash, write_judged, write_result
from tests.history.made_up_results import commit, noisy, write

COMMITS, SLOWER_FROM = 56, 36


def on_noisy_runners(seed, slowdown):
    """One run in eight is 50 to 125% slower."""
    random = np.random.default_rng(seed)
    times = np.array(noisy([1] * SLOWER_FROM + [slowdown] * (COMMITS - SLOWER_FROM), 0.03, seed))
    for start in range(0, COMMITS, 8):
        times[start + random.integers(8)] *= random.uniform(1.5, 2.25)
    return times.tolist()


def alerts_by_series(folder, every):
    """The commits after which the command alerts, if it is run after every so many."""
    whole, found = open_history(folder), {}
    for now in range(every, COMMITS, every):
        history = replace(whole, table=whole.table[whole.table["order"] <= now])
        for name in alerts(changes_since(history, commit(now - every), 0.02))["benchmark"]:
            found.setdefault(name, []).append(now)
    return found


@pytest.mark.slow
@pytest.mark.parametrize("every", [1, 5])
def test_a_lasting_slowdown_among_noisy_runners_alerts_once_and_no_spike_does(tmp_path, every):
    slower = {f"time_slower_{seed}": on_noisy_runners(seed, 1.3) for seed in range(4)}
    unchanged = {f"time_unchanged_{seed}": on_noisy_runners(seed, 1.0) for seed in range(4, 8)}
    write(tmp_path, slower | unchanged)
    found = alerts_by_series(tmp_path, every)
    assert found.keys() == slower.keys()
    for (when,) in found.values():
        assert SLOWER_FROM < when <= SLOWER_FROM + 14


def test_a_slowdown_that_alerted_as_the_newest_does_not_again_as_a_step(tmp_path):
    write(tmp_path, {"time_x": noisy([1] * 50 + [2] * 3 + [4] * 3)})
    whole, found = open_history(tmp_path), []
    for now in range(49, COMMITS):
        history = replace(whole, table=whole.table[whole.table["order"] <= now])
        found += [now] * len(alerts(changes_since(history, commit(now - 1), 0.02)))
    assert found == [50, 53]


def gate(folder, *arguments):
    command = ["changes", str(folder), "--fail", *arguments]
    return CliRunner().invoke(build_app(("changes", "report")), command, catch_exceptions=False)


def test_without_since_the_last_result_is_judged_too(tmp_path):
    write(tmp_path, {"time_x": noisy([1] * 19 + [5])})
    assert gate(tmp_path).exit_code == 1


def test_in_a_short_history_one_slow_result_is_listed_and_a_second_alerts(tmp_path):
    write(tmp_path, {"time_x": noisy([1] * 4 + [2])})
    done = gate(tmp_path, "--since", commit(3))
    assert done.exit_code == 0 and "no alert yet" in done.stdout
    write(tmp_path, {"time_x": [2.0]}, first=5)
    assert gate(tmp_path, "--since", commit(4)).exit_code == 1


def test_a_slowdown_right_after_the_first_result_alerts_once(tmp_path):
    write(tmp_path, {"time_x": noisy([1] + [1.5] * (COMMITS - 1), 0.03)})
    (when,) = alerts_by_series(tmp_path, 1)["time_x"]
    assert when < 8


def test_a_slowdown_that_has_grown_is_not_called_partly_undone(tmp_path):
    write(tmp_path, {"time_x": [1.0, 10.0, 11.0, 11.0]})
    printed = gate(tmp_path).stdout
    assert "10× slower" in printed
    assert "partly undone" not in printed


def test_what_the_runs_since_then_left_out_alerts_once_unless_that_is_allowed(tmp_path):
    for number in range(4):
        write_judged(
            tmp_path, number, dict.fromkeys([PEER, PLAIN][: 1 + (number < 2)], (1, "PASS"))
        )
    assert [gate(tmp_path, "--since", commit_hash(n)).exit_code for n in (0, 1, 2)] == [0, 1, 0]
    assert PLAIN in gate(tmp_path, "--since", commit_hash(1)).stderr
    for allowed in (["--no-strict"], ["--bench", PEER]):
        assert gate(tmp_path, "--since", commit_hash(1), *allowed).exit_code == 0


def test_a_failure_that_is_no_longer_measured_alerts_unless_that_is_allowed(tmp_path):
    for number in range(16):
        removed = {PLAIN: (1.0, "FAIL" if number == 2 else "PASS")} if number < 3 else {}
        write_judged(tmp_path, number, {PEER: (1.0, "PASS"), **removed})
    (tmp_path / "benchmarks.json").write_text(json.dumps({f"{PEER}.track_time": {"unit": "s"}}))
    for since in ([], ["--since", commit_hash(1)]):
        done = gate(tmp_path, *since)
        assert done.exit_code == 1 and "Failed, and no longer measured" in done.stdout
        assert gate(tmp_path, *since, "--no-strict").exit_code == 0


@pytest.mark.parametrize(("upgraded", "code"), [("PASS", 0), ("FAIL", 1)])
def test_a_failure_in_an_old_environment_is_mended_by_a_pass_in_the_new(tmp_path, upgraded, code):
    write_judged(tmp_path, 0, {PLAIN: (1.0, "FAIL")}, env="old")
    for number in range(1, 13):
        write_judged(tmp_path, number, {PLAIN: (1.0, upgraded)})
    assert gate(tmp_path).exit_code == code


def test_a_case_that_turns_to_skip_alerts_once(tmp_path):
    for number in range(4):
        own = (1.0, "PASS") if number < 2 else (math.nan, "SKIP")
        write_judged(tmp_path, number, {PEER: (1.0, "PASS"), PLAIN: own})
    assert [gate(tmp_path, "--since", commit_hash(n)).exit_code for n in (1, 2)] == [1, 0]
    assert gate(tmp_path, "--since", commit_hash(1), "--no-strict").exit_code == 0


@pytest.mark.parametrize(("cause", "code"), [(None, 0), (Cause.NO_DOWNLOAD, 1)])
def test_a_case_that_was_never_judged_alerts_unless_it_cannot_run_here(tmp_path, cause, code):
    skipped = math.nan, Record(Verdict(Status.SKIP, cause=cause))
    write_judged(tmp_path, 0, {PEER: (1.0, "PASS"), PLAIN: skipped})
    assert gate(tmp_path).exit_code == code


@pytest.mark.parametrize(
    ("last", "code"),
    [
        (Record(Verdict(Status.FAIL), "rounds badly"), 0),
        (Record(Verdict(Status.ERROR), "rounds badly"), 1),
        ("FAIL", 1),
    ],
)
def test_a_declared_failure_excuses_no_crash_and_only_while_it_is_declared(tmp_path, last, code):
    for number, judged in enumerate(["PASS", Record(Verdict(Status.FAIL), "rounds badly"), last]):
        write_judged(tmp_path, number, {PLAIN: (1.0, judged)})
    assert gate(tmp_path, "--since", commit_hash(1)).exit_code == code


@pytest.mark.parametrize(("seconds", "code"), [(4.0, 0), (12.0, 1)])
def test_the_fix_of_a_kernel_is_held_to_its_last_right_level(tmp_path, seconds, code):
    for number, time in enumerate(noisy([4.0] * 12 + [1.0] * 6 + [seconds] * 4)):
        whole = "FAIL" if 12 <= number < 18 else "PASS"
        write_judged(tmp_path, number, {KERNEL: (..., whole), timed_shape(512): (time, "PASS")})
    assert gate(tmp_path, "--since", commit_hash(17)).exit_code == code


def test_a_standing_failure_hides_no_slowdown_of_the_same_code(tmp_path):
    for number, time in enumerate(noisy([1.0] * 16 + [2.0] * 4)):
        write_judged(tmp_path, number, {KERNEL: (..., "FAIL"), timed_shape(512): (time, "PASS")})
    assert gate(tmp_path, "--since", commit_hash(15)).exit_code == 1


def test_commits_that_were_never_measured_are_no_all_clear(tmp_path):
    files = {"asv.conf.json": '{"repo": "."}', ".gitignore": "results"}
    first = scratch.commit(tmp_path, "First", files)
    write_result(tmp_path / "results", 0, {"time_x": 1.0}, commit_hash=first)
    assert gate(tmp_path, "--since", first).exit_code == 0
    scratch.commit(tmp_path, "Second")
    with pytest.raises(UsageError, match="none of that was measured"):
        gate(tmp_path, "--since", first)
