"""Further inputs for a graph, which hold what the first seeded ones never do."""

import re
import zlib
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import numpy as np
import onnx

from perfpar.core.arrays import Array, is_floating
from perfpar.errors import UsageError
from perfpar.suites.onnx import graphs, masks
from perfpar.suites.onnx.entries import InputSpec
from perfpar.suites.onnx.inputs import KEEPS_IDS, seeded_inputs, table_rows
from perfpar.system.tensor_files import Tensors

Draw = tuple[str, Tensors]  # what is special about the inputs, and all of them

BATCH = "a batch of two"
_WIDE = 8.0  # past the bends of ReLU6, hard swish and their like
_SHARE_OF_ZEROS = 1 / 8
_MOST_NEGATED_ALONE = 4
# What takes integers as numbers. As an index, a length or a shape, a negative one is no use.
_ARITHMETIC = re.compile(
    "Abs|Add|Arg.*|Clip|DequantizeLinear|Div|Greater.*|Less.*|Max|MaxPool|Min|Mod|Mul|Neg|Pad"
    "|Reduce.*|Relu|Sign|Sub|TopK|.*Integer|QLinear.*|MatMul"
)
_SETTINGS_FOLLOW = re.compile("Pad|Reduce.*|TopK")
_COUNTS = re.compile(r"ids?\b|ind(ex|ices)|len|position|segment|token|shape|size")


def _holds_numbers(model: onnx.ModelProto, name: str, array: Array) -> bool:
    if masks.is_mask(name) or not array.size:
        return False
    if is_floating(array):
        return True
    if array.dtype.kind != "i" or _COUNTS.search(name.lower()):
        return False
    same = {name}
    for node in model.graph.node:
        if same.isdisjoint(node.input):
            continue
        rest_are_settings = node.op_type in KEEPS_IDS or _SETTINGS_FOLLOW.fullmatch(node.op_type)
        if rest_are_settings and not same.isdisjoint(node.input[1:]):
            return False
        if node.op_type in KEEPS_IDS:
            same.update(node.output)
        elif not _ARITHMETIC.fullmatch(node.op_type):
            return False
    return True


def _of_both_signs(name: str, array: Array, wide: bool) -> Array:
    random = np.random.default_rng([zlib.crc32(name.encode()), wide])
    if is_floating(array):
        values = random.standard_normal(array.shape, np.float32) * (_WIDE if wide else 1)
    else:
        values = array * random.choice([-1, 1], array.shape)
    zeros = random.random(array.shape, np.float32) < _SHARE_OF_ZEROS * wide
    return np.array(np.where(zeros, 0, values), array.dtype)


def _second_sentence(model: onnx.ModelProto, inputs: Tensors) -> Tensors:
    """Token types whose second half is 1."""
    return {
        name: np.array(array + (np.arange(length) >= length // 2), array.dtype)
        for name, array in inputs.items()
        if re.search("token_type|segment", name.lower()) and (table_rows(model, name) or 0) > 1
        if (length := array.shape[-1] if array.ndim else 0)
    }


def draws(path: Path, first: Tensors, spec: InputSpec) -> Iterator[Draw]:
    """The same on every run. An input whose value the user gave keeps it."""
    model = graphs.read_model(path)
    free = {name: array for name, array in first.items() if name not in spec.values}
    numbers = {name: array for name, array in free.items() if _holds_numbers(model, name, array)}
    negated = {name: np.array(-array) for name, array in numbers.items()}
    if numbers:
        yield "negative inputs", first | negated
        for label, wide in (("inputs of both signs", False), ("large inputs and zeros", True)):
            yield label, first | {n: _of_both_signs(n, x, wide) for n, x in numbers.items()}
    # One input may have to stay positive, as a variance does, while another need not.
    for name in list(negated)[: _MOST_NEGATED_ALONE * (len(negated) > 1)]:
        yield f"a negative {name!r}", first | {name: negated[name]}
    varied = {n: x for n, x in free.items() if masks.is_mask(n) and x.ndim and x.shape[-1] > 1}
    padded = {name: masks.right_padded(mask) for name, mask in varied.items()}
    if changed := padded | _second_sentence(model, free):
        yield f"a varied {' and '.join(map(repr, changed))}", first | changed
    for label, changed in masks.scattered(model, varied):
        yield label, first | changed
    with suppress(UsageError):  # it may be too large
        pair = seeded_inputs(model, spec, batch=2)
        if any(pair[name].shape != array.shape for name, array in first.items()):
            yield BATCH, pair | {name: masks.right_padded(pair[name]) for name in varied}
