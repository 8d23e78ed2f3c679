"""Making a torch model compute plainly at a declared precision. Its error sets the tolerance."""

from collections.abc import Callable, Iterable
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.utils import parametrize

from perfpar.core.arrays import Array
from perfpar.core.precision import Precision
from perfpar.originals.formats.stored import Encoding
from perfpar.originals.quantise import quantise_inputs, quantise_weights
from perfpar.originals.tiled import TiledTensor

_MATRICES = (nn.Linear, nn.Embedding, nn.Conv1d, nn.Conv2d, nn.Conv3d)


def rounded(values: Tensor, how: Callable[[Array, Precision], Array], to: Precision) -> Tensor:
    return torch.from_numpy(how(values.detach().float().numpy(), to)).to(values.dtype)


def matrices(network: nn.Module) -> list[Any]:
    """The modules that quantisers replace. Conv1D is GPT-2's Linear."""
    modules = network.modules()
    return [m for m in modules if isinstance(m, _MATRICES) or type(m).__name__ == "Conv1D"]


def _quantise_tiled(weight: TiledTensor, to: Precision) -> None:
    stored = weight.source.upright.mapped(lambda rows: quantise_weights(rows, to))
    encoding = Encoding(to.name, to.weight_bits or 8)
    weight.source = weight.source.changed(replace(stored, encoding=encoding), to.name)


def round_inputs_of(weights: Iterable[TiledTensor]) -> None:
    """To int8, for those of these matrices that are quantised."""
    for weight in weights:
        weight.source = replace(weight.source, takes_int8=bool(weight.source.stored.encoding.bits))


def quantise(weights: Iterable[Tensor], modules: Iterable[nn.Module], to: Precision) -> None:
    """Round these weights now, and the inputs of these modules on each call."""
    for weight in weights:
        if isinstance(weight, TiledTensor):
            _quantise_tiled(weight, to)
        else:
            weight.data = rounded(weight, quantise_weights, to)
    for module in modules:
        if parametrize.is_parametrized(module, "weight"):  # computed on each call: weight_norm, say
            computed = module.get_submodule("parametrizations.weight")
            computed.register_forward_hook(lambda _, args, w: rounded(w, quantise_weights, to))
        if to.int8_inputs and not isinstance(module, nn.Embedding):
            module.register_forward_pre_hook(
                lambda _, args: (rounded(args[0], quantise_inputs, to), *args[1:])
            )


def _in_float16_digits(value: Any) -> Any:
    if not (isinstance(value, Tensor) and value.is_floating_point()):
        return value
    fraction, exponent = value.frexp()
    return fraction.half().float().ldexp(exponent)


def round_like_float16(network: nn.Module) -> None:
    """For a float32 network that stands in where plain float16 overflows."""
    for module in network.modules():
        module.register_forward_pre_hook(lambda _, args: tuple(map(_in_float16_digits, args)))
        if hasattr(module, "weight"):
            module.register_forward_hook(lambda _, args, output: _in_float16_digits(output))
