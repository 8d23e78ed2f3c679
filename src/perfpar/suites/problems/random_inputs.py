"""A definition's types in torch, and its `random` inputs."""

from collections.abc import Sequence
from typing import Any

import ml_dtypes
import numpy as np
import torch
from numpy.random import Generator

from perfpar.core.arrays import Array
from perfpar.core.case import Shape
from perfpar.core.precision import FLOATS
from perfpar.suites.problems.definition_files import Definition, TensorSpec, Workload
from perfpar.suites.problems.named_inputs import NORMAL, PROBABILITIES, InputDistribution, by_name

# The floating types that hold one number an element, which the harness rounds to.
ROUNDED_TYPES = (*FLOATS, "float8_e4m3fnuz", "float8_e8m0fnu")
_PACKED = torch.float4_e2m1fn_x2
_LARGEST_INTEGER = 1024
_FLOAT8 = InputDistribution(lambda rng, lengths: NORMAL.draw(rng, lengths).clip(-2, 2))
# A block's scale has no sign, no zero and no mantissa.
_POWERS_OF_TWO = InputDistribution(lambda rng, n: 2.0 ** rng.integers(-3, 2, n), "fixed")


def torch_type(spec: TensorSpec) -> torch.dtype:
    if spec.dtype in ("float4_e2m1", "float4_e2m1fn_x2"):
        return _PACKED
    found = getattr(torch, spec.dtype, None)
    if isinstance(found, torch.dtype) and (
        spec.dtype in ROUNDED_TYPES or not (found.is_floating_point or found.is_complex)
    ):
        return found
    raise ValueError(f"perfpar has no type {spec.dtype!r}")


def _float4_pairs(rng: Generator, lengths: Sequence[int]) -> Array:
    """As in SOL-ExecBench, the last length counts numbers, and the first has the low bits."""
    if lengths[-1] % 2:
        raise ValueError("float4 is packed two a byte, so its last axis must be even")
    codes = NORMAL.draw(rng, lengths).astype(ml_dtypes.float4_e2m1fn).view(np.uint8)
    return codes[..., ::2] | codes[..., 1::2] << 4


def _whole_numbers(dtype: torch.dtype) -> InputDistribution:
    low, high = 0, 1
    if dtype != torch.bool:
        limits = torch.iinfo(dtype)
        low, high = max(limits.min, -_LARGEST_INTEGER), min(limits.max, _LARGEST_INTEGER)
    return InputDistribution(lambda rng, lengths: rng.integers(low, high + 1, lengths))


def distribution_of(
    definition: Definition, name: str, workloads: Sequence[Workload]
) -> InputDistribution:
    spec = definition.inputs[name]
    dtype = torch_type(spec)
    if not dtype.is_floating_point:
        return _whole_numbers(dtype)
    if dtype == _PACKED:
        if not spec.shape:
            raise ValueError(f"{name} is packed float4, so it needs a shape")
        return InputDistribution(_float4_pairs, "fixed")
    if dtype == torch.float8_e8m0fnu:
        return _POWERS_OF_TWO
    if dtype.itemsize == 1:
        return _FLOAT8
    if not spec.shape:
        return NORMAL
    if name == "probs" and definition.op_type == "sampling":
        return PROBABILITIES
    if not definition.draws_by_name:
        return NORMAL
    declared = [spec.lengths(definition.sizes(each.shape)) for each in workloads]
    return by_name(definition, name, declared)


def random_input(
    rng: Generator, distribution: InputDistribution, spec: TensorSpec, sizes: Shape
) -> Any:
    drawn, dtype = torch.as_tensor(distribution.draw(rng, spec.lengths(sizes))), torch_type(spec)
    tensor = drawn.view(dtype) if dtype == _PACKED else drawn.to(dtype)
    return tensor.item() if spec.shape is None else tensor
