"""The hidden states between the layers of any torch model, whose modules need not be known."""

import sys
from collections import defaultdict
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from perfpar.core.arrays import Array, as_array
from perfpar.parity.calls import Arrays, ModuleCall


def _among(state: Array, others: Iterable[Array]) -> bool:
    return any(np.array_equal(state, other, equal_nan=True) for other in others)


def _chain(calls: list[ModuleCall]) -> list[Array] | None:
    """The state before the first call and after each, if each feeds the next."""
    outputs = [list(call.outputs.values()) for call in calls]
    if not all(outputs):
        return None
    shape = outputs[0][0].shape

    def handed_on(part: int) -> bool:
        return all(each[part:] and each[part].shape == shape for each in outputs) and all(
            _among(each[part], later.inputs.values())
            for each, later in zip(outputs, calls[1:], strict=False)
        )

    embedding = [state for state in calls[0].inputs.values() if state.shape == shape][:1]
    if not (embedding and handed_on(0)):
        return None
    # Layers that fuse the addition into the next norm hand on the state in two parts.
    in_two_parts = len(calls) > 1 and handed_on(1)
    return [*embedding, *(each[0] + each[1] if in_two_parts else each[0] for each in outputs)]


def record_layers(
    run: Callable[[], Any], tokens: int, layers: int | None, rows: Any = ...
) -> tuple[Any, list[Array] | None]:
    """What `run` returns, and its embedding and the output of each layer as [rows, hidden].

    The layers are the outermost `layers` modules of one class of which each feeds the next.
    """
    if "torch" not in sys.modules:
        return run(), None
    from perfpar.originals import hooks

    def activations(module: Any, value: Any) -> Arrays:
        """Copies, since later layers may work in place. Norms and whole models are no layers."""
        if hasattr(module, "weight") or isinstance(value, dict):
            return {}
        return {
            place: np.array(as_array(x.reshape(tokens, -1)[rows]))
            for place, x in hooks.tensors(value).items()
            if x.is_floating_point() and x.ndim and x.numel() == tokens * x.shape[-1]
        }

    result, calls = hooks.record(run, None, activations)
    by_class: dict[str, list[ModuleCall]] = defaultdict(list)
    for call in reversed(calls):  # so that the outermost class comes first
        by_class[call.kind].insert(0, call)
    candidates = (found for found in by_class.values() if len(found) == layers)
    return result, next(filter(None, map(_chain, candidates)), None)
