"""The probe `patterns`: which input gets which pattern, and the two that need more than a draw."""

from collections.abc import Iterator, Sequence
from functools import partial

import numpy as np

from perfpar.core.arrays import Array
from perfpar.core.case import Shape
from perfpar.core.precision import Precision
from perfpar.core.verdict import Status, Verdict, worst
from perfpar.harness.calls import KernelCall
from perfpar.harness.draws import Draw
from perfpar.harness.gradients import UPSTREAM
from perfpar.harness.kernel import PassedOver
from perfpar.harness.operands import Operand, Operands, mapped
from perfpar.harness.patterns import EMPTY_ROW, PATTERNS, VARIED, Pattern, showing_only
from perfpar.harness.probes import NOT_FINITE, KernelProbe, Probes
from perfpar.harness.roles import can_be_emptied, is_untrained_weight, readings_of_a_mask
from perfpar.harness.stresses import Stress
from perfpar.harness.unused import filled, unused_elements

_SPIKE = 16.0  # × the largest value
_ABOVE_ANY_MASK = -4096.0
_MOST_WORK_FOR_A_SEARCH = 1 << 21
_ENDS = {"start": (-1,), "middle": (0, -1), "end": (0,)}  # what is hidden, and what stays


def _with_a_spike(factor: float, is_moved: bool, values: Array, _: Precision) -> Array:
    """One element is made large, at a place that a glance would miss; and then changes places."""
    flat = values.flatten()
    places = np.flatnonzero(np.isfinite(flat) & (flat != 0))
    if places.size:
        here, there = (
            places[int(share * places.size) | (places.size > 2)] for share in (0.13, 0.58)
        )
        flat[here] = factor * flat[places[np.abs(flat[places]).argmax()]]
        if is_moved:
            flat[[here, there]] = flat[[there, here]]
    return flat.reshape(values.shape)


def _labels_off_the_mask(operands: Operands, name: str) -> Operands:
    """A loss is finite only if each row's label, an index into that row, is not masked."""
    if not isinstance(scores := operands[name], Operand) or not scores.memory.size:
        return {}
    spared = np.isfinite(scores.values)
    last_spared = spared.shape[-1] - 1 - spared[..., ::-1].argmax(axis=-1)
    return {
        other: each.holding(np.where(each.values < 0, each.values, last_spared))
        for other, each in operands.items()
        if isinstance(each, Operand) and each.memory.dtype.kind in "iu"
        if each.shape == scores.shape[:-1] and each.values.max() < scores.shape[-1]
    }


def _bares_a_finite_mask(draw: Draw, name: str) -> bool:
    """Beside -inf, what the reference hides under a mask of -1e9 comes out on top."""

    def less_masked(each: str, operand: Operand) -> Operand:
        if each != name or not operand.is_floating:
            return operand
        return operand.holding(np.where(operand.values == -np.inf, _ABOVE_ANY_MASK, operand.values))

    other = draw.with_operands(mapped(draw.operands, less_masked)).answer.outputs
    return not all(
        (np.isclose(want, other[key], rtol=1e-3, atol=1e-3) | (want == -np.inf)).all()
        for key, want in draw.answer.outputs.items()
        if want.dtype == np.float64
    )


def _leaves_the_rest_alone(masked: Draw, plain: Draw) -> bool:
    pairs = zip(masked.answer.outputs.values(), plain.answer.outputs.values(), strict=True)
    return all(a.shape == b.shape and ((a == b) | (a == -np.inf)).all() for a, b in pairs)


class PatternProbes:
    def __init__(self, probes: Probes) -> None:
        self._probes, self._may_enlarge = probes, "magnitudes" in probes.kernel.probes
        self._unmaskable: set[str] = set()  # inputs in which -inf leaves no finite answer

    @property
    def _inputs(self) -> list[str]:
        kernel, scalable = self._probes.kernel, self._probes.drawer.scalable
        if "patterns" not in kernel.probes:
            return []
        return [name for name in scalable if name not in (UPSTREAM, *kernel.constants)]

    def _probe(self, pattern: Pattern, subject: str, names: list[str]) -> KernelProbe:
        label, stress = f"with {pattern.words.format(subject)}", pattern.on(*names)
        if pattern.masks:
            return KernelProbe(partial(self._masked, stress), label, is_stressed=True)
        return self._probes.stressed(stress, label)

    def _masked(self, stress: Stress, shape: Shape) -> Verdict:
        probes, [name] = self._probes, stress.names
        masked = probes.drawer.draw(shape, 0, stress)
        try:
            draw = probes.answered(shape, lambda: masked, stressed=True)
        except PassedOver as reason:
            if str(reason) != NOT_FINITE:
                raise
            self._unmaskable.add(name)
            if not (labels := _labels_off_the_mask(masked.operands, name)):
                raise
            draw = probes.answered(
                shape, lambda: masked.with_operands(masked.operands | labels), True
            )
            self._unmaskable.remove(name)
        with probes.allowing_objections(draw):
            verdict = probes.judged(draw)[0]
        if not verdict.passed and _bares_a_finite_mask(draw, name):
            raise PassedOver("it lays bare what a finite mask hides")
        if not verdict.passed and _leaves_the_rest_alone(draw, probes.draw(shape)):
            raise PassedOver("it is no mask here, since the finite answers do not depend on it")
        return verdict

    def of_values(self, patterns: Sequence[Pattern] = PATTERNS) -> Iterator[KernelProbe]:
        dtype = None if self._probes.kernel.arithmetic else self._probes.context.dtype
        for pattern in patterns:
            if (pattern.enlarges and not self._may_enlarge) or pattern.only_in not in (None, dtype):
                continue
            if pattern.all_at_once and self._inputs:
                names = self._probes.drawer.scalable
                yield self._probe(pattern, "all inputs" if names[1:] else f"`{names[0]}`", names)
            for name in () if pattern.all_at_once else self._inputs:
                if not (pattern.masks and name in self._unmaskable):
                    yield self._probe(pattern, f"`{name}`", [name])

    def of_changes(self) -> Iterator[KernelProbe]:
        for name in self._inputs:
            label = f"with one element of `{name}` changed since the call before"
            yield KernelProbe(lambda s, name=name: worst(self._changes(name, s)), label, cost=2)  # type: ignore[misc]

    def _other_inputs(self, shape: Shape) -> list[tuple[str, Operand]]:
        """Those that the probes leave alone, unless a pattern knows what they are for."""
        kernel, drawer = self._probes.kernel, self._probes.drawer
        kept = (*kernel.domains, *kernel.out, *kernel.constants, *drawer.scalable)
        if "patterns" not in kernel.probes or set(drawer.names) <= set(kept):
            return []
        operands = drawer.draw(shape).operands.items()
        return [(n, each) for n, each in operands if isinstance(each, Operand) and n not in kept]

    def of_weights(self, shape: Shape) -> Iterator[KernelProbe]:
        for name, operand in self._other_inputs(shape):
            if is_untrained_weight(name, operand):
                yield self._probe(VARIED, f"`{name}`", [name])

    def of_masks(self, shape: Shape) -> Iterator[KernelProbe]:
        """Whole tiles that are hidden."""
        for name, operand in self._other_inputs(shape):
            for shown, hidden in readings_of_a_mask(name, operand):
                for words, ends in _ENDS.items() if (operand.values == shown).any() else ():
                    stress = Stress(showing_only(ends, shown, hidden), [name], is_pattern=True)
                    label = f"with {hidden} over the {words} of each row of `{name}`"
                    yield self._probes.stressed(stress, label)

    def of_padding(self, shape: Shape) -> Iterator[KernelProbe]:
        """Empty rows, and NaN where nothing should look."""
        for name, operand in self._other_inputs(shape):
            if can_be_emptied(name, operand):
                label = f"with {EMPTY_ROW.words.format(f'`{name}`')}"
                yield KernelProbe(partial(self._empty_row, name), label, is_stressed=True)
        if self._inputs:
            label = "with NaN in elements that the answer does not depend on"
            yield KernelProbe(lambda s: worst(self._with_nan(s)), label, is_stressed=True)

    def _changes(self, name: str, shape: Shape) -> Iterator[Verdict]:
        probes = self._probes
        (call := KernelCall(probes.drawer.draw(shape))).outputs()
        for is_moved in (False, True):
            spike = partial(_with_a_spike, _SPIKE if self._may_enlarge else 1.0, is_moved)
            stress = Stress(spike, [name], is_pattern=True)
            call.refill(draw := probes.draw(shape, 0, stress))
            with probes.allowing_objections(draw):
                verdict = probes.judged(draw, call)[0]
            yield verdict

    def _empty_row(self, name: str, shape: Shape) -> Verdict:
        """It counts where the reference gives zeros for it. Any other answer is an accident."""
        draws = [self._probes.draw(shape), self._probes.draw(shape, 0, EMPTY_ROW.on(name))]
        full, emptied = (sum(map(np.count_nonzero, each.answer.outputs.values())) for each in draws)
        if emptied >= full:
            raise PassedOver("the reference gives no zeros for it")
        return self._probes.judged(draws[1])[0]

    def _with_nan(self, shape: Shape) -> Iterator[Verdict]:
        probes = self._probes
        if (plain := probes.draw(shape)).work > _MOST_WORK_FOR_A_SEARCH:
            raise PassedOver("the shape is too large to search")
        inputs = plain.reference_inputs
        names = [name for name in self._inputs if isinstance(inputs.get(name), Operand)]
        found = probes.context.out_of_reach(unused_elements, plain.runner, inputs, names)
        yield Verdict(Status.PASS)
        for name, unused in found.items():
            operands = plain.operands | {name: filled(inputs[name], unused, np.nan)}
            make = partial(
                plain.with_operands, operands, stress=Stress(names=[name], is_pattern=True)
            )
            with probes.allowing_objections(draw := probes.answered(shape, make, stressed=True)):
                verdict = probes.judged(draw, KernelCall(draw))[0]
            yield verdict.about(f"in `{name}`")
