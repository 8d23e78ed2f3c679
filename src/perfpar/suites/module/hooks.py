"""Watching a torch model's modules while it runs, and giving them other inputs."""

from collections import Counter, deque
from collections.abc import Callable, Iterable, Mapping
from contextlib import ExitStack
from dataclasses import dataclass, field, is_dataclass
from functools import partial, reduce
from operator import or_
from types import ModuleType
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from perfpar.core.arrays import as_array
from perfpar.suites.module.calls import Arrays, Call, Observed

_MOST_ELEMENTS = 2**26  # of the outputs recorded; past that, the innermost modules are left out

Modules = Mapping[str, nn.Module]


def mapped(value: Any, change: Callable[[str, Tensor], Any], place: str = "") -> Any:
    """The same nest of tuples, lists and dicts, with each tensor changed."""
    if isinstance(value, Tensor):
        return change(place or "0", value)
    prefix = f"{place}." if place else ""
    if isinstance(value, dict):
        items = {key: mapped(item, change, f"{prefix}{key}") for key, item in value.items()}
        return items if type(value) is dict else type(value)(**items)
    if isinstance(value, tuple | list):
        parts = [mapped(item, change, f"{prefix}{n}") for n, item in enumerate(value)]
        return type(value)(*parts) if hasattr(value, "_fields") else type(value)(parts)
    return value


def tensors(value: Any, place: str = "") -> dict[str, Tensor]:
    """The tensors in such a nest, by their place."""
    if isinstance(value, Tensor):
        return {place or "0": value}
    found: dict[str, Tensor] = {}
    if isinstance(value, dict | tuple | list):
        for key, item in value.items() if isinstance(value, dict) else enumerate(value):
            found.update(tensors(item, f"{place}.{key}" if place else f"{key}"))
    return found


def arrays(value: Any) -> Arrays:
    """Copies, since a later module may work in place."""
    return {
        place: np.array(as_array(tensor.dequantize() if tensor.is_quantized else tensor))
        for place, tensor in tensors(value).items()
        if not tensor.is_complex()
    }


def _as_real_tensors(value: Any, within: tuple[int, ...] = ()) -> Any:
    """`within` has the objects that hold it. Of these, only public tensors and arrays count."""
    if is_dataclass(value) and not isinstance(value, Mapping):
        value = vars(value)
    if isinstance(value, Mapping):
        return {key: _as_real_tensors(item, within) for key, item in value.items()}
    if isinstance(value, tuple | list | deque):
        return [_as_real_tensors(item, within) for item in value]
    is_number = isinstance(value, int | float | np.number) and not within
    if (is_number or isinstance(value, np.ndarray)) and np.asarray(value).dtype.kind in "biufc":
        value = torch.from_numpy(np.array(value))
    if isinstance(value, Tensor):
        return torch.view_as_real(value.resolve_conj()) if value.is_complex() else value
    if callable(value) or isinstance(value, ModuleType) or id(value) in within:
        return None
    public = {key: item for key, item in getattr(value, "__dict__", {}).items() if key[:1] != "_"}
    return {f"<{type(value).__name__}>": _as_real_tensors(public, (*within, id(value)))}


def outputs_of(result: Any) -> Arrays:
    """All the numbers that a whole model returns, and not only its real tensors."""
    return arrays(_as_real_tensors(result))


def without_unlike_objects(outputs: Arrays, others: Arrays) -> Arrays:
    """Objects of two classes, such as two kinds of KV cache, need not hold the same tensors."""
    objects = {place.rpartition(">")[0] for place in others} | {""}
    return {place: each for place, each in outputs.items() if place.rpartition(">")[0] in objects}


@dataclass(frozen=True)
class Inputs:
    args: tuple[Any, ...]
    kwargs: dict[str, Any] = field(default_factory=dict)

    @classmethod
    def of(cls, given: Any) -> "Inputs":
        """From one tensor, a sequence of arguments, or a mapping of keywords."""
        if isinstance(given, Mapping):
            return cls((), dict(given))
        return cls(tuple(given) if isinstance(given, tuple | list) else (given,))

    def to(self, dtype: torch.dtype, device: Any = "cpu") -> "Inputs":
        """A copy, with the real numbers in this type."""

        def moved(place: str, tensor: Tensor) -> Tensor:
            kept = dtype if tensor.is_floating_point() else tensor.dtype
            return tensor.detach().to(device, kept, copy=True)

        return Inputs(*mapped((self.args, self.kwargs), moved))

    def run(self, model: Callable[..., Any]) -> Any:
        with torch.no_grad():
            return model(*self.args, **self.kwargs)


def watchable(model: nn.Module) -> dict[str, nn.Module]:
    """The modules inside a model. TorchScript takes no hooks."""
    return {
        name: module
        for name, module in model.named_modules()
        if name and not isinstance(module, torch.jit.ScriptModule)
    }


def _upstream(value: Any) -> int:
    return reduce(or_, (getattr(t, "perfpar_upstream", 0) for t in tensors(value).values()), 0)


def _mark(value: Any, upstream: int) -> None:
    for tensor in tensors(value).values():
        tensor.perfpar_upstream = upstream  # type: ignore[attr-defined]


class _FollowData(TorchFunctionMode):
    """Marks each tensor with the calls whose outputs it is computed from."""

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        result = func(*args, **(kwargs or {}))
        _mark(result, _upstream((args, kwargs)))
        return result


def _outermost_that_fit(model: nn.Module, inputs: Inputs) -> dict[str, nn.Module]:
    modules = watchable(model)
    sizes: Counter[int] = Counter()

    def count(name: str, module: nn.Module, args: Any, output: Any) -> None:
        sizes[name.count(".")] += sum(tensor.numel() for tensor in tensors(output).values())

    with ExitStack() as hooks:
        for name, module in modules.items():
            hooks.enter_context(module.register_forward_hook(partial(count, name)))
        inputs.to(torch.float64).run(model)
    while sizes.total() > _MOST_ELEMENTS:
        del sizes[max(sizes)]
    return {name: module for name, module in modules.items() if name.count(".") in sizes}


def record(model: nn.Module, inputs: Inputs) -> list[Call]:
    """Every call of a float64 model's modules, and last that of the model itself."""
    calls: list[Call] = []
    entered: list[Arrays] = []
    counts: Counter[str] = Counter()

    def enter(module: nn.Module, args: Any, kwargs: Any) -> None:
        entered.append(arrays((args, kwargs)))

    def leave(name: str, module: nn.Module, args: Any, output: Any) -> None:
        upstream, kind = _upstream(output), type(module).__name__
        calls.append(Call((name, counts[name]), kind, entered.pop(), arrays(output), upstream))
        counts[name] += 1
        for tensor in tensors(output).values():
            _mark(tensor, _upstream(tensor) | 1 << (len(calls) - 1))

    with ExitStack() as hooks:
        for name, module in _outermost_that_fit(model, inputs).items():
            hooks.enter_context(
                module.register_forward_pre_hook(enter, with_kwargs=True, prepend=True)
            )
            hooks.enter_context(module.register_forward_hook(partial(leave, name)))
        entered.append({})
        with _FollowData():
            leave("", model, (), inputs.to(torch.float64).run(model))
    return calls


def _replaced(value: Any, by: Mapping[str, Tensor]) -> Any:
    def replace(place: str, tensor: Tensor) -> Tensor:
        new = by.get(place)
        if new is None or new.shape != tensor.shape or tensor.is_quantized:
            return tensor
        if tensor.is_floating_point():  # a mask that holds the least float64 must stay finite
            largest = torch.finfo(tensor.dtype).max
            new = torch.where(new.isinf(), new, new.clamp(-largest, largest))
        return new.to(tensor.device, tensor.dtype, copy=True)

    return mapped(value, replace)


def _as_tensors(values: Arrays) -> dict[str, Tensor]:
    return {place: torch.from_numpy(array) for place, array in values.items()}


def _watch(module: nn.Module, alone: Mapping[int, Call], hooks: ExitStack) -> list[Any]:
    """The list that each call's outputs will be added to. torch.compile can trace these hooks."""
    seen: list[Any] = []
    inputs = {number: _as_tensors(call.inputs) for number, call in alone.items()}
    outputs = {number: _as_tensors(call.outputs) for number, call in alone.items()}

    def enter(module: nn.Module, args: Any, kwargs: Any) -> Any:
        return _replaced((args, kwargs), inputs[len(seen)]) if len(seen) in inputs else None

    def leave(module: nn.Module, args: Any, output: Any) -> Any:
        number = len(seen)
        seen.append({place: tensor.clone() for place, tensor in tensors(output).items()})
        return _replaced(output, outputs[number]) if number in outputs else None

    hooks.enter_context(module.register_forward_pre_hook(enter, with_kwargs=True, prepend=True))
    hooks.enter_context(module.register_forward_hook(leave))
    return seen


def observe(
    model: Callable[..., Any], modules: Modules, inputs: Inputs, alone: Iterable[Call] = ()
) -> Observed:
    """The outputs of each call of these modules, and of the model.

    A call in `alone` gets the original's inputs, and hands on the original's outputs. So it
    inherits no error, not even from the modules inside it.
    """
    by_module: dict[str, dict[int, Call]] = {name: {} for name in modules}
    for call in alone:
        by_module.get(call.id[0], {})[call.id[1]] = call
    with ExitStack() as hooks:
        seen = {name: _watch(module, by_module[name], hooks) for name, module in modules.items()}
        seen[""] = [inputs.run(model)]
    return {
        (name, number): arrays(output) if name else outputs_of(output)
        for name, outputs in seen.items()
        for number, output in enumerate(outputs)
    }
