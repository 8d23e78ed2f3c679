"""Running a model through the implementation under test."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from perfpar.case import Context, Trial
from perfpar.errors import Skip
from perfpar.parity import Status, Verdict, worst
from perfpar.suites.onnx import graphs
from perfpar.suites.onnx.layers import with_layers
from perfpar.suites.onnx.quantised import step_by_step
from perfpar.suites.onnx.reference import Reference, leaves, run_unoptimised
from perfpar.tensor_files import Tensors


@contextmanager
def _reference_blamed_first(reference: Reference) -> Iterator[None]:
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


def trial_for(context: Context, reference: Reference) -> Trial:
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
        context.progress(1, 3)
        verdict = judge_outputs(got)
        context.progress(2, 3)
        if not verdict.passed:
            return verdict
        # From the second run on, a runtime reuses its plans and buffers.
        again = _fetched(context, call(), reference.output_names)
        if _identical(got, again):
            return verdict
        return worst([verdict, judge_outputs(again).about("run a second time")])

    def judge_outputs(got: Tensors) -> Verdict:
        verdict = reference.judge(got)
        widened = verdict.passed and bool(verdict.message)
        in_doubt = widened or verdict.status is Status.FAIL
        if in_doubt and (settled := step_by_step(verdict, reference, got, run_afresh)):
            return settled
        if verdict.status is Status.FAIL:
            return with_layers(verdict, reference, run_afresh)
        return verdict

    return Trial(call, judge)
