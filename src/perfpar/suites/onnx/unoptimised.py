"""Running a graph with each operator's plain CPU kernel: no fusion and no change of layout."""

import os
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from perfpar.errors import Cause
from perfpar.suites.onnx import graphs
from perfpar.suites.onnx.causes import attributed_to
from perfpar.system.tensor_files import Tensors

_TYPE_ATTRIBUTES = ("to", "dtype", "output_dtype", "stash_type")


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


def _bfloat16_types(model: onnx.ModelProto) -> Iterator[tuple[Any, str]]:
    """Each message that declares bfloat16, with the field in which it does."""
    for body in graphs.bodies(model):
        if isinstance(body, onnx.GraphProto):
            for value in (*body.input, *body.output, *body.value_info):
                if value.type.tensor_type.elem_type == TensorProto.BFLOAT16:
                    yield value.type.tensor_type, "elem_type"
        for attribute in (a for node in body.node for a in node.attribute):
            if attribute.name in _TYPE_ATTRIBUTES and attribute.i == TensorProto.BFLOAT16:
                yield attribute, "i"


def _widen_bfloat16(model: onnx.ModelProto) -> None:
    """The CPU provider has next to no kernels for it. A `Cast` to it still rounds."""
    declarations = list(_bfloat16_types(model))  # without those of the casts that are added
    for body in graphs.bodies(model):
        for number, node in reversed(list(enumerate(body.node))):
            to = next((a.i for a in node.attribute if a.name == "to"), None)
            if node.op_type == "Cast" and to == TensorProto.BFLOAT16:
                source, node.input[0] = node.input[0], f"{node.output[0]} in bfloat16"
                body.node.insert(number, helper.make_node("Cast", [source], node.input, to=to))
    for message, field in declarations:
        setattr(message, field, TensorProto.FLOAT)
    for tensor in graphs.tensors(model):
        if tensor.data_type == TensorProto.BFLOAT16:
            wide = numpy_helper.to_array(tensor).astype(np.float32)
            tensor.CopyFrom(numpy_helper.from_array(wide, tensor.name))


def _runnable(path: Path) -> AbstractContextManager[Path]:
    """The model itself, or a copy that ONNX Runtime takes."""
    model = graphs.read_model(path)
    files = graphs.external_files(model, path.parent)
    homes = (path.parent.resolve(), path.resolve().parent)
    linked_away = not all(any(map(file.resolve().is_relative_to, homes)) for file in files)
    if linked_away or any(_bfloat16_types(model)):
        return graphs.altered(path, _widen_bfloat16, grows=True)
    return nullcontext(path)


def run_unoptimised(model: Path, inputs: Tensors) -> Tensors:
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
    import onnxruntime as ort

    options = ort.SessionOptions()
    options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads = 1
    options.log_severity_level = 4  # errors arrive as exceptions
    wide = {n: x.astype(np.float32) for n, x in inputs.items() if x.dtype.name == "bfloat16"}
    with attributed_to(Cause.REFERENCE), _runnable(model) as path:
        providers = ["CPUExecutionProvider"]
        session = ort.InferenceSession(path, options, providers, enable_fallback=False)
        outputs = zip(session.get_outputs(), session.run(None, inputs | wide), strict=True)
    return {
        name: np.asarray(leaf)
        for output, value in outputs
        for name, leaf in leaves(output.name, value)
    }
