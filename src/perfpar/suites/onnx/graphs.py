"""Reading, saving and asking questions of an ONNX graph."""

import copy
import tempfile
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager
from graphlib import CycleError, TopologicalSorter
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from google.protobuf.message import DecodeError
from onnx import TensorProto, helper, inliner, numpy_helper
from onnx.external_data_helper import ExternalDataInfo, uses_external_data

from perfpar.core.arrays import Array
from perfpar.errors import UsageError
from perfpar.system.files import reading

Body = onnx.GraphProto | onnx.FunctionProto

QUANTISERS = ("QuantizeLinear", "DynamicQuantizeLinear")
FUSED_QUANTISER = "DynamicQuantizeMatMul"
_PROTOBUF_LIMIT = 2**31
_LFS_POINTER = b"version https://git-lfs"
_FLOATS: dict[int, str] = {  # the coarsest first
    TensorProto.BFLOAT16: "bfloat16",
    TensorProto.FLOAT16: "float16",
    TensorProto.FLOAT: "float32",
    TensorProto.DOUBLE: "float64",
}


def read_model(path: Path) -> onnx.ModelProto:
    """The graph, without weights that lie in other files."""
    with reading(path):
        if path.stat().st_size > _PROTOBUF_LIMIT:
            raise UsageError(f"{path} is too large: an ONNX file holds at most 2 GiB")
        content = path.read_bytes()
    if content.startswith(_LFS_POINTER):
        raise UsageError(f"{path} is a Git LFS pointer: fetch the model with `git lfs pull`")
    try:
        model = onnx.load_model_from_string(content)
    except DecodeError as error:
        raise UsageError(f"{path} is cut off, or not an ONNX model") from error
    if not (model.graph.output and model.opset_import):
        raise UsageError(f"{path} is empty, cut off, or not an ONNX model")
    try:
        for body in reversed(bodies(model)):
            _put_in_running_order(body)
    except CycleError as error:
        raise UsageError(f"{path} has nodes that feed each other in a circle") from error
    return model


def _put_in_running_order(body: Body) -> None:
    """The format demands it, but runtimes do not, and so some converters do not keep to it."""
    makers = {name: number for number, node in enumerate(body.node) for name in node.output}
    needs = [[makers[name] for name in reads(node) if name in makers] for node in body.node]
    if any(maker >= number for number, each in enumerate(needs) for maker in each):
        order = TopologicalSorter(dict(enumerate(needs))).static_order()
        body.node.extend([body.node[number] for number in order])
        del body.node[: len(needs)]


def subgraphs(node: onnx.NodeProto) -> list[onnx.GraphProto]:
    return [attribute.g for attribute in node.attribute if attribute.HasField("g")]


def reads(node: onnx.NodeProto) -> list[str]:
    """Its inputs, and what its branches and loops take from outside."""
    names = list(node.input)
    for graph in subgraphs(node):
        own = {each.name for each in (*graph.input, *graph.initializer)}
        own.update(name for inner in graph.node for name in inner.output)
        read = [name for inner in graph.node for name in reads(inner)]
        names += [name for name in (*read, *(v.name for v in graph.output)) if name not in own]
    return [name for name in dict.fromkeys(names) if name]


def attributes(node: onnx.NodeProto) -> dict[str, Any]:
    def plain(value: Any) -> Any:
        if isinstance(value, list):
            return list(map(plain, value))
        return value.decode(errors="replace") if isinstance(value, bytes) else value

    return {each.name: plain(helper.get_attribute_value(each)) for each in node.attribute}


def label_of(node: onnx.NodeProto, output: str = "") -> str:
    return f"{node.name or output or next(filter(None, node.output), '')} ({node.op_type})"


def opsets(model: onnx.ModelProto) -> dict[str, int]:
    return {
        "" if each.domain == "ai.onnx" else each.domain: each.version for each in model.opset_import
    }


def inline_functions(model: onnx.ModelProto) -> None:
    if model.functions:
        model.CopyFrom(inliner.inline_local_functions(model))


def read_inlined(path: Path) -> onnx.ModelProto:
    inline_functions(model := read_model(path))
    return model


def all_nodes(model: onnx.ModelProto) -> list[onnx.NodeProto]:
    return [node for body in bodies(model) for node in body.node]


def accuracy_level(model: onnx.ModelProto) -> int:
    """The coarsest that a MatMulNBits asks for."""
    nodes = (node for node in all_nodes(model) if node.op_type == "MatMulNBits")
    return max((attributes(node).get("accuracy_level", 0) for node in nodes), default=0)


def downstream(model: onnx.ModelProto, name: str) -> set[str]:
    """The values that depend on the content of this one."""
    reached = {name}
    for node in all_nodes(model):
        if node.op_type not in ("Shape", "Size") and not reached.isdisjoint(reads(node)):
            reached.update(filter(None, node.output))
    return reached


def declaration(name: str, array: Array) -> onnx.ValueInfoProto:
    element = helper.np_dtype_to_tensor_dtype(array.dtype)
    return helper.make_tensor_value_info(name, element, array.shape)


def _nested(*outermost: Body) -> list[Body]:
    found = list(outermost)
    for body in found:  # which grows on the way
        found.extend(graph for node in body.node for graph in subgraphs(node))
    return found


def bodies(model: onnx.ModelProto) -> list[Body]:
    """All that holds nodes: the graph, its functions, and their branches and loops."""
    return _nested(model.graph, *model.functions)


def tensors(model: onnx.ModelProto) -> Iterator[TensorProto]:
    """Weights and constants, wherever they lie."""
    for body in bodies(model):
        yield from getattr(body, "initializer", ())
        yield from (a.t for node in body.node for a in node.attribute if a.HasField("t"))


def _external_file(tensor: TensorProto, folder: Path) -> Path:
    location = Path(ExternalDataInfo(tensor).location)
    if location.is_absolute() or ".." in location.parts:
        raise UsageError(f"the weights {tensor.name!r} lie outside the model's folder: {location}")
    return folder / location


def external_files(model: onnx.ModelProto, folder: Path) -> set[Path]:
    return {_external_file(each, folder) for each in tensors(model) if uses_external_data(each)}


def _load_external(tensor: TensorProto, folder: Path) -> None:
    """Unlike `onnx.load`, this follows links, of which the Hugging Face cache is made."""
    place = ExternalDataInfo(tensor)
    with _external_file(tensor, folder).open("rb") as file:
        file.seek(place.offset or 0)
        tensor.raw_data = file.read(place.length)
    tensor.ClearField("data_location")
    tensor.ClearField("external_data")


def array(tensor: TensorProto | onnx.SparseTensorProto, folder: Path) -> Array:
    if isinstance(tensor, onnx.SparseTensorProto):
        values, places = array(tensor.values, folder), array(tensor.indices, folder)
        dense = np.zeros(tensor.dims, values.dtype)
        (dense.ravel() if places.ndim == 1 else dense)[*np.atleast_2d(places.T)] = values
        return dense
    if uses_external_data(tensor):
        tensor = copy.copy(tensor)  # or the model would go on holding the weights
        _load_external(tensor, folder)
    return numpy_helper.to_array(tensor)


def save_altered(path: Path, change: Callable[[onnx.ModelProto], None], folder: Path) -> Path:
    """A copy with `change` made. Weights lie apart if they did so."""
    model = read_model(path)
    external = list(filter(uses_external_data, tensors(model)))
    for tensor in external:
        _load_external(tensor, path.parent)
    change(model)
    saved = folder / "model.onnx"
    onnx.save_model(model, saved, save_as_external_data=bool(external), location="weights")
    return saved


@contextmanager
def altered(path: Path, change: Callable[[onnx.ModelProto], None]) -> Iterator[Path]:
    with tempfile.TemporaryDirectory(prefix="perfpar-", ignore_cleanup_errors=True) as folder:
        yield save_altered(path, change, Path(folder))


def real_inputs(model: onnx.ModelProto) -> list[onnx.ValueInfoProto]:
    """Old models list their weights as inputs too."""
    weights = {tensor.name for tensor in model.graph.initializer}
    return [value for value in model.graph.input if value.name not in weights]


def expose(model: onnx.ModelProto, names: Iterable[str]) -> None:
    """Make these values outputs too."""
    already = {value.name for value in model.graph.output}
    model.graph.output.extend(
        onnx.ValueInfoProto(name=name) for name in dict.fromkeys(names) if name not in already
    )


def own_name(name: str) -> str:
    """What `feed` calls a node's output, whose old name now is an input of the graph."""
    return f"{name} of the reference"


def feed(model: onnx.ModelProto, values: Mapping[str, Array]) -> None:
    """Have nodes read these values from outside, and no longer from the nodes that make them."""
    for node in model.graph.node:
        node.output[:] = [own_name(name) if name in values else name for name in node.output]
    model.graph.input.extend(declaration(*each) for each in values.items())


def exposing(path: Path, names: Iterable[str]) -> AbstractContextManager[Path]:
    return altered(path, lambda model: expose(model, names))


def coarsest(names: Iterable[str | None]) -> str | None:
    present = set(names)
    return next((name for name in _FLOATS.values() if name in present), None)


def precisions(model: onnx.ModelProto) -> dict[str, str | None]:
    """For each value that varies with the inputs, the coarsest float type on the way to it.

    A float32 output of a float16 network has float16's errors. Weights that are stored narrow
    and widened before use add none.
    """
    constants = {tensor.name: _FLOATS.get(tensor.data_type) for tensor in model.graph.initializer}
    varying = {v.name: _FLOATS.get(v.type.tensor_type.elem_type) for v in real_inputs(model)}
    for node in model.graph.node:
        casts = [_FLOATS.get(attribute.i) for attribute in node.attribute if attribute.name == "to"]
        if branches := subgraphs(node):  # which may read any value, and cast it
            inner = (each for graph in branches for body in _nested(graph) for each in body.node)
            casts = [_FLOATS.get(a.i) for each in inner for a in each.attribute if a.name == "to"]
            met = list(varying.values())
        elif node.op_type in ("Shape", "Size"):
            met = []
        else:
            met = [varying.get(name) or constants.get(name) for name in node.input]
        if not branches and not any(name in varying for name in node.input):
            met += [_FLOATS.get(a.t.data_type) for a in node.attribute if a.HasField("t")]
            constants.update(dict.fromkeys(filter(None, node.output), coarsest(casts or met)))
            continue
        met += casts
        varying.update(dict.fromkeys(filter(None, node.output), coarsest(met)))
    return varying


def precision_of(model: onnx.ModelProto) -> str:
    by_value = precisions(model)
    return coarsest(by_value.get(value.name) for value in model.graph.output) or "float32"
