"""Where a graph goes wrong: a second, untimed run with its inner values made outputs."""

import math
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

import onnx

from perfpar.parity import Status, Verdict
from perfpar.suites.onnx import graphs
from perfpar.suites.onnx.reference import Reference
from perfpar.tensor_files import Tensors

# Opens the model at a path, runs it, and returns every output by name.
Run = Callable[[Path, Tensors], Tensors]

_MOST_ELEMENTS = 2**27  # exposed at once; a graph with more shows every n-th layer


def label_of(node: onnx.NodeProto, output: str = "") -> str:
    return f"{node.name or output or node.output[0]} ({node.op_type})"


def table_of(verdicts: list[tuple[str, Verdict]]) -> list[dict[str, Any]]:
    return [
        {"layer": label, "error_ratio": verdict.error_ratio}
        for label, verdict in verdicts
        if verdict.error_ratio is not None or verdict.status is Status.FAIL
    ]


def _element_counts(path: Path, inputs: Tensors) -> dict[str, int]:
    """The size of each inner value, as far as shape inference can tell."""
    model = graphs.read_model(path)
    for value in graphs.real_inputs(model):
        element = value.type.tensor_type.elem_type
        value.type.CopyFrom(onnx.helper.make_tensor_type_proto(element, inputs[value.name].shape))
    inferred = onnx.shape_inference.infer_shapes(model, data_prop=True).graph.value_info
    counts = {
        v.name: math.prod(d.dim_value for d in v.type.tensor_type.shape.dim) for v in inferred
    }
    return {name: count for name, count in counts.items() if count > 1}


def _layers(model: onnx.ModelProto, counts: dict[str, int]) -> tuple[dict[str, str], int]:
    """Labels by value name, in running order, and the step from one shown layer to the next."""
    varying = graphs.precisions(model)
    labels = {
        name: label_of(node, name)
        for node in model.graph.node
        for name in node.output
        if name in varying
    }
    known = [counts[name] for name in labels if name in counts] or [1]
    step = math.ceil(sum(known) / len(known) * len(labels) / _MOST_ELEMENTS) or 1
    shown = {*list(labels)[::step], *(value.name for value in model.graph.output)}
    return {name: label for name, label in labels.items() if name in shown}, step


def _trace(reference: Reference, run: Run) -> tuple[list[tuple[str, Verdict]], bool, int]:
    """Each layer's verdict, whether the model's own outputs now pass, and the step."""
    counts = _element_counts(reference.model, reference.inputs)
    model = onnx.load_model(reference.model, format="protobuf")
    labels, step = _layers(model, counts)
    graphs.expose(model, labels)
    with graphs.saved(model, large=reference.is_large) as path:
        exposed = Reference(path, reference.inputs)
        got = run(path, reference.inputs)
        verdicts = [
            (label, exposed.judge_one(name, got[name]))
            for name, label in labels.items()
            if name in got and name in exposed.wanted
        ]
    ends = {name: got[name] for name in reference.wanted if name in got}
    return verdicts, reference.judge(ends).passed, step


def with_layers(failure: Verdict, reference: Reference, run: Run) -> Verdict:
    """Add the error of each layer to a FAIL, and name the first that diverges."""
    try:
        verdicts, went_away, step = _trace(reference, run)
    except Exception as error:  # the verdict stands, whatever becomes of its explanation
        return replace(failure, message=f"{failure.message}\nno layers could be compared: {error}")

    first = next(((label, v) for label, v in verdicts if v.status is Status.FAIL), None)
    if went_away:
        note = "the fault goes away when the layers are exposed, which stops their fusion"
    elif first:
        among = f" of those shown, one in {step}" if step > 1 else ""
        note = f"first layer to diverge{among}: {first[0]}: {first[1].message}"
    else:
        note = "no layer diverges from the unoptimised CPU run"
        if reference.stored:
            note += ", so the stored outputs may not be this model's"
    evidence = {**failure.evidence, "by_layer": table_of(verdicts), "fault_went_away": went_away}
    if first and not went_away:
        evidence["first_bad_layer"] = first[0]
    return replace(failure, message=f"{failure.message}\n{note}", evidence=evidence)
