"""A failure or slowdown that is known shows, whatever the newest run left out."""

import math
import random

import numpy as np
import pytest

from perfpar.compare.comparison import Side
from perfpar.compare.known import compare
from perfpar.history.alerts import lasting_changes
from perfpar.history.loading import open_history
from perfpar.history.steps import find_steps
from perfpar.report import findings as words
from perfpar.report.changes import survey
from perfpar.report.html.history_page import report_page
from perfpar.report.views import tradeoff
from perfpar.report.views.overview import overview
from perfpar.report.views.parity_map import parity_map
from perfpar.report.views.scope import select
from tests.dashboard.histories import KERNEL, PEER, PLAIN, timed_shape
from tests.history.folders import commit_hash, write_judged

BROKE, LAST = 31, 34
HEAD = commit_hash(LAST)


def measured(folder, variants_at, machine="box"):
    noise = random.Random(3)
    for number in range(LAST + 1):
        variants = {
            name: (seconds if seconds is ... else seconds * noise.gauss(1, 0.003), status)
            for name, (seconds, status) in variants_at(number).items()
        }
        write_judged(folder, number, variants, machine=machine)
    return select(open_history(folder), machine, "py3")


def wrong_at_a_tail(last_verdict):
    def variants_at(number):
        verdict = "PASS" if number < BROKE else "FAIL" if number < LAST else last_verdict
        return {
            KERNEL.replace("triton", "torch"): (..., "PASS"),
            timed_shape(512, "torch"): (2.0, "PASS"),
            timed_shape(512): (4.0 if number < BROKE else 1.0, "PASS"),
            **({KERNEL: (..., verdict)} if verdict else {}),
        }

    return variants_at


def ending_with(last):
    def variants_at(number):
        own = (5.0, "PASS") if number < BROKE else (2.0, "FAIL") if number < LAST else last
        return {PEER: (10.0, "PASS"), **({PLAIN: own} if own else {})}

    return variants_at


def headline(scope, commit=HEAD):
    return words.headline(overview(scope, commit).comparison)


@pytest.mark.parametrize(
    ("last_verdict", "fastest"), [(None, "torch"), ("SKIP", "torch"), ("PASS", "triton")]
)
def test_a_kernel_is_wrong_until_it_is_judged_right(tmp_path, last_verdict, fastest):
    scope = measured(tmp_path, wrong_at_a_tail(last_verdict))
    points = tradeoff.points(scope.history, scope, HEAD, "kernels.norm_size512")
    assert tradeoff.choose(points, None, None).fastest.backend == fastest
    listed = list(lasting_changes(scope.history)["kind"])
    assert listed == ["fixed"] if last_verdict == "PASS" else "broke" in listed
    for since in (None, commit_hash(0)):
        changes, _ = survey(scope.history, [], since, 0.02)
        assert "faster" not in set(changes["kind"])  # one right result is no step yet


@pytest.mark.parametrize("backends", [("torch", "triton"), ("triton", "torch")])
def test_two_back_ends_are_not_both_right_after_a_narrow_run(tmp_path, backends):
    history = measured(tmp_path, wrong_at_a_tail(None)).history
    pair = [Side(HEAD, "box", backend, env="py3") for backend in backends]
    found = compare(history, *pair)
    assert "Both are right" not in words.parity_summary(found)
    said, tone = words.headline(found)
    assert tone == "bad"
    assert said.startswith(
        "Failed: 1 failing on triton, 1 faster but wrong"
        if backends[1] == "triton"
        else "1 failing on triton"
    )


def test_a_speed_up_that_breaks_a_tail_is_faster_but_wrong(tmp_path):
    scope = measured(tmp_path, wrong_at_a_tail("FAIL"))
    assert headline(scope, commit_hash(BROKE)) == (
        "Failed: 1 newly failing, 1 faster but wrong",
        "bad",
    )
    steps = [line.steps for line in overview(scope, HEAD).recent if line.steps]
    assert steps == [{"faster but wrong": 1}]


@pytest.mark.parametrize("last", [None, (math.nan, "SKIP")])
def test_a_case_that_is_not_judged_again_still_fails(tmp_path, last):
    scope = measured(tmp_path, ending_with(last))
    assert headline(scope) == ("Failed: 1 still failing", "bad")
    assert overview(scope, HEAD).recent[0].states == {"FAIL": 1, "PASS": 1}
    assert parity_map(scope, HEAD, None).worst_at(HEAD) == PLAIN
    other = measured(tmp_path, lambda _: {PEER: (1.0, "PASS")}, "other")
    (there,) = overview(other, HEAD).elsewhere
    assert (there.head.machine, words.headline(there).text) == ("box", "Failed: 1 still failing")
    assert overview(scope, HEAD).grid["decoder", "torch"]["cpu"].states == {"FAIL": 1}


@pytest.mark.parametrize(
    ("seconds", "said"),
    [(15.0, "Failed: 1 slower, 1 fixed"), (5.0, "No regression found, 1 not compared, 1 fixed")],
)
def test_a_fix_is_held_to_the_last_right_time(tmp_path, seconds, said):
    assert headline(measured(tmp_path, ending_with((seconds, "PASS"))))[0] == said


@pytest.mark.parametrize(("seconds", "shapes"), [(15.0, ["newest"]), (5.0, [])])
def test_a_slowdown_at_the_newest_commit_is_listed(tmp_path, seconds, shapes):
    scope = measured(tmp_path, lambda number: {PLAIN: (seconds if number == LAST else 5.0, "PASS")})
    assert list(lasting_changes(scope.history)["shape"]) == shapes
    page = report_page(scope.history, [], None, 0.02, lambda *_: None)
    assert ("1 slower</h1>" in page) == bool(shapes)


@pytest.mark.parametrize("seed", range(10))
def test_a_large_step_starts_at_its_first_result_though_that_one_strays(seed):
    values = np.repeat([1.0, 143.0], 60) * np.random.default_rng(seed).normal(1, 0.005, 120)
    values[60] *= 1.2
    assert find_steps(values) == [60]
