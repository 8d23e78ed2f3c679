import numpy as np
import pytest

import perfpar
from tests.scratch import run_module

USERS_TESTS = """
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
"""


def test_cases_run_under_pytest(tmp_path):
    (tmp_path / "test_mine.py").write_text(USERS_TESTS)
    report = run_module("pytest", tmp_path, "-rA", "-p", "no:cacheprovider").stdout
    assert "2 failed, 2 passed, 1 skipped, 1 xfailed" in report
    assert "FAILED test_mine.py::test_norm[norm/wrong/float32/cpu]" in report
    assert "now passes" in report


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
        perfpar.bind({}, case, perfpar.Implementation("mine", **{"target": abs, **settings}))
