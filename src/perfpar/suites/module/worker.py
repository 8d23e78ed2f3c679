"""Runs an original in float64, and as the baseline at a declared precision."""

import pickle
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from perfpar.core.precision import INT8_BLOCK
from perfpar.errors import Cause, Stopped, UsageError
from perfpar.originals.float64 import all_in_float64
from perfpar.suites.module import hooks, loading, pairing
from perfpar.suites.module.calls import Answer, Observed, Trace
from perfpar.suites.module.hooks import Inputs
from perfpar.suites.module.original import Original
from perfpar.suites.module.precisions import DECLARABLE

_MATRICES = (nn.Linear, nn.Embedding, nn.Conv1d, nn.Conv2d, nn.Conv3d)


def storage(precision: str) -> torch.dtype:
    dtype: torch.dtype = getattr(torch, DECLARABLE[precision].storage)
    return dtype


def _to_nearest(values: Tensor, bits: int, group: int) -> Tensor:
    """Each run of `group` values has a scale of its own."""
    flat = nn.functional.pad(values.flatten().float(), (0, -values.numel() % group)).view(-1, group)
    steps = flat.abs().amax(1, keepdim=True).clamp_min(1e-30) / (2 ** (bits - 1) - 1)
    rounded: Tensor = (flat / steps).round() * steps
    return rounded.flatten()[: values.numel()].view_as(values).to(values)


def _rounded_to_int8(module: nn.Module, args: tuple[Tensor, ...]) -> tuple[Tensor, ...]:
    return (_to_nearest(args[0], 8, args[0].numel()), *args[1:])


def _baseline(original: Original, precision: str) -> nn.Module:
    """A quantised one rounds every matrix to the nearest level."""
    model = loading.load(original, storage(precision))
    if not (bits := DECLARABLE[precision].weight_bits):
        return model
    for module in model.modules():
        if isinstance(module, _MATRICES) or type(module).__name__ == "Conv1D":  # GPT-2's Linear
            weight: Any = module.weight
            group = INT8_BLOCK if bits < 8 else weight[0].numel()
            module.weight = nn.Parameter(_to_nearest(weight.detach(), bits, group))
            if DECLARABLE[precision].int8_inputs and not isinstance(module, nn.Embedding):
                module.register_forward_pre_hook(_rounded_to_int8)
    return model


def _inputs(model: nn.Module, given: Any) -> Inputs:
    return given if isinstance(given, Inputs) else loading.inputs_of_graph(model, given)


def answers(original: Original, inputs: Sequence[Any], precision: str) -> list[Answer]:
    def run(model: nn.Module, dtype: torch.dtype) -> list[Any]:
        return [hooks.outputs_of(_inputs(model, given).to(dtype).run(model)) for given in inputs]

    plain = run(_baseline(original, precision), storage(precision))
    model = loading.load(original, torch.float64)
    with all_in_float64():
        return list(map(Answer, run(model, torch.float64), plain))


def trace(original: Original, given: Any, precision: str, other: Observed | None) -> Trace:
    model = loading.load(original, torch.float64)
    inputs = _inputs(model, given)
    with all_in_float64():
        calls = hooks.record(model, inputs)
    model = _baseline(original, precision)
    modules = {call.id[0]: model.get_submodule(call.id[0]) for call in calls[:-1]}
    plain = hooks.observe(model, modules, inputs.to(storage(precision)))
    if other is None:
        return Trace(calls, plain, [], {})
    alone = pairing.separable(calls, pairing.judge_calls(calls, other, plain, precision))
    plain_alone = hooks.observe(model, modules, inputs.to(storage(precision)), alone)
    return Trace(calls, plain, alone, plain_alone)


def main(folder: Path, question: str) -> None:
    """Do the `job` in the folder, and leave the `reply` beside it."""
    arguments = pickle.loads((folder / "job").read_bytes())
    try:
        reply: Any = answers(*arguments) if question == "answers" else trace(*arguments)
    except Stopped as refusal:
        reply = refusal
    except Exception as error:
        reply = UsageError(f"the original raised {type(error).__name__}: {error}", Cause.REFERENCE)
    with (folder / "reply").open("wb") as file:
        pickle.dump(reply, file, pickle.HIGHEST_PROTOCOL)


if __name__ == "__main__":
    main(Path(sys.argv[1]), sys.argv[2])
