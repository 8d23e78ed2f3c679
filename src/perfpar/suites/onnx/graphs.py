"""Reading, saving and asking questions of an ONNX graph."""

import tempfile
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path

import onnx
from google.protobuf.message import DecodeError
from onnx import TensorProto
from onnx.external_data_helper import ExternalDataInfo, uses_external_data

from perfpar.errors import UsageError
from perfpar.system.files import reading

QUANTISERS = ("QuantizeLinear", "DynamicQuantizeLinear")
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
    return model


def bodies(model: onnx.ModelProto) -> list[onnx.GraphProto | onnx.FunctionProto]:
    """All that holds nodes: the graph, its functions, and their branches and loops."""
    found: list[onnx.GraphProto | onnx.FunctionProto] = [model.graph, *model.functions]
    for body in found:  # which grows on the way
        found.extend(a.g for node in body.node for a in node.attribute if a.HasField("g"))
    return found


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


@contextmanager
def altered(
    path: Path, change: Callable[[onnx.ModelProto], None], *, grows: bool = False
) -> Iterator[Path]:
    """A temporary copy with `change` made. Weights lie apart if they did so, or if it `grows`."""
    model = read_model(path)
    external = list(filter(uses_external_data, tensors(model)))
    # Unlike `onnx.load`, this follows links, of which the Hugging Face cache is made.
    for tensor in external:
        place = ExternalDataInfo(tensor)
        with _external_file(tensor, path.parent).open("rb") as file:
            file.seek(place.offset or 0)
            tensor.raw_data = file.read(place.length)
        tensor.ClearField("data_location")
        tensor.ClearField("external_data")
    change(model)
    with tempfile.TemporaryDirectory(prefix="perfpar-", ignore_cleanup_errors=True) as folder:
        copy, apart = Path(folder) / "model.onnx", grows or bool(external)
        onnx.save_model(model, copy, save_as_external_data=apart, location="weights")
        yield copy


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
        if any(attribute.HasField("g") for attribute in node.attribute):
            met = list(varying.values())  # a branch or a loop may read any of them
        elif any(name in varying for name in node.input):
            met = [varying.get(name) or constants.get(name) for name in node.input]
        else:
            continue
        if node.op_type in ("Shape", "Size"):
            met = []
        met += [_FLOATS.get(attribute.i) for attribute in node.attribute if attribute.name == "to"]
        varying.update(dict.fromkeys(filter(None, node.output), coarsest(met)))
    return varying


def precision_of(model: onnx.ModelProto) -> str:
    by_value = precisions(model)
    return coarsest(by_value.get(value.name) for value in model.graph.output) or "float32"
