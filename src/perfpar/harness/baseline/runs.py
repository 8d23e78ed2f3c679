"""Runs of a reference: the exact answer, and the baselines that set its tolerance."""

import sys
from collections import deque
from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from perfpar.core.arrays import Array, as_array, is_floating, is_tensor
from perfpar.core.precision import Precision
from perfpar.harness.baseline import in_numpy
from perfpar.harness.baseline.arithmetic import SHAKE_ERROR, Arithmetic, Tag
from perfpar.harness.gradients import UPSTREAM, backward_pass, differentiable
from perfpar.harness.operands import Operand, Operands, listed, mapped
from perfpar.harness.roles import is_whole_numbers
from perfpar.parity.outputs import Outputs, outputs
from perfpar.parity.tolerance import as_rows, distance

_FEWEST_FOR_A_DEVICE = 1 << 20  # elements of input; below that the copies cost more than they save
_NEARLY_ZERO = 2.0**-200
_FAR_APART = 2.0  # times the error as it comes
_NOTHING_LEFT = 2.0**-10  # of the error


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
    differentiable: Sequence[str] = ()  # the outputs that autograd can go back through
    runner: "ReferenceRunner | None" = None  # as it had to be for the reference to run


@dataclass(frozen=True)
class ReferenceRunner:
    """It may be sent to another process, and so it keeps nothing from one run to the next."""

    function: Callable[..., Any]
    stored: Precision  # of the case
    working: Precision  # in which a plain kernel computes
    out: Sequence[str] = ()  # the buffers that it writes into
    updates: Sequence[str] = ()
    place_tensor: Callable[[Any], Any] | None = None  # onto a GPU
    made_for: str | None = None  # the precision's name from which `function` makes the reference
    traits: Mapping[str, bool] = field(default_factory=dict)  # of each `Arithmetic`
    real_numbers: Collection[str] = ()  # inputs that are shaken, even if they hold whole numbers
    off_zero: Collection[str] = ()  # those whose zeros are shaken too, since they lie on kinks
    follows: bool = True

    def exact(self, operands: Operands) -> Run:
        """Where following it breaks the reference, it runs on ordinary float64 arrays."""
        on_host = replace(self, place_tensor=None)
        ways = [self] * self._goes_to_device(operands) + [on_host] * self.follows
        for way in ways:
            with suppress(Exception):
                return replace(way._run(operands, way._arithmetic()), runner=way)
        way = replace(on_host, follows=False)
        return replace(way._run(operands, way._arithmetic()), runner=way)

    def rounded(
        self, operands: Operands, seed: int, shaken: bool, shake_inputs: bool, **terms: Any
    ) -> Run:
        """Shaking the inputs stands for the roundings of a kernel that is written another way."""
        random = np.random.default_rng(seed)
        arithmetic = replace(self._arithmetic(random, shaken), **terms)
        bits, own = arithmetic.working.bits, list[int]()

        def loaded(name: str, operand: Operand) -> Operand:
            is_real = name in self.real_numbers or not is_whole_numbers(operand)
            if not (self._is_widened(operand) and is_real):
                return operand
            exact = operand.memory.astype(np.float64)
            memory = arithmetic.rounded(exact, bits, shake_inputs)
            if exact.min(initial=0) >= 0 and exact.max(initial=0) <= 1:  # as a probability must
                memory = np.minimum(memory, 1)
            if shake_inputs and name in self.off_zero:
                memory[exact == 0] = random.choice(
                    [-_NEARLY_ZERO, _NEARLY_ZERO], (exact == 0).sum()
                )
            own.append(id(memory))
            return replace(operand, memory=memory)

        with np.errstate(all="ignore"):
            is_narrowed = self.working.rounding > self.stored.rounding
            inputs = mapped(operands, loaded) if shake_inputs or is_narrowed else operands
            try:
                run = self._run(inputs, arithmetic, own)
            except Exception:
                if not shaken:
                    raise
                return self.rounded(operands, 0, False, False)  # shaking left its domain
            for name, output in run.outputs.items():
                if output.dtype == np.float64:
                    run.outputs[name] = arithmetic.rounded(output, bits)
        return run

    def cancelled(self, operands: Operands, runs: int) -> Outputs:
        """For each element of an output, the size of the terms that cancelled to leave it.

        That is its error in roundings, where the errors of two terms are kept from cancelling, or
        where nothing at all is left. Elsewhere it is 0.
        """
        wanted = {n: a for n, a in self.exact(operands).outputs.items() if a.dtype == np.float64}
        kept: list[Any] = []
        self.rounded(operands, 0, False, False, kept_terms=kept)
        shake_inputs = not self.traits.get("keeps_exact")

        def mean_squares(borrowed: list[Any]) -> Outputs:
            sums = {name: np.zeros(want.shape) for name, want in wanted.items()}
            for seed in range(1, 1 + runs):
                run = self.rounded(
                    operands, seed, True, shake_inputs, borrowed_terms=deque(borrowed)
                )
                for name, want in wanted.items():
                    if run.outputs[name].shape == want.shape:
                        sums[name] += distance(run.outputs[name], want) ** 2 / runs
            return sums

        with np.errstate(all="ignore"):
            together = mean_squares([])
            apart = mean_squares(kept) if kept else together
            return {
                name: _beyond_the_usual(apart[name], together[name], want) ** 0.5
                / (SHAKE_ERROR * self.working.rounding)
                for name, want in wanted.items()
            }

    def _arithmetic(self, random: Any = None, shaken: bool = False) -> Arithmetic:
        bits = round(-np.log2(self.working.rounding))
        tag = Tag(arithmetic_of(self.stored).storage, bits, weak=False)
        return replace(Arithmetic(tag, random, shaken), **self.traits)  # type: ignore[arg-type]

    def _is_widened(self, operand: Operand) -> bool:
        """Float8 beside wider inputs keeps its type until something is computed from it."""
        if not operand.is_floating:
            return False
        is_float4 = operand.memory.dtype.name.startswith("float4")  # which torch has only packed
        return operand.memory.itemsize > 1 or self.stored.limits.bits == 8 or is_float4

    def _goes_to_device(self, operands: Operands) -> bool:
        sizes = [operand.memory.size for _, operand in listed(operands) if operand.is_tensor]
        return bool(self.place_tensor) and sum(sizes) >= _FEWEST_FOR_A_DEVICE

    def _run(self, operands: Operands, arithmetic: Arithmetic, own: Collection[int] = ()) -> Run:
        """`own` has the ids of the arrays that were made for this run, and need no copy."""
        function = self.function(self.made_for) if self.made_for else self.function
        follow, tensors = self.follows, any(each.is_tensor for _, each in listed(operands))
        in_torch: Any = None
        if follow and (tensors or "torch" in sys.modules):
            from perfpar.harness.baseline import in_torch
        place = self.place_tensor if self._goes_to_device(operands) else None
        devices, unseen = set(), []

        def widened(name: str, operand: Operand) -> Any:
            arithmetic.work += operand.memory.size
            memory, tag = operand.memory, Tag()
            if self._is_widened(operand):
                tag = arithmetic.working
                if memory.dtype.name not in (self.stored.storage, "float64"):
                    tag = arithmetic.tag_for(memory.dtype.name, tag) or tag
                value = operand.over(memory.astype(np.float64, copy=id(memory) not in own))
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

        given, gradients = mapped(operands, widened), {}
        with ExitStack() as following, np.errstate(all="ignore"):
            if follow:
                following.enter_context(in_numpy.computing_with(arithmetic))
            if in_torch:
                following.enter_context(
                    in_torch.computing_with(arithmetic, min(devices, default=None))
                )
            returned = function(**{k: v for k, v in given.items() if k != UPSTREAM})
            if UPSTREAM in given:
                gradients = backward_pass(returned, given)()
        if returned is not None:
            given = {name: value for name, value in given.items() if name not in self.out}
        found = results(returned, given, self.out, self.updates, fetch)
        found |= {name: fetch(gradient) for name, gradient in gradients.items()}
        arithmetic.work += sum(output.size for output in found.values())
        arithmetic.kept_terms = arithmetic.borrowed_terms = None
        return Run(found, arithmetic, follow and not any(unseen), [*differentiable(returned)])


def _beyond_the_usual(apart: Array, together: Array, want: Array) -> Array:
    """Of mean squared errors: with the terms' errors kept apart, and as they come."""
    if not want.size:
        return apart
    noise = as_rows(np.maximum(apart, together))
    left = np.nan_to_num(as_rows(want) ** 2, posinf=0).max(axis=1, keepdims=True)
    is_nothing = left < _NOTHING_LEFT**2 * noise.mean(axis=1, keepdims=True)
    # A few runs may all be lucky on one element, but hardly on its whole row.
    noise = np.maximum(noise, noise.mean(axis=1, keepdims=True))
    excess = as_rows(np.where(apart > _FAR_APART**2 * together, apart, 0.0))
    return np.nan_to_num(np.where(is_nothing, noise, excess), posinf=0).reshape(want.shape)
