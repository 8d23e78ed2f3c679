"""One draw of a kernel's inputs, with its answer and its baselines."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from perfpar.core.arrays import as_array
from perfpar.core.case import Shape
from perfpar.core.context import Context, parameters_of
from perfpar.core.precision import Precision
from perfpar.harness.baseline.arithmetic import SHAKE_GAIN, Arithmetic, Tag
from perfpar.harness.baseline.runs import ReferenceRunner, Run, arithmetic_of, results
from perfpar.harness.gradients import UPSTREAM, backward_pass
from perfpar.harness.kernel import INT8, Example, Kernel, floats_of, is_required
from perfpar.harness.operands import Operand, Operands, listed, mapped
from perfpar.harness.roles import is_whole_numbers
from perfpar.harness.stresses import NO_STRESS, Stress
from perfpar.parity.outputs import Outputs

_MOST_RUNS, _FEWEST_RUNS = 32, 3
_WORK_FOR_RUNS, _WORK_FOR_TIES = 1 << 24, 1 << 28
_FEW_VALUES = 256
_JITTER = 0.02
_RUNS_FOR_CANCELLED = 6
_FLOAT32 = Precision.named("float32")


@dataclass(frozen=True)
class Baseline:
    outputs: Outputs
    gain: float = 1.0  # its errors are so many times a plain kernel's
    is_given: bool = False  # made by the case's `baseline=`
    has_exact_inputs: bool = True
    sets_scatter: bool = True
    is_extra: bool = False  # worth its time only where a few elements may lie on ties


def working_precision(kernel: Kernel, dtype: str) -> Precision:
    """That of a plain kernel's steps. Around int8 products it is bfloat16, which is as fine."""
    usual, declared = arithmetic_of(floats_of(dtype)), kernel.arithmetic
    narrower = Precision.named("bfloat16" if declared == INT8 else declared or usual.name)
    return narrower if narrower.rounding > usual.rounding else usual


def _outputs_as_it_stands(
    function: Callable[..., Any],
    operands: Operands,
    offered: Mapping[str, str],
    out: Sequence[str],
    updates: Sequence[str],
) -> Outputs:
    def copied(_: str, operand: Operand) -> Any:
        value = operand.over(operand.memory.copy())
        return value.requires_grad_() if UPSTREAM in operands and operand.requires_grad else value

    given = mapped(operands, copied)
    with np.errstate(all="ignore"):
        returned = function(**{n: v for n, v in given.items() if n != UPSTREAM}, **offered)
    out = out if returned is None else ()
    found = results(returned, given, out, updates, lambda value: np.array(as_array(value)))
    gradients = backward_pass(returned, given)() if UPSTREAM in given else {}
    return found | {name: as_array(each) for name, each in gradients.items()}


@dataclass(eq=False)
class Draw:
    kernel: Kernel
    context: Context
    shape: Shape
    operands: Operands
    stress: Stress = NO_STRESS
    example: Example | None = None

    def __post_init__(self) -> None:
        kernel, context, stress = self.kernel, self.context, self.stress
        self.stored = floats_of(context.dtype)
        self.precision = working_precision(kernel, context.dtype)
        is_narrow = self.precision.rounding > self.precision.accumulator_rounding
        self._keeps_exact = stress.keeps_exact and is_narrow
        self._runner = ReferenceRunner(
            kernel.reference_for or kernel.reference,
            self.stored,
            self.precision,
            kernel.out,
            kernel.updates,
            None if context.device == "cpu" else context.place_tensor,
            context.dtype if kernel.reference_for else None,
            {
                "has_like_terms": stress.has_like_terms,
                "keeps_exact": self._keeps_exact,
                "has_subnormals": kernel.backward,  # which gradients are often made of
                "int8_factors": kernel.arithmetic == INT8,
            },
            stress.names,
            stress.names if stress.makes_zeros else (),
        )
        self._plainest: Baseline | None = None
        self.is_kept_for_a_lean = False
        self.cancelled: Outputs = {}  # known once it has been asked for
        self.underflows = False  # known once a baseline has been made

    def with_operands(self, operands: Operands, **changed: Any) -> "Draw":
        if self.example:
            changed["example"] = self.example.given(mapped(operands, lambda _, each: each.values))
        return replace(self, operands=operands, **changed)

    def inputs_for(self, function: Callable[..., Any]) -> Operands:
        """Without the output buffers, unless it names them."""
        if not self.kernel.out:
            return self.operands
        named = parameters_of(function)
        for name in set(self.kernel.out) - self.operands.keys():
            if name in named and is_required(named[name]):
                raise TypeError(f"the reference takes `{name}`, so inputs must make it")
        unwanted = set(self.kernel.out) - named.keys()
        return {name: value for name, value in self.operands.items() if name not in unwanted}

    @cached_property
    def answer(self) -> Run:
        if self.example:
            return Run(self.example.answer(), Arithmetic(Tag()), followed=False)
        run: Run = self.context.out_of_reach(self._runner.exact, self.reference_inputs)
        return run

    @property
    def reference_inputs(self) -> Operands:
        return self.inputs_for(self.kernel.reference)

    @property
    def runner(self) -> ReferenceRunner:
        """As it had to be for the answer."""
        return self.answer.runner or self._runner

    def _rounded(self, runner: ReferenceRunner, seed: int, shake_inputs: bool = False) -> Run:
        """With the seed 0 it is rounded, and with any other shaken."""
        arguments = self.reference_inputs, seed, seed > 0, shake_inputs
        run: Run = self.context.out_of_reach(runner.rounded, *arguments)
        return run

    def cancelled_terms(self, hastily: bool) -> Outputs:
        """Their size does not depend on the precision, so float32 finds it for float64."""
        runner = replace(self.runner, working=_FLOAT32) if self.is_float64 else self.runner
        found: Outputs = self.context.out_of_reach(
            runner.cancelled,
            self.reference_inputs,
            _FEWEST_RUNS if hastily else _RUNS_FOR_CANCELLED,
        )
        self.cancelled = found
        return found

    @property
    def is_float64(self) -> bool:
        return self.precision.name == "float64"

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

    def as_it_stands(self, function: Callable[..., Any]) -> Outputs:
        """What that function gives on the inputs in their own types."""
        operands = dict(self.inputs_for(function))
        if function is not self.kernel.reference:  # autograd need not go through a baseline
            operands.pop(UPSTREAM, None)
        offered = {"dtype": self.context.dtype} if "dtype" in parameters_of(function) else {}
        found: Outputs = self.context.out_of_reach(
            _outputs_as_it_stands,
            function,
            operands,
            {} if "dtype" in operands else offered,
            self.kernel.out,
            self.kernel.updates,
        )
        return found

    def _given_baseline(self) -> Outputs:
        assert self.kernel.baseline
        found = self.as_it_stands(self.kernel.baseline)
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
                for name, output in nearby._given_baseline().items()
                if nearby.answer.outputs[name].dtype == np.float64
            }

    def _made_baselines(self, exact_inputs: bool) -> Iterator[Baseline]:
        few = min(output.size for output in self.answer.outputs.values()) < _FEW_VALUES
        if self.kernel.baseline:
            yield Baseline(self._given_baseline(), is_given=True)
            usual = self.shape in self.kernel.shapes and not self.stress.changes_values
            if self.is_bound_by_baseline and usual and not few and not self.kernel.backward:
                return
        if self.is_float64:
            # Far from the usual inputs, only a coarser run shows how much roundings are magnified.
            coarser = replace(self.runner, working=_FLOAT32)
            gain = SHAKE_GAIN * _FLOAT32.rounding / self.precision.rounding
            for seed in range(1, 1 + _FEWEST_RUNS * self.stress.changes_values):
                yield Baseline(self._rounded(coarser, seed, True).outputs, gain, False, False)
            return
        plain = self._rounded(self.runner, 0)
        yield Baseline(plain.outputs)
        sets_scatter = not plain.arithmetic.is_one_product
        self.underflows = plain.arithmetic.underflows
        del plain
        usual_runs, most_runs = (
            int(np.clip(work / self.work, _FEWEST_RUNS, _MOST_RUNS))
            for work in (_WORK_FOR_RUNS, _WORK_FOR_TIES)
        )
        for seed in range(1, 1 + most_runs):
            if self.kernel.baseline and few:
                yield Baseline(self._jittered_baseline(seed), is_given=True, has_exact_inputs=False)
            if self._keeps_exact:  # but a kernel's steps in float32 may each be a rounding off
                traits = {**self.runner.traits, "keeps_exact": False}
                wide = replace(self.runner, stored=_FLOAT32, working=_FLOAT32, traits=traits)
                yield Baseline(self._rounded(wide, seed, True).outputs, SHAKE_GAIN, False, False)
            shakes = (True, False) if exact_inputs else (True,)
            for shake in (False,) if self._keeps_exact else shakes:
                traits_of_run = SHAKE_GAIN, False, not shake, sets_scatter, seed > usual_runs
                yield Baseline(self._rounded(self.runner, seed, shake).outputs, *traits_of_run)

    def baselines(self, exact_inputs: bool = False) -> Iterator[Baseline]:
        """The plainest first. With `exact_inputs`, each shaken run is also made on those."""
        for baseline in self._made_baselines(exact_inputs):
            if self.is_kept_for_a_lean:
                self._plainest = self._plainest or baseline
            yield baseline

    def plain_baseline(self) -> Baseline:
        if self.kernel.baseline and not self.is_bound_by_baseline:
            return Baseline(self._rounded(self.runner, 0).outputs)
        return self._plainest or next(self.baselines())
