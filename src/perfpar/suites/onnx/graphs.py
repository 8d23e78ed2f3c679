"""Reading, saving and asking questions of an ONNX graph."""

import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

import onnx
from google.protobuf.message import DecodeError
from onnx import TensorProto

from perfpar.errors import UsageError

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
    try:
        if path.stat().st_size > _PROTOBUF_LIMIT:
            raise UsageError(f"{path} is too large: an ONNX file holds at most 2 GiB")
        content = path.read_bytes()
        if content.startswith(_LFS_POINTER):
            raise UsageError(f"{path} is a Git LFS pointer: fetch the model with `git lfs pull`")
        model = onnx.load_model_from_string(content)
    except OSError as error:
        raise UsageError(f"{path} cannot be read: {error.strerror}") from error
    except DecodeError as error:
        raise UsageError(f"{path} is cut off, or not an ONNX model") from error
    if not (model.graph.output and model.opset_import):
        raise UsageError(f"{path} is empty, cut off, or not an ONNX model")
    return model


def external_files(model: onnx.ModelProto, folder: Path) -> set[Path]:
    return {
        folder / entry.value
        for weights in model.graph.initializer
        for entry in weights.external_data
        if entry.key == "location"
    }


@contextmanager
def saved(model: onnx.ModelProto, *, large: bool) -> Iterator[Path]:
    """`model` as a temporary file. A large one gives up its weights to a second file."""
    with tempfile.TemporaryDirectory(prefix="perfpar-", ignore_cleanup_errors=True) as folder:
        path = Path(folder) / "model.onnx"
        onnx.save_model(model, path, save_as_external_data=large, location="weights")
        yield path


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
