"""Accuracy over commits, in stored results."""

import json

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from typer.testing import CliRunner

from perfpar.cli.app import build_app
from perfpar.compare.comparison import Side
from perfpar.compare.known import compare
from perfpar.history.accuracy import accuracy_shifts
from perfpar.history.changes import as_records, find_changes
from perfpar.history.loading import open_history
from tests.history.folders import commit_hash, write_judged
from tests.history.made_up_project import A, B, passing
from tests.history.made_up_results import noisy

SENTENCE = "1.40× faster, 30× less accurate, still within tolerance"


def perfpar(*arguments):
    return CliRunner().invoke(build_app(), list(map(str, arguments)), catch_exceptions=False)


def changes_of(folder, records, variant=A):
    for number, record in enumerate(records):
        write_judged(folder, number, {variant: (1.0, record)})
    found = [c for c in as_records(find_changes(open_history(folder))) if "accurate" in c["kind"]]
    number = {commit_hash(n): n for n in range(len(records))}
    return {
        (c["kind"], number[c["previous_commit"]], number[c["commit"]], c["still_so"]) for c in found
    }


@pytest.mark.parametrize(
    ("errors", "expected"),
    [
        ([0.02, 0.6], {("less accurate", 0, 1, True)}),
        ([0.02, 0.05, 0.021, 0.055], set()),
        ([0.0, 0.0, 0.1], {("less accurate", 1, 2, True)}),
        ([0.02, 0.6, 0.02], {("less accurate", 0, 1, False), ("more accurate", 1, 2, True)}),
        ([0.02, 0.02, 0.04, 0.08], {("less accurate", 1, 3, True)}),
        ([0.01, 0.025, 0.05, 0.12, 0.25], {("less accurate", 0, 4, True)}),
        ([0.02, "FAIL", 0.6], {("less accurate", 0, 2, True)}),
    ],
)
def test_an_error_that_changes_severalfold_is_listed(tmp_path, errors, expected):
    records = [error if error == "FAIL" else passing(error) for error in errors]
    assert changes_of(tmp_path, records) == expected


def test_an_edit_of_the_benchmarks_hides_no_loss_and_is_named(tmp_path):
    records = [passing(0.01, "old"), passing(0.2, "new")]
    assert changes_of(tmp_path, records) == {("less accurate", 0, 1, True)}
    listed = perfpar("changes", tmp_path, "--fail-on-accuracy")
    compared = perfpar(
        "compare", *map(commit_hash, (0, 1)), "--results", tmp_path, "--fail-on-accuracy"
    )
    for done in (listed, compared):
        assert done.exit_code == 1 and "the benchmarks or perfpar changed too" in done.stdout
    assert "confirm it with" in listed.stdout


def test_each_output_of_a_kernel_counts_and_not_the_tolerance_that_adapts_to_it(tmp_path):
    records = [passing(0.5, dx=1e-8, dw=1e-6), passing(0.1, dx=1e-7, dw=1e-6)]
    assert changes_of(tmp_path, records) == {("less accurate", 0, 1, True)}
    (row,) = compare(open_history(tmp_path), *map(Side, map(commit_hash, (0, 1)))).rows
    assert (row.accuracy, row.accuracy_ratio) == ("less accurate", pytest.approx(10))


@pytest.mark.parametrize(
    ("case", "is_followed"),
    [("sampler.top_k", False), ("server.greedy_text", False), ("server.logprobs", True)],
)
def test_the_luck_of_a_draw_is_no_error(tmp_path, case, is_followed):
    found = changes_of(tmp_path, [passing(0.02), passing(0.6)], f"{case}/mine/float32/cpu")
    assert bool(found) == is_followed


@given(st.lists(st.sampled_from([0.0, 0.01, 0.02, 0.04, 0.5]), min_size=1, max_size=12))
def test_shifts_are_severalfold_and_miss_no_such_neighbours(errors):
    shifts = accuracy_shifts(np.array(errors))
    for shift in shifts:
        assert (errors[shift.first - 1], errors[shift.last]) == (shift.before, shift.after)
        assert max(shift.before, shift.after) >= 4 * min(shift.before, shift.after)
    jumps = {
        n
        for n in range(1, len(errors))
        if max(errors[n - 1 : n + 1]) > 3.9 * min(errors[n - 1 : n + 1])
    }
    assert jumps == {shift.last for shift in shifts if shift.first == shift.last}


@pytest.fixture
def traded(tmp_path):
    for number, seconds in enumerate(noisy([1.4] * 6 + [1.0] * 6, noise=0.0005)):
        write_judged(tmp_path, number, {A: (seconds, passing(0.02 if number < 6 else 0.6))})
    return tmp_path


def test_every_output_says_what_was_traded_and_no_gate_fails_unless_asked(traded):
    ends = commit_hash(5), commit_hash(6), "--results", traded
    files = [traded.parent / f"{traded.name}.{suffix}" for suffix in ("md", "xml", "html")]
    compared = perfpar("compare", *ends, "-o", files[0], "-o", files[1])
    listed = perfpar("changes", traded, "--since", commit_hash(2), "--fail")
    perfpar("report", traded, "-o", files[2])
    assert (compared.exit_code, listed.exit_code) == (0, 0)
    for said in (compared.stdout, listed.stdout, *(file.read_text() for file in files)):
        assert SENTENCE in said.replace("&#215;", "×")
    (row,) = json.loads(perfpar("compare", *ends, "--json").stdout)["rows"]
    assert (row["accuracy"], row["accuracy_ratio"]) == ("less accurate", pytest.approx(30))

    gated = perfpar("compare", *ends, "--fail-on-accuracy", "--format", "junit")
    assert gated.exit_code == 1 and "<failure" in gated.stdout
    for since, code in [(2, 1), (6, 0)]:
        done = perfpar("changes", traded, "--since", commit_hash(since), "--fail-on-accuracy")
        assert done.exit_code == code


def test_precisions_have_tolerances_of_their_own_and_wrong_code_gains_no_accuracy(tmp_path):
    half = A.replace("float32", "float16")
    write_judged(
        tmp_path, 0, {A: (1.0, passing(0.6)), B: (1.0, "PASS"), half: (1.0, passing(0.01))}
    )
    first = [Side(commit_hash(0), dtype=dtype) for dtype in ("float32", "float16")]
    assert [row.accuracy for row in compare(open_history(tmp_path), *first).rows] == [None]

    shape, whole = "k.norm_size8/mine/float32/cpu", "k.norm/mine/float32/cpu"
    for number, (error, status) in enumerate([(0.6, "PASS"), (0.01, "FAIL")], 1):
        write_judged(tmp_path, number, {shape: (1.0, passing(error)), whole: (..., status)})
    history = open_history(tmp_path)
    assert not any(
        row.accuracy for row in compare(history, *map(Side, map(commit_hash, (1, 2)))).rows
    )
    assert list(find_changes(history)["kind"]) == ["broke"]
