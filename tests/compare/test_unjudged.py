"""What was not judged passes no gate, unless `--no-strict` allows it."""

import math
import re
from dataclasses import replace
from xml.etree import ElementTree

import pytest

from perfpar.compare.comparison import Side
from perfpar.compare.known import compare
from perfpar.compare.rows import Parity, Speed
from perfpar.core.record import Record
from perfpar.core.verdict import Status, Verdict
from perfpar.errors import Cause, UsageError
from perfpar.history import load
from perfpar.history.loading import open_history
from perfpar.report.findings import headline
from perfpar.report.junit import to_junit
from tests.dashboard.histories import KERNEL, PEER, PLAIN, timed_shape
from tests.history.folders import commit_hash, write_judged
from tests.scratch import commit, perfpar, project_files

BINDING = """
import perfpar

case = perfpar.define_case("double", lambda rng: {"x": rng.normal(size=8)}, lambda x: x + x)
perfpar.bind(globals(), case, [perfpar.Implementation(n, f"kernel.py:{n}") for n in "ab"])
"""


def between(folder, base=0, head=1, *rest):
    return compare(open_history(folder), Side(commit_hash(base)), Side(commit_hash(head)), *rest)


@pytest.mark.parametrize(
    ("cause", "code"),
    [(None, 0), (Cause.REFUSED, 0), (Cause.NOT_FOUND, 1), (Cause.NO_DOWNLOAD, 2)],
)
def test_a_case_that_is_skipped_on_both_sides(tmp_path, cause, code):
    skipped = math.nan, Record(Verdict(Status.SKIP, "why", cause=cause))
    for number in range(12):
        write_judged(tmp_path, number, {PEER: (1.0, "PASS"), PLAIN: skipped})
    found = between(tmp_path, 10, 11)
    assert (found.exit_code(), found.exit_code(strict=False)) == (code, 0)
    assert (headline(found).tone == "good") == (code == 0)
    junit = ElementTree.fromstring(to_junit(found))
    assert len(junit.findall(".//failure") + junit.findall(".//error")) == bool(code)
    # A commit of the past may lack a function that today's benchmarks name.
    assert between(tmp_path, 9, 10).exit_code() == (0 if cause is Cause.NOT_FOUND else code)


def test_a_failure_that_head_left_out_fails_unless_that_is_allowed(tmp_path):
    for number in range(3):
        write_judged(
            tmp_path, number, {PEER: (1.0, "PASS")} | ({} if number else {PLAIN: (1.0, "FAIL")})
        )
    for base in (0, 1):
        found = between(tmp_path, base, 2)
        assert (found.exit_code(), found.exit_code(strict=False)) == (1, 0)
        assert found.rows[0].failed_at == commit_hash(0)


def test_a_case_that_only_one_implementation_has_is_not_dropped(tmp_path):
    other = PLAIN.replace("step", "other")
    write_judged(tmp_path, 0, dict.fromkeys([PLAIN, PEER, other], (1.0, "PASS")))
    sides = (Side(commit_hash(0), backend=name) for name in ("torch", "onnxruntime"))
    assert compare(open_history(tmp_path), *sides).exit_code() == 0


@pytest.mark.parametrize(("seconds", "speed"), [(4.0, None), (40.0, Speed.SLOWER)])
def test_the_fix_of_a_kernel_is_held_to_its_last_right_time(tmp_path, seconds, speed):
    for number, (time, whole) in enumerate([(4.0, "PASS"), (0.4, "FAIL"), (seconds, "PASS")]):
        write_judged(tmp_path, number, {KERNEL: (..., whole), timed_shape(512): (time, "PASS")})
    assert [row.speed for row in between(tmp_path, 1, 2).rows if row.kind == "time"] == [speed]


@pytest.mark.parametrize(("was_right", "speed"), [(True, None), (False, Speed.FASTER)])
def test_declaring_a_new_failure_does_not_make_its_speed_up_count(tmp_path, was_right, speed):
    declared = Record(Verdict(Status.FAIL), "tiles")
    for number, whole in enumerate(["PASS" if was_right else declared, declared]):
        write_judged(
            tmp_path, number, {KERNEL: (..., whole), timed_shape(512): (0.1**number, "PASS")}
        )
    found = between(tmp_path)
    assert [row.speed for row in found.rows if row.kind == "time"] == [speed]
    assert found.exit_code() == 0


def test_a_timed_shape_is_not_fixed_while_its_case_is_declared_to_fail(tmp_path):
    fails, passes = (Record(Verdict(status), "tiles") for status in (Status.FAIL, Status.PASS))
    for number, whole in enumerate([fails, fails, passes]):
        write_judged(tmp_path, number, {KERNEL: (..., whole), timed_shape(512): (1.0, passes)})
    assert [row.parity for row in between(tmp_path).rows] == ["known failure", "pass"]
    assert [row.parity for row in between(tmp_path, 1, 2).rows] == ["fixed", "fixed"]


@pytest.mark.parametrize(("threshold", "speed"), [(0.02, Speed.SLOWER), (0.1, Speed.SAME)])
def test_a_stored_paired_run_is_held_to_the_threshold_that_is_asked(tmp_path, threshold, speed):
    for number in range(2):
        write_judged(tmp_path, number, {PLAIN: (1.0, "PASS")})
    stored = between(tmp_path)
    row = replace(stored.rows[0], speed=Speed.UNSURE, ratio=1.05, low=1.04, high=1.06, pairs=6)
    run = replace(stored, method="paired", threshold=0.05, rows=[row])
    assert [row.speed for row in between(tmp_path, 0, 1, [run], threshold).rows] == [speed]


def test_a_paired_verdict_with_no_time_hides_no_stored_time(tmp_path):
    for number in range(2):
        write_judged(tmp_path, number, {PLAIN: (1.0, "PASS")})
    stored = between(tmp_path)
    untimed = {"base": None, "head": None, "speed": None, "ratio": None, "kind": "parity"}
    row = replace(stored.rows[0], benchmark=f"{PLAIN}.track_parity", pairs=1, **untimed)
    run = replace(stored, method="paired", rows=[row])
    assert between(tmp_path, 0, 1, [run]).rows == stored.rows


@pytest.mark.parametrize("earlier", ["ERROR", "FAIL"])
def test_the_newest_paired_run_that_judged_a_case_has_the_last_word(tmp_path, earlier):
    for number in range(2):
        write_judged(tmp_path, number, {PLAIN: (1.0, "PASS")})
    stored = between(tmp_path)
    passed = replace(stored.rows[0], pairs=6)
    failed = replace(passed, parity=Parity.NEWLY_FAILING, head_status=earlier)
    runs = [replace(stored, method="paired", rows=[row]) for row in (passed, failed)]
    assert between(tmp_path, 0, 1, runs).exit_code() == 0
    skipped = replace(passed, parity=Parity.SKIPPED, head=None, head_status="SKIP")
    assert between(tmp_path, 0, 1, [replace(runs[0], rows=[skipped]), runs[1]]).exit_code() == 1
    assert between(tmp_path, 0, 1, runs[::-1]).exit_code() == 1
    with pytest.raises(UsageError, match="no results are stored"):  # a run may have been narrow
        between(tmp_path, 0, 2, [replace(runs[0], head=Side(commit_hash(2)))])


@pytest.mark.slow
def test_a_renamed_function_fails_every_gate(tmp_path):
    files = project_files(BINDING, "a = lambda x: x + x")
    commit(tmp_path, "Add one kernel", files)
    commit(tmp_path, "Add the other", {"kernel.py": "a = b = lambda x: x + x"})
    assert perfpar(tmp_path, "run", "--last", 2).returncode == 0
    commit(tmp_path, "Rename it", {"kernel.py": "a = c = lambda x: x + x"})
    loose = ["--threshold", "1000%"]
    for gate in (
        ["run"],
        ["compare", "HEAD~", "HEAD", *loose],
        ["changes", "--since", "HEAD~", "--fail", *loose],
    ):
        assert perfpar(tmp_path, *gate).returncode == 1
        assert perfpar(tmp_path, *gate, "--no-strict").returncode == 0
    # The working tree against HEAD: both lack it.
    done = perfpar(tmp_path, "compare", "HEAD", "--run", "--bench", "track_parity", *loose)
    assert (done.returncode, done.stdout.splitlines()[-1]) == (1, "Failed: 1 no longer run")

    # Once the benchmarks follow, the commit that had the old name keeps its results.
    binding = BINDING.replace('f"kernel.py:{n}"', "f\"kernel.py:{n.replace('b', 'c')}\"")
    commit(tmp_path, "Follow the rename", {"benchmarks/own.py": binding})
    assert perfpar(tmp_path, "run", "--last", 3).returncode == 0
    table = load(tmp_path)
    times = table[(table["backend"] == "b") & (table["kind"] == "time")]
    assert list(times["status"]) == ["SKIP", "PASS", "PASS", "PASS"]
    assert times["value"].count() == 3


@pytest.mark.slow
def test_run_fails_when_a_kernel_turns_to_skip_and_for_as_long_as_it_had_failed(tmp_path):
    def dropped(*arguments):
        done = perfpar(tmp_path, "run", *arguments)
        return done.returncode, sorted(re.findall(r"/(\w)/float32/cpu is no longer", done.stderr))

    kernels = "a = b = lambda x: x + x\nc = lambda x: x + x + 1"
    commit(tmp_path, "Add three", project_files(BINDING.replace('"ab"', '"abc"'), kernels))
    assert dropped() == (1, [])
    refusing = "a = lambda x: x + x\ndef b(x): raise NotImplementedError\nc = b"
    commit(tmp_path, "Give up the right one and the wrong one", {"kernel.py": refusing})
    assert dropped() == (1, ["b", "c"])
    commit(tmp_path, "Go on")
    assert dropped("--bench", "/[ab]/") == (0, [])
    assert dropped() == (1, ["c"])
    assert dropped("--last", 2) == (1, ["b", "c"])
    perfpar(tmp_path, "report", "--output", tmp_path / "report.html")
    counted = re.search("Parity now: (.*?)</p>", (tmp_path / "report.html").read_text())[1]
    assert re.findall(r"\d+ PASS", counted) == ["1 PASS"]


def test_a_projects_only_case_is_no_longer_run_like_any_other(tmp_path):
    write_judged(tmp_path, 0, {PLAIN: (1.0, "PASS")})
    write_judged(tmp_path, 1, {PLAIN: (math.nan, "SKIP")})
    found = between(tmp_path)
    assert (found.exit_code(), found.exit_code(strict=False)) == (1, 2)
    assert len(ElementTree.fromstring(to_junit(found)).findall(".//testcase/*")) == 1
