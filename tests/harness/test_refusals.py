"""Kernels that refuse some of their inputs."""

from dataclasses import replace
from functools import partial

import numpy as np
import pytest

import perfpar
from perfpar.core.suite import Request
from perfpar.core.variant import variants
from perfpar.core.verdict import Status
from perfpar.errors import Cause
from perfpar.harness.suite import kernel_suite
from perfpar.runner.judging import measure
from tests.harness.own_case import AXES, SHAPE, matrix, verdict_on
from tests.judging import judge_all

FIRST_DRAW = np.random.default_rng([0, 4, 16, 0]).normal(size=(4, 16)).astype(np.float32)


def refusing(when):
    def kernel(x):
        if when(x):
            raise NotImplementedError("not these")
        return 2 * x

    return kernel


@pytest.mark.parametrize(
    ("when", "options"),
    [
        (lambda x: x.shape[1] > 8, {}),
        (lambda x: x.shape[1] > 4, {"axes": None}),
        (lambda x: x.shape[1] > 16, {"shapes": [*SHAPE, {"rows": 1, "size": 64}], "axes": None}),
        (lambda x: x[0, 0] != FIRST_DRAW[0, 0], {"axes": None}),
    ],
)
def test_no_pass_without_the_declared_shapes(when, options):
    verdict = verdict_on(refusing(when), **options)
    assert (verdict.status, verdict.cause) == (Status.ERROR, Cause.REFUSED)
    assert "--shape" in verdict.message


def test_a_refusal_while_timing_does_not_hide_the_verdict():
    case = replace(perfpar.define_case("own", matrix, abs, shapes=SHAPE, axes=AXES), by_shape=())
    narrow = perfpar.Implementation("narrow", refusing(lambda x: x.shape[1] > 8))
    assert measure(variants("own", [case], [narrow])[0]).record.fails_gate


def test_a_declared_shape_that_the_reference_refuses_is_unjudged():
    assert verdict_on(lambda x: 2 * x, reference=lambda x: x * [2, 2][x.shape[1] // 8]).is_unjudged


def test_refused_shapes_are_counted_and_are_no_pass():
    def of_eights(x):
        if x.shape[1] % 8:
            raise NotImplementedError("size must be a multiple of 8")
        return 2 * x

    verdict = verdict_on(of_eights)
    assert verdict.passed and "passed over (the kernel refuses it: size must" in verdict.message
    assert {size for _, size in verdict.evidence["shapes_tried"]["passed_over"]} >= {1, 33}
    assert verdict_on(refusing(lambda x: True)).status is Status.SKIP


def test_a_whole_case_may_not_be_refused_beside_one_that_is_answered():
    cases = [
        perfpar.define_case(name, partial(matrix, rows=2, size=size), lambda x: 2 * x)
        for name, size in {"toy": 4, "real": 64}.items()
    ]

    def statuses(widest):
        kernel = refusing(lambda x: x.shape[1] > widest)
        found = judge_all(kernel_suite("own", cases).cases_for(Request("own")), kernel)
        return [verdict.status for verdict in found.values()]

    assert statuses(4) == [Status.PASS, Status.ERROR]
    assert statuses(0) == [Status.SKIP, Status.SKIP]
