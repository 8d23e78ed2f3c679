"""Watching a torch model's modules while it runs, and giving them other inputs."""

import inspect
from collections import Counter, defaultdict, deque
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field, is_dataclass
from functools import partial, reduce
from operator import or_
from types import FunctionType, MethodType, ModuleType
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.modules import module as all_modules
from torch.overrides import TorchFunctionMode

from perfpar.core.arrays import as_array
from perfpar.parity.calls import WHOLE, Arrays, ModuleCall, Observed

_MOST_ELEMENTS = 2**26  # of the outputs recorded; past that, the innermost modules are left out

Modules = Mapping[str, nn.Module]
Hook = Callable[..., Any]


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
class ModuleInputs:
    args: tuple[Any, ...]
    kwargs: dict[str, Any] = field(default_factory=dict)

    @classmethod
    def of(cls, given: Any) -> "ModuleInputs":
        """From one tensor, a sequence of arguments, or a mapping of keywords."""
        if isinstance(given, Mapping):
            return cls((), dict(given))
        return cls(tuple(given) if isinstance(given, tuple | list) else (given,))

    def to(self, storage: str, device: Any = "cpu") -> "ModuleInputs":
        """A copy, with the real numbers in this type."""

        def moved(place: str, tensor: Tensor) -> Tensor:
            kept = getattr(torch, storage) if tensor.is_floating_point() else tensor.dtype
            return tensor.detach().to(device, kept, copy=True)

        return ModuleInputs(*mapped((self.args, self.kwargs), moved))

    def run(self, model: Callable[..., Any]) -> Any:
        with torch.no_grad():
            return model(*self.args, **self.kwargs)


def wrap_global(module: nn.Module, name: str, wrapper: Callable[..., Any]) -> None:
    """Where this one module's `forward` calls the function `name`, call `wrapper` with it first."""
    forward: Any = inspect.unwrap(getattr(module.forward, "__func__", module.forward))
    if name in getattr(forward, "__globals__", {}) and name in forward.__code__.co_names:
        names = forward.__globals__ | {name: partial(wrapper, forward.__globals__[name])}
        changed = FunctionType(
            forward.__code__, names, None, forward.__defaults__, forward.__closure__
        )
        changed.__kwdefaults__ = forward.__kwdefaults__
        module.forward = MethodType(changed, module)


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


@contextmanager
def _watching(tagged: Iterable[tuple[Any, nn.Module]], enter: Hook, leave: Hook) -> Iterator[None]:
    """Hook these modules. A hook gets its module's tag first."""
    with ExitStack() as hooks:
        for tag, module in tagged:
            before, after = partial(enter, tag), partial(leave, tag)
            hooks.enter_context(
                module.register_forward_pre_hook(before, with_kwargs=True, prepend=True)
            )
            hooks.enter_context(module.register_forward_hook(after, with_kwargs=True))
        yield


def record(
    run: Callable[[], Any], modules: Modules | None, keep: Callable[[nn.Module, Any], Arrays]
) -> tuple[Any, list[ModuleCall]]:
    """What `run` returns, and each call with what `keep` makes of its inputs and its outputs.

    None stands for every module there is. Those have no names, and show their keywords late.
    """
    calls: list[ModuleCall] = []
    entered: dict[int, list[Arrays]] = defaultdict(list)
    counts: Counter[str] = Counter()

    def enter(name: str, module: nn.Module, args: Any, kwargs: Any) -> None:
        entered[id(module)].append(keep(module, (args, kwargs)))

    def leave(name: str, module: nn.Module, args: Any, kwargs: Any, output: Any) -> None:
        inputs, outputs = entered[id(module)].pop(), keep(module, output)
        if modules is None:
            inputs |= keep(module, ((), kwargs))
        kind, upstream = type(module).__name__, _upstream(output)
        calls.append(ModuleCall((name, counts[name]), kind, inputs, outputs, upstream))
        counts[name] += 1
        for tensor in tensors(output).values() if modules else ():
            _mark(tensor, _upstream(tensor) | 1 << (len(calls) - 1))

    if modules is not None:
        with _watching(modules.items(), enter, leave):
            return run(), calls
    with (
        all_modules.register_module_forward_pre_hook(partial(enter, "", kwargs=None)),
        all_modules.register_module_forward_hook(partial(leave, ""), with_kwargs=True),
    ):
        return run(), calls


def _outermost_that_fit(model: nn.Module, inputs: ModuleInputs) -> dict[str, nn.Module]:
    modules = watchable(model)
    sizes: Counter[int] = Counter()

    def count(name: str, module: nn.Module, args: Any, kwargs: Any, output: Any) -> None:
        sizes[name.count(".")] += sum(tensor.numel() for tensor in tensors(output).values())

    with _watching(modules.items(), lambda *_: None, count):
        inputs.to("float64").run(model)
    while sizes.total() > _MOST_ELEMENTS:
        del sizes[max(sizes)]
    return {name: module for name, module in modules.items() if name.count(".") in sizes}


def follow_data(model: nn.Module, inputs: ModuleInputs) -> list[ModuleCall]:
    """Every call of a float64 model's modules, and last that of the model itself."""
    modules, run = _outermost_that_fit(model, inputs), partial(inputs.to("float64").run, model)
    with _FollowData():
        output, calls = record(run, modules, lambda _, value: arrays(value))
    return [*calls, ModuleCall(WHOLE, type(model).__name__, {}, arrays(output), _upstream(output))]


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


def observe(
    model: Callable[..., Any],
    modules: Modules,
    inputs: ModuleInputs,
    alone: Iterable[ModuleCall] = (),
) -> Observed:
    """The outputs of each call of these modules, and of the model.

    A call in `alone` gets the original's inputs, and hands on the original's outputs. So it
    inherits no error, not even from the modules inside it.
    """
    seen: dict[str, list[Any]] = {name: [] for name in modules}
    given: dict[str, dict[int, Any]] = {name: {} for name in modules}
    for call in alone:
        name, number = call.id
        given.get(name, {})[number] = _as_tensors(call.inputs), _as_tensors(call.outputs)

    # torch.compile traces these two, and would do so anew for each layer if they knew its name.
    def enter(own: Any, module: nn.Module, args: Any, kwargs: Any) -> Any:
        number, replacing = len(own[0]), own[1]
        return _replaced((args, kwargs), replacing[number][0]) if number in replacing else None

    def leave(own: Any, module: nn.Module, args: Any, kwargs: Any, output: Any) -> Any:
        number, replacing = len(own[0]), own[1]
        own[0].append({place: tensor.clone() for place, tensor in tensors(output).items()})
        return _replaced(output, replacing[number][1]) if number in replacing else None

    tagged = (((seen[name], given[name]), module) for name, module in modules.items())
    with _watching(tagged, enter, leave):
        seen[""] = [inputs.run(model)]
    return {
        (name, number): arrays(output) if name else outputs_of(output)
        for name, outputs in seen.items()
        for number, output in enumerate(outputs)
    }
