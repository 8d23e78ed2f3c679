"""A model's inputs: seeded, or stored beside it with the outputs that they should give."""

import math
import re
import zlib
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import onnx

from perfpar.errors import UsageError
from perfpar.suites.onnx.entries import InputSpec, numbered
from perfpar.suites.onnx.graphs import real_inputs
from perfpar.suites.onnx.masks import is_mask
from perfpar.system.tensor_files import Tensors, read_tensors

_SEQUENCE_LENGTH, _IMAGE_SIDE, _CHANNELS = 16, 224, 3
_LARGEST_ID = 1000
_MOST_ELEMENTS = 2**29
KEEPS_IDS = {"Cast", "Expand", "Flatten", "Identity", "Reshape", "Slice", "Squeeze", "Unsqueeze"}


def _free_length(value: onnx.ValueInfoProto, axis: int, batch: int) -> int:
    """A length for an axis that the graph leaves open: one image, or one sentence and no cache."""
    dims = value.type.tensor_type.shape.dim
    label = dims[axis].dim_param.lower()
    if "batch" in label or (axis == 0 and len(dims) > 1):
        return batch
    if "past" in label and "+" not in label:
        return 0
    if len(dims) == 4 and not re.search("seq|len|mask", f"{label} {value.name}"):
        return _CHANNELS if "channel" in label else _IMAGE_SIDE
    return _SEQUENCE_LENGTH


def _is_fixed(dim: onnx.TensorShapeProto.Dimension) -> bool:
    return dim.HasField("dim_value") and dim.dim_value >= 0


def _shapes(
    values: Sequence[onnx.ValueInfoProto], given: Mapping[str, Sequence[int]], batch: int
) -> dict[str, tuple[int, ...]]:
    """Axes that share a label share a length, so one given shape settles its neighbours too."""
    by_label: dict[str, int] = {}
    shapes = {}
    for value in sorted(values, key=lambda value: value.name not in given):
        tensor = value.type.tensor_type
        dims = tensor.shape.dim
        if value.name in given:
            shape = tuple(given[value.name])
            pairs = zip(dims, shape, strict=False)
            if tensor.HasField("shape") and (
                len(dims) != len(shape) or any(_is_fixed(d) and d.dim_value != n for d, n in pairs)
            ):
                declared = [d.dim_value if _is_fixed(d) else d.dim_param or "?" for d in dims]
                raise UsageError(f"the input {value.name!r} is {declared}, not {list(shape)}")
        elif not tensor.HasField("shape"):
            raise UsageError(f"the input {value.name!r} declares no shape: give it one")
        else:
            shape = tuple(
                d.dim_value
                if _is_fixed(d)
                else by_label.get(d.dim_param, _free_length(value, i, batch))
                for i, d in enumerate(dims)
            )
        if math.prod(shape) > _MOST_ELEMENTS:
            limit = f"the limit is {_MOST_ELEMENTS:,} elements"
            raise UsageError(f"the input {value.name!r} of {list(shape)} is too large: {limit}")
        by_label |= {d.dim_param: n for d, n in zip(dims, shape, strict=False) if d.dim_param}
        shapes[value.name] = shape
    return shapes


def table_rows(model: onnx.ModelProto, name: str) -> int | None:
    """The rows of the smallest table that this input indexes."""
    tables = {tensor.name: tensor.dims for tensor in model.graph.initializer}
    ids, sizes = {name}, []
    for node in model.graph.node:
        if node.op_type in KEEPS_IDS and node.input[0] in ids:
            ids.update(node.output)
        elif node.op_type == "Gather" and node.input[1] in ids and tables.get(node.input[0]):
            axis = next((a.i for a in node.attribute if a.name == "axis"), 0)
            sizes.append(tables[node.input[0]][axis])
    return min(sizes, default=None)


def _seeded(name: str, shape: tuple[int, ...], dtype: np.dtype[Any], vocabulary: int) -> Any:
    random = np.random.default_rng(zlib.crc32(name.encode()))
    role = name.lower()
    if dtype.kind == "O":
        raise UsageError(f"the input {name!r} holds text: give it in a manifest's extra_inputs")
    if is_mask(name):
        return np.ones(shape)
    if "float" in dtype.name:
        return random.random(shape, np.float32)
    if dtype.kind == "b":  # a lone one is a switch, such as "use the cache"
        return random.random(shape) < 0.5 if math.prod(shape) > 1 else np.zeros(shape)
    if re.search("token_type|segment", role):
        return np.zeros(shape)
    if "position" in role and shape:
        return np.broadcast_to(np.arange(shape[-1]), shape)
    largest = min(vocabulary - 1, np.iinfo(dtype).max)
    return random.integers(min(1, largest), largest, shape, endpoint=True)


def _given_shapes(spec: InputSpec, names: list[str]) -> dict[str, Sequence[int]]:
    if isinstance(spec.shapes, Mapping):
        shapes = dict(spec.shapes)
    elif len(spec.shapes) > len(names):
        raise UsageError(f"{len(spec.shapes)} shapes are given for the inputs {', '.join(names)}")
    else:
        shapes = dict(zip(names, spec.shapes, strict=False))
    if unknown := (shapes.keys() | spec.values.keys()) - set(names):
        raise UsageError(f"the model has no input {min(unknown)!r}; there is: {', '.join(names)}")
    return shapes


def _given_value(name: str, value: Any, dtype: np.dtype[Any]) -> Any:
    try:
        array = np.array(value, dtype)
        if dtype.kind in "biu" and not np.array_equal(array, value):
            raise ValueError("it would be rounded")
    except (OverflowError, TypeError, ValueError) as error:
        raise UsageError(
            f"extra_inputs: {name} = {value!r} is not {dtype.name}: {error}"
        ) from error
    return array


def seeded_inputs(model: onnx.ModelProto, spec: InputSpec, batch: int = 1) -> Tensors:
    """The same on every run. Each input has its own seed, so two of one shape still differ."""
    values = real_inputs(model)
    dtypes = {}
    for value in values:
        if not (element := value.type.tensor_type.elem_type):
            raise UsageError(f"the input {value.name!r} is not a tensor, so it cannot be seeded")
        dtypes[value.name] = onnx.helper.tensor_dtype_to_np_dtype(element)
    shapes = _given_shapes(spec, list(dtypes))
    given = {name: _given_value(name, value, dtypes[name]) for name, value in spec.values.items()}
    shapes |= {name: array.shape for name, array in given.items() if array.ndim}

    inputs = {}
    for name, shape in _shapes(values, shapes, batch).items():
        if name in given:
            content = np.broadcast_to(given[name], shape)
        else:
            rows = table_rows(model, name)
            size = spec.vocab_size or _LARGEST_ID + 1
            content = _seeded(name, shape, dtypes[name], min(size, rows or size))
        inputs[name] = np.array(content, dtypes[name], order="C")
    return {name: inputs[name] for name in dtypes}


def _stored(folder: Path, kind: str, names: list[str]) -> Tensors:
    """A tensor goes by its own name where the graph has it, else by the number of its file."""
    tensors = {}
    for number, path in numbered(folder, rf"{kind}_(\d+)\.pb").items():
        [(name, tensor)] = read_tensors(path).items()
        if name not in names and number >= len(names):
            raise UsageError(f"{path} matches none of the model's {len(names)} {kind}s")
        name = name if name in names else names[number]
        if name in tensors:
            raise UsageError(f"{path} is the second file for the {kind} {name!r}")
        tensors[name] = tensor
    return tensors


def stored_set(model: onnx.ModelProto, folder: Path) -> tuple[Tensors, Tensors]:
    """The inputs and outputs in a test_data_set_N folder."""
    names = [value.name for value in real_inputs(model)]
    inputs = _stored(folder, "input", names)
    if missing := [name for name in names if name not in inputs]:
        raise UsageError(f"{folder} has no input_N.pb for the input {missing[0]!r}")
    return inputs, _stored(folder, "output", [value.name for value in model.graph.output])
