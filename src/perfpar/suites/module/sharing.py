"""What a changed model shares with its original, which then cannot be its reference."""

import sys
from collections.abc import Callable, Iterable
from contextlib import nullcontext, suppress
from typing import Any

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from perfpar.originals.hooks import tensors


def _is_compiled_from(changed: Any, original: nn.Module) -> bool:
    """A compiler shares the weights by design, and is itself the change that is judged."""
    if isinstance(changed, torch.jit.ScriptModule):
        return changed is not original and changed.original_name == type(original).__name__
    return getattr(changed, "_orig_mod", None) is original


def _weights(model: nn.Module) -> dict[str, Tensor]:
    return {**dict(model.named_parameters()), **dict(model.named_buffers())}


def _memory(tensor: Tensor) -> range:
    """The addresses of its storage. A sparse or wrapped tensor has none, and stands for itself."""
    with suppress(RuntimeError):
        if start := (storage := tensor.untyped_storage()).data_ptr():
            return range(start, start + storage.nbytes())
    return range(id(tensor), id(tensor) + 1)


def _overlap(original: nn.Module, others: Iterable[range]) -> str | None:
    distinct = set(others)
    for name, weight in _weights(original).items():
        own = _memory(weight)
        if any(max(own.start, other.start) < min(own.stop, other.stop) for other in distinct):
            return f"the weight {name!r}"
    return None


def held(changed: Any, original: nn.Module) -> str | None:
    """The first thing that both hold, in words."""
    if not isinstance(changed, nn.Module) or _is_compiled_from(changed, original):
        return None
    modules = set(changed.modules())
    if getattr(original, "_orig_mod", original) in modules:
        return "every module"
    # Two models that were built apart may well share an activation that has no weights.
    if not _weights(original) and not modules.isdisjoint(original.modules()):
        return "a module"
    return _overlap(original, map(_memory, _weights(changed).values()))


class _NoteOperands(TorchFunctionMode):
    def __init__(self) -> None:
        super().__init__()
        self.memory: set[range] = set()

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        self.memory.update(map(_memory, tensors((args, kwargs)).values()))
        return func(*args, **(kwargs or {}))


def used(changed: Any, original: nn.Module, call: Callable[[], Any]) -> str | None:
    """As `held`, for what only a call shows, such as an original inside a closure."""
    if _is_compiled_from(changed, original):
        return None
    may_compile = "torch._dynamo" in sys.modules
    with torch.compiler.set_stance("force_eager") if may_compile else nullcontext():
        with _NoteOperands() as operands:
            call()
        return _overlap(original, operands.memory)
