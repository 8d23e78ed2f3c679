"""Telling compute from the shape and index arithmetic that ONNX Runtime keeps on the CPU."""

from collections.abc import Iterable, Iterator

import onnx
from onnx import TensorProto

_READS_ONLY_THE_SHAPE = {"Shape", "Size"}
# What the optimiser adds around shape arithmetic. Any other node of its making is a fusion.
_ADDED_GLUE = {"Cast", "Concat", "Reshape", "Shape", "Squeeze", "Unsqueeze"}
# Eight- and sixteen-bit integers are missing on purpose: they hold quantised activations.
_INDEX_TYPES = {TensorProto.BOOL, TensorProto.INT32, TensorProto.INT64}
_COMPUTE_ON_ANY_TYPE = {"Einsum", "Gemm", "MatMul"}
_LARGEST_SHAPE_BYTES = 1024


def _graphs(graph: onnx.GraphProto) -> Iterator[onnx.GraphProto]:
    yield graph
    for node in graph.node:
        for attribute in node.attribute:
            if attribute.HasField("g"):
                yield from _graphs(attribute.g)


def name_nodes(model: onnx.ModelProto) -> bool:
    """Name each unnamed node after its output. Returns whether there were any."""
    unnamed = [node for graph in _graphs(model.graph) for node in graph.node if not node.name]
    for node in unnamed:
        node.name = f"{node.op_type}:{'+'.join(node.output)}"
    return bool(unnamed)


def _element_types(model: onnx.ModelProto) -> dict[str, int]:
    """Drops the weights from `model`, since inference would copy them twice."""
    for weights in model.graph.initializer:
        if weights.ByteSize() > _LARGEST_SHAPE_BYTES:
            weights.ClearField("raw_data")
    return {
        value.name: value.type.tensor_type.elem_type
        for graph in _graphs(onnx.shape_inference.infer_shapes(model).graph)
        for value in (*graph.input, *graph.value_info, *graph.output)
    }


def compute_among(model: onnx.ModelProto, nodes: Iterable[tuple[str, str]]) -> list[str]:
    """Those of the (name, operator) pairs that work on real numbers which vary with the inputs."""
    types = _element_types(model)
    constants = {weights.name for weights in model.graph.initializer}
    varying: set[str] = set()
    computes: dict[tuple[str, str], bool] = {}

    def walk(graph: onnx.GraphProto) -> None:
        varying.update(value.name for value in graph.input if value.name not in constants)
        for node in graph.node:
            bodies = [attribute.g for attribute in node.attribute if attribute.HasField("g")]
            for body in bodies:
                walk(body)
            data = [name for name in node.input if name in varying]
            if node.op_type in _READS_ONLY_THE_SHAPE:
                data = []
            if data or bodies:
                varying.update(filter(None, node.output))
            # Casting a mask to floats is still bookkeeping; looking ids up in a table is not.
            touched = data if node.op_type == "Cast" else [*data, *filter(None, node.output)]
            on_numbers = any(types.get(name) not in _INDEX_TYPES for name in touched)
            on_numbers |= node.op_type in _COMPUTE_ON_ANY_TYPE
            computes[node.name, node.op_type] = bool(data) and on_numbers and not bodies

    walk(model.graph)
    return [
        f"{name} ({operator})"
        for name, operator in nodes
        if computes.get((name, operator), operator not in _ADDED_GLUE)
    ]
