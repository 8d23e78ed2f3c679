"""A kernel's arrays, from NumPy or torch, held in one form that keeps how they lie in memory."""

import copy
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from importlib import import_module
from typing import Any, Self, TypeVar

import numpy as np
from numpy.lib.stride_tricks import as_strided

from perfpar.core.arrays import Array, as_array, as_tensor, is_floating, is_tensor

Operands = dict[str, Any]  # keyword arguments, with an `Operand` for each array, at any depth
PACKED_FLOAT4 = "float4_e2m1fn_x2"
Leaf = TypeVar("Leaf")


@dataclass(frozen=True)
class Operand:
    """Sizes are in elements. Nothing writes to `memory`."""

    memory: Array  # flat, from its lowest element to its highest, with whatever lies between
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    offset: int = 0  # of that memory in its allocation
    is_tensor: bool = False
    requires_grad: bool = False
    is_packed: bool = False  # its bytes are torch's pairs of float4
    device: str | None = None  # where it is to lie, if not on the case's device

    @classmethod
    def of(cls, value: Any) -> Self:
        if is_tensor(value) and str(value.dtype).endswith(PACKED_FLOAT4):
            return replace(cls.of(value.view(import_module("torch").uint8)), is_packed=True)
        if is_tensor(value):
            shape, strides = tuple(value.shape), tuple(value.stride())
            memory = as_array(value.detach().as_strided((_span(shape, strides),), (1,)))
            return cls(memory, shape, strides, value.storage_offset(), True, value.requires_grad)
        if any(stride % value.itemsize for stride in value.strides):  # a field of a record
            value = value.copy()
        strides = tuple(stride // value.itemsize for stride in value.strides)
        lowest = value[(*(slice(None, None, -1 if step < 0 else 1) for step in strides), ...)]
        bits = lowest.view(f"V{value.itemsize}")  # as_strided loses the types of ml_dtypes
        memory = as_strided(bits, (_span(value.shape, strides),), (value.itemsize,))
        start = value.base if isinstance(value.base, np.ndarray) else lowest
        offset = max(0, lowest.ctypes.data - start.ctypes.data) // value.itemsize
        return cls(memory.view(value.dtype), value.shape, strides, offset)

    @property
    def values(self) -> Array:
        return self.array_over(self.memory)

    @property
    def is_floating(self) -> bool:
        return is_floating(self.memory)

    @property
    def layout(self) -> tuple[Any, ...]:
        return self.shape, self.strides, self.offset, self.memory.dtype

    def array_over(self, memory: Array, start: int = 0) -> Array:
        size = memory.itemsize
        backwards = sum(min(0, (n - 1) * s) for n, s in zip(self.shape, self.strides, strict=True))
        first = (start - backwards) * size if self.memory.size else 0
        return np.ndarray(self.shape, memory.dtype, memory, first, [s * size for s in self.strides])

    def over(self, memory: Array, start: int = 0) -> Any:
        """As its own library's array, sharing `memory`, in which it begins at `start`."""
        if not self.is_tensor:
            return self.array_over(memory, start)
        tensor = as_tensor(memory).as_strided(self.shape, self.strides, start)
        return (
            tensor.view(getattr(import_module("torch"), PACKED_FLOAT4))
            if self.is_packed
            else tensor
        )

    def as_torch_has_it(self) -> Self:
        """torch holds float4 only in pairs, with the even element in the low four bits."""
        if not (self.is_tensor and self.memory.dtype.name == "float4_e2m1fn"):
            return self
        if not self.shape or self.shape[-1] % 2:
            raise NotImplementedError("torch holds float4 only in rows of an even length")
        codes = self.values.view(np.uint8)
        packed = self.of(codes[..., 0::2] | codes[..., 1::2] << 4)
        return replace(packed, is_tensor=True, is_packed=True, device=self.device)

    def cast(self, dtype: Any) -> Self:
        with np.errstate(over="ignore", invalid="ignore"):
            return replace(self, memory=self.memory.astype(dtype, copy=False))

    def laid_out_as(self, values: Array) -> Self:
        other = self.of(values)
        return replace(self, memory=other.memory, strides=other.strides, offset=other.offset)

    def holding(self, values: Array) -> Self:
        memory = self.memory.copy()
        self.array_over(memory)[...] = values
        return replace(self, memory=memory)


def _span(shape: tuple[int, ...], strides: tuple[int, ...]) -> int:
    reach = sum((size - 1) * abs(step) for size, step in zip(shape, strides, strict=True))
    return 0 if 0 in shape else 1 + reach


def rebuilt(value: Any, change: Callable[[Any], Any], kind: type = object) -> Any:
    """With all of that kind changed, within lists, tuples and dicts."""
    if type(value) in (list, tuple):
        return type(value)(rebuilt(item, change, kind) for item in value)
    if type(value) is dict:
        return {key: rebuilt(item, change, kind) for key, item in value.items()}
    return change(value) if isinstance(value, kind) else value


def as_operands(arguments: Mapping[str, Any]) -> Operands:
    def convert(value: Any) -> Any:
        of_numbers = type(value) is np.ndarray and value.dtype.kind not in "OSU"
        return Operand.of(value) if of_numbers or is_tensor(value) else value

    return {name: rebuilt(value, convert) for name, value in arguments.items()}


def mapped(operands: Operands, change: Callable[[str, Operand], Any]) -> dict[str, Any]:
    """`change` gets each array with its argument's name. Other values are copied."""

    def of_argument(name: str) -> Callable[[Any], Any]:
        return lambda v: change(name, v) if isinstance(v, Operand) else copy.deepcopy(v)

    return {name: rebuilt(value, of_argument(name)) for name, value in operands.items()}


def leaves(value: Any, kind: type[Leaf]) -> list[Leaf]:
    """All of that kind within lists, tuples and dicts."""
    found: list[Leaf] = []
    rebuilt(value, found.append, kind)
    return found


def listed(operands: Operands) -> list[tuple[str, Operand]]:
    return [(name, each) for name, value in operands.items() for each in leaves(value, Operand)]
