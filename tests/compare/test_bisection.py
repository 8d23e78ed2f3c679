import json
import math

import pytest
from typer.testing import CliRunner

from perfpar.cli.app import build_app
from perfpar.compare import bisection, comparison
from perfpar.compare.bisection import is_broken, is_slower
from perfpar.compare.rows import Estimate, Parity, Row, SideResult, Speed, make_row, speed_of
from tests.compare.plain_project import PlainProject


def found(done):
    findings = json.loads(done.stdout)["findings"]
    return [(each["kind"], each["commit"], each["untested"]) for each in findings]


@pytest.mark.slow
def test_a_slowdown_is_found_past_a_commit_that_does_not_build(tmp_path):
    project = PlainProject.create(tmp_path)
    good = project.commit("COST = 1.0")
    culprit = project.commit("COST = 1.5")
    project.commit("COST = 1.5", builds=False)
    project.commit("COST = 1.5", builds=False)
    bad = project.commit("COST = 1.5")
    files = project.git_files()
    done = project.perfpar("bisect", good, bad, "--bench", "work", "--json")
    assert (done.returncode, found(done)) == (1, [("speed", culprit, [])])
    assert "it does not build" in done.stderr
    assert project.git_files() == files


@pytest.fixture
def bisect_costs(tmp_path, monkeypatch):
    """The search alone, on commits whose times are given. One with None crashes."""

    def bisect(costs, *arguments):
        project = PlainProject.create(tmp_path)
        times = {project.commit(f"COST = {cost}"): cost for cost in costs}

        def measure(builder, env, base, head, options, *_, **__):
            old, new = (SideResult(times[c], crashed=not times[c]) for c in (base, head))
            estimate = Estimate()
            if old.value and new.value:
                change = math.log(new.value / old.value)
                speed = speed_of(change, 0, options.threshold)
                estimate = Estimate.around(speed, change, 0, 0.05)
            rows = [make_row("time_work", old, new, estimate)]
            sides = map(comparison.Side, (base, head))
            return comparison.Comparison(*sides, "paired", options.threshold, rows, [], [])

        monkeypatch.setattr(bisection, "measure", measure)
        monkeypatch.chdir(tmp_path)
        command = ["bisect", next(iter(times)), "HEAD", "-b", "work", "--json", *arguments]
        done = CliRunner().invoke(build_app(("bisect",)), command, catch_exceptions=False)
        return list(times), done

    return bisect


def test_a_slowdown_alone_is_found_behind_a_wrong_end(bisect_costs):
    commits, done = bisect_costs([1.0, 2.0, None], "--only", "speed")
    assert (done.exit_code, found(done)) == (1, [("speed", commits[1], [])])


def test_a_speed_up_does_not_hide_the_slowdown_after_it(bisect_costs):
    commits, done = bisect_costs([1.0, 0.5, 0.8, 0.8])
    assert (done.exit_code, found(done)) == (1, [("speed", commits[2], [])])
    assert json.loads(done.stdout)["findings"][0]["rows"][0]["ratio"] == pytest.approx(1.6)


@pytest.mark.slow
def test_a_crash_is_followed_into_a_merged_branch_and_doubt_is_owned_up_to(tmp_path):
    project = PlainProject.create(tmp_path)
    good = project.commit("COST = 1.0")
    project.git("switch", "--quiet", "--create", "feature")
    unjudged = project.commit("COST = = 1.0")
    culprit = project.commit("COST = None")
    project.git("switch", "--quiet", "main")
    project.commit("COST = 1.0")
    project.git("merge", "--quiet", "--no-edit", "feature")
    done = project.perfpar("bisect", good, "HEAD", "-b", "work", "--only", "parity", "--json")
    assert (done.returncode, found(done)) == (1, [("parity", culprit, [unjudged])])

    backwards = project.perfpar("bisect", "HEAD", good, "--bench", "work")
    assert (backwards.returncode, "must be an ancestor" in backwards.stderr) == (2, True)


@pytest.mark.slow
def test_the_demos_wrong_commit_is_found(demo_copy):
    project = PlainProject(demo_copy)
    changes = json.loads(project.perfpar("changes", "--json").stdout)["changes"]
    (wrong,) = {c["commit"] for c in changes if c["kind"] == "broke" and not c["still_so"]}
    selection = ["--bench", "main/numpy/float32", "--only", "parity"]
    done = project.perfpar("bisect", f"{wrong}~3", wrong, *selection)
    assert done.returncode == 1
    assert f"The first wrong commit:\n  {wrong}" in done.stdout


@pytest.mark.parametrize(
    ("row", "answer"),
    [
        (Row("b", head_status="FAIL"), True),
        (Row("b", head_status="PASS"), False),
        (Row("b", head_status="ERROR", message="SyntaxError: x"), None),
        (Row("b", head_status="SKIP", parity=Parity.NO_LONGER_RUN), None),
        (Row("b", head_status="SKIP", parity=Parity.SKIPPED), False),
    ],
)
def test_only_a_judged_commit_moves_the_search_for_a_wrong_one(row, answer):
    assert is_broken(row, Row("b", head_status="FAIL")) is answer


@pytest.mark.parametrize(
    ("row", "answer"),
    [
        (Row("b", Speed.UNSURE, 1.4), True),
        (Row("b", Speed.UNSURE, 1.1), False),
        (Row("b", Speed.SAME, 1.4), True),
        (Row("b", Speed.SAME, 1.0), False),
        (Row("b", Speed.SLOWER, 1.1), True),
        (Row("b", None, 0.5), None),
    ],
)
def test_an_open_verdict_sides_with_the_nearer_end(row, answer):
    assert is_slower(row, Row("b", Speed.SLOWER, 1.5)) is answer
