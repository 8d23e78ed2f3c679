import doctest
import inspect
import shutil
from operator import attrgetter

import numpy as np
import pytest

import perfpar
from tests.scratch import ROOT, run_module

USERS_TESTS = """
import ctypes, os, time
from dataclasses import replace
import numpy as np
from perfpar import Implementation, define_case, pytest_cases

norm = define_case(
    "norm",
    inputs=lambda rng: {"x": rng.normal(size=(4, 256))},
    reference=lambda x: x / np.sqrt((x * x).mean(-1, keepdims=True) + 1e-5),
)

def right(x, epsilon=1e-5):
    return x * (np.einsum("ij,ij->i", x, x)[:, None] / 256 + epsilon) ** -0.5

test_norm = pytest_cases(norm, [
    Implementation("right", right),
    Implementation("wrong", lambda x: right(x, 1e-6)),
    Implementation("known", lambda x: x, known_failures={"norm": "not written yet"}),
    Implementation("mended", right, known_failures={"norm": "was wrong"}),
    Implementation("mistyped", "no_such_file.py:norm"),
    Implementation("optional", right, requires=["no_such_library"]),
])

def closure(libc=ctypes.CDLL(None)):  # which cannot be pickled
    return lambda x: right(x) * libc.abs(int(os.environ["FROM_A_FIXTURE"]))

test_isolation = pytest_cases(replace(norm, timeout=1.5), [
    Implementation("segfault", lambda x: ctypes.string_at(0)),
    Implementation("hang", lambda x: time.sleep(600)),
    Implementation("twice", closure()),
    Implementation("twice", lambda x: print("seen in the report") or x),
])

class TestInAClass:
    test_norm = staticmethod(pytest_cases(norm, Implementation("right", right)))
"""
CONFTEST = """
import pytest

@pytest.fixture(autouse=True)
def variable(monkeypatch):
    monkeypatch.setenv("FROM_A_FIXTURE", "-1")
"""
AFTER_OPENMP = """
import os, torch
from perfpar import Implementation, define_case, pytest_cases

torch.set_num_threads(2)
torch.ones(1 << 20).exp().sum()
with open("imports", "a") as log:
    print(os.getpid(), file=log)

case = define_case("double", lambda rng: {"x": rng.normal(size=1 << 17)}, lambda x: x + x)
test_double = pytest_cases(
    case, [Implementation(name, lambda x: 2 * torch.tensor(x)) for name in "abc"]
)
"""


@pytest.mark.slow
def test_cases_run_under_pytest_where_a_crash_or_hang_costs_one_test(tmp_path):
    (tmp_path / "conftest.py").write_text(CONFTEST)
    (tmp_path / "test_mine.py").write_text(USERS_TESTS)
    report = run_module("pytest", tmp_path, "-rA", "-p", "no:cacheprovider").stdout
    assert "5 failed, 4 passed, 1 skipped, 1 xfailed" in report, report
    assert "FAILED test_mine.py::test_norm[norm/wrong/float32/cpu]" in report
    for words in ("now passes", "signal 11", "no progress for 1.5 s", "seen in the report\n"):
        assert words in report


@pytest.mark.slow
def test_tests_share_one_worker_which_may_use_threads_after_pytest_has(tmp_path):
    (tmp_path / "test_mine.py").write_text(AFTER_OPENMP)
    report = run_module("pytest", tmp_path, "--import-mode=importlib").stdout
    assert "3 passed" in report, report
    assert len((tmp_path / "imports").read_text().split()) == 2


@pytest.mark.filterwarnings("ignore:overflow")
@pytest.mark.parametrize("name", [*perfpar.__all__, "history.load"])
def test_each_public_name_is_in_the_manual_and_has_an_example_that_holds(
    name, tmp_path, monkeypatch
):
    assert f"\n| `{name}(" in (ROOT / "docs/your-engine.md").read_text()
    shutil.copytree(ROOT / "tests/release/stored", tmp_path / "results")
    monkeypatch.chdir(tmp_path)
    text, variables = inspect.getdoc(attrgetter(name)(perfpar)), {"__name__": "benchmarks.mine"}
    example = doctest.DocTestParser().get_doctest(text, variables, name, None, 0)
    failed, tried = doctest.DocTestRunner(optionflags=doctest.ELLIPSIS).run(example)
    assert tried > 1 and not failed


def test_assert_parity_names_the_first_mismatch():
    want = np.linspace(1, 2, 10)
    perfpar.assert_parity(want.astype(np.float32), want)
    with pytest.raises(AssertionError, match=r"FAIL.*first at \[0\]: expected 1, got 1.01"):
        perfpar.assert_parity(want + 0.01, want)
    with pytest.raises(AssertionError, match="nothing to compare"):
        perfpar.assert_parity([], [])
    with pytest.raises(ValueError, match="kind"):
        perfpar.assert_parity(want, want, kind="odds")


def test_names_that_asv_would_misread_are_refused():
    with pytest.raises(ValueError, match="letters, digits and underscores"):
        perfpar.Implementation("llama.cpp", abs)


def test_a_lone_name_is_a_list_of_one_and_a_precision_may_be_short():
    case = perfpar.define_case("own", dict, abs, dtypes=["float32", "float16"])
    mine = perfpar.Implementation("mine", abs, dtypes="fp16", devices="cpu", requires="numpy")
    namespace = {"__name__": "benchmarks.own"}
    perfpar.bind(namespace, case, mine)
    assert list(namespace)[1:] == ["own/mine/float16/cpu"]
    assert mine.requires == ("numpy",)


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({"dtypes": ["half"]}, "the cases have float32"),
        ({"cases": "other"}, "no case goes"),
        ({"profile": "quick"}, "smoke, default, full"),
        ({"target": "kernel.py"}, "FILE.py:NAME"),
    ],
)
def test_an_implementation_that_would_never_run_is_refused(settings, words):
    case = perfpar.define_case("own", dict, abs)
    with pytest.raises(ValueError, match=words):
        perfpar.bind(
            {"__name__": "own"}, case, perfpar.Implementation("mine", **{"target": abs, **settings})
        )
