"""A small case of one's own, and the verdict on a kernel for it."""

import perfpar
from perfpar.core.suite import Request
from perfpar.core.verdict import Status
from perfpar.harness.suite import requested
from tests.judging import judge_all

AXES = {"rows": [1, 2, 5], "size": [1, 8, 33]}
SHAPE = [{"rows": 4, "size": 16}]


def matrix(rng, rows, size):
    return {"x": rng.normal(size=(rows, size))}


def verdict_on(target, inputs=matrix, reference=lambda x: 2 * x, request=None, **options):
    case = perfpar.define_case(
        "own", inputs, reference, **{"shapes": SHAPE, "axes": AXES} | options
    )
    [verdict] = judge_all(requested([case], Request("own", **request or {})), target).values()
    return verdict


def fails(verdict, words=""):
    return verdict.status is Status.FAIL and words in verdict.message
