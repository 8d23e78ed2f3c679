"""Runs any torch original in float64, and as the baseline at a declared precision."""

import inspect
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

import torch
from torch import nn

from perfpar.core.precision import Precision
from perfpar.devices.torch_precision import declared_precision
from perfpar.errors import Cause, UsageError
from perfpar.originals import baselines, hooks, loading
from perfpar.originals.float64 import all_in_float64
from perfpar.originals.hooks import ModuleInputs
from perfpar.originals.torch_original import TorchOriginal
from perfpar.parity import pairing
from perfpar.parity.calls import Answer, Observed, Trace


def _baseline(original: TorchOriginal, precision: Precision) -> nn.Module:
    model = loading.load(original, precision.storage)
    if precision.weight_bits:
        matrices = baselines.matrices(model)
        baselines.quantise({each.weight for each in matrices}, matrices, precision)
    return model


def _inputs(model: nn.Module, given: ModuleInputs | Mapping[str, Any]) -> ModuleInputs:
    """A graph's go by name if `forward` has them all, else in order. Empty caches are left out."""
    if isinstance(given, ModuleInputs):
        return given
    values = {
        name: torch.tensor(x.astype("float32") if x.dtype.name == "bfloat16" else x)
        for name, x in given.items()
        if x.size
    }
    parameters = inspect.signature(model.forward).parameters
    if not (unknown := [name for name in values if name not in parameters]):
        return ModuleInputs((), values)
    if len(values) > 1 and hasattr(model, "main_input_name"):  # whose order is anyone's guess
        advice = "give a torch module that takes the graph's inputs"
        raise UsageError(f"the original has no input {unknown[0]!r}: {advice}", Cause.REFERENCE)
    return ModuleInputs(tuple(values.values()))


def answers(original: TorchOriginal, inputs: Sequence[Any], precision: Precision) -> list[Answer]:
    def run(model: nn.Module, storage: str) -> list[Any]:
        return [hooks.outputs_of(_inputs(model, given).to(storage).run(model)) for given in inputs]

    model = _baseline(original, precision)
    with declared_precision():
        plain = run(model, precision.storage)
    model = loading.load(original, "float64")
    with all_in_float64():
        return list(map(Answer, run(model, "float64"), plain))


def trace(
    original: TorchOriginal, given: Any, precision: Precision, other: Observed | None
) -> Trace:
    model = loading.load(original, "float64")
    inputs = _inputs(model, given)
    with all_in_float64():
        calls = hooks.follow_data(model, inputs)
    model = _baseline(original, precision)
    modules = {call.id[0]: model.get_submodule(call.id[0]) for call in calls[:-1]}
    observe = declared_precision()(partial(hooks.observe, model, modules))
    plain = observe(inputs.to(precision.storage))
    if other is None:
        return Trace(calls, plain, [], {})
    alone = pairing.separable(calls, pairing.judge_calls(calls, other, plain, precision))
    return Trace(calls, plain, alone, observe(inputs.to(precision.storage), alone))
