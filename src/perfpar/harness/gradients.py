"""Sending upstream gradients back through a call, for the reference and the kernel alike."""

import sys
from collections.abc import Mapping
from functools import cache
from typing import Any

from perfpar.core.arrays import is_tensor
from perfpar.errors import BrokenContract
from perfpar.harness.operands import leaves
from perfpar.parity.outputs import outputs

UPSTREAM = "upstream gradient"  # among the inputs: one for each output, by that output's name
GRADIENT = "the gradient of "


def _has_a_gradient(value: Any) -> bool:
    return is_tensor(value) and value.requires_grad


def differentiable(returned: Any) -> dict[str, Any]:
    found: dict[str, Any] = outputs(returned, lambda value: value)
    return {name: each for name, each in found.items() if _has_a_gradient(each)}


def backward_pass(returned: Any, given: Mapping[str, Any]) -> "BackwardPass":
    """`given` holds the call's arguments and the upstream gradients."""
    ends, upstream = differentiable(returned), given[UPSTREAM]
    for name in upstream.keys() - ends.keys():
        raise BrokenContract(
            f"autograd cannot go back through {name or 'the output'}; if that is meant, detach it"
            " in the reference too, or ask for no gradients"
        )
    inputs = {}
    for name, value in given.items():
        tensors = [each for each in leaves(value, object) if _has_a_gradient(each)]
        for number, tensor in enumerate(tensors):
            inputs[f"{GRADIENT}`{name}`" + (f"[{number}]" if len(tensors) > 1 else "")] = tensor
    sent = [upstream[name].to(ends[name].dtype) for name in upstream]
    return BackwardPass([ends[name] for name in upstream], sent, inputs)


@cache
def _sender() -> Any:
    """A last step that sends the upstream gradients back.

    Autograd could be given them directly, but would then import sympy, which takes half a second.
    """
    import torch

    class Sender(torch.autograd.Function):
        @staticmethod
        def forward(context: Any, sent: list[Any], *ends: Any) -> Any:
            context.sent = sent
            return ends[0].new_zeros(())

        @staticmethod
        def backward(context: Any, *_: Any) -> Any:
            return None, *context.sent

    return Sender.apply


class BackwardPass:
    def __init__(self, ends: list[Any], sent: list[Any], inputs: Mapping[str, Any]) -> None:
        self._grad = sys.modules["torch"].autograd.grad
        self._end, self._inputs = _sender()(sent, *ends), inputs

    def __call__(self) -> dict[str, Any]:
        """The gradients by their names. An input that plays no part gets zeros."""
        found = self._grad(self._end, list(self._inputs.values()), materialize_grads=True)
        dense = (each.to_dense() if each.is_sparse else each for each in found)
        return dict(zip(self._inputs, dense, strict=True))
