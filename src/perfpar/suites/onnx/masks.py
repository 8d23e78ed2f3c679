"""Attention masks: the patterns that they are tried with, and what their padding holds."""

import re
from collections.abc import Callable, Iterator
from functools import reduce
from typing import Any

import numpy as np
import onnx

from perfpar.core.arrays import Array, is_floating
from perfpar.suites.onnx import graphs
from perfpar.system.tensor_files import Tensors


def is_mask(name: str) -> bool:
    return "mask" in name.lower()


def _positions(mask: Array) -> tuple[Array, Array]:
    """Each element's place in its row, and how many of that row to turn off: up to a third."""
    third = max(1, mask.shape[-1] // 3)
    rows = np.arange(len(mask)).reshape(-1, *[1] * (mask.ndim - 1)) if mask.ndim > 1 else 0
    return np.arange(mask.shape[-1]), np.asarray(third - rows % third)


def _without(mask: Array, off: Array) -> Array:
    return np.where(off, np.zeros_like(mask), mask)


def right_padded(mask: Array) -> Array:
    places, count = _positions(mask)
    return _without(mask, places[::-1] < count)


def _left_padded(mask: Array) -> Array:
    places, count = _positions(mask)
    return _without(mask, places < count)


def _with_holes(mask: Array) -> Array:
    places, count = _positions(mask)
    return _without(mask, (places % 3 == 1) & (places < 3 * count))


def _is_a_length(model: onnx.ModelProto, name: str) -> bool:
    """Whether it reaches an operator that documents that the padding must come last."""
    reached = graphs.downstream(model, name)
    read = {each for node in graphs.all_nodes(model) for each in node.input}
    for node in graphs.all_nodes(model):
        if node.op_type == "GroupQueryAttention" and not reached.isdisjoint(node.input[5:6]):
            return True
        counts = node.op_type == "EmbedLayerNormalization" and not reached.isdisjoint(node.input)
        if counts and read.intersection(node.output[1:2]) - {""}:
            return True
    return False


def scattered(model: onnx.ModelProto, masks: Tensors) -> Iterator[tuple[str, Tensors]]:
    """The patterns that code gets wrong if it takes a mask for a length."""
    free = {name: mask for name, mask in masks.items() if not _is_a_length(model, name)}
    for label, pattern, shortest in (("left padding", _left_padded, 2), ("holes", _with_holes, 3)):
        if changed := {n: pattern(x) for n, x in free.items() if x.shape[-1] >= shortest}:
            yield f"{label} in {' and '.join(map(repr, changed))}", changed


def _steers_attention(model: onnx.ModelProto, name: str) -> bool:
    reached = graphs.downstream(model, name)
    return any(
        re.fullmatch("Softmax|.*Attention", node.op_type) and not reached.isdisjoint(node.input)
        for node in graphs.all_nodes(model)
    )


def _along(padding: Any, shape: tuple[int, ...]) -> Any:
    """`padding` is [batch, length], and lies along the first later axis of that length."""
    axes = [axis for axis, size in enumerate(shape) if size == padding.shape[1]]
    if not axes:
        return False
    axis = next((axis for axis in axes if axis), 0)
    if not axis or len(padding) != shape[0]:
        padding = padding.all(0, keepdims=True)
    placed = [len(padding)] + [1] * (len(shape) - 1)
    placed[axis] = padding.shape[1]
    return padding.reshape(placed)


def _other_tokens(name: str, content: Array) -> Array:
    if re.search("mask|token_type|segment|position", name.lower()):
        return content
    if is_floating(content):
        return np.asarray(np.random.default_rng(0).random(content.shape), content.dtype)
    return (
        np.where(content > 0, content - 1, content + 1) if content.dtype.kind in "iu" else content
    )


def padded_elements(
    model: onnx.ModelProto, inputs: Tensors, outputs: Tensors, run: Callable[[Tensors], Tensors]
) -> Tensors:
    """Where outputs lie at a position that attention is masked off from, or change with its token.

    A zero that the graph puts there is meant. So is an output of which little else would be left,
    since the graph then does not treat those tokens as padding.
    """
    found = [
        mask
        for name, mask in inputs.items()
        if is_mask(name) and mask.any() and not mask.all() and _steers_attention(model, name)
    ]
    if not found:
        return {}
    paddings = [~x.reshape(len(np.atleast_2d(x)), -1, x.shape[-1]).any(1) for x in found]

    def is_padding(array: Array) -> Any:
        return reduce(np.logical_or, (_along(padding, array.shape) for padding in paddings))

    other = run({n: np.where(is_padding(x), _other_tokens(n, x), x) for n, x in inputs.items()})
    least_left = min(np.mean(mask != 0) for mask in found) / 2
    elements = {
        name: (x != other[name]) | (is_padding(x) & (x != 0) & (x.ndim > 2))
        for name, x in outputs.items()
        if x.size and name in other and other[name].shape == x.shape
    }
    return {name: at for name, at in elements.items() if 0 < np.mean(at) <= 1 - least_left}
