"""The tensors of a file, and how they pair with another file's."""

import math
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from perfpar.core.arrays import Array
from perfpar.core.precision import FLOAT_TYPES, Precision
from perfpar.devices.cpu import free_memory
from perfpar.errors import UsageError
from perfpar.parity.outputs import Kind
from perfpar.system.printed_numbers import HEADING, may_have_heading
from perfpar.system.tensor_files import (
    UNNAMED,
    RawLayout,
    Tensors,
    read_tensors,
    read_text,
)

_BYTES_TO_JUDGE_AN_ELEMENT = 64  # a row is judged whole, in several float64 copies


@dataclass(frozen=True)
class SavedOutput:
    path: Path
    tensors: Tensors
    rounding: Array | None = None  # for a text file: how far printing may have moved each value
    printed_from: str = "float32"  # and the type that its numbers had


@dataclass(frozen=True)
class DiffRequest:
    want: SavedOutput
    got: SavedOutput
    baseline: SavedOutput | None
    kind: Kind
    precision: str | None  # that `got` was computed in
    top_k: int | None
    depth: int


def read_output(path: Path, layout: RawLayout) -> SavedOutput:
    if printed := read_text(path, layout):
        is_float = layout.dtype is not None and layout.dtype.name in FLOAT_TYPES
        source = str(layout.dtype) if is_float else "float32"
        return SavedOutput(path, {UNNAMED: printed.values}, printed.rounding, source)
    tensors = read_tensors(path, layout)
    if not any(tensor.size for tensor in tensors.values()):
        raise UsageError(f"{path} is empty: it holds no values")
    return SavedOutput(path, tensors)


def named_like(output: SavedOutput, want: SavedOutput) -> SavedOutput:
    """Two lone tensors are a pair if one of them has no name."""
    if len(output.tensors) == len(want.tensors) == 1 and UNNAMED in output.tensors | want.tensors:
        return replace(
            output, tensors=dict(zip(want.tensors, output.tensors.values(), strict=True))
        )
    return output


def _without_heading(output: SavedOutput, other: SavedOutput) -> SavedOutput:
    """A first line of 0, 1, 2, … is pandas' if the rest has as many values, or rows, as `other`."""
    if output.rounding is None:
        return output
    values, model = (max(side.tensors.values(), key=np.size) for side in (output, other))
    if not may_have_heading(values) or values.size == model.size:
        return output
    if values[1:].size != model.size and len(values) - 1 != math.prod(model.shape[:-1]):
        return output
    if values.dtype.kind != "f" or values.shape[1] == 1:  # as likely a leading 0 too many
        raise UsageError(f"{output.path} has one line too many, and {HEADING}")
    return replace(
        output, tensors=dict.fromkeys(output.tensors, values[1:]), rounding=output.rounding[1:]
    )


def without_headings(request: DiffRequest) -> DiffRequest:
    got = _without_heading(request.got, request.want)
    baseline = request.baseline and _without_heading(request.baseline, request.want)
    return replace(request, want=_without_heading(request.want, got), got=got, baseline=baseline)


def shaped_like(output: SavedOutput, other: SavedOutput) -> SavedOutput:
    """Text has only lines and columns: one of either, or a line for each row of the other."""
    if output.rounding is None or len(other.tensors) > 1:
        return output
    ((name, values),), (model,) = output.tensors.items(), other.tensors.values()
    is_flat = values.size in values.shape
    if values.size != model.size or not (is_flat or values.shape[-1:] == model.shape[-1:]):
        return output
    tensors, rounding = {name: values.reshape(model.shape)}, output.rounding.reshape(model.shape)
    return replace(output, tensors=tensors, rounding=rounding)


def coarsest(*sides: tuple[SavedOutput, Array]) -> Precision:
    types = (
        values if output.rounding is None else np.empty(0, output.printed_from)
        for output, values in sides
    )
    return Precision.coarsest(*types)


def is_text(tensor: Array) -> bool:
    return tensor.dtype.kind in "OSU"


def check_comparable(output: SavedOutput, kind: Kind) -> None:
    longest_row = free_memory() // _BYTES_TO_JUDGE_AN_ELEMENT
    for name, tensor in output.tensors.items():
        which = f"{output.path}: {name or 'it'}"
        if tensor.ndim and tensor.shape[-1] > longest_row:
            limit = f"the free memory allows a last axis of {longest_row:,}"
            raise UsageError(f"{which} is too large: {list(tensor.shape)}, and {limit}")
        if tensor.dtype.kind in "cmM" or (
            is_text(tensor) and kind in ("probs", "logits", "logprobs")
        ):
            raise UsageError(f"{which} holds {tensor.dtype.name}, which is not judged as {kind}")
