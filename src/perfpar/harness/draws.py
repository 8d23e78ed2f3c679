"""One draw of a kernel's inputs: its answer, the kernel's call on it, and the verdict."""

import inspect
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from perfpar.core.arrays import Array, as_array, is_floating, is_tensor
from perfpar.core.case import Shape
from perfpar.core.context import Context
from perfpar.core.verdict import Verdict
from perfpar.harness.arguments import Arguments
from perfpar.harness.baseline.arithmetic import SHAKE_GAIN, Arithmetic, Tag
from perfpar.harness.baseline.runs import ReferenceRunner, Run, arithmetic_of, results
from perfpar.harness.kernel import (
    NO_STRESS,
    Example,
    Kernel,
    Stress,
    floats_of,
    is_whole_numbers,
    parameters_of,
)
from perfpar.harness.operands import Operand, Operands, as_operands, listed, mapped
from perfpar.parity.outputs import Outputs

_MOST_RUNS, _FEWEST_RUNS = 32, 3
_WORK_FOR_RUNS, _WORK_FOR_TIES = 1 << 24, 1 << 28
_FEW_VALUES = 256
_JITTER = 0.02


@dataclass(frozen=True)
class Baseline:
    outputs: Outputs
    gain: float = 1.0  # its errors are so many times a plain kernel's
    is_given: bool = False  # made by the case's `baseline=`
    has_exact_inputs: bool = True
    sets_scatter: bool = True
    is_extra: bool = False  # worth its time only where a few elements may lie on ties


@dataclass(eq=False)
class Draw:
    kernel: Kernel
    context: Context
    shape: Shape
    operands: Operands
    stress: Stress = NO_STRESS
    example: Example | None = None

    def __post_init__(self) -> None:
        kernel, context = self.kernel, self.context
        self.stored = floats_of(context.dtype)
        self.precision = arithmetic_of(self.stored)
        function = kernel.reference_for(context.dtype) if kernel.reference_for else kernel.reference
        place = None if context.device == "cpu" else context.place_tensor
        self.reference = ReferenceRunner(function, self.stored, kernel.out, kernel.updates, place)
        self._plainest: Baseline | None = None
        self.underflows = False  # known once a baseline has been made

    @classmethod
    def of(
        cls, kernel: Kernel, context: Context, shape: Shape, number: int, stress: Stress = NO_STRESS
    ) -> "Draw":
        if kernel.example:
            example = kernel.example(context, shape, number)
            return cls(kernel, context, shape, as_operands(example.arguments), example=example)
        operands = kernel.draw(shape, context.dtype, number, stress)
        return cls(kernel, context, shape, operands, stress)

    def inputs_for(self, function: Callable[..., Any]) -> Operands:
        """Without the output buffers, unless it names them."""
        named = parameters_of(function)
        for name in set(self.kernel.out) - self.operands.keys():
            if name in named and _is_required(named[name]):
                raise TypeError(f"the reference takes `{name}`, so inputs must make it")
        unwanted = set(self.kernel.out) - named.keys()
        return {name: value for name, value in self.operands.items() if name not in unwanted}

    @cached_property
    def answer(self) -> Run:
        if self.example:
            return Run(self.example.answer(), Arithmetic(Tag()), followed=False)
        return self.reference.exact(self.inputs_for(self.reference.function))

    @property
    def work(self) -> float:
        return self.answer.arithmetic.work

    @property
    def longest_axis(self) -> int:
        return max((size for _, each in listed(self.operands) for size in each.shape), default=1)

    @property
    def is_bound_by_baseline(self) -> bool:
        """In float32 the order of a sum decides the error, and `baseline=` says which is meant."""
        wide = self.precision.rounding == self.precision.accumulator_rounding
        return wide and self.kernel.baseline is not None

    def _given_baseline(self, operands: Operands) -> Outputs:
        function = self.kernel.baseline
        assert function
        wanted = self.inputs_for(function)
        given = mapped(
            {name: operands[name] for name in wanted}, lambda _, o: o.over(o.memory.copy())
        )
        offered = {"dtype": self.context.dtype} if "dtype" in parameters_of(function) else {}
        with np.errstate(all="ignore"):
            returned = function(**given, **offered)
        out = self.kernel.out if returned is None else ()
        found = results(returned, given, out, self.kernel.updates, lambda v: np.array(as_array(v)))
        if not found.keys() <= self.answer.outputs.keys():
            raise ValueError("the baseline must have the same outputs as the reference")
        return found

    def _jittered_baseline(self, seed: int) -> Outputs:
        """The answer, with the errors that the given baseline makes on inputs nearby."""
        random = np.random.default_rng(seed)

        def jitter(name: str, operand: Operand) -> Operand:
            if not operand.is_floating or is_whole_numbers(operand):
                return operand
            factors = 1 - _JITTER * random.random(operand.memory.size)
            return replace(operand, memory=operand.memory * factors).cast(operand.memory.dtype)

        nearby = Draw(self.kernel, self.context, self.shape, mapped(self.operands, jitter))
        with np.errstate(invalid="ignore"):
            return {
                name: self.answer.outputs[name] + (output - nearby.answer.outputs[name])
                for name, output in self._given_baseline(nearby.operands).items()
                if nearby.answer.outputs[name].dtype == np.float64
            }

    def _made_baselines(self, exact_inputs: bool) -> Iterator[Baseline]:
        few = min(output.size for output in self.answer.outputs.values()) < _FEW_VALUES
        if self.kernel.baseline:
            yield Baseline(self._given_baseline(self.operands), is_given=True)
            usual = self.shape in self.kernel.shapes and not self.stress.changes_values
            if self.is_bound_by_baseline and usual and not few:
                return
        if self.stored.name == "float64":
            return
        inputs = self.inputs_for(self.reference.function)
        plain = self.reference.rounded(inputs, 0, False, False)
        yield Baseline(plain.outputs)
        sets_scatter = not plain.arithmetic.is_one_product
        self.underflows = plain.arithmetic.underflows
        usual_runs, most_runs = (
            int(np.clip(work / self.work, _FEWEST_RUNS, _MOST_RUNS))
            for work in (_WORK_FOR_RUNS, _WORK_FOR_TIES)
        )
        for seed in range(1, 1 + most_runs):
            if self.kernel.baseline and few:
                yield Baseline(self._jittered_baseline(seed), is_given=True, has_exact_inputs=False)
            for shake_inputs in (True, False) if exact_inputs else (True,):
                run = self.reference.rounded(inputs, seed, True, shake_inputs)
                yield Baseline(
                    run.outputs,
                    SHAKE_GAIN,
                    False,
                    not shake_inputs,
                    sets_scatter,
                    seed > usual_runs,
                )

    def baselines(self, exact_inputs: bool = False) -> Iterator[Baseline]:
        """The plainest first. With `exact_inputs`, each shaken run is also made on those."""
        for baseline in self._made_baselines(exact_inputs):
            self._plainest = self._plainest or baseline
            yield baseline

    def plain_baseline(self) -> Baseline:
        if self.kernel.baseline and not self.is_bound_by_baseline:
            inputs = self.inputs_for(self.reference.function)
            return Baseline(self.reference.rounded(inputs, 0, False, False).outputs)
        return self._plainest or next(self.baselines())


def _asks_for_tensors(kernel: Kernel, context: Context) -> bool | None:
    if arrays := kernel.arrays or context.hook("arrays"):
        return bool(arrays == "torch")
    parameters = parameters_of(context.target).values()
    return any("Tensor" in str(each.annotation) for each in parameters) or None


def _is_required(parameter: inspect.Parameter) -> bool:
    several = parameter.kind in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD)
    return parameter.default is parameter.empty and not several


def _has_other_names(target: Callable[..., Any], names: list[str]) -> bool:
    """Whether it can take the arguments only in order. A name in another place is a mistake."""
    parameters = list(parameters_of(target).values())
    by_name = {each.name for each in parameters if each.kind is not each.POSITIONAL_ONLY}
    if not parameters or by_name >= set(names) or parameters[-1].kind.name == "VAR_KEYWORD":
        return False
    for own, name in zip(parameters, names, strict=False):
        if own.name != name and own.name in names:
            raise TypeError(f"the kernel must take ({', '.join(names)}), by name or in that order")
    return True


def _all_ones(shape: tuple[int, ...], dtype: Any) -> Array:
    """Every bit set: NaN in each floating type, and no likely answer in an integer one."""
    ones: Array = np.full((*shape, np.dtype(dtype).itemsize), 0xFF, np.uint8).view(dtype)
    return ones.reshape(shape)


class KernelCall:
    """The kernel, bound to copies of a draw's inputs."""

    def __init__(self, draw: Draw, bands: float | None = None) -> None:
        kernel, context = self._kernel, self._context = draw.kernel, draw.context
        self._tensors = _asks_for_tensors(kernel, context)
        self._out, self.is_guarded = self._out_names(draw), bands is not None
        self.operands = self._operands(draw)
        self.arguments = Arguments(context, self.operands, bands)
        given, target = self.arguments.given, context.target
        self.run: Callable[[], Any] = lambda: target(**given)
        if kernel.bind:
            self.run = kernel.bind(context, draw.shape, given)
        elif _has_other_names(target, list(given)):
            self.run = lambda: target(*given.values())

    def _out_names(self, draw: Draw) -> list[str]:
        kernel, parameters = self._kernel, parameters_of(self._context.target)
        if kernel.out:
            inputs = draw.operands.keys() - kernel.out
            needs_more = sum(map(_is_required, parameters.values())) > len(inputs)
            named = any(name in parameters for name in (*kernel.out, "kwargs"))
            return list(kernel.out) if kernel.bind or needs_more or named else []
        needed = None if kernel.bind or "out" in draw.operands else parameters.get("out")
        return ["out"] if needed and needed.default is needed.empty else []

    def _operands(self, draw: Draw) -> Operands:
        unused = set(self._kernel.out) - set(self._out)
        operands = {name: value for name, value in draw.operands.items() if name not in unused}
        tensors = any(operand.is_tensor for _, operand in listed(operands))
        for position, name in enumerate(self._out):
            if name not in operands:
                returned = [v for key, v in draw.answer.outputs.items() if not key.startswith("`")]
                if len(returned) != len(self._out):
                    counts = f"{len(self._out)} output buffers, and the reference {len(returned)}"
                    raise ValueError(f"the kernel has {counts} outputs")
                want = returned[position]
                dtype = draw.stored.storage if want.dtype == np.float64 else want.dtype
                operands[name] = replace(Operand.of(np.empty(want.shape, dtype)), is_tensor=tensors)
            buffer = operands[name]
            operands[name] = buffer.holding(_all_ones(buffer.shape, buffer.memory.dtype))
        if self._tensors is None:
            return operands
        return mapped(operands, lambda _, o: replace(o, is_tensor=bool(self._tensors)))

    def can_hold(self, draw: Draw) -> bool:
        layouts = [operand.layout for _, operand in listed(self._operands(draw))]
        return layouts == [operand.layout for _, operand in listed(self.operands)]

    def refill(self, draw: Draw) -> None:
        self.operands = self._operands(draw)
        constants = self._kernel.constants
        self.arguments.refill({k: v for k, v in self.operands.items() if k not in constants})

    def restore(self) -> None:
        """Undo what earlier calls wrote."""
        self.arguments.refill(
            {name: self.operands[name] for name in (*self._out, *self._kernel.updates)}
        )

    def damage(self) -> Verdict | None:
        """Constants are the kernel's own, to repack where they lie."""
        return self.arguments.damage([*self._out, *self._kernel.updates, *self._kernel.constants])

    def outputs(self, like: Outputs | None = None) -> Outputs:
        """Calls the kernel. `like` says what it will allocate, so that it finds NaN there."""
        self.restore()
        for want in (like or {}).values():
            self._spoil_free_memory(want)
        with np.errstate(all="ignore"):
            returned = self.run()
        if wait := self._context.hook("synchronize"):
            wait()
        given, out = self.arguments.given, self._kernel.out or self._out
        return results(returned, given, out, self._kernel.updates, self._context.fetch)

    def _spoil_free_memory(self, want: Array) -> None:
        """An allocator hands out the block that it last took back, if the size fits."""
        stored = floats_of(self._context.dtype).limits.bits // 8
        size = want.size * (stored if is_floating(want) else want.itemsize)
        tensor = next(filter(is_tensor, self.arguments.given.values()), None)
        if tensor is None:
            np.full(size, 0xFF, np.uint8)
        else:
            tensor.new_empty(0).byte().new_full((size,), 0xFF)
