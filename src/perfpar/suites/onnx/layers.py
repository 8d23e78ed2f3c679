"""Where a graph goes wrong: a second, untimed run with its inner values made outputs."""

import math
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path

import numpy as np
import onnx

from perfpar.core.arrays import is_floating
from perfpar.errors import UsageError
from perfpar.parity.layers import Blame, JudgedLayer, blame
from perfpar.parity.pairing import blame_by_value
from perfpar.suites.onnx import graphs
from perfpar.suites.onnx.original import named
from perfpar.suites.onnx.reference import GraphReference
from perfpar.system.tensor_files import Tensors

# Opens the model at a path, runs it, and returns every output by name.
Run = Callable[[Path, Tensors], Tensors]

_MOST_ELEMENTS = 2**27  # exposed at once; a graph with more shows every n-th layer


def _element_counts(model: onnx.ModelProto, inputs: Tensors) -> dict[str, int]:
    """The size of each inner value, as far as shape inference can tell."""
    for value in graphs.real_inputs(model):
        element = value.type.tensor_type.elem_type
        value.type.CopyFrom(onnx.helper.make_tensor_type_proto(element, inputs[value.name].shape))
    inferred = onnx.shape_inference.infer_shapes(model, data_prop=True).graph.value_info
    counts = {
        v.name: math.prod(d.dim_value for d in v.type.tensor_type.shape.dim) for v in inferred
    }
    return {name: count for name, count in counts.items() if count > 1}


def _layers(reference: GraphReference) -> tuple[dict[str, str], int]:
    """Labels by value name, in running order, and the step from one shown layer to the next."""
    model = graphs.read_model(reference.model)
    varying, counts = graphs.precisions(model), _element_counts(model, reference.inputs)
    labels = {
        name: graphs.label_of(node, name)
        for node in model.graph.node
        for name in node.output
        if name in varying
    }
    known = [counts[name] for name in labels if name in counts] or [1]
    step = math.ceil(sum(known) / len(known) * len(labels) / _MOST_ELEMENTS) or 1
    shown = {*list(labels)[::step], *(value.name for value in model.graph.output)}
    return {name: label for name, label in labels.items() if name in shown}, step


def passes_through_nan(reference: GraphReference) -> bool:
    """Right runtimes differ in what a maximum, a comparison or a cast makes of NaN."""
    with suppress(UsageError), graphs.exposing(reference.model, _layers(reference)[0]) as path:
        values = reference.of(path).computed.values()
        return any(is_floating(each) and np.isnan(each).any() for each in values)
    return False


def trace(reference: GraphReference, run: Run) -> Blame:
    """Whether the graph or the runtime departs from the original, and in which of its modules."""
    if not (original := reference.original):
        return _trace_nodes(reference, run)
    try:
        of_the_graph = not reference.judge(reference.computed).passed
    except UsageError:  # the reference cannot run it
        of_the_graph = None
    labels, _ = _layers(reference)
    with graphs.exposing(reference.model, labels) as path:
        got = reference.of(path).computed if of_the_graph else run(path, reference.inputs)
    values = {label: got[name] for name, label in labels.items() if name in got}
    modules = named(original, reference.output_names).trace(reference.inputs, reference.precision)
    note, evidence = blame_by_value(modules, values, reference.precision)
    if of_the_graph is None:
        return note, evidence
    if of_the_graph:
        return f"the export is at fault: its reference run is as wrong\n{note}", evidence
    by_node, of_nodes = _trace_nodes(reference.of(reference.model), run)
    side = "the runtime is at fault: the graph's reference run agrees with the original"
    if "first_bad_layer" not in evidence:
        return f"{side}\n{by_node}", of_nodes
    return f"{side}\n{note}" + f"\n{by_node}" * ("first_bad_layer" in of_nodes), evidence


def _feed(values: Tensors, model: onnx.ModelProto) -> None:
    """Nodes read these values from outside, and what they make of them is all that is output."""
    graphs.feed(model, values)
    del model.graph.output[:]
    graphs.expose(model, map(graphs.own_name, values))


def _first_wrong_itself(reference: GraphReference, got: Tensors, suspects: list[str]) -> int:
    """A right node may magnify the rounding that it is given, so each gets the tested inputs."""
    made = {name for node in reference.graph.graph.node for name in node.output}
    given = {name: values for name, values in got.items() if name in made and is_floating(values)}
    with suppress(UsageError), graphs.altered(reference.model, partial(_feed, given)) as path:
        alone = reference.of(path, given)
        for number, name in enumerate(suspects):
            if name not in given or not alone.judge_one(graphs.own_name(name), got[name]).passed:
                return number
    return 0


def _trace_nodes(reference: GraphReference, run: Run) -> Blame:
    """The error of each layer, and a note that names the first to diverge."""
    labels, step = _layers(reference)
    with graphs.exposing(reference.model, labels) as path:
        exposed = reference.of(path)
        got = run(path, reference.inputs)
        layers = {
            name: JudgedLayer(label, exposed.judge_one(name, got[name]))
            for name, label in labels.items()
            if name in got and name in exposed.wanted
        }
    suspects = [name for name, layer in layers.items() if layer.is_wrong]
    if len(suspects) > 1:
        suspects = suspects[_first_wrong_itself(reference, got, suspects) :]
    ends = {name: got[name] for name in reference.wanted if name in got}
    otherwise = "no layer diverges from the reference run"
    if reference.stored:
        otherwise += ", so the stored outputs may not be this model's"
        otherwise += ". If they are torch's, --option reference=MODEL names the module at fault"
    heading = "first layer to diverge" + f" of those shown, one in {step}" * (step > 1)
    return blame(
        [*layers.values()],
        wrong=[layers[name] for name in suspects],
        went_away=reference.judge(ends).passed,
        heading=heading,
        otherwise=otherwise,
    )
