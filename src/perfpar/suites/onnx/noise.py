"""Graphs that draw noise. Both sides run a copy in which it is fixed, and the draws are tested."""

import math
import tempfile
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from perfpar.core.arrays import Array
from perfpar.core.verdict import Status, Verdict
from perfpar.errors import Cause, Skip
from perfpar.suites.onnx import graphs
from perfpar.system.cache import Cache
from perfpar.system.tensor_files import Tensors

_CACHE = Cache("onnx_noise")
_PLAIN = ("RandomNormal", "RandomUniform", "RandomNormalLike", "RandomUniformLike")
_PERIOD = 16_381  # of the fixed noise; a prime, so that no row of it repeats its neighbour
_FIRST_OPSET = 10  # in which Slice takes its bounds as inputs
_CHANCES = (0.125, 0.5, 0.375)
_DROPPED = 0.75
_DRAWS = 1 << 18
# Right draws pass each of these, over the root of their number, in all but one of 10¹² tries.
_MOST_DISTANCE = math.sqrt(math.log(2e12))  # by Kolmogorov and Smirnov
_MOST_CORRELATION = 10.0
_INVERTED = (
    "the graph is right with its noise fixed, but Bernoulli gives 1 with the chance 1 − p. The "
    "standard says p in its text, and 1 − p in the function that it gives for this operator"
)


def sources(model: onnx.ModelProto) -> list[onnx.NodeProto]:
    """The nodes that draw, wherever they lie."""
    nodes = [node for node in graphs.all_nodes(model) if not node.domain]
    modes = {node.input[2] for node in nodes if node.op_type == "Dropout" and node.input[2:]}
    constants = {t.name: t for t in graphs.tensors(model) if t.name in modes}
    constants |= {n.output[0]: n.attribute[0].t for n in nodes if n.op_type == "Constant"}
    training = {
        name
        for name in modes - {""}
        if name not in constants or numpy_helper.to_array(constants[name]).any()
    }
    return [
        node
        for node in nodes
        if node.op_type in (*_PLAIN, "Bernoulli", "Multinomial")
        or (node.op_type == "Dropout" and training.intersection(node.input[2:]))
    ]


def _plain_noise(node: onnx.NodeProto, random: np.random.Generator, count: int = _PERIOD) -> Array:
    settings = graphs.attributes(node)
    if "Normal" in node.op_type:
        normal = random.standard_normal(count)
        return np.asarray(settings.get("mean", 0) + settings.get("scale", 1) * normal)
    low, high = settings.get("low", 0), settings.get("high", 1)
    return np.asarray(low + (high - low) * random.random(count))


@dataclass
class _Replacement:
    """Plain nodes that do what one node does, with noise from a table."""

    node: onnx.NodeProto
    element: int  # the type of its first input, or 0 if that is unknown
    random: np.random.Generator
    nodes: list[onnx.NodeProto] = field(default_factory=list)

    def add(self, operator: str, *inputs: Any, **settings: Any) -> str:
        """An input is a value's name, or else a constant."""
        names = [
            x if isinstance(x, str) else self.add("Constant", value=numpy_helper.from_array(x))
            for x in inputs
        ]
        name = f"{self.node.output[0]}/fixed_noise_{len(self.nodes)}"
        self.nodes.append(helper.make_node(operator, names, [name], **settings))
        return name

    def drawn(self, table: Array, shape: Any) -> str:
        size = self.add("ReduceProd", shape)
        repeats = self.add("Add", self.add("Div", size, _ints(_PERIOD)), _ints(1))
        tiled = self.add("Tile", table.astype(np.float32), repeats)
        return self.add("Reshape", self.add("Slice", tiled, _ints(0), size), shape)

    def wide(self, value: Any) -> str:
        return self.add("Cast", value, to=TensorProto.FLOAT)

    def typed(self, value: str, usual: int = 0) -> str:
        if to := graphs.attributes(self.node).get("dtype", usual or self.element):
            return self.add("Cast", value, to=to)
        return self.add("CastLike", value, self.node.input[0])

    def outputs(self) -> list[str]:
        node, add, settings = self.node, self.add, graphs.attributes(self.node)
        if not node.input:
            noise = self.drawn(_plain_noise(node, self.random), _ints(*settings["shape"]))
            return [self.typed(noise, TensorProto.FLOAT)]
        x, shape = node.input[0], add("Shape", node.input[0])
        if node.op_type == "Multinomial":  # the largest of each logit plus Gumbel noise
            batch, classes = (add("Gather", shape, _ints(axis)) for axis in (0, 1))
            shape = add("Concat", batch, _ints(settings.get("sample_size", 1)), classes, axis=0)
            logits = add("Reshape", self.wide(x), _ints(0, 1, -1))
            scores = add("Add", logits, self.drawn(self.random.gumbel(size=_PERIOD), shape))
            return [self.typed(add("ArgMax", scores, axis=2, keepdims=0), TensorProto.INT32)]
        noise = self.drawn(_plain_noise(node, self.random), shape)
        if node.op_type == "Bernoulli":
            return [self.typed(add("Less", noise, self.wide(x)))]
        if node.op_type != "Dropout":
            return [self.typed(noise)]
        ratio = add("Mul", self.wide(node.input[1] or np.array(0.5)), self.wide(node.input[2]))
        kept = add("Not", add("Less", noise, ratio))
        factor = add("Div", self.wide(kept), add("Sub", np.array(1, np.float32), ratio))
        return [add("Mul", x, self.typed(factor)), kept]


def _ints(*values: int) -> Array:
    return np.array(values, np.int64)


def _element_types(path: Path) -> dict[str, int]:
    model = graphs.read_inlined(path)
    with suppress(onnx.shape_inference.InferenceError):
        model = onnx.shape_inference.infer_shapes(model)
    declared = {
        value.name: value.type.tensor_type.elem_type
        for body in graphs.bodies(model)
        if isinstance(body, onnx.GraphProto)
        for value in (*body.input, *body.value_info, *body.output)
    }
    return {tensor.name: tensor.data_type for tensor in graphs.tensors(model)} | declared


def _fix(elements: dict[str, int], seed: int, model: onnx.ModelProto) -> None:
    graphs.inline_functions(model)
    drawing, random = {node.output[0] for node in sources(model)}, np.random.default_rng(seed)
    for body in reversed(graphs.bodies(model)):  # the inner ones first
        for number, node in reversed(list(enumerate(body.node))):
            if not drawing.intersection(node.output[:1]):
                continue
            new = _Replacement(node, elements.get("".join(node.input[:1]), 0), random)
            for made, name in zip(new.outputs(), node.output, strict=False):
                new.nodes += [helper.make_node("Identity", [made], [name])] * bool(name)
            del body.node[number]
            for each in reversed(new.nodes):
                body.node.insert(number, each)


def fixed(path: Path, seed: int = 0) -> Path:
    """A copy of the model whose noise is the same on every run and in every runtime."""
    model = graphs.read_model(path)
    if graphs.opsets(model)[""] < _FIRST_OPSET:
        why = f"the graph draws noise, which cannot be fixed before opset {_FIRST_OPSET}"
        raise Skip(why, Cause.REFERENCE)
    files = [path, *sorted(graphs.external_files(model, path.parent)), Path(__file__)]
    stamps = [(file.resolve(), file.stat().st_size, file.stat().st_ctime_ns) for file in files]

    def write(folder: Path) -> None:
        folder.mkdir()
        graphs.save_altered(path, partial(_fix, _element_types(path), seed), folder)

    return _CACHE.entry((stamps, seed), write) / "model.onnx"


def _trial(node: onnx.NodeProto) -> tuple[Tensors, dict[str, Any], Array]:
    """Inputs and attributes with which this operator draws many values, and a right sample."""
    random, settings = np.random.default_rng(0), graphs.attributes(node)
    settings.pop("dtype", None)
    ones, uniform = np.ones(_DRAWS, np.float32), random.random(_DRAWS)
    if node.op_type == "Multinomial":
        logits = np.log([_CHANCES], dtype=np.float32)
        sample = random.choice(len(_CHANCES), _DRAWS, p=_CHANCES)
        return {"x": logits}, settings | {"sample_size": _DRAWS}, sample
    if node.op_type == "Bernoulli":
        return {"x": ones * _CHANCES[0]}, settings, uniform < _CHANCES[0]
    if node.op_type == "Dropout":
        inputs = {"x": ones, "ratio": np.array(_DROPPED, np.float32), "training": np.array(True)}
        return inputs, settings, (uniform >= _DROPPED) / (1 - _DROPPED)
    sample = _plain_noise(node, random, _DRAWS).astype(np.float32)
    if node.input:
        return {"x": ones}, settings, sample
    return {}, settings | {"shape": [_DRAWS]}, sample


def _are_alike(got: Array, want: Array) -> bool:
    """By the largest gap between the two cumulative distributions."""
    one, other = (np.sort(each.astype(np.float64), None) for each in (got, want))
    points = np.concatenate([one, other])
    shares = (np.searchsorted(each, points, "right") / max(1, len(each)) for each in (one, other))
    return bool(np.abs(np.subtract(*shares)).max() <= _MOST_DISTANCE / math.sqrt(_DRAWS))


def _fault(got: Array, want: Array) -> str | None:
    if got.size != want.size:
        return f"are {got.size:,} values"
    if not np.isfinite(got).all():
        return "hold NaN or infinity"
    if not _are_alike(got, want):
        ours, theirs = (f"{np.mean(each):.3g} ± {np.std(each):.3g}" for each in (want, got))
        return f"are not distributed rightly: expected {ours}, got {theirs}"
    centred = got.ravel() - got.mean(dtype=np.float64)
    by_lag = np.abs(np.fft.irfft(np.abs(np.fft.rfft(centred, 2 * got.size)) ** 2))[: got.size]
    lag = 1 + int(by_lag[1:].argmax())
    if by_lag[lag] > by_lag[0] * _MOST_CORRELATION / math.sqrt(_DRAWS):
        correlation = by_lag[lag] / by_lag[0]
        return f"are not independent: those {lag:,} apart correlate by {correlation:.2g}"
    return None


def judge_draws(path: Path, run: Callable[[Path, Tensors], Tensors]) -> Iterator[Verdict]:
    """Each kind of node that draws, alone in a graph, by the distribution of what it gives."""
    model = graphs.read_inlined(path)
    kinds = {(node.op_type, repr(_trial(node)[1] | {"seed": 0})): node for node in sources(model)}
    for node in kinds.values():
        inputs, settings, want = _trial(node)
        element = TensorProto.INT32 if node.op_type == "Multinomial" else TensorProto.FLOAT
        shape = [1, _DRAWS] if node.op_type == "Multinomial" else [_DRAWS]
        graph = helper.make_graph(
            [helper.make_node(node.op_type, list(inputs), ["y"], **settings)],
            node.op_type,
            [graphs.declaration(name, array) for name, array in inputs.items()],
            [helper.make_tensor_value_info("y", element, shape)],
        )
        alone = helper.make_model(
            graph, ir_version=model.ir_version, opset_imports=model.opset_import
        )
        with tempfile.TemporaryDirectory(prefix="perfpar-", ignore_cleanup_errors=True) as folder:
            onnx.save_model(alone, file := Path(folder, "model.onnx"))
            got = run(file, inputs).get("y", np.zeros(0))
        if node.op_type == "Bernoulli" and _are_alike(got, ~want):
            yield Verdict(Status.SKIP, _INVERTED, cause=Cause.REFERENCE)
        elif fault := _fault(got, want):
            message = f"{_DRAWS:,} draws {fault}"
            yield Verdict(Status.FAIL, message).about(f"{graphs.label_of(node)}, run alone")
