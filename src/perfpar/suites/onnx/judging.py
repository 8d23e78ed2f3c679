"""Running a model through the implementation under test."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from onnx.shape_inference import infer_shapes

from perfpar.core.case import PreparedCase
from perfpar.core.context import Context
from perfpar.core.protocol import Served
from perfpar.core.verdict import Status, Verdict, worst
from perfpar.errors import Cause, Skip, Stopped
from perfpar.suites.onnx import graphs, layers, masks, noise
from perfpar.suites.onnx.causes import attributed_to, reference_error
from perfpar.suites.onnx.draws import BATCH
from perfpar.suites.onnx.evaluation import leaves
from perfpar.suites.onnx.nodes import run_in_onnxruntime
from perfpar.suites.onnx.outputs import (
    are_identical,
    judge_fairly,
    saying_what_was_borrowed,
    with_a_hint,
)
from perfpar.suites.onnx.reference import GraphReference
from perfpar.system.tensor_files import Tensors

_STEPS = 6  # a run and the draws that most graphs get
_MEETS_NAN = (
    "on {}, the outputs differ and the reference meets NaN inside the graph, on which right "
    "runtimes differ too. If the model takes no such input, give it one in a manifest's "
    "extra_inputs or a test_data_set folder. The difference is in {}"
)
_FIXED_NOISE = "its noise was fixed, and the operators that draw it were tested alone"
_OWN_NOISE = (
    "the graph draws noise, and the implementation still did when it was given a copy with that "
    "noise fixed. It must run the model at the path that it gets"
)


@contextmanager
def _reference_blamed_first(reference: GraphReference) -> Iterator[None]:
    """An error that the reference meets too says nothing about the code under test."""
    try:
        yield
    except Skip:
        raise
    except Exception:
        reference.computed  # noqa: B018
        with attributed_to(Cause.MODEL_FILES):  # the reference run is lenient about types
            infer_shapes(reference.graph, check_type=True)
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


def _onnxruntime_refuses(reference: GraphReference) -> bool:
    try:
        run_in_onnxruntime(reference.model, reference.inputs)
    except Exception as error:  # its exceptions share no narrower base
        return "Status Message" in str(error)  # which a kernel gives, and not the loading
    return False


def prepare(context: Context, reference: GraphReference) -> PreparedCase:
    with _reference_blamed_first(reference):
        session = context.load(str(reference.model))
        placed = _placed(context, reference.inputs)

    def call() -> Any:
        return session.run(dict(placed))

    def run_afresh(model: Path, inputs: Tensors) -> Tensors:
        second = replace(context, output_devices=set())
        loaded = second.load(str(model))
        try:
            outputs = loaded.run(_placed(second, inputs))
        finally:
            if isinstance(loaded, Served):  # or each would hold its model until the case ends
                loaded.connection.close()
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
            if verdict.status is Status.FAIL:
                return with_a_hint(verdict, reference)
            if not verdict.passed:
                return verdict
            verdicts.append(verdict)
            context.progress(min(1 + len(verdicts), _STEPS), _STEPS)
        # Of the further sets, one remark is enough.
        remarks = [verdicts[0].message, next((v.message for v in verdicts[1:] if v.message), "")]
        remarks += [_FIXED_NOISE] * bool(reference.noisy_model)
        remark = "; ".join(each for each in dict.fromkeys(remarks) if each)
        return replace(worst(verdicts), message=remark, metrics=verdicts[0].metrics)

    def each_run(got: Tensors) -> Iterator[Verdict]:
        references = reference.for_each_draw(got)
        _, first = next(references)
        # From the second run on, a runtime reuses its plans and buffers.
        again = _fetched(context, call(), reference.output_names)
        is_steady = are_identical(got, again)
        if reference.noisy_model and not (
            is_steady or first.judge(got).passed or first.judge(again).passed
        ):
            yield Verdict(Status.SKIP, _OWN_NOISE, cause=Cause.REFERENCE)
        yield saying_what_was_borrowed(judge_fairly(first, got, run_afresh), first, got)
        if not is_steady:
            yield judge_fairly(first, again, run_afresh).about("run a second time")
        undecided = []
        for label, other in references:
            try:
                outputs = session.run(_placed(context, other.inputs))
            except Exception as error:
                if label == BATCH and isinstance(error, NotImplementedError):
                    yield Verdict(Status.PASS, f"it refused {label}")
                    continue
                # A kernel may check a domain that NumPy does not. A program has ended by now.
                if isinstance(error, Stopped) or not _onnxruntime_refuses(other):
                    raise
                yield Verdict(Status.PASS, f"it raised an error on {label}, as ONNX Runtime does")
                continue
            fetched = _fetched(context, outputs, reference.output_names)
            verdict = judge_fairly(other, other.defined(fetched), run_afresh)
            # A mask makes NaN only in the rows that see no key, and those were left out.
            is_masked = any(
                masks.is_mask(n) and x is not first.inputs[n] for n, x in other.inputs.items()
            )
            if verdict.status is Status.FAIL and not is_masked and layers.passes_through_nan(other):
                undecided.append(reference_error(_MEETS_NAN.format(label, verdict.message)))
            elif verdict.status is Status.ERROR:
                if any(each.size for each in other.wanted.values()):  # a detector may find nothing
                    undecided.append(verdict.about(f"on {label}"))
            elif verdict.passed and verdict.message:
                yield replace(verdict, message=f"on {label}, {verdict.message}")
            else:
                yield verdict.about(f"on {label}")
        if reference.noisy_model:
            yield from noise.judge_draws(reference.noisy_model, run_afresh)
        yield from undecided  # last, since another set may show a sure FAIL

    return PreparedCase(call, judge)
