"""The verdict on one run's outputs, with all that may explain a difference."""

from dataclasses import replace

import numpy as np

from perfpar.core.formatting import some_of
from perfpar.core.verdict import Status, Verdict
from perfpar.errors import Cause
from perfpar.parity.layers import with_layers
from perfpar.suites.onnx import graphs, layers
from perfpar.suites.onnx.causes import reference_error
from perfpar.suites.onnx.nodes import Manner
from perfpar.suites.onnx.operators.products import INT8_LEVEL
from perfpar.suites.onnx.quantised import step_by_step
from perfpar.suites.onnx.reference import GraphReference
from perfpar.system.tensor_files import Tensors

_DISPUTED = (
    "the reference run and ONNX Runtime differ at {}, an operator for which the reference is not "
    "sure, and the outputs side with ONNX Runtime. Stored outputs or --option reference= settle it"
)
_BORROWED = "only ONNX Runtime computes {}, so that is no independent check of its own kernels"
_IN_PADDING = "it differs only at positions that a mask has turned off"
_INT8_HINT = (
    f"MatMulNBits has accuracy_level={INT8_LEVEL}, with which a runtime may round its input to "
    "int8. If you accept that loss, judge it with --dtype int8"
)


def are_identical(one: Tensors, other: Tensors) -> bool:
    return one.keys() == other.keys() and all(np.array_equal(one[n], other[n]) for n in one)


def _judge_outputs(by: GraphReference, got: Tensors, run: layers.Run) -> Verdict:
    verdict = by.judge(got)
    if verdict.status is Status.FAIL and (meant := by.without_padding()):
        by, verdict = meant, meant.judge(got)
        if verdict.passed and not verdict.message:
            return replace(verdict, message=_IN_PADDING)
    in_doubt = bool(verdict.message) and not by.answers  # it did not pass as it usually does
    if in_doubt and (settled := step_by_step(verdict, by, got, run)):
        return settled
    if verdict.status is Status.FAIL:
        return with_layers(verdict, lambda: layers.trace(by, run))
    return verdict


def judge_fairly(by: GraphReference, got: Tensors, run: layers.Run) -> Verdict:
    """A FAIL must not rest on a node for which the reference itself may be wrong."""
    verdict = _judge_outputs(by, got, run)
    if not (verdict.status is Status.FAIL and by.is_computed and by.evaluation.is_doubted):
        return verdict
    second = replace(by, manner=Manner(defers=True))
    if not (disputed := second.evaluation.disputed):
        return verdict
    verdict = _judge_outputs(second, got, run)
    return reference_error(_DISPUTED.format(some_of(disputed, 2))) if verdict.passed else verdict


def saying_what_was_borrowed(verdict: Verdict, by: GraphReference, got: Tensors) -> Verdict:
    if not (verdict.passed and by.is_computed and by.evaluation.borrowed):
        return verdict
    note = _BORROWED.format(some_of(by.evaluation.borrowed, 4))
    if by.evaluation.is_only_borrowed and not by.stored and are_identical(got, by.computed):
        why = f"nothing was judged: {note}, and the outputs are its own to the last bit"
        return Verdict(Status.SKIP, f"{why}. Give stored outputs", cause=Cause.REFERENCE)
    return replace(verdict, message="; ".join(filter(None, [verdict.message, note])))


def with_a_hint(failure: Verdict, by: GraphReference) -> Verdict:
    if by.allows_int8 or graphs.accuracy_level(by.graph) != INT8_LEVEL:
        return failure
    return replace(failure, message=f"{failure.message}\n{_INT8_HINT}")
