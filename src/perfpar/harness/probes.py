"""The ways to try a kernel at one shape. Each gives a verdict, or raises `PassedOver`."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain

import numpy as np

from perfpar import devices
from perfpar.core.arrays import is_floating
from perfpar.core.case import Shape
from perfpar.core.context import Context
from perfpar.core.formatting import quantity
from perfpar.core.verdict import Status, Verdict, worst
from perfpar.errors import Stopped
from perfpar.harness.comparing import compare
from perfpar.harness.draws import Draw, KernelCall
from perfpar.harness.kernel import NO_STRESS, Kernel, PassedOver, Stress, floats_of
from perfpar.harness.lean import FEWEST_DRAWS, Lean, account
from perfpar.parity.outputs import Outputs

_FACTORS = {"2^-9": 2.0**-9, "16": 16.0, "256": 256.0}
_REPEATS = 8
_MOST_DRAWS = 256
_WORK_FOR_DRAWS = 1 << 23
_WORK_OF_ANY_DRAW = 1 << 15  # the time that Python takes, in elements
# A fault that only some rows show, such as one dropped term, needs many rows in 16 bits.
_ROWS_IN_16_BITS = 1024
_MISTAKES = (NameError, TypeError, AttributeError, ImportError, SyntaxError)


@dataclass(frozen=True)
class KernelProbe:
    run: Callable[[Shape], Verdict]
    label: str = ""  # what it did to the inputs, for the message
    cost: int = 1  # in draws
    is_stressed: bool = False  # whether its inputs differ in kind from the case's own


def require_memory(kernel: Kernel, shape: Shape) -> None:
    if kernel.memory and (needed := kernel.memory(shape)) > (
        free := devices.find("cpu").free_memory()
    ):
        raise PassedOver(
            f"too little memory: it needs about {quantity(needed, 'bytes')}, and"
            f" {quantity(free, 'bytes')} are free; make it smaller with --shape NAME=VALUE",
            None,
        )


def _same_bits(one: Outputs, other: Outputs) -> bool:
    return one.keys() == other.keys() and all(one[n].tobytes() == other[n].tobytes() for n in one)


class Probes:
    def __init__(self, kernel: Kernel, context: Context) -> None:
        self.kernel, self.context = kernel, context
        self.work: dict[tuple[int, ...], float] = {}  # of the reference, by the shape's sizes
        self._not_finite: set[tuple[int, ...]] = set()
        self._scalable: list[str] = []
        precision = floats_of(context.dtype)
        self.is_narrow = precision.rounding > precision.accumulator_rounding
        self.plain = KernelProbe(self._example if kernel.example else self._once)
        self.refill = KernelProbe(
            self._refill, "with new values in the buffers of the call before", cost=2
        )
        self.repeats = KernelProbe(self._repeats, cost=2)
        self.strides = self._stressed(Stress(padded_rows=True), "with gaps between the rows")
        self.signs = self._stressed(Stress(centred=True), "with the inputs centred on zero")
        self.further_draws = KernelProbe(
            lambda shape: worst(self._further_draws(shape)), cost=4 * FEWEST_DRAWS
        )

    def _answered(self, shape: Shape, make: Callable[[], Draw], stressed: bool = False) -> Draw:
        declared = shape in self.kernel.shapes
        require_memory(self.kernel, shape)
        try:
            draw = make()
            wanted = [want for want in draw.answer.outputs.values() if is_floating(want)]
        except (PassedOver, Stopped):
            raise
        except Exception as error:
            if not stressed and (not shape or (declared and isinstance(error, _MISTAKES))):
                raise
            why = f"the reference refuses it: {type(error).__name__}: {error}".removesuffix(": ")
            raise PassedOver(why) from error
        key = tuple(shape.values())
        self.work[key] = draw.work
        if draw.example:
            return draw
        self._scalable = self._scalable or self.kernel.scalable(draw.operands)
        sizes = [np.abs(want, dtype=np.float64) for want in wanted]
        finite = all(np.isfinite(size).all() for size in sizes)
        if not (finite or stressed):
            self._not_finite.add(key)
        if declared and not stressed and "shapes" not in self.kernel.probes:
            return draw
        largest = float(draw.precision.limits.max) / 2
        lost = any(np.isnan(size).all() for size in sizes if size.size)
        lost |= not finite and key not in self._not_finite
        lost |= any(((size > largest) & (size < np.inf)).any() for size in sizes)
        if sizes and all(np.isnan(size).all() for size in sizes) and sizes[0].size:
            raise PassedOver("the answer is all NaN")
        if lost and (stressed or not declared):
            raise PassedOver("the answer leaves the precision's range")
        if not declared and not any(want.size for want in draw.answer.outputs.values()):
            raise PassedOver("the answer is empty")
        return draw

    def _draw(self, shape: Shape, number: int = 0, stress: Stress = NO_STRESS) -> Draw:
        make = partial(Draw.of, self.kernel, self.context, shape, number, stress)
        return self._answered(shape, make, stress.changes_values)

    def _judged(self, draw: Draw, call: KernelCall | None = None) -> tuple[Verdict, Outputs]:
        call = call or KernelCall(draw, np.nan if "guards" in self.kernel.probes else None)
        got = call.outputs(draw.answer.outputs)
        if damage := call.damage():
            return damage, got
        lazily = draw.shape not in self.kernel.shapes
        verdict = compare(got, draw, lazily)
        if call.is_guarded and verdict.status is Status.FAIL and verdict.error_ratio is None:
            again = KernelCall(draw, bands=0).outputs()
            if any(
                not np.array_equal(got[n], again.get(n, ()), equal_nan=True)
                for n in got
                if is_floating(got[n])
            ):
                verdict = verdict.about("it reads outside its arguments, where NaN lay")
        return verdict, got

    def _example(self, shape: Shape, timed: KernelCall | None = None) -> Verdict:
        """Its answer is dear, so refilled buffers and fresh or timed ones share one comparison."""
        call = KernelCall(decoy := Draw.of(self.kernel, self.context, shape, 1), np.nan)
        earlier = call.outputs()
        if damage := call.damage():
            return damage
        call.refill(draw := self._draw(shape))
        verdict, got = self._judged(draw, call)
        if verdict.passed and _same_bits(earlier, got):  # the timed calls may have left it behind
            verdict = worst([verdict, compare(earlier, decoy).about("on other inputs")])
        return worst(chain([verdict], self._repeated(draw, got, [timed or KernelCall(draw)])))

    def _once(self, shape: Shape, stress: Stress = NO_STRESS) -> Verdict:
        draw = self._draw(shape, 0, stress)
        try:
            return self._judged(draw)[0]
        except (AssertionError, RuntimeError, ValueError) as error:
            if draw.stress.leaves_unit_range(draw.operands):
                raise PassedOver("the kernel takes only values within 0 to 1") from error
            raise

    def _stressed(self, stress: Stress, label: str) -> KernelProbe:
        return KernelProbe(partial(self._once, stress=stress), label, is_stressed=True)

    def lean_at(self, shape: Shape) -> str | None:
        draw = self._draw(shape)
        return account(draw, KernelCall(draw).outputs())

    def timed(self, draw: Draw, call: KernelCall) -> KernelProbe:
        """The very buffers that were timed, with whatever the timed calls left behind."""
        if self.kernel.example:
            return KernelProbe(partial(self._example, timed=call))
        return KernelProbe(lambda shape: self._judged(self._answered(shape, lambda: draw), call)[0])

    @property
    def loud_ends(self) -> list[KernelProbe]:
        """Empty where the precision needs none."""
        if not (self.is_narrow and "magnitudes" in self.kernel.probes):
            return []
        label = "with the last row and column of each input made larger"
        return [self._stressed(Stress(loud_ends=True), label)]

    def magnitudes(self, few: bool) -> Iterator[KernelProbe]:
        groups = {f"`{name}`": [name] for name in self._scalable}
        if len(groups) > 1:
            groups = {**({} if few else groups), "all inputs": self._scalable}
        for subject, names in groups.items():
            for spelt, factor in _FACTORS.items():
                yield self._stressed(Stress(factor, names), f"with {subject} × {spelt}")

    def _refill(self, shape: Shape) -> Verdict:
        first, second = self._draw(shape), self._draw(shape, 1)
        if kept := {name: first.operands[name] for name in self.kernel.constants}:
            second = replace(second, operands=second.operands | kept)
        (call := KernelCall(first)).outputs()
        if not call.can_hold(second):
            raise PassedOver("two draws of the inputs differ in shape")
        call.refill(second)
        return self._judged(second, call)[0]

    def _repeated(self, draw: Draw, first: Outputs, later: list[KernelCall]) -> Iterator[Verdict]:
        """Later outputs are judged only where their bits differ from the first."""
        for number, each in enumerate(later, 2):
            if not _same_bits(got := each.outputs(draw.answer.outputs), first):
                yield compare(got, draw).about(f"on call {number} with the same inputs")
        yield from filter(None, [later[-1].damage()])

    def _repeats(self, shape: Shape) -> Verdict:
        call = KernelCall(draw := self._draw(shape))
        verdict, first = self._judged(draw, call)
        return worst(chain([verdict], self._repeated(draw, first, [call] * (_REPEATS - 1))))

    def _further_draws(self, shape: Shape) -> Iterator[Verdict]:
        """Memory can hold one right answer from an earlier call, but hardly two; and the lean."""
        lean, rows = Lean(), 0
        for number in range(1, _MOST_DRAWS + 1):
            draw = self._draw(shape, number)
            verdict, got = self._judged(draw)
            which = "a second draw" if number == 1 else f"draw {number + 1}"
            yield verdict.about(f"on {which} of the inputs")
            fits = "lean" in self.kernel.probes and self.kernel.kind != "ids"
            if not fits or draw.stored.name == "float64":
                return
            lean.add(draw, got)
            yield lean.failure() or verdict
            rows += max(int(np.prod(output.shape[:-1])) for output in got.values())
            few_rows = (
                self.is_narrow and rows < _ROWS_IN_16_BITS and number < 64 and not self.kernel.axes
            )
            cheap = number * (draw.work + _WORK_OF_ANY_DRAW) < _WORK_FOR_DRAWS
            wanted = cheap and (number < 2 or few_rows or lean.is_in_doubt)
            if not (wanted or (lean.is_likely and number < 2 * FEWEST_DRAWS)):
                return
