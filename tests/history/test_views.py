import re
import shlex
import subprocess

import pytest
from hypothesis import given
from hypothesis import strategies as st

from perfpar.history.commits import remote_commit_url
from perfpar.history.loading import open_history
from perfpar.history.views import evidence, tradeoff, verdict
from perfpar.history.views.overview import overview
from perfpar.history.views.parity_map import parity_map
from perfpar.history.views.scope import environments, select
from perfpar.history.views.trend import Line, companions, trend
from perfpar.parity import Status, Verdict
from perfpar.records import Record
from tests.dashboard import histories as made
from tests.history.folders import commit_hash, write_judged, write_result

NEWEST = commit_hash(made.COMMITS - 1)
PLAIN_TIME = Line(f"{made.PLAIN}.track_time", "box", "py3")


@pytest.fixture(scope="module")
def history(tmp_path_factory):
    return open_history(made.write_history(tmp_path_factory.mktemp("results")))


@pytest.fixture(scope="module")
def scope(history):
    return select(history.table, "box", "py3")


def scope_of(folder):
    return select(open_history(folder).table, "box", "py3")


@pytest.mark.parametrize(
    ("number", "headline"),
    [
        (made.COMMITS - 1, ("1 broke, 1 still failing", "bad")),
        (made.WRONG_FROM, ("1 broke", "bad")),  # and thirty times as fast, which does not count
        (made.SLOWER_FROM, ("1 slower", "warn")),
        (made.SLOWER_FROM + 1, ("No change found", "good")),
        (0, ("4 new", "plain")),
    ],
)
def test_the_headline(scope, number, headline):
    assert verdict.headline(overview(scope, commit_hash(number)).findings) == headline


def test_a_short_history_is_never_called_good(tmp_path):
    for number in range(2):
        write_result(tmp_path, number, {"time_x": 1.0})
    found = overview(scope_of(tmp_path), commit_hash(1)).findings
    assert verdict.headline(found) == ("Not enough history to judge speed", "plain")


def test_a_failure_at_the_first_commit_is_reported(tmp_path):
    write_judged(tmp_path, 0, {made.PLAIN: (1.0, "FAIL")})
    view = overview(scope_of(tmp_path), commit_hash(0))
    assert verdict.headline(view.findings) == ("1 broke", "bad")


def test_the_grid_averages_only_passing_cases(scope):
    grid = overview(scope, NEWEST).grid["decoder", "torch"]
    assert grid["cpu"].states == {"FAIL": 1, "PASS": 1}
    assert grid["cpu"].seconds == pytest.approx(0.005, rel=0.02)
    assert grid["cuda"] == ({"SKIP": 1}, None, None)


def test_a_trend_marks_the_step_and_the_upgrade_but_not_the_wrong_speed_up(history):
    view = trend(history.table, PLAIN_TIME, (), None)
    assert sorted(view.marks) == [
        (made.UPGRADED_AT, "environment", "torch: 2.12 → 2.13"),
        (made.SLOWER_FROM, "worse", "1.50× slower"),
    ]
    last = view.focus.iloc[-1]
    assert 0.029 < last["low"] < last["level"] < last["high"] < 0.031
    assert trend(history.table, PLAIN_TIME, (), 14).marks == [(2, "worse", "1.50× slower")]


def test_a_changed_benchmark_is_marked_and_makes_no_step(tmp_path):
    for number in range(16):
        row = [[1.0], [], "old"] if number < 8 else [[5.0], [], "new"]
        write_result(tmp_path, number, {"time_x": row})
    view = trend(open_history(tmp_path).table, Line("time_x", "box", "py3"), (), None)
    assert [mark[:2] for mark in view.marks] == [(8, "benchmark")]


def test_other_back_ends_at_the_same_precision_are_drawn_by_default(history):
    offered, usual = companions(history.table, PLAIN_TIME)
    assert set(offered) == {"onnxruntime/float32/cpu", "torch/int4/cpu"}
    assert usual == ["onnxruntime/float32/cpu"]


def test_the_parity_map_puts_failures_first_and_reaches_old_commits(scope):
    assert parity_map(scope, NEWEST, None).variants[:2] == [made.PLAIN, made.TOKENIZER]
    old = parity_map(scope, commit_hash(0), "tokenizer")
    assert (old.variants, old.commits[0]) == ([made.TOKENIZER], commit_hash(0))


def test_bisect_spans_the_last_pass_and_the_first_failure(scope):
    row = parity_map(scope, NEWEST, None).cell(made.PLAIN, NEWEST)
    _, _, good, bad, *_ = shlex.split(evidence.commands(scope, row)["Bisect"])
    assert commit_hash(made.WRONG_FROM - 1).startswith(good)
    assert commit_hash(made.WRONG_FROM).startswith(bad)


def test_a_command_selects_one_benchmark_whatever_its_name(tmp_path):
    name = "a+b.time_'$(x)"
    write_result(tmp_path, 0, {name: [[1.0], [["1"]]]})
    scope = scope_of(tmp_path)
    pattern = shlex.split(evidence.commands(scope, scope.rows.iloc[0])["Reproduce"])[-1]
    assert re.search(pattern, f"{name}(1)")
    assert not re.search(pattern, f"{name}_too")


@given(st.lists(st.sampled_from("ab"), max_size=20), st.lists(st.sampled_from("ab"), max_size=20))
def test_token_pairs_mark_the_first_difference_at_its_position(expected, got):
    kept = {"expected": made.tokens(*expected), "got": made.tokens(*got)}
    pairs = evidence.token_pairs(kept, 100)
    marked = [pair for pair in pairs if pair.first_difference]
    assert [pair.position for pair in marked] == [100] * (expected != got)
    assert all(pair.expected != pair.got for pair in marked)
    assert all(pair.expected == pair.got for pair in pairs if pair.position < 100)


@pytest.mark.parametrize(
    ("limit", "fastest"), [(None, made.QUANTISED), (1e-3, made.PEER), (1e-11, None)]
)
def test_the_choice_is_never_wrong_and_counts_what_quantising_loses(history, scope, limit, fastest):
    points = tradeoff.points(history, scope, NEWEST, "decoder.step")
    assert points[0].variant == made.PLAIN
    best = tradeoff.choose(points, "kl", limit).fastest
    assert (best and best.variant) == fastest


def test_a_quantised_kernel_is_not_called_accurate_on_its_own_weights(tmp_path):
    exact = Record(Verdict(Status.PASS, metrics={"kl": 1e-12}))
    write_judged(tmp_path, 0, {made.QUANTISED: (1.0, exact), made.PLAIN: (2.0, exact)})
    history = open_history(tmp_path)
    points = tradeoff.points(history, scope_of(tmp_path), commit_hash(0), "decoder.step")
    assert tradeoff.choose(points, "kl", 1e-3).fastest.variant == made.PLAIN


def test_a_measured_loss_counts_where_every_variant_is_quantised(tmp_path):
    lossy = Record(Verdict(Status.PASS, metrics={"kl": 1e-12, "quantisation_kl": 0.3}))
    write_judged(tmp_path, 0, {made.QUANTISED: (1.0, lossy)})
    history = open_history(tmp_path)
    points = tradeoff.points(history, scope_of(tmp_path), commit_hash(0), "decoder.step")
    assert tradeoff.choose(points, "kl", 1e-3).fastest is None


def test_a_crash_while_timing_is_not_counted_as_a_pass(tmp_path):
    write_judged(tmp_path, 0, {made.PLAIN: (None, "PASS")})
    view = overview(scope_of(tmp_path), commit_hash(0))
    assert view.grid["decoder", "torch"]["cpu"].states == {"ERROR": 1}
    assert view.recent[0].failed_runs == 1


def test_the_machine_with_the_newest_result_comes_first(tmp_path):
    for number, machine in enumerate(["a", "a", "b"]):
        write_result(tmp_path, number, {"time_x": 1.0}, machine=machine)
    assert list(environments(open_history(tmp_path).table)) == ["b", "a"]


@pytest.mark.parametrize(
    ("remote", "url"),
    [
        ("git@example.com:team/repo.git", "https://example.com/team/repo/commit/"),
        ("https://me:token@example.com/team/repo", "https://example.com/team/repo/commit/"),
        ("ssh://git@example.com:2222/team/repo.git", "https://example.com/team/repo/commit/"),
        ("/srv/repo.git", None),
    ],
)
def test_commit_links_come_from_the_remote_without_its_credentials(tmp_path, remote, url):
    subprocess.run(["git", "init", "-q", tmp_path], check=True)
    subprocess.run(["git", "-C", tmp_path, "remote", "add", "origin", remote], check=True)
    assert remote_commit_url(tmp_path) == url
