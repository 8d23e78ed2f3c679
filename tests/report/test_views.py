import subprocess
from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from perfpar.compare.comparison import Side
from perfpar.compare.known import around, compare
from perfpar.compare.rows import Speed
from perfpar.core.formatting import number as spelled
from perfpar.core.record import Record
from perfpar.core.verdict import Status, Verdict
from perfpar.history.alerts import lasting_changes
from perfpar.history.changes import as_records
from perfpar.history.commits import remote_commit_url
from perfpar.history.loading import open_history
from perfpar.report.changes import largest
from perfpar.report.charts.trend import label_rows, trend_figure
from perfpar.report.findings import findings, headline
from perfpar.report.markdown import to_markdown
from perfpar.report.views import evidence, tradeoff
from perfpar.report.views.overview import overview
from perfpar.report.views.parity_map import parity_map
from perfpar.report.views.scope import environments, select
from perfpar.report.views.trend import Line, lines_beside, trend
from tests.dashboard import histories as made
from tests.history.folders import commit_hash, write_judged, write_result

NEWEST = commit_hash(made.COMMITS - 1)
PLAIN_TIME = Line(f"{made.PLAIN}.track_time", "box", "py3")


@pytest.fixture(scope="module")
def history(tmp_path_factory):
    return open_history(made.write_history(tmp_path_factory.mktemp("results")))


@pytest.fixture(scope="module")
def scope(history):
    return select(history, "box", "py3")


def scope_of(folder):
    return select(open_history(folder), "box", "py3")


@pytest.mark.parametrize(
    ("number", "said"),
    [
        (made.COMMITS - 1, ("Failed: 1 newly failing, 1 still failing", "bad")),
        (made.WRONG_FROM, ("Failed: 1 newly failing, 1 faster but wrong", "bad")),
        (made.SLOWER_FROM, ("Failed: 1 slower", "warn")),
        (made.SLOWER_FROM + 1, ("No regression found", "good")),
        (0, ("No regression found, 4 not compared", "plain")),
    ],
)
def test_the_headline(scope, number, said):
    assert headline(overview(scope, commit_hash(number)).comparison) == said


def test_a_short_history_is_never_called_good(tmp_path):
    for number in range(2):
        write_result(tmp_path, number, {"time_x": 1.0})
    found = overview(scope_of(tmp_path), commit_hash(1)).comparison
    said = "No regression found, 1 unsure. Not enough history to judge speed"
    assert headline(found) == (said, "plain")


def test_a_failure_at_the_first_commit_is_reported(tmp_path):
    write_judged(tmp_path, 0, {made.PLAIN: (1.0, "FAIL")})
    view = overview(scope_of(tmp_path), commit_hash(0))
    assert headline(view.comparison) == ("Failed: 1 newly failing", "bad")


def test_the_grid_averages_only_passing_cases(scope):
    grid = overview(scope, NEWEST).grid["decoder", "torch"]
    assert grid["cpu"].states == {"FAIL": 1, "PASS": 1}
    assert grid["cpu"].seconds == pytest.approx(0.005, rel=0.02)
    assert grid["cuda"] == ({"SKIP": 1}, None, {})


def test_a_trend_marks_the_step_and_the_upgrade_but_not_the_wrong_speed_up(history):
    view = trend(history, PLAIN_TIME, (), None)
    assert sorted(mark[:3] for mark in view.marks) == [
        (made.UPGRADED_AT, "environment", "torch: 2.12 → 2.13"),
        (made.SLOWER_FROM, "worse", "1.50× slower"),
    ]
    last = view.focus.iloc[-1]
    assert 0.029 < last["low"] < last["level"] < last["high"] < 0.031
    (step,) = trend(history, PLAIN_TIME, (), 14).marks
    assert step[:3] == (2, "worse", "1.50× slower")


def test_a_changed_benchmark_is_marked_and_makes_no_step(tmp_path):
    for number in range(16):
        row = [[1.0], [], "old"] if number < 8 else [[5.0], [], "new"]
        write_result(tmp_path, number, {"time_x": row})
    view = trend(open_history(tmp_path), Line("time_x", "box", "py3"), (), None)
    assert [mark[:2] for mark in view.marks] == [(8, "benchmark")]


def test_other_implementations_at_the_same_precision_are_drawn_by_default(history):
    offered, usual = lines_beside(history.table, PLAIN_TIME)
    assert set(offered) == {"onnxruntime/float32/cpu", "torch/int4/cpu"}
    assert usual == ["onnxruntime/float32/cpu"]


def test_the_parity_map_puts_failures_first_and_reaches_old_commits(scope):
    assert parity_map(scope, NEWEST, None).variants[:2] == [made.PLAIN, made.TOKENIZER]
    old = parity_map(scope, commit_hash(0), "tokenizer")
    assert (old.variants, old.commits[0]) == ([made.TOKENIZER], commit_hash(0))


def test_many_lines_differ_and_all_are_in_the_legend(tmp_path):
    machines = [f"m{n}" for n in range(9)]
    for machine in machines:
        write_result(tmp_path, 0, {"time_x": 1.0}, machine=machine)
    history, focus = open_history(tmp_path), Line("time_x", "m0", "py3")
    others = tuple(lines_beside(history.table, focus)[0].items())
    figure = trend_figure(trend(history, focus, others, None), 0)
    lines = [trace for trace in figure["data"] if trace["showlegend"]]
    assert [line["name"] for line in lines] == [f"{machine} · py3" for machine in machines]
    assert len({(line["line"]["color"], line["line"]["dash"]) for line in lines}) == len(machines)
    assert "yaxis2" not in figure["layout"]  # nothing was judged, so there is no parity strip


def test_the_largest_step_is_labelled_and_leads(tmp_path):
    for number in range(160):
        level = (16 if number >= 10 else 1) * (1.3 if number // 10 % 2 else 1)
        write_result(tmp_path, number, {"time_x": level, "time_y": 1.0 + (number > 150)})
    history = open_history(tmp_path)
    view = trend(history, Line("time_x", "box", "py3"), (), None)
    labelled = label_rows(view)
    assert len(labelled) < len(view.marks)
    assert [mark.x for mark in labelled if mark.x <= 20] == [10]
    markers = [
        t for t in trend_figure(view, None)["data"] if t.get("yaxis") == "y4" and "marker" in t
    ]
    assert markers[-1]["x"] == [9.5]  # on top
    lead = largest(as_records(lasting_changes(history)))
    assert (lead["benchmark"], lead["commit"]) == ("time_x", commit_hash(10))


def test_a_newer_narrow_run_hides_neither_an_older_slowdown_nor_a_stored_failure(history, scope):
    base = commit_hash(made.COMMITS - 2)
    stored = compare(history, Side(base), Side(NEWEST))

    def run(variant, speed, ratio):
        (row,) = (row for row in stored.rows if row.benchmark == f"{variant}.track_time")
        row = replace(row, speed=speed, ratio=ratio, pairs=9)
        return replace(stored, method="paired", rows=[row])

    runs = [run(made.QUANTISED, Speed.SAME, 1.0), run(made.PEER, Speed.SLOWER, 2.58)]
    for merged in (
        compare(history, Side(base), Side(NEWEST), runs),
        around(history, runs[0], runs),
        overview(scope, NEWEST, runs).comparison,
    ):
        assert headline(merged).text == "Failed: 1 newly failing, 1 still failing, 1 slower"
        assert merged.notes[-1].startswith("Measured in pairs: 2 of 5 benchmarks.")


def test_the_page_and_the_file_blame_the_back_end_that_is_wrong(history):
    both = compare(history, Side(NEWEST, backend="torch"), Side(NEWEST, backend="onnxruntime"))
    worst, report = findings(both)[0], to_markdown(both)
    assert (worst.verdict, worst.variant) == ("failing on torch", made.PLAIN)
    assert worst.detail == "logits are off"
    assert "1 failing on torch" in report.splitlines()[0]
    assert "| torch | onnxruntime |" in report
    assert "fixed" not in report


@given(st.floats(1e-12, 1e7))
def test_the_error_that_a_row_shows_admits_that_row(error):
    point = tradeoff.Point("v", "b", "torch", "float32", "cpu", "PASS", 1.0, {"kl": error})
    assert tradeoff.choose([point], "kl", tradeoff.read_limit(spelled(error))).fastest == point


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


def test_what_is_wrong_in_a_case_with_no_time_is_not_the_fastest_that_passes(tmp_path):
    history = open_history(made.write_gpu_lab(tmp_path))

    def fastest(machine, case):
        points = tradeoff.points(history, select(history, machine, "py3"), NEWEST, case)
        best = tradeoff.choose(points, None, None).fastest
        return best and best.backend

    cases = ("kernels.norm_size512", "server.tokens_x1")
    assert [fastest("a100", case) for case in cases] == ["triton", "llama"]
    assert [fastest("h100", case) for case in cases] == ["torch", None]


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
    assert list(environments(open_history(tmp_path))) == ["b", "a"]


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


def test_a_verdict_with_no_time_reads_as_its_verdict(tmp_path):
    for number in range(2):
        write_judged(tmp_path, number, {made.KERNEL: (..., "PASS")})
    (finding,) = overview(scope_of(tmp_path), commit_hash(1)).findings
    assert finding.verdict == "pass"
