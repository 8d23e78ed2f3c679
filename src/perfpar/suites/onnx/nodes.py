"""Computing one node: in perfpar's own NumPy, else by onnx's evaluator, else by ONNX Runtime."""

import os
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import lru_cache, partial
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper
from onnx.reference import ReferenceEvaluator

from perfpar.core.verdict import Status
from perfpar.parity import judge_tensor
from perfpar.suites.onnx import graphs, operators
from perfpar.system.tensor_files import Tensors


def _names(text: str) -> frozenset[str]:
    return frozenset(text.split())


MOVES = _names(
    """Cast CastLike Concat ConcatFromSequence Constant ConstantOfShape Dropout Expand Flatten
    Gather GatherElements GatherND Identity NonZero Pad Reshape SequenceAt SequenceConstruct Shape
    Size Slice Split SplitToSequence Squeeze Tile Transpose Trilu Unsqueeze Where ZipMap"""
)
# What onnx's evaluator computes in a line or two of NumPy. Elsewhere it is sometimes wrong.
_ROUNDED_ONCE = MOVES | _names(
    """Abs Add And ArgMax ArgMin Ceil Clip DequantizeLinear Div DynamicQuantizeLinear Equal Floor
    Greater GreaterOrEqual IsInf IsNaN Less LessOrEqual Max Min Mod Mul Neg Not Or QuantizeLinear
    Range Reciprocal ReduceMax ReduceMin Relu Round Sign Sqrt Sub TopK Xor"""
)
_ROUNDED_OFTEN = _names(
    """Acos Acosh Asin Asinh Atan Atanh Cos Cosh CumSum Einsum Elu Exp Gemm HardSigmoid HardSwish
    LeakyRelu Log Mean Pow ReduceL1 ReduceL2 ReduceMean ReduceProd ReduceSum ReduceSumSquare Selu
    Sigmoid Sin Sinh Softsign Sum Tan Tanh"""
)
# Of perfpar's own operators, those that float64 does not help, or whose steps it would change.
_NOT_WIDENED = MOVES | _names(
    "DynamicQuantizeMatMul MatMulIntegerToFloat MaxPool OneHot QLinearConv QLinearMatMul ScatterND"
)
# At a tie between two neighbours, the last bit of a coordinate decides.
_DOUBTED_THOUGH_OURS = _names("Resize Upsample")
# The evaluator loops over the elements of these in Python.
_SLOW = _names(
    """AveragePool Col2Im ConvTranspose DeformConv GridSample LpPool MaxPool MaxUnpool
    NonMaxSuppression Resize RoiAlign Scatter ScatterElements"""
)
_MOST_SLOW_ELEMENTS = 1 << 14
_COMPARE = _names(
    """ArgMax ArgMin Clip DynamicQuantizeLinear Max MaxPool Min QuantizeLinear ReduceMax ReduceMin
    Relu Sign TopK"""
)
_FIRST_EVALUATED = {"DequantizeLinear": 19}  # whose earlier opsets mean the same
_RECURRENT = {"RNN": ["Tanh"], "GRU": ["Sigmoid", "Tanh"], "LSTM": ["Sigmoid", "Tanh", "Tanh"]}
# Usual code forms a term near 1 in these, and so knows a tiny result only to a few roundings of
# that term. Each entry gives the term's size from the inputs and the output.
FLAT_TAILS: dict[str, Callable[[list[Any], Any], Any]] = {
    **dict.fromkeys(("Sigmoid", "Softplus", "GRU", "LSTM"), lambda inputs, y: 1),
    **dict.fromkeys(("Erf", "Tanh"), lambda inputs, y: -y),
    **dict.fromkeys(("Celu", "Elu", "Selu"), lambda inputs, y: y < 0),
    **dict.fromkeys(
        ("BiasGelu", "FastGelu", "Gelu", "Mish", "QuickGelu"),
        lambda inputs, y: np.abs(sum(x for x in inputs if x is not None)),
    ),
}
_TAIL_ROUNDINGS = 4


def run_in_onnxruntime(model: Path | bytes, inputs: Tensors) -> list[Any]:
    """On its CPU kernels, with no optimisation."""
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
    import onnxruntime as ort

    options = ort.SessionOptions()
    options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads = 1
    options.log_severity_level = 4  # errors arrive as exceptions
    session = ort.InferenceSession(model, options, ["CPUExecutionProvider"], enable_fallback=False)
    return list(session.run(None, inputs))


def is_real(value: Any, *types: str) -> bool:
    return isinstance(value, np.ndarray) and value.dtype.name in types


def held(value: Any) -> Any:
    """Sixteen bits are held in float32, and so are rounded only where the graph casts to them."""
    value = np.asarray(value) if isinstance(value, np.generic) else value
    return value.astype(np.float32) if is_real(value, "float16", "bfloat16") else value


@lru_cache(256)
def _evaluator(node: bytes, domain: str, opset: int) -> ReferenceEvaluator:
    only = onnx.NodeProto.FromString(node)
    inputs, outputs = (
        [helper.make_empty_tensor_value_info(name) for name in names if name]
        for names in (only.input, only.output)
    )
    return ReferenceEvaluator(helper.make_graph([only], "node", inputs, outputs), {domain: opset})


def _is_beyond_the_evaluator(node: onnx.NodeProto, inputs: Sequence[Any]) -> bool:
    if node.op_type in _SLOW:
        return sum(np.size(each) for each in inputs) > _MOST_SLOW_ELEMENTS
    if usual := _RECURRENT.get(node.op_type):  # it ignores all of these
        settings, lengths = graphs.attributes(node), [*inputs, None, None][4]
        steps = inputs[0].shape[settings.get("layout", 0)]
        return bool(
            settings.get("activations", usual) not in (usual, 2 * usual)
            or "clip" in settings
            or settings.get("input_forget")
            or (lengths is not None and (lengths != steps).any())
        )
    return bool(graphs.subgraphs(node))


def _is_undefined(node: onnx.NodeProto, inputs: Sequence[Any]) -> bool:
    """Whether the standard leaves the answer open, so that NumPy's is no better than another."""
    if node.op_type in ("Div", "Mod"):
        return inputs[1].dtype.kind in "iu" and not inputs[1].all()
    if node.op_type == "Cast" and is_real(inputs[0], "float32", "float64"):
        to = helper.tensor_dtype_to_np_dtype(graphs.attributes(node)["to"])
        if to.kind in "iu":
            limits = np.iinfo(to)
            return not ((inputs[0] > limits.min - 1.0) & (inputs[0] < limits.max + 1.0)).all()
    return node.op_type in _COMPARE and any(
        is_real(x, "float32", "float64") and np.isnan(x).any() for x in inputs
    )


def _differ(ours: Any, theirs: Any) -> bool:
    is_comparable = isinstance(ours, np.ndarray) and ours.size > 0
    return is_comparable and judge_tensor(theirs, ours).status is Status.FAIL


@dataclass(frozen=True)
class Manner:
    """How a graph is evaluated, where that is not as the reference is."""

    is_plain: bool = False  # sums are in float32, as a runtime's are
    allows_int8: bool = False  # MatMulNBits rounds its input where `accuracy_level` says so
    defers: bool = False  # where a doubted node differs from ONNX Runtime's, that one is taken
    lifts_tails: bool = False  # each of `FLAT_TAILS` errs by as much as it may
    marks_empty_rows: bool = False  # a query that may see no key gives ones, not zeros


@dataclass
class Nodes:
    """Computes the nodes of one run, and notes whose word was taken for them."""

    model: onnx.ModelProto
    manner: Manner
    borrowed: set[str] = field(default_factory=set)  # operators that only ONNX Runtime computed
    doubted: set[str] = field(default_factory=set)  # operators that it might compute otherwise
    disputed: list[str] = field(default_factory=list)  # nodes for which it was seen to
    is_any_independent: bool = False  # of those that do more than move values

    def __post_init__(self) -> None:
        self.opsets = graphs.opsets(self.model)

    def compute(self, node: onnx.NodeProto, values: Mapping[str, Any]) -> dict[str, Any]:
        """Its outputs by name."""
        inputs = [values[name] if name else None for name in node.input]
        if _is_undefined(node, inputs):
            return self._borrow(node, values)
        name, found = node.op_type, None
        if ours := operators.find(node.domain, name, self.opsets.get(node.domain, 1)):
            found = self._attempt(
                partial(self._in_numpy, ours, node), inputs, name not in _NOT_WIDENED
            )
        is_trusted = name not in _DOUBTED_THOUGH_OURS
        if found is None and not _is_beyond_the_evaluator(node, inputs):
            found = self._attempt(
                partial(self._by_the_evaluator, node), inputs, name in _ROUNDED_OFTEN
            )
            is_trusted = name in _ROUNDED_ONCE or name in _ROUNDED_OFTEN
        if found is None:
            return self._borrow(node, values)
        self.is_any_independent |= node.op_type not in MOVES
        if self.manner.marks_empty_rows and node.op_type == "Attention":
            y = found[node.output[0]]
            found[node.output[0]] = y + ~y.any(-1, keepdims=True)
        if self.manner.lifts_tails and name in FLAT_TAILS:
            for output, y in found.items():
                error = _TAIL_ROUNDINGS * np.finfo(y.dtype).eps * FLAT_TAILS[name](inputs, y)
                found[output] = np.asarray(y + error, y.dtype)
        return found if is_trusted else self._doubt(node, values, found)

    def _borrow(self, node: onnx.NodeProto, values: Mapping[str, Any]) -> dict[str, Any]:
        self.borrowed.add(node.op_type)
        return self._by_onnxruntime(node, values)

    def _doubt(
        self, node: onnx.NodeProto, values: Mapping[str, Any], found: dict[str, Any]
    ) -> dict[str, Any]:
        self.doubted.add(node.op_type)
        if self.manner.defers:
            with suppress(Exception):  # without a second opinion, the first one stands
                theirs = self._by_onnxruntime(node, values)
                if any(_differ(found[name], theirs[name]) for name in found):
                    self.disputed.append(graphs.label_of(node))
                    return theirs
        return found

    def _attempt(
        self, run: Callable[[list[Any]], dict[str, Any]], inputs: list[Any], in_float64: bool
    ) -> dict[str, Any] | None:
        """Each output is rounded to the type that the graph gives it. None if `run` fails."""
        first = next((x for x in inputs if is_real(x, "float32", "float64")), None)
        if in_float64 and not self.manner.is_plain:
            inputs = [x.astype(np.float64) if is_real(x, "float32") else x for x in inputs]
        try:
            found = {name: held(value) for name, value in run(inputs).items()}
        except MemoryError:
            raise
        except Exception:  # if the inputs are at fault, the last one to be asked says so
            return None
        if first is None or not in_float64:
            return found
        return {n: x.astype(first.dtype) if is_real(x, "float64") else x for n, x in found.items()}

    def _in_numpy(
        self, operator: operators.Operator, node: onnx.NodeProto, inputs: list[Any]
    ) -> dict[str, Any]:
        settings = graphs.attributes(node)
        if not self.manner.allows_int8:  # it permits a rounding, and is no part of the true answer
            settings.pop("accuracy_level", None)
        given = max((number + 1 for number, x in enumerate(inputs) if x is not None), default=0)
        outputs = operator(*inputs[:given], **settings)
        outputs = outputs if isinstance(outputs, tuple) else (outputs,)
        found = {name: outputs[number] for number, name in enumerate(node.output) if name}
        if any(value is None for value in found.values()):
            raise NotImplementedError
        return found

    def _by_the_evaluator(self, node: onnx.NodeProto, inputs: list[Any]) -> dict[str, Any]:
        # With its values renamed, all nodes of one kind share an evaluator.
        alike = onnx.NodeProto(op_type=node.op_type, domain=node.domain, attribute=node.attribute)
        alike.input.extend(name and f"x{number}" for number, name in enumerate(node.input))
        alike.output.extend(name and f"y{number}" for number, name in enumerate(node.output))
        opset = max(self.opsets[node.domain], _FIRST_EVALUATED.get(node.op_type, 0))
        evaluator = _evaluator(alike.SerializeToString(), node.domain, opset)
        feed = {name: value for name, value in zip(alike.input, inputs, strict=True) if name}
        return dict(zip(filter(None, node.output), evaluator.run(None, feed), strict=True))

    def _by_onnxruntime(self, node: onnx.NodeProto, values: Mapping[str, Any]) -> dict[str, Any]:
        names = list(filter(None, node.output))
        ends = [helper.make_empty_tensor_value_info(name) for name in names]
        graph, sequences = helper.make_graph([node], "node", [], ends), {}
        for name in graphs.reads(node):
            if isinstance(value := values[name], list):
                element = helper.np_dtype_to_tensor_dtype(value[0].dtype)
                graph.input.append(helper.make_tensor_sequence_value_info(name, element, None))
                sequences[name] = value
            else:
                graph.initializer.append(numpy_helper.from_array(value, name))
        model = helper.make_model(
            graph,
            ir_version=max(self.model.ir_version, 4),  # before which weights must be inputs too
            opset_imports=self.model.opset_import,
            functions=self.model.functions,
        )
        inputs: Any = sequences
        outputs = run_in_onnxruntime(model.SerializeToString(), inputs)
        return dict(zip(names, map(held, outputs), strict=True))
