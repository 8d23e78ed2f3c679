"""From a case's `inputs` to draws: rounded to their types, under a stress, with their gradients."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from itertools import count
from typing import Any

import numpy as np

from perfpar.core.case import Shape
from perfpar.core.context import Context, parameters_of
from perfpar.harness.draws import Draw, working_precision
from perfpar.harness.gradients import UPSTREAM
from perfpar.harness.kernel import DOMAINS, INT8, Kernel, floats_of
from perfpar.harness.operands import Operand, Operands, as_operands, listed, mapped
from perfpar.harness.roles import is_mask_or_positions, is_whole_numbers, rotations, structured
from perfpar.harness.stresses import NO_STRESS, Stress

_MOST_KEPT_ELEMENTS = 1 << 22
_TOO_COARSE_TO_SCALE = ("float4_e2m1fn", "float8_e8m0fnu")


def _drawn(inputs: Callable[..., Any], seed: list[int], sizes: Mapping[str, Any]) -> Operands:
    drawn = inputs(np.random.default_rng(seed), **sizes)
    if not isinstance(drawn, Mapping):
        raise TypeError(f"inputs must return a dict of arguments, not {type(drawn).__name__}")
    return as_operands(drawn)


class Drawer:
    """The draws of one kernel at one precision. The first that is made tells each input's role."""

    def __init__(self, kernel: Kernel, context: Context) -> None:
        self._kernel, self._context = kernel, context
        self.scalable: list[str] = []  # the arguments whose values the probes may change
        self.names: list[str] = []  # of the arguments that hold arrays
        self._differentiated: set[str] = set()
        self._latest: tuple[Any, Operands] = None, {}  # most probes start from the same draw

    def draw(self, shape: Shape, number: int = 0, stress: Stress = NO_STRESS) -> Draw:
        """Seeded by the shape, so that `--shape` repeats what a sweep found."""
        kernel, context = self._kernel, self._context
        if kernel.example:
            example = kernel.example(context, shape, number)
            return Draw(kernel, context, shape, as_operands(example.arguments), example=example)
        seed = [number, *shape.values(), kernel.seed]
        latest_seed, unrounded = self._latest
        if latest_seed != seed:
            unrounded = self._unrounded(shape, seed)
            if sum(each.memory.size for _, each in listed(unrounded)) <= _MOST_KEPT_ELEMENTS:
                self._latest = seed, unrounded
        if stress.change and not stress.names:
            stress = replace(stress, names=self.scalable)
        return Draw(kernel, context, shape, self._rounded(unrounded, stress), stress)

    def _unrounded(self, shape: Shape, seed: list[int]) -> Operands:
        kernel, context = self._kernel, self._context
        offered = {"dtype": context.dtype} if "dtype" in parameters_of(kernel.inputs) else {}
        operands: Operands = context.out_of_reach(_drawn, kernel.inputs, seed, {**shape, **offered})
        for name in (*kernel.domains, *kernel.input_dtypes, *kernel.updates):
            if name not in operands:
                raise TypeError(f"the case names {name!r}, which is not one of its inputs")
        if kernel.in_torch:
            operands = mapped(operands, lambda _, each: replace(each, is_tensor=True))
        if kernel.backward:
            operands = self._with_upstream(shape, seed, operands)
        self.names = [name for name, _ in listed(operands)]
        self.scalable = self.scalable or self._scalable(operands)
        return operands

    def _type_of(self, name: str, operand: Operand) -> str:
        keeps = operand.memory.itemsize == 1 or self._kernel.keeps_types
        own = operand.memory.dtype.name if keeps else self._context.dtype
        return self._kernel.input_dtypes.get(name, own)

    def _scalable(self, operands: Operands) -> list[str]:
        domains = self._kernel.domains
        kept = {name for name, domain in domains.items() if domain in DOMAINS[1:]}
        kept |= structured(operands) - domains.keys() | set(self._kernel.out)
        names = (
            name
            for name, each in listed(operands)
            if each.is_floating and name not in kept and not is_whole_numbers(each)
            if self._type_of(name, each) not in _TOO_COARSE_TO_SCALE
        )
        return list(dict.fromkeys(names))

    def _to_differentiate(self, operands: Operands) -> set[str]:
        kept = {
            name for name, domain in self._kernel.domains.items() if domain in ("fixed", "index")
        }
        kept |= rotations(operands) | set(self._kernel.updates)
        return {
            name
            for name, each in listed(operands)
            if each.is_floating and name not in kept and not is_mask_or_positions(each)
            if self._kernel.input_dtypes.get(name) != INT8
            if floats_of(self._type_of(name, each)).limits.bits > 8
        }

    def _with_upstream(self, shape: Shape, seed: list[int], operands: Operands) -> Operands:
        if not any(each.requires_grad for _, each in listed(operands)):
            names = self._differentiated = self._differentiated or self._to_differentiate(operands)
            operands = mapped(
                operands, lambda name, o: replace(o, requires_grad=o.is_floating and name in names)
            )
        rounded = self._rounded(operands, NO_STRESS)
        forward = Draw(self._kernel, self._context, shape, rounded).answer
        if not forward.differentiable:
            raise TypeError("no output of the reference has a gradient: write it in torch")
        random, upstream = np.random.default_rng([*seed, 1]), {}
        storage = floats_of(self._context.dtype).storage if self._kernel.keeps_types else np.float64
        device = next(each.device for _, each in listed(operands) if each.requires_grad)
        for name in forward.differentiable:
            values = Operand.of(random.standard_normal(forward.outputs[name].shape))
            upstream[name] = replace(values.cast(storage), is_tensor=True, device=device)
        return operands | {UPSTREAM: upstream}

    def _rounded(self, operands: Operands, stress: Stress) -> Operands:
        kernel, places = self._kernel, count()
        working = working_precision(kernel, self._context.dtype)

        def finished(name: str, operand: Operand) -> Operand:
            if stress.layout:
                operand = stress.layout(next(places), operand)
            if kernel.input_dtypes.get(name) == INT8:
                return replace(operand, memory=np.rint(operand.memory).clip(-128, 127)).cast(INT8)
            stored = floats_of(self._type_of(name, operand)) if operand.is_floating else None
            if name in stress.names and (stored or name not in self.scalable):
                coarsest = max(stored or working, working, key=lambda each: each.rounding)
                operand = stress.changed(operand, kernel.domains.get(name), coarsest)
            return operand.cast(stored.storage) if stored else operand

        return mapped(operands, finished)
