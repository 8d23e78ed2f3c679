"""Running a model through the implementation under test."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from perfpar.core.case import PreparedCase
from perfpar.core.context import Context
from perfpar.core.verdict import Status, Verdict, worst
from perfpar.errors import Skip
from perfpar.parity.layers import with_layers
from perfpar.suites.onnx import graphs, layers
from perfpar.suites.onnx.causes import reference_error
from perfpar.suites.onnx.quantised import step_by_step
from perfpar.suites.onnx.reference import GraphReference
from perfpar.suites.onnx.unoptimised import leaves, run_unoptimised
from perfpar.system.tensor_files import Tensors

_STEPS = 6  # a run and the draws that most graphs get
_MEETS_NAN = (
    "on {}, the outputs differ and the reference meets NaN inside the graph, on which right "
    "runtimes differ too. If the model takes no such input, give it one in a manifest's "
    "extra_inputs or a test_data_set folder. The difference is in {}"
)


@contextmanager
def _reference_blamed_first(reference: GraphReference) -> Iterator[None]:
    """An error that the reference meets too says nothing about the code under test."""
    try:
        yield
    except Skip:
        raise
    except Exception:
        run_unoptimised(reference.model, reference.inputs)
        raise


def _fetched(context: Context, outputs: Any, names: list[str]) -> Tensors:
    if isinstance(outputs, list | tuple):
        outputs = dict(zip(names, outputs, strict=False))
    elif not isinstance(outputs, Mapping):
        raise TypeError(f"run must return a dict or a list, not {type(outputs).__name__}")
    return {
        name: context.fetch(leaf)
        for output in names
        if output in outputs
        for name, leaf in leaves(output, outputs[output])
    }


def _placed(context: Context, inputs: Tensors) -> dict[str, Any]:
    return {name: context.place(array.copy()) for name, array in inputs.items()}


def _identical(one: Tensors, other: Tensors) -> bool:
    return one.keys() == other.keys() and all(np.array_equal(one[n], other[n]) for n in one)


def prepare(context: Context, reference: GraphReference) -> PreparedCase:
    with _reference_blamed_first(reference):
        session = context.load(str(reference.model))
        placed = _placed(context, reference.inputs)

    def call() -> Any:
        return session.run(dict(placed))

    def run_afresh(model: Path, inputs: Tensors) -> Tensors:
        second = replace(context, output_devices=set())
        outputs = second.load(str(model)).run(_placed(second, inputs))
        return _fetched(second, outputs, [v.name for v in graphs.read_model(model).graph.output])

    def judge() -> Verdict:
        with _reference_blamed_first(reference):
            outputs = call()
        got = _fetched(context, outputs, reference.output_names)
        for name, given in placed.items():
            original = reference.inputs[name]
            if isinstance(given, np.ndarray) and given.tobytes() != original.tobytes():
                return Verdict(Status.FAIL, f"the input {name!r} was modified")
        context.progress(1, _STEPS)
        verdicts = []
        for verdict in each_run(got):
            if not verdict.passed:
                return verdict
            verdicts.append(verdict)
            context.progress(min(1 + len(verdicts), _STEPS), _STEPS)
        remark = next((verdict.message for verdict in verdicts if verdict.message), "")
        return replace(worst(verdicts), message=remark, metrics=verdicts[0].metrics)

    def each_run(got: Tensors) -> Iterator[Verdict]:
        references = reference.for_each_draw(got)
        _, first = next(references)
        yield judge_outputs(first, got)
        # From the second run on, a runtime reuses its plans and buffers.
        again = _fetched(context, call(), reference.output_names)
        if not _identical(got, again):
            yield judge_outputs(first, again).about("run a second time")
        undecided = []
        for label, other in references:
            outputs = session.run(_placed(context, other.inputs))
            fetched = _fetched(context, outputs, reference.output_names)
            verdict = judge_outputs(other, other.defined(fetched))
            if verdict.status is Status.FAIL and layers.passes_through_nan(other):
                undecided.append(reference_error(_MEETS_NAN.format(label, verdict.message)))
            else:
                yield verdict.about(f"on {label}")
        yield from undecided  # last, since another set may show a sure FAIL

    def judge_outputs(by: GraphReference, got: Tensors) -> Verdict:
        verdict = by.judge(got)
        widened = verdict.passed and bool(verdict.message)
        in_doubt = (widened or verdict.status is Status.FAIL) and not by.answers
        if in_doubt and (settled := step_by_step(verdict, by, got, run_afresh)):
            return settled
        if verdict.status is Status.FAIL:
            return with_layers(verdict, lambda: layers.trace(by, run_afresh))
        return verdict

    return PreparedCase(call, judge)
