"""A definition's types in torch, and its `random` inputs."""

from collections.abc import Sequence
from typing import Any

import torch
from numpy.random import Generator

from perfpar.core.case import Shape
from perfpar.core.precision import FLOATS
from perfpar.suites.problems.definition_files import Definition, TensorSpec, Workload
from perfpar.suites.problems.named_inputs import NORMAL, PROBABILITIES, InputDistribution, by_name

_LARGEST_INTEGER = 1024
_FLOAT8 = InputDistribution(lambda rng, lengths: NORMAL.draw(rng, lengths).clip(-2, 2))


def torch_type(spec: TensorSpec) -> torch.dtype:
    found = getattr(torch, spec.dtype, None)
    if not isinstance(found, torch.dtype) or (found.is_floating_point and spec.dtype not in FLOATS):
        raise ValueError(f"perfpar has no type {spec.dtype!r}")
    return found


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
    tensor = torch.as_tensor(distribution.draw(rng, spec.lengths(sizes))).to(torch_type(spec))
    return tensor.item() if spec.shape is None else tensor
