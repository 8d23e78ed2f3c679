import re

import pytest

from perfpar.core.suite import Request
from perfpar.core.verdict import Status
from perfpar.errors import UsageError
from perfpar.runner.checking import CheckSelection
from perfpar.suites.kernels import CASES, SUITE, peers
from tests.judging import judge_all

NAMES = [case.name for case in CASES]


def chosen(impl, case=""):
    return {each.case.name for each in CheckSelection(Request("kernels"), impl, cases=case)()}


def test_a_name_means_one_case():
    assert chosen("k.py:f", "attention") == chosen("k.py:attention") == {"attention"}
    assert chosen("k.py:f", "rope") == {"rope_half", "rope_interleaved"}
    with pytest.raises(UsageError, match="say with --case what f computes"):
        chosen("k.py:f")


@pytest.mark.slow
@pytest.mark.parametrize("name", NAMES)
def test_torch_passes_and_fails_when_it_is_off(name):
    """At a small, odd shape; `perfpar check kernels` sweeps them all."""
    [case] = [each for each in CASES if each.name == name]
    small = {
        axis: min(s for s in sizes if s >= min(size, 21) or s == sizes[-1])
        for (axis, sizes), size in zip(case.kernel.axes.items(), case.shape.values(), strict=True)
    }
    request = Request("kernels", options={"arrays": "torch"}, shape=small)
    cases = [each for each in SUITE.cases_for(request) if each.name == name]
    right = getattr(peers, name)

    def off(**arguments):
        output = right(**arguments)
        return (output[0] * 1.02, output[1]) if isinstance(output, tuple) else output * 1.02

    assert [verdict.status for verdict in judge_all(cases, right).values()] == [Status.PASS] * 3
    [verdict] = judge_all(cases, off, "bfloat16").values()
    assert verdict.status is Status.FAIL and re.search(r"× 1\.0[12]", verdict.message)
