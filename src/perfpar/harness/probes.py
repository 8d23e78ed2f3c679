"""The ways to try a kernel at one shape. Each gives a verdict, or raises `PassedOver`."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain

import numpy as np

from perfpar.core.arrays import is_floating
from perfpar.core.case import Shape
from perfpar.core.context import Context
from perfpar.core.protocol import Served
from perfpar.core.verdict import Status, Verdict, worst
from perfpar.errors import Stopped
from perfpar.harness import stresses
from perfpar.harness.calls import KernelCall
from perfpar.harness.comparing import compare
from perfpar.harness.drawing import Drawer
from perfpar.harness.draws import Draw, working_precision
from perfpar.harness.huge import rows_of, verdicts_on_huge
from perfpar.harness.kernel import Kernel, PassedOver
from perfpar.harness.lean import FEWEST_DRAWS, Lean, account
from perfpar.harness.memory import require_memory
from perfpar.harness.operands import listed, mapped
from perfpar.harness.raised import IN_THE_REFERENCE
from perfpar.harness.stresses import NO_STRESS, Stress
from perfpar.harness.timed import TimedCalls
from perfpar.parity.outputs import Outputs

_FACTORS = {"2^-9": 2.0**-9, "16": 16.0, "256": 256.0}
_REPEATS = 8
_MOST_DRAWS, _MOST_DRAWS_FOR_ROWS = 256, 64
_WORK_FOR_DRAWS = 1 << 23
_WORK_OF_ANY_DRAW = 1 << 15  # the time that Python takes, in elements
_COST_OF_CANCELLED = 16  # in draws
# A fault that only some rows show, such as one dropped term, needs many rows in 16 bits.
_ROWS_IN_16_BITS = 1024
_MISTAKES = (NameError, TypeError, AttributeError, ImportError, SyntaxError)
_OBJECTIONS = (AssertionError, RuntimeError, ValueError)
NOT_FINITE = "the true answer is not finite"


@dataclass(frozen=True)
class KernelProbe:
    run: Callable[[Shape], Verdict]
    label: str = ""  # what it did to the inputs, for the message
    cost: int = 1  # in draws
    is_stressed: bool = False  # whether its inputs differ in kind from the case's own


def _same_bits(one: Outputs, other: Outputs) -> bool:
    return one.keys() == other.keys() and all(one[n].tobytes() == other[n].tobytes() for n in one)


def _not_finite(outputs: Outputs, draw: Draw) -> int:
    """How many values are so where the answer is finite."""
    pairs = [(each, draw.answer.outputs.get(name, each)) for name, each in outputs.items()]
    return sum(
        int(np.count_nonzero(~np.isfinite(got) & np.isfinite(want)))
        for got, want in pairs
        if is_floating(got) and is_floating(want) and got.shape == want.shape
    )


def _hands_its_mask_on(draw: Draw) -> bool:
    """Whether the answer is finite but for -inf just where an input has it, as a log-softmax is."""
    inputs = [each.values for name, each in listed(draw.operands) if name in draw.stress.names]
    return all(
        np.isfinite(want).all()
        or any(
            np.array_equal(~np.isfinite(want), values == -np.inf) and want.max() < np.inf
            for values in inputs
        )
        for want in draw.answer.outputs.values()
        if is_floating(want)
    )


class Probes:
    def __init__(self, kernel: Kernel, context: Context) -> None:
        self.kernel, self.context = kernel, context
        self.work: dict[tuple[int, ...], float] = {}  # of the reference, by the shape's sizes
        self._not_finite: set[tuple[int, ...]] = set()
        self._fits: set[tuple[int, ...]] = set()  # in memory
        self.rows: dict[tuple[int, ...], int] = {}
        self.has_failed = self.was_timed = False
        self.drawer = Drawer(kernel, context)
        precision = working_precision(kernel, context.dtype)
        self.is_narrow = precision.rounding > precision.accumulator_rounding
        self.plain = KernelProbe(self._example if kernel.example else self._once)
        self.refill = KernelProbe(
            self._refill, "with new values in the buffers of the call before", cost=2
        )
        self.repeats = KernelProbe(self._repeats, cost=2)
        self.signs = self.stressed(Stress(stresses.centred), "with the inputs centred on zero")
        self.huge = KernelProbe(self._huge, "with more than 2³¹ elements", cost=1 << 16)
        self.further_draws = KernelProbe(
            lambda shape: worst(self._further_draws(shape)), cost=4 * FEWEST_DRAWS
        )

    def answered(self, shape: Shape, make: Callable[[], Draw], stressed: bool = False) -> Draw:
        declared, key = shape in self.kernel.shapes, tuple(shape.values())
        if key not in self._fits:
            require_memory(self.kernel, self.context, shape)
            self._fits.add(key)
        try:
            draw = make()
            wanted = [want for want in draw.answer.outputs.values() if is_floating(want)]
        except (PassedOver, Stopped):
            raise
        except MemoryError as error:
            raise PassedOver(f"too little memory: {error}", None) from error
        except Exception as error:
            if not stressed and (not shape or (declared and isinstance(error, _MISTAKES))):
                error.add_note(IN_THE_REFERENCE)
                raise
            why = f"the reference refuses it: {type(error).__name__}: {error}".removesuffix(": ")
            raise PassedOver(why) from error
        self.work[key], self.rows[key] = draw.work, rows_of(draw)
        if draw.example:
            return draw
        sizes = [np.abs(want, dtype=np.float64) for want in wanted]
        finite = all(np.isfinite(size).all() for size in sizes)
        if draw.stress.is_pattern:
            if draw.answer.arithmetic.is_undefined or not (finite or _hands_its_mask_on(draw)):
                raise PassedOver(NOT_FINITE)
            finite = True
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

    def draw(self, shape: Shape, number: int = 0, stress: Stress = NO_STRESS) -> Draw:
        make = partial(self.drawer.draw, shape, number, stress)
        return self.answered(shape, make, stress.changes_values)

    def judged(
        self, draw: Draw, call: KernelCall | None = None, lazily: bool = False
    ) -> tuple[Verdict, Outputs]:
        call = call or KernelCall(draw, np.nan if "guards" in self.kernel.probes else None)
        got = call.outputs(draw.answer.outputs)
        if damage := call.damage():
            return damage, got
        lazily |= draw.shape not in self.kernel.shapes or draw.stress.changes_values
        verdict = compare(got, draw, lazily, self.has_failed)
        if verdict.status is not Status.FAIL or not (spoilt := _not_finite(got, draw)):
            return verdict, got
        is_far_out = draw.stress.is_pattern or (self.kernel.backward and draw.stress.changes_values)
        if is_far_out and self._is_beyond_the_precision(draw):
            raise PassedOver("the reference itself gives NaN or an infinity at this precision")
        if call.is_guarded and _not_finite(KernelCall(draw, bands=0).outputs(), draw) < spoilt:
            verdict = verdict.about("it reads outside its arguments, where NaN lay")
        return verdict, got

    def _is_beyond_the_precision(self, draw: Draw) -> bool:
        """As an epsilon is that float16 cannot hold. A baseline has float64's range.

        Then the reference as it stands is not finite either, and the kernel is so in float32.
        """
        plain = self.kernel.baseline or self.kernel.reference
        try:
            if self.kernel.reference_for or not _not_finite(draw.as_it_stands(plain), draw):
                return False
        except Exception:
            return False
        if draw.stored.limits.bits != 16 or isinstance(self.context.target, Served):
            return True
        with suppress(Exception):
            wide = mapped(
                draw.operands,
                lambda _, o: o.cast(np.float32) if o.layout[-1] == draw.stored.storage else o,
            )
            in_float32 = replace(
                draw, context=replace(self.context, dtype="float32"), operands=wide
            )
            return not _not_finite(KernelCall(in_float32).outputs(), draw)
        return True

    def _example(self, shape: Shape, timed: KernelCall | None = None) -> Verdict:
        """Its answer is dear, so refilled buffers and fresh or timed ones share one comparison."""
        call = KernelCall(decoy := self.drawer.draw(shape, 1), np.nan)
        earlier = call.outputs()
        if damage := call.damage():
            return damage
        call.refill(draw := self.draw(shape))
        verdict, got = self.judged(draw, call)
        if verdict.passed and _same_bits(earlier, got):  # the timed calls may have left it behind
            verdict = worst([verdict, compare(earlier, decoy).about("on other inputs")])
        return worst(chain([verdict], self._repeated(draw, got, [timed or KernelCall(draw)])))

    def _once(self, shape: Shape, stress: Stress = NO_STRESS) -> Verdict:
        draw = self.draw(shape, 0, stress)
        with self.allowing_objections(draw):
            return self.judged(draw)[0]

    @contextmanager
    def allowing_objections(self, draw: Draw) -> Iterator[None]:
        """A kernel may check its inputs, where it has reason to expect others."""
        try:
            yield
        except _OBJECTIONS as error:
            names, plain = draw.stress.names, self.drawer.draw(draw.shape).operands
            before, now = (
                [
                    each.values
                    for name, each in listed(operands)
                    if name in names and each.is_floating
                ]
                for operands in (plain, draw.operands)
            )
            if not all(np.isfinite(values).all() for values in now) and draw.stress.is_pattern:
                raise PassedOver("the kernel takes only finite values") from error
            within = [[((v >= 0) & (v <= 1)).all() for v in side] for side in (before, now)]
            if any(n not in self.drawer.scalable for n in names):  # a mask, or a constant
                raise PassedOver(f"the kernel refuses it: {error}") from error
            if any(was and not stays for was, stays in zip(*within, strict=True)):
                raise PassedOver("the kernel takes only values within 0 to 1") from error
            raise

    def stressed(self, stress: Stress, label: str) -> KernelProbe:
        return KernelProbe(partial(self._once, stress=stress), label, is_stressed=True)

    def lean_at(self, shape: Shape) -> str | None:
        draw = self.draw(shape)
        return account(draw, KernelCall(draw).outputs(), self.drawer.scalable)

    def timed(self, calls: TimedCalls) -> KernelProbe:
        """One of the timed calls; and then their buffers, with whatever they left behind."""

        def verdicts(shape: Shape) -> Iterator[Verdict]:
            self.was_timed = bool(calls.kept)
            calls.settle()
            if self.kernel.example:
                verdict = self._example(shape, calls.kernel_call)
            else:
                draw = self.answered(shape, partial(replace, calls.draw))
                verdict = self.judged(draw, calls.kernel_call)[0]
            yield verdict
            if calls.kept:
                draw = self.answered(shape, partial(calls.draw.with_operands, calls.kept[0]))
                # A PASS keeps the figures of the seeded inputs, which are the same in each run.
                timed = compare(calls.kept[1], draw, lazily=True)
                yield verdict if timed.passed else timed.about("in one of the timed calls")

        return KernelProbe(lambda shape: worst(verdicts(shape)))

    @property
    def loud_ends(self) -> list[KernelProbe]:
        """Empty where the precision needs none."""
        if not (self.is_narrow and "magnitudes" in self.kernel.probes):
            return []
        label = "with the last row and column of each input made larger"
        return [self.stressed(Stress(stresses.with_loud_ends), label)]

    def magnitudes(self, few: bool) -> Iterator[KernelProbe]:
        groups = {f"`{name}`": [name] for name in self.drawer.scalable}
        if len(groups) > 1:
            groups = {**({} if few else groups), "all inputs": self.drawer.scalable}
        for subject, names in groups.items():
            for spelt, factor in _FACTORS.items():
                stress = Stress(stresses.scaled_by(factor), names)
                yield self.stressed(stress, f"with {subject} × {spelt}")

    def layouts(self, shape: Shape) -> Iterator[KernelProbe]:
        yield self.stressed(
            Stress(layout=stresses.with_gaps_between_rows), "with gaps between the rows"
        )
        arrays = listed(self.drawer.draw(shape).operands)
        sliced = {place: name for place, (name, each) in enumerate(arrays) if len(each.shape) > 1}
        for place, name in sliced.items() if len(sliced) > 1 else ():
            label = f"with gaps between the rows of `{name}` alone"
            yield self.stressed(Stress(layout=stresses.with_gaps_in(place)), label)
        if any(len(each.shape) > 2 for _, each in arrays):
            yield KernelProbe(
                self._with_outer_gaps, "with gaps on the outer axes", is_stressed=True
            )
        label = "with each input at an odd offset in its memory"
        yield self.stressed(Stress(layout=stresses.at_an_odd_offset), label)

    def _with_outer_gaps(self, shape: Shape) -> Verdict:
        try:
            return self._once(shape, Stress(layout=stresses.with_gaps_on_outer_axes))
        except _OBJECTIONS as error:  # as `view` does, and so nothing is wrong in silence
            raise PassedOver(f"the kernel refuses it: {error}") from error

    def _huge(self, shape: Shape) -> Verdict:
        if not (self.kernel.insists_on_huge or self.context.device.startswith("cuda")):
            raise PassedOver("only a GPU gets so many, unless the probe huge is turned on")
        try:
            return worst(verdicts_on_huge(self.draw(shape)))
        except (*_OBJECTIONS, MemoryError) as error:
            raise PassedOver(f"the kernel refuses it: {error}") from error

    def _refill(self, shape: Shape) -> Verdict:
        first, second = self.draw(shape), self.draw(shape, 1)
        if kept := {name: first.operands[name] for name in self.kernel.constants}:
            second = replace(second, operands=second.operands | kept)
        (call := KernelCall(first)).outputs()
        del first
        if not call.can_hold(second):
            raise PassedOver("two draws of the inputs differ in shape")
        call.refill(second)
        return self.judged(second, call)[0]

    def _repeated(self, draw: Draw, first: Outputs, later: list[KernelCall]) -> Iterator[Verdict]:
        """Later outputs are judged only where their bits differ from the first."""
        for number, each in enumerate(later, 2):
            if not _same_bits(got := each.outputs(draw.answer.outputs), first):
                yield compare(got, draw).about(f"on call {number} with the same inputs")
        yield from filter(None, [later[-1].damage()])

    def _repeats(self, shape: Shape) -> Verdict:
        call = KernelCall(draw := self.draw(shape))
        verdict, first = self.judged(draw, call)
        return worst(chain([verdict], self._repeated(draw, first, [call] * (_REPEATS - 1))))

    def _further_draws(self, shape: Shape) -> Iterator[Verdict]:
        """Memory can hold one right answer from an earlier call, but hardly two; and the lean."""
        lean, rows, seeks_a_lean = Lean(self.drawer.scalable), 0, True
        most_for_rows = _MOST_DRAWS_FOR_ROWS // (4 if self.kernel.backward else 1)
        for number in range(1, _MOST_DRAWS + 1):
            (draw := self.draw(shape, number)).is_kept_for_a_lean = seeks_a_lean
            verdict, got = self.judged(draw, lazily=not seeks_a_lean)
            which = "a second draw" if number == 1 else f"draw {number + 1}"
            yield verdict.about(f"on {which} of the inputs")
            fits = "lean" in self.kernel.probes and self.kernel.kind != "ids"
            if not fits or draw.is_float64:
                return
            if seeks_a_lean:
                lean.add(draw, got)
                yield lean.failure() or verdict
            seeks_a_lean = number < 2 or lean.is_in_doubt
            rows += max(int(np.prod(output.shape[:-1])) for output in got.values())
            few_rows = self.is_narrow and rows < _ROWS_IN_16_BITS and not self.kernel.axes
            cost = (draw.work + _WORK_OF_ANY_DRAW) * (_COST_OF_CANCELLED if draw.cancelled else 1)
            del draw, got  # before the next is made
            wanted = seeks_a_lean or (few_rows and number < most_for_rows)
            is_cheap = number * cost < _WORK_FOR_DRAWS
            if not ((wanted and is_cheap) or (lean.is_likely and number < 2 * FEWEST_DRAWS)):
                return
