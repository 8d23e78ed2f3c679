"""A mode that puts each torch operation through an `Arithmetic`, however it is spelt."""

import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from perfpar.core.arrays import as_array
from perfpar.core.precision import canonical_name
from perfpar.harness.baseline.arithmetic import Arithmetic, Tag, promoted
from perfpar.harness.baseline.torch_backward import BackwardMode
from perfpar.harness.baseline.torch_steps import IN_STEPS
from perfpar.harness.baseline.torch_sums import PRODUCTS, add_error_of_resampling, summed
from perfpar.harness.operands import leaves, rebuilt

_CASTS = {"float": "float32", "half": "float16", "bfloat16": "bfloat16", "double": "float64"}
_FACTS = (Tensor.shape, Tensor.ndim, Tensor.requires_grad)
_INTEGER_CASTS = ("to", "type", "char", "byte", "short", "int", "long")
_INTEGERS = (torch.int8, torch.uint8, torch.int16, torch.int32, torch.int64)
_NARROW = (torch.float32, torch.float16, torch.bfloat16)
_ADDITIONS = {"add", "add_", "__add__", "__radd__", "__iadd__"}
_SUBTRACTIONS = {"sub", "sub_", "subtract", "__sub__", "__isub__"}
_SOFTMAXES = ("softmax", "log_softmax", "logsumexp", "cross_entropy")
_POWERS = {"pow", "__pow__", "__rpow__", "exp", "exp2", "logspace"}
# Where each has its `dim` among the arguments, and what that is if it is left out.
_CHOICES = {
    **dict.fromkeys(("sort", "argsort"), (1, -1)),
    **dict.fromkeys(("topk", "kthvalue"), (2, -1)),
    **dict.fromkeys(("argmax", "argmin", "max", "min"), (1, None)),
}
_SCALINGS = re.compile(r"(?:__[ir]?)?(mul|div|truediv|true_divide)_*")


def tagged(tensor: Tensor, tag: Tag) -> Tensor:
    vars(tensor)["stands_for"] = tag
    return tensor


def tag_of(tensor: Tensor) -> Tag | None:
    return vars(tensor).get("stands_for")


def _wide(value: Any) -> list[Tensor]:
    found = leaves(tuple(value) if isinstance(value, tuple) else value, Tensor)  # also named tuples
    return [tensor for tensor in found if tensor.dtype == torch.float64]


def _is_float8(tensor: Tensor) -> bool:
    return tensor.dtype.itemsize == 1 and str(tensor.dtype).startswith("torch.float8")


class _Mode(TorchFunctionMode):
    def __init__(self, arithmetic: Arithmetic, device: torch.device | None) -> None:
        super().__init__()
        self.arithmetic, self.device = arithmetic, device

    def _tag(self, tensor: Tensor) -> Tag:
        """A tensor from outside, such as a module's weight, is of the case's type."""
        return tag_of(tensor) or self.arithmetic.working

    def _widened(self, tensor: Tensor) -> Tensor:
        moves = self.device is not None and tensor.device != self.device
        if tensor.dtype not in _NARROW and not moves:
            return tensor
        wide = tensor.to(self.device, torch.float64 if tensor.dtype in _NARROW else None)
        return tagged(wide, self._tag(tensor))

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        name = getattr(func, "__name__", "")
        if name == "__get__" and func.__self__ in _FACTS:
            return func(*args)
        args, kwargs = rebuilt((tuple(args), kwargs or {}), self._widened, Tensor)
        if name in ("grad", "backward"):
            return self._backward(func, args, kwargs)
        if not any(map(_is_float8, leaves((args, kwargs), Tensor))):
            return self._followed(name, func, args, kwargs)
        # Float8 is moved and cast as it is, but nothing computes in it.
        if name not in (*PRODUCTS, *_ADDITIONS, *_SUBTRACTIONS) and not _SCALINGS.fullmatch(name):
            with suppress(RuntimeError):
                return self._followed(name, func, args, kwargs)
        args, kwargs = rebuilt((args, kwargs), lambda t: t.double() if _is_float8(t) else t, Tensor)
        return self._followed(name, func, args, kwargs)

    def _backward(self, func: Any, args: Any, kwargs: Any) -> Any:
        if self.arithmetic.random is None:
            self.arithmetic.work *= 3  # as a backward pass has about twice the forward's steps
            result = func(*args, **kwargs)
        else:
            with BackwardMode(self.arithmetic):
                result = func(*args, **kwargs)
            result = rebuilt(result, self.arithmetic.recomputed, Tensor)
        for gradient in _wide(result):
            tagged(gradient, self.arithmetic.working)
        return result

    def _note_choice(self, name: str, args: Any, kwargs: Any) -> None:
        position, usual = _CHOICES[name]
        axis = kwargs.get("dim", args[position] if len(args) > position else usual)
        has_ids = isinstance(axis, int) or (axis is None and name.startswith("arg"))
        if has_ids and args and self.arithmetic.random is None and not kwargs.get("stable"):
            self.arithmetic.chose_by(as_array(args[0]), axis)

    def _as_a_factor(self, tensor: Tensor) -> Tensor:
        if tensor.dtype != torch.float64:
            return tensor
        change = self.arithmetic.as_a_factor(tensor.data) - tensor.data
        return tagged(tensor + change, self._tag(tensor))

    def _followed(self, name: str, func: Any, args: Any, kwargs: Any) -> Any:
        arithmetic = self.arithmetic
        if name in IN_STEPS and arithmetic.random is not None:
            with self:
                return IN_STEPS[name](*args, **kwargs)
        if name in _CHOICES:
            self._note_choice(name, args, kwargs)
        if name in PRODUCTS and (arithmetic.int8_factors or arithmetic.keeps_exact):
            args = rebuilt(args, self._as_a_factor, Tensor)
        given = _wide((args, kwargs))
        tags = [self._tag(tensor) for tensor in given]
        tag = promoted(tags)
        asked = [each for each in (*args, *kwargs.values()) if isinstance(each, torch.dtype)]
        if name == "view" and asked:
            return self._reinterpreted(args[0], asked[0])
        if name in _CASTS:
            func, tag = Tensor.double, arithmetic.tag_for(_CASTS[name], tag) or tag
        elif asked and (cast := arithmetic.tag_for(canonical_name(asked[0]), tag)):
            args, kwargs = rebuilt((args, kwargs), lambda v: torch.float64 if v is asked[0] else v)
            tag = cast
        elif name in ("to", "type_as") and len(given) == 2:
            tag = tags[1]

        in_place = "out" in kwargs or name.startswith("__i") or name.rstrip("_") + "_" == name
        before = [tensor.clone() for tensor in given] if in_place and name in PRODUCTS else given
        result = func(*args, **kwargs)
        add_error_of_resampling(arithmetic, name, func, args, kwargs, result)
        if name in (*_CASTS, "to", "type", "type_as") and given and result is given[0]:
            result = result.clone()
        if name in _INTEGER_CASTS and given and getattr(result, "dtype", None) in _INTEGERS:
            arithmetic.is_undefined |= not given[0].isfinite().all()
        if name == "__setitem__" and len(given) == 2 and tags[0].weak:
            tagged(given[0], tags[1])
        storages = {tensor.untyped_storage().data_ptr() for tensor in given}
        for tensor in _wide(result):
            values = tensor.data
            if tensor.untyped_storage().data_ptr() in storages and not in_place:
                tagged(tensor, tags[0])  # a view
                continue
            if name in (*_ADDITIONS, *_SUBTRACTIONS) and len(given) == 2 and not kwargs:
                if tags[1].is_maximum:
                    arithmetic.met_scores(given[1].data)
                else:
                    values = arithmetic.apart(
                        values, given[1].data, 1 if name in _ADDITIONS else -1
                    )
            elif name in ("max", "amax", "maximum"):
                tag = replace(tag, is_maximum=True)
            elif name in _SOFTMAXES and given and values.numel():
                arithmetic.met_scores(given[0].data.max().reshape(1))
            elif name in _POWERS:
                values = arithmetic.as_a_series(values, tag)
            if name in _ADDITIONS:
                values, tag = arithmetic.added(values, tags)
            elif operator := _SCALINGS.fullmatch(name):
                values = arithmetic.scaled(values, tag, divides="div" in operator[1])
            elif values.numel():
                values = summed(arithmetic, name, func, args, kwargs, before, values)
                values = arithmetic.rounded(values, tag.bits)
            if arithmetic.random is not None and 0 not in tensor.stride():
                tensor.data.copy_(values)  # beneath autograd, which a reference may use
            tagged(tensor, tag)
        if self.device is not None and isinstance(result, Tensor) and not given:
            return self._widened(result)
        return result

    def _reinterpreted(self, tensor: Tensor, dtype: torch.dtype) -> Tensor:
        """Code that works on a float's bits gets those of the type that it stands for."""
        if tensor.dtype == torch.float64 and dtype.itemsize < 8:
            tensor = tensor.to(getattr(torch, self._tag(tensor).name))
        return self._widened(tensor.view(dtype))


@contextmanager
def computing_with(arithmetic: Arithmetic, device: torch.device | None) -> Iterator[None]:
    """With a `device`, the tensors that the reference makes or holds are moved there."""
    default = torch.get_default_dtype()
    torch.set_default_dtype(torch.float64)
    try:
        with _Mode(arithmetic, device):
            yield
    finally:
        torch.set_default_dtype(default)
