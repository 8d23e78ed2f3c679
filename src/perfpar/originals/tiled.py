"""A torch tensor whose values stay in their file, so that any model's own code can use it."""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional
from torch.utils._pytree import tree_map_only

from perfpar.originals.formats.stored import StoredTensor, joined, stacked
from perfpar.originals.lockstep import Identity, Product, computed
from perfpar.originals.quantise import int8_blocks

aten = torch.ops.aten


@dataclass(frozen=True)
class Source:
    stored: StoredTensor
    identity: Identity
    rounded_to: torch.dtype = torch.float64  # the narrowest type that it has been cast to
    is_transposed: bool = False  # the tensor has the last two axes of `stored` swapped
    takes_int8: bool = False  # what it multiplies is rounded first

    @property
    def upright(self) -> StoredTensor:
        return self.stored.transposed() if self.is_transposed else self.stored

    def changed(self, stored: StoredTensor, change: Hashable) -> "Source":
        identity = self.identity._replace(changes=(*self.identity.changes, change))
        return replace(self, stored=stored, identity=identity, is_transposed=False)


class TiledTensor(Tensor):
    """Products read it a tile at a time, and lookups a row. Any other operation reads all of it."""

    source: Source

    @staticmethod
    def __new__(cls, source: Source, dtype: torch.dtype = torch.float32) -> "TiledTensor":
        *others, rows, columns = source.stored.shape
        shape = (*others, columns, rows) if source.is_transposed else source.stored.shape
        cpu = torch.device("cpu")
        tensor: TiledTensor = Tensor._make_wrapper_subclass(cls, shape, dtype=dtype, device=cpu)
        tensor.source = source
        return tensor

    def __init__(self, source: Source, dtype: torch.dtype = torch.float32) -> None:
        pass

    def __repr__(self) -> str:  # type: ignore[override]
        return f"TiledTensor({self.source.identity.name}, {list(self.shape)})"

    def _typed(self, values: Any) -> Tensor:
        return torch.from_numpy(values).to(self.source.rounded_to).to(self.dtype, copy=True)

    def in_memory(self) -> Tensor:
        values = self._typed(self.source.stored.whole())
        return values.mT.contiguous() if self.source.is_transposed else values

    def picked(self, rows: tuple[int, ...]) -> "TiledTensor":
        """Some rows of a matrix."""
        return TiledTensor(self.source.changed(self.source.upright.picked(rows), rows), self.dtype)

    @classmethod
    def __torch_function__(cls, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        with torch._C.DisableTorchFunctionSubclass():
            result = _FUNCTIONS[func](*args, **kwargs or {}) if func in _FUNCTIONS else None
            return func(*args, **kwargs or {}) if result is None else result

    @classmethod
    def __torch_dispatch__(cls, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:  # type: ignore[override]
        result = _OPERATORS[func](*args, **kwargs or {}) if func in _OPERATORS else None
        if result is not None:
            return result
        read, named = tree_map_only(cls, cls.in_memory, (args, kwargs or {}))
        result = func(*read, **named)
        if func._schema.is_mutable and isinstance(target := args[0], cls):  # as RWKV rescales
            kept = StoredTensor.of(result.double().numpy(), target.source.stored.encoding)
            target.source = target.source.changed(kept, object())
            return target
        return result


def product(inputs: Tensor, matrix: TiledTensor, kept_as: torch.dtype | None = None) -> Tensor:
    """`inputs @ matrix`."""
    source, rows = matrix.source, inputs.reshape(-1, inputs.shape[-1])
    if source.takes_int8:
        rounded = int8_blocks(rows.float().numpy(), source.stored.encoding.input_block)
        rows = torch.from_numpy(rounded).to(rows.dtype)
    if rows.requires_grad and torch.is_grad_enabled():
        result = _Differentiable.apply(rows, source)  # type: ignore[no-untyped-call]
    else:
        result = _product(rows, source, source.is_transposed, kept_as)
    return result.reshape(*inputs.shape[:-1], matrix.shape[-1])  # type: ignore[no-any-return]


def _product(
    rows: Tensor, source: Source, is_transposed: bool, kept_as: torch.dtype | None = None
) -> Tensor:
    settings = source.identity, is_transposed, source.rounded_to, kept_as or rows.dtype
    return computed(Product(rows, source.stored, *settings))


class _Differentiable(torch.autograd.Function):
    """By its inputs. torch's own nodes hold a lock, and so cannot wait for other runs."""

    @staticmethod
    def forward(context: Any, rows: Tensor, source: Source) -> Tensor:
        context.source = source
        return _product(rows, source, source.is_transposed).clone()

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, None]:
        return _product(gradient, context.source, not context.source.is_transposed), None


def _turned(tensor: TiledTensor, first: int = -2, second: int = -1) -> TiledTensor | None:
    if {first % tensor.ndim, second % tensor.ndim} != {tensor.ndim - 2, tensor.ndim - 1}:
        return None
    source = tensor.source
    return TiledTensor(replace(source, is_transposed=not source.is_transposed), tensor.dtype)


def _matmul(left: Tensor, right: Tensor) -> Tensor | None:
    if isinstance(left, TiledTensor):
        is_plain = left.ndim == 2 <= right.ndim and not isinstance(right, TiledTensor)
        return _matmul(right.mT, left.mT).mT if is_plain else None  # type: ignore[union-attr]
    if not isinstance(right, TiledTensor):
        return None
    if right.ndim == 2:
        return product(left, right)
    if not (left.ndim == right.ndim == 3 and len(left) == len(right)):
        return None
    # Experts that all take part, those that no token goes to with inputs of zero.
    nothing = left.new_zeros(left.shape[1], right.shape[2])
    return torch.stack([product(x, right[n]) if x.any() else nothing for n, x in enumerate(left)])  # type: ignore[arg-type]


def _biased(result: Tensor | None, bias: Tensor | None) -> Tensor | None:
    return result if result is None or bias is None else result + bias


def _linear(input: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor | None:
    return _biased(_matmul(input, weight.mT), bias) if weight.ndim == 2 else None


def _addmm(bias: Tensor, left: Tensor, right: Tensor, **scales: Any) -> Tensor | None:
    return None if scales else _biased(_matmul(left, right), bias)


def _cast(tensor: TiledTensor, dtype: torch.dtype | None = None, **_: Any) -> TiledTensor | None:
    dtype = dtype or tensor.dtype
    if not dtype.is_floating_point:
        return None
    narrowest = min(tensor.source.rounded_to, dtype, key=lambda each: each.itemsize)
    return TiledTensor(replace(tensor.source, rounded_to=narrowest), dtype)


def _same(tensor: TiledTensor, **_: Any) -> TiledTensor:
    return TiledTensor(tensor.source, tensor.dtype)


def _selected(tensor: TiledTensor, axis: int, index: int) -> TiledTensor | None:
    if axis % tensor.ndim or tensor.ndim < 3:
        return None
    source, index = tensor.source, index % len(tensor)
    identity = source.identity._replace(experts=(*source.identity.experts, index))
    return TiledTensor(
        replace(source, stored=source.stored.part(index), identity=identity), tensor.dtype
    )


def _sliced(
    tensor: TiledTensor, axis: int = 0, start: Any = None, stop: Any = None, step: int = 1
) -> TiledTensor | None:
    if axis % tensor.ndim or step != 1 or not (span := range(len(tensor))[start:stop]):
        return None
    whole = tensor.source.upright
    part = whole.cut(span.start * whole.rows // len(tensor), (len(span), *whole.shape[1:]))
    return TiledTensor(tensor.source.changed(part, span), tensor.dtype)


def _split(tensor: TiledTensor, sizes: int | Sequence[int], axis: int = 0) -> list[Any] | None:
    if axis % tensor.ndim:
        return None
    stops = np.cumsum([sizes] * -(-len(tensor) // sizes) if isinstance(sizes, int) else sizes)
    return [tensor[start:stop] for start, stop in zip([0, *stops], stops, strict=False)]


def _combined(how: Callable[..., StoredTensor], tensors: Sequence[Any], *axis: int) -> Any:
    if not all(isinstance(each, TiledTensor) for each in tensors):
        return None
    first, stored = tensors[0], how([each.source.upright for each in tensors], *axis)
    return TiledTensor(first.source.changed(stored, object()), first.dtype)


def _looked_up(table: Tensor, ids: Tensor, *_: Any) -> Tensor | None:
    if not isinstance(table, TiledTensor):
        return None
    wanted, places = torch.unique(ids, return_inverse=True)
    if wanted.numel() and not 0 <= wanted[0] <= wanted[-1] < len(table):
        raise IndexError("index out of range in self")
    return table.picked(tuple(wanted.tolist())).in_memory()[places]


def _are_equal(first: Tensor, second: Tensor) -> bool | None:
    """transformers asks this before it ties a head that the checkpoint has."""
    if not (isinstance(first, TiledTensor) and isinstance(second, TiledTensor)):
        return None
    other = second.source.upright
    return first.shape == second.shape and all(
        np.array_equal(tile, other.read(rows.start, rows.stop))
        for rows, tile in first.source.upright.tiles()
    )


# Each gives None for a use that it does not cover.
_FUNCTIONS: dict[Any, Callable[..., Any]] = {
    functional.linear: _linear,
    torch.addmm: _addmm,
    **dict.fromkeys(
        (torch.matmul, Tensor.matmul, Tensor.__matmul__, torch.mm, torch.bmm, Tensor.bmm), _matmul
    ),
    **dict.fromkeys((Tensor.numpy, Tensor.__array__), lambda x, *_, **__: x.in_memory().numpy()),
}
_OPERATORS: dict[Any, Callable[..., Any]] = {
    **dict.fromkeys((aten.detach.default, aten.alias.default, aten.clone.default), _same),
    aten._to_copy.default: _cast,
    aten.t.default: _turned,
    aten.transpose.int: _turned,
    aten.permute.default: lambda x, axes: _turned(x) if list(axes) == [1, 0] else None,
    aten.select.int: _selected,
    aten.slice.Tensor: _sliced,
    aten.split.Tensor: _split,
    aten.split_with_sizes.default: _split,
    aten.cat.default: lambda tensors, axis=0: _combined(joined, tensors, axis),
    aten.stack.default: lambda tensors, axis=0: None if axis else _combined(stacked, tensors),
    aten.embedding.default: _looked_up,
    aten.equal.default: _are_equal,
}
