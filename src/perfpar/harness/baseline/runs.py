"""Runs of a reference: the exact answer, and the baselines that set its tolerance."""

import sys
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from perfpar.core.arrays import Array, as_array, is_floating, is_tensor
from perfpar.core.precision import Precision
from perfpar.harness.baseline import in_numpy
from perfpar.harness.baseline.arithmetic import Arithmetic, Tag
from perfpar.harness.kernel import is_whole_numbers
from perfpar.harness.operands import Operand, Operands, listed, mapped
from perfpar.parity.outputs import Outputs, outputs

_FEWEST_FOR_A_DEVICE = 1 << 20  # elements of input; below that the copies cost more than they save


def arithmetic_of(precision: Precision) -> Precision:
    """Nothing computes in float8: kernels widen it, at least to bfloat16."""
    return Precision.named("bfloat16") if precision.limits.bits == 8 else precision


def results(
    returned: Any,
    given: Mapping[str, Any],
    out: Sequence[str],
    updates: Sequence[str],
    fetch: Callable[[Any], Array],
) -> Outputs:
    """What a call produced: its `out` buffers or else what it returned, and what it updated."""
    written = [given[name] for name in out if name in given]
    if written:
        returned = written[0] if len(written) == 1 else tuple(written)
    elif out and isinstance(returned, Mapping) and returned.keys() == set(out):
        returned = returned[out[0]] if len(out) == 1 else tuple(returned[name] for name in out)
    elif updates:  # a function may or may not hand back what it updated in place
        several = returned if isinstance(returned, tuple) else (returned,)
        others = [item for item in several if not any(item is given[name] for name in updates)]
        returned = others[0] if len(others) == 1 else tuple(others) or None
    found = outputs(returned, fetch)
    for name in updates:
        found |= outputs(given[name], fetch, f"`{name}`")
    return found


@dataclass(frozen=True)
class Run:
    outputs: Outputs
    arithmetic: Arithmetic
    followed: bool  # whether the outputs came of operations that we saw


@dataclass
class ReferenceRunner:
    function: Callable[..., Any]
    precision: Precision  # of the case
    out: Sequence[str] = ()  # the buffers that it writes into
    updates: Sequence[str] = ()
    place_tensor: Callable[[Any], Any] | None = None  # onto a GPU
    _follows: bool = field(default=True, init=False)

    def exact(self, operands: Operands) -> Run:
        """Where following it breaks the reference, it runs on ordinary float64 arrays."""
        if self.place_tensor and self._goes_to_device(operands):
            with suppress(Exception):
                return self._run(operands, self._arithmetic())
            self.place_tensor = None
        if self._follows:
            with suppress(Exception):
                return self._run(operands, self._arithmetic())
        run = self._run(operands, self._arithmetic(), follow=False)
        self._follows = False
        return run

    def rounded(self, operands: Operands, seed: int, shaken: bool, shake_inputs: bool) -> Run:
        """Shaking the inputs stands for the roundings of a kernel that is written another way."""
        arithmetic = self._arithmetic(np.random.default_rng(seed), shaken)

        def shake(name: str, operand: Operand) -> Operand:
            if not self._is_widened(operand) or is_whole_numbers(operand):
                return operand
            memory = operand.memory.astype(np.float64)
            return replace(
                operand, memory=arithmetic.rounded(memory, arithmetic.working.bits, True)
            )

        with np.errstate(all="ignore"):
            inputs = mapped(operands, shake) if shake_inputs else operands
            run = self._run(inputs, arithmetic, self._follows)
            for name, output in run.outputs.items():
                if output.dtype == np.float64:
                    run.outputs[name] = np.asarray(
                        arithmetic.rounded(output, arithmetic.working.bits)
                    )
        return run

    def _arithmetic(self, random: Any = None, shaken: bool = False) -> Arithmetic:
        working = arithmetic_of(self.precision)
        bits = round(-np.log2(working.rounding))
        return Arithmetic(Tag(working.storage, bits, weak=False), random, shaken)

    def _is_widened(self, operand: Operand) -> bool:
        """Float8 beside wider inputs stays as it is: the reference casts it, as the kernel does."""
        return operand.is_floating and (
            operand.memory.itemsize > 1 or self.precision.limits.bits == 8
        )

    def _goes_to_device(self, operands: Operands) -> bool:
        sizes = [operand.memory.size for _, operand in listed(operands) if operand.is_tensor]
        return sum(sizes) >= _FEWEST_FOR_A_DEVICE

    def _run(self, operands: Operands, arithmetic: Arithmetic, follow: bool = True) -> Run:
        in_torch: Any = None
        if follow and "torch" in sys.modules:
            from perfpar.harness.baseline import in_torch
        place = self.place_tensor if follow and self._goes_to_device(operands) else None
        devices, unseen = set(), []

        def widened(name: str, operand: Operand) -> Any:
            arithmetic.work += operand.memory.size
            memory, tag = operand.memory, Tag()
            if self._is_widened(operand):
                tag = arithmetic.working
                if memory.dtype.name not in (self.precision.storage, "float64"):
                    tag = arithmetic.tag_for(memory.dtype.name, tag) or tag
                value = operand.over(memory.astype(np.float64))
            else:
                value = operand.over(memory.copy())
            if not operand.is_tensor:
                return in_numpy.tagged(value, tag) if follow else value
            if place:
                devices.add((value := place(value)).device)
            value.requires_grad_(operand.requires_grad)
            return in_torch.tagged(value, tag) if follow else value

        def fetch(value: Any) -> Array:
            array = np.array(as_array(value))  # a reference may write each answer into one buffer
            seen = isinstance(value, in_numpy.Tagged)
            if in_torch and is_tensor(value):
                seen = in_torch.tag_of(value) is not None
            if is_floating(array) and array.itemsize > 1:
                unseen.append(not seen)
                return array.astype(np.float64, copy=False)
            return array

        given = mapped(operands, widened)
        with ExitStack() as following, np.errstate(all="ignore"):
            if follow:
                following.enter_context(in_numpy.computing_with(arithmetic))
            if in_torch:
                following.enter_context(
                    in_torch.computing_with(arithmetic, min(devices, default=None))
                )
            returned = self.function(**given)
        if returned is not None:
            given = {name: value for name, value in given.items() if name not in self.out}
        found = results(returned, given, self.out, self.updates, fetch)
        arithmetic.work += sum(output.size for output in found.values())
        return Run(found, arithmetic, follow and not any(unseen))
