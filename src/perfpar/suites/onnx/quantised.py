"""Judging a graph that quantises its activations, from one quantiser to the next.

A rounding now and then tips a value into the next step, and the layers after it spread that until
two right runs differ by as much as a real fault would cause. So a second run shows the steps that
the implementation chose, and the reference goes on from those.
"""

from dataclasses import replace
from functools import partial

import numpy as np
import onnx

from perfpar.core.arrays import Array
from perfpar.core.verdict import Status, Verdict
from perfpar.parity.exact import wrong_shape
from perfpar.parity.layers import JudgedLayer, blame
from perfpar.suites.onnx import graphs
from perfpar.suites.onnx.layers import Run
from perfpar.suites.onnx.reference import GraphReference
from perfpar.system.tensor_files import Tensors

_DYNAMIC = "DynamicQuantizeLinear"
_TIE_WIDTH = 1 / 32  # of a step: integer kernels scale in fixed point, and so round twice
_SOFTMAX_WIDTH = 1.0  # an integer softmax is an approximation, good to about a step


def _quantisers(model: onnx.ModelProto) -> list[onnx.NodeProto]:
    varying = graphs.precisions(model)
    return [
        node
        for node in model.graph.node
        if node.op_type in graphs.QUANTISERS and node.input[0] in varying
    ]


def _unfuse(model: onnx.ModelProto) -> None:
    """Take the quantiser out of each product that holds one, so that its steps can be seen."""
    for number, node in reversed(list(enumerate(model.graph.node))):
        if node.op_type == graphs.FUSED_QUANTISER:
            a, b, b_scale, *rest = node.input
            levels, scale, zero = made = [f"{node.output[0]}/{x}" for x in ("a", "scale", "zero")]
            node.op_type = "MatMulIntegerToFloat"
            node.input[:] = [levels, b, scale, b_scale, zero, *rest]
            model.graph.node.insert(number, onnx.helper.make_node(_DYNAMIC, [a], made))


def _show_steps(names: list[str], model: onnx.ModelProto) -> None:
    _unfuse(model)
    graphs.expose(model, names)


def _scale_and_zero_point(node: onnx.NodeProto) -> list[str]:
    return list(filter(None, node.output[1:] if node.op_type == _DYNAMIC else node.input[1:]))


def _go_on_from(chosen: Tensors, model: onnx.ModelProto) -> None:
    """Have it take the `chosen` values as inputs, and show those around each quantiser."""
    _unfuse(model)
    for node in _quantisers(model):
        graphs.expose(model, [node.input[0], *_scale_and_zero_point(node)])
        graphs.expose(model, map(graphs.own_name, node.output[1:]))
    graphs.feed(model, chosen)


def _judge_levels(
    node: onnx.NodeProto, levels: Array, following: GraphReference, softmaxes: set[str]
) -> Verdict:
    """A level is right if some value within the tolerance of the reference's rounds to it."""
    want = following.computed[node.input[0]]
    if verdict := wrong_shape(levels, want):
        return verdict
    scale, *zero_point = (following.computed[name].item() for name in _scale_and_zero_point(node))
    steps = levels.astype(np.float64) - sum(zero_point)
    reach = 0.5 + (_SOFTMAX_WIDTH if node.input[0] in softmaxes else _TIE_WIDTH)
    low, high = scale * (steps - reach), scale * (steps + reach)
    if node.op_type == _DYNAMIC:  # its range covers every value, and must be no wider
        verdict = following.judge_one(graphs.own_name(node.output[1]), np.array(scale))
        if not verdict.passed:
            return verdict.about("its scale")
    else:
        limits = np.iinfo(levels.dtype)
        low = np.where(levels == limits.min, -np.inf, low)
        high = np.where(levels == limits.max, np.inf, high)
    nearest = np.clip(want, low, high)
    return following.judge_one(node.input[0], nearest).about("the values that its levels stand for")


def _stretches(
    reference: GraphReference, got: Tensors, run: Run, model: onnx.ModelProto
) -> tuple[list[JudgedLayer], Verdict]:
    """The second run's verdict on each stretch, and that on `got` given the second run's steps."""
    nodes = _quantisers(model)
    names = [name for node in nodes for name in node.output]
    softmaxes = {node.output[0] for node in model.graph.node if node.op_type == "Softmax"}
    with graphs.altered(reference.model, partial(_show_steps, names)) as path:
        second = run(path, reference.inputs)
    chosen = {name: second[name] for name in names}
    with graphs.altered(reference.model, partial(_go_on_from, chosen)) as path:
        following = reference.of(path, chosen)
        judge = partial(_judge_levels, following=following, softmaxes=softmaxes)
        layers = [
            JudgedLayer(graphs.label_of(node), judge(node, chosen[node.output[0]]))
            for node in nodes
        ]
        ends = [name for name in reference.wanted if name in got]
        layers += [
            JudgedLayer(f"the output {n!r}", following.judge_one(n, second[n])) for n in ends
        ]
        return layers, following.judge(got, only=ends)


def step_by_step(
    verdict: Verdict, reference: GraphReference, got: Tensors, run: Run
) -> Verdict | None:
    """Settle a verdict that the usual tolerance could not. None where this tells nothing more."""
    _unfuse(model := graphs.read_model(reference.model))
    if got.keys() != reference.wanted.keys() or not _quantisers(model):
        return None
    try:
        layers, first_run = _stretches(reference, got, run, model)
    except Exception:  # such as an implementation that is written for this one graph
        return None

    note, evidence = blame(layers)
    if first := next((layer for layer in layers if layer.is_wrong), None):
        return replace(first.verdict, message=note, metrics=verdict.metrics, evidence=evidence)
    if any(layer.verdict.status is Status.ERROR for layer in layers):
        return None
    if not first_run.passed:  # exposing the steps changed them
        return None
    stored = reference.judge(reference.computed)  # stored outputs come without their levels
    if not stored.passed:
        return None
    ratios = [v.error_ratio or 0.0 for v in (first_run, *(layer.verdict for layer in layers))]
    note = stored.message or first_run.message
    return Verdict(Status.PASS, note, max(ratios), metrics=verdict.metrics, evidence=evidence)
