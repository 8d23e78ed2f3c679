"""Running a graph node by node, as the reference: with no fusion, and with no runtime's kernels."""

import warnings
from collections import ChainMap
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import onnx

from perfpar.errors import Cause
from perfpar.suites.onnx import graphs
from perfpar.suites.onnx.causes import attributed_to
from perfpar.suites.onnx.nodes import Manner, Nodes, held, is_real
from perfpar.system.tensor_files import Tensors

Values = Mapping[str, Any]


def leaves(name: str, value: Any) -> Iterator[tuple[str, Any]]:
    """The tensors in an output, which may be a sequence or a map of them."""
    if isinstance(value, Mapping):
        keys = sorted(value)
        yield f"{name} keys", np.array(keys)
        yield f"{name} values", np.array([value[key] for key in keys], np.float32)
    elif isinstance(value, list) and not all(np.isscalar(item) for item in value):
        for number, item in enumerate(value):
            yield from leaves(f"{name}[{number}]", item)
    elif value is not None:
        yield name, value


def _no_rows(row: onnx.ValueInfoProto) -> Any:
    tensor = row.type.tensor_type
    dtype = onnx.helper.tensor_dtype_to_np_dtype(tensor.elem_type or onnx.TensorProto.FLOAT)
    return np.zeros([0, *(dim.dim_value for dim in tensor.shape.dim)], dtype)


@dataclass(frozen=True)
class _Interpreter:
    nodes: Nodes
    folder: Path

    def run(self, graph: onnx.GraphProto, given: Values, outer: Values) -> list[Any]:
        """A weight is read at its first use, and every value is dropped after its last."""
        weights: dict[str, Any] = {each.name: each for each in graph.initializer}
        weights |= {each.values.name: each for each in graph.sparse_initializer}
        own = dict(given)
        values = ChainMap(own, outer)  # type: ignore[arg-type]

        def load(names: Sequence[str]) -> None:
            for name in names:
                if name in weights and name not in own:
                    own[name] = held(graphs.array(weights[name], self.folder))

        steps = [(node, graphs.reads(node)) for node in graph.node]
        ends = [value.name for value in graph.output]
        last_use = {name: number for number, (_, reads) in enumerate(steps) for name in reads}
        last_use |= dict.fromkeys(ends, len(steps))
        for number, (node, reads) in enumerate(steps):
            load(reads)
            own |= self._step(node, values)
            for name in (*reads, *node.output):
                if last_use.get(name, number) == number:
                    own.pop(name, None)
        load(ends)
        return [values[name] for name in ends]

    def _step(self, node: onnx.NodeProto, values: Values) -> Values:
        if node.op_type == "Constant" and node.attribute[0].HasField("t"):
            return {node.output[0]: held(graphs.array(node.attribute[0].t, self.folder))}
        if node.op_type == "Optional":
            return {node.output[0]: values.get("".join(node.input))}
        is_old_scan = node.op_type == "Scan" and self.nodes.opsets[""] < 9
        if node.domain or is_old_scan or node.op_type not in ("If", "Loop", "Scan"):
            return self.nodes.compute(node, values)
        control = {"If": self._branch, "Loop": self._loop, "Scan": self._scan}[node.op_type]
        inputs = [values[name] if name else None for name in node.input]
        outputs = control(values, *inputs, **graphs.attributes(node))  # type: ignore[operator]
        return dict(zip(node.output, outputs, strict=False))

    def _call(self, body: onnx.GraphProto, inputs: Sequence[Any], outer: Values) -> list[Any]:
        return self.run(body, dict(zip((v.name for v in body.input), inputs, strict=False)), outer)

    def _branch(self, outer: Values, condition: Any, **branches: onnx.GraphProto) -> list[Any]:
        return self._call(branches["then_branch" if condition else "else_branch"], [], outer)

    def _loop(
        self, outer: Values, most: Any, condition: Any = None, *state: Any, body: onnx.GraphProto
    ) -> list[Any]:
        goes_on, carried = np.array(True) if condition is None else condition, [*state]
        rows: list[list[Any]] = []
        while (goes_on or condition is None) and (most is None or len(rows) < most):
            goes_on, *results = self._call(body, [np.array(len(rows)), goes_on, *carried], outer)
            carried = results[: len(state)]
            rows.append(results[len(state) :])
        if not rows:
            return [*carried, *(held(_no_rows(v)) for v in body.output[1 + len(state) :])]
        return [*carried, *map(np.stack, zip(*rows, strict=True))]

    def _scan(
        self, outer: Values, *inputs: Any, body: onnx.GraphProto, num_scan_inputs: int, **ways: Any
    ) -> list[Any]:
        def way(name: str, number: int) -> int:
            return int(ways[f"scan_{name}"][number]) if f"scan_{name}" in ways else 0

        carried, rows = list(inputs[:-num_scan_inputs]), []
        scanned = [
            np.moveaxis(x, way("input_axes", n), 0)[:: 1 - 2 * way("input_directions", n)]
            for n, x in enumerate(inputs[-num_scan_inputs:])
        ]
        for row in zip(*scanned, strict=True):
            results = self._call(body, [*carried, *map(np.asarray, row)], outer)
            carried = results[: len(carried)]
            rows.append(results[len(carried) :])
        return carried + [
            np.stack(column[:: 1 - 2 * way("output_directions", n)], way("output_axes", n))
            for n, column in enumerate(zip(*rows, strict=True))
        ]


@dataclass(frozen=True)
class Evaluation:
    outputs: Tensors
    borrowed: Sequence[str]  # operators that only ONNX Runtime could compute
    is_only_borrowed: bool  # nothing else did more than move values
    is_doubted: bool  # ONNX Runtime might compute some node otherwise, and be right
    disputed: Sequence[str]  # with `Manner.defers`, the nodes at which it does


def evaluate(model: onnx.ModelProto, folder: Path, inputs: Tensors, manner: Manner) -> Evaluation:
    """The model's functions are inlined, and `folder` holds its other files."""
    with attributed_to(Cause.REFERENCE), np.errstate(all="ignore"), warnings.catch_warnings():
        warnings.simplefilter("ignore")
        nodes = Nodes(model, manner)
        given = {name: held(values) for name, values in inputs.items()}
        results = _Interpreter(nodes, folder).run(model.graph, given, {})
        outputs: Tensors = {}
        for declared, value in zip(model.graph.output, results, strict=True):
            is_half = declared.type.tensor_type.elem_type == onnx.TensorProto.FLOAT16
            value = value.astype(np.float16) if is_half and is_real(value, "float32") else value
            outputs |= {name: np.asarray(leaf) for name, leaf in leaves(declared.name, value)}
    is_only_borrowed = bool(nodes.borrowed) and not nodes.is_any_independent
    borrowed = sorted(nodes.borrowed)
    return Evaluation(outputs, borrowed, is_only_borrowed, bool(nodes.doubted), nodes.disputed)
