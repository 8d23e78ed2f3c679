"""Judging cases in the test's own process."""

from perfpar.core.implementation import Implementation
from perfpar.core.variant import variants
from perfpar.runner.judging import judge


def judge_all(cases, target, dtype=None):
    """Verdicts on the CPU, by `case/dtype`."""
    given = target if isinstance(target, Implementation) else Implementation("given", target)
    return {
        f"{variant.case.name}/{variant.dtype}": judge(variant).verdict
        for variant in variants("given", cases, [given])
        if variant.device == "cpu" and dtype in (None, variant.dtype)
    }
