"""A small steady error, which rounding hides in each element but not in a fit over many.

The error is fitted against the answer, and against the answer's response to each input. The
standard error comes from the spread between draws, since the errors within one are not
independent: a whole row shares the rounding of its sum.
"""

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from perfpar.core.arrays import Array
from perfpar.core.formatting import number
from perfpar.core.verdict import Status, Verdict
from perfpar.harness.draws import Draw
from perfpar.harness.operands import Operand, mapped
from perfpar.parity.kernels import relative_errors, scales_of
from perfpar.parity.outputs import Outputs
from perfpar.parity.tolerance import as_rows, row_blocks

FEWEST_DRAWS = 8
_STANDARD_ERRORS = 6
_NUDGE = 2.0**-12
_MOST_RESPONSES = 4
_FEWEST_FOR_AN_ACCOUNT = 32
_LARGEST_PRODUCT = 1e150  # whose square is finite
_FLOAT32_ROUNDING = 2.0**-24
_FAST_MATH_ROUNDINGS = 8  # approximate exp and rsqrt lean by a few
_LOOP_ROUNDINGS = 0.25  # × √n: a long float32 loop drops the low bits of like terms alike

Direction = tuple[str, str | None]  # an output, and the input that it responds to or None


def _responses(draw: Draw, name: str) -> Outputs:
    def nudged(each: str, operand: Operand) -> Operand:
        if each != name or not operand.is_floating:
            return operand
        return replace(operand, memory=operand.memory.astype(np.float64) * (1 + _NUDGE))

    try:
        return draw.with_operands(mapped(draw.operands, nudged)).answer.outputs
    except Exception:  # the nudge has left its domain, as for a probability of 1: so no response
        return draw.answer.outputs


class Lean:
    """The fits of one shape's draws so far."""

    def __init__(self, scalable: Sequence[str]) -> None:
        self._inputs: list[str | None] = [None, *scalable[:_MOST_RESPONSES]]
        # For each draw: the kernel's slope, the baseline's, and the direction's size.
        self._fits: dict[Direction, list[tuple[float, float, float]]] = defaultdict(list)
        self._allowed = 0.0
        self.draws = 0

    def add(self, draw: Draw, got: Outputs) -> None:
        wanted = {n: a for n, a in draw.answer.outputs.items() if a.dtype == np.float64 and a.size}
        wanted = {n: a for n, a in wanted.items() if got[n].itemsize > 1}  # float8 must be equal
        inputs = self._inputs
        if self.draws >= 2:
            inputs = list(dict.fromkeys(name for _, name in self._open()))
        plain = draw.plain_baseline()
        terms = draw.answer.arithmetic.longest_sum
        if not draw.answer.followed:
            terms = max(terms, draw.longest_axis)
        roundings = _FAST_MATH_ROUNDINGS + _LOOP_ROUNDINGS * math.sqrt(terms)
        self._allowed = max(self._allowed, draw.precision.rounding + roundings * _FLOAT32_ROUNDING)

        scales = {
            n: scales_of(a, draw.precision, False, draw.cancelled.get(n)) for n, a in wanted.items()
        }
        sizes = {}
        for output, want in wanted.items():
            sizes[output] = size = _dots(want, scales[output], None)[0]
            if plain.is_given and size:  # such as quantising, which shrinks what it rounds
                of_plain = _dots(want, scales[output], plain.outputs.get(output, want))[0]
                self._allowed = max(self._allowed, math.sqrt(of_plain / size) / 2)
        for name in inputs:
            moved = _responses(draw, name) if name else {}  # one at a time, for the memory
            for output, want in wanted.items():
                sides = got[output], plain.outputs.get(output, want)
                other = moved[output] if name and moved[output].shape == want.shape else None
                weight, *shared = _dots(want, scales[output], other, *sides)
                step = -1.0 if other is None else _NUDGE
                if sizes[output] and weight:
                    # Where the answer hardly responds, any error would look like a large lean.
                    effect = min(1.0, math.sqrt(weight / step**2 / sizes[output]))
                    slope, of_plain = (each * step / weight for each in shared)
                    self._fits[output, name].append((slope, of_plain, effect))
        self.draws += 1

    def _measured(self, direction: Direction) -> tuple[float, float, float]:
        """The lean's effect, its standard error, and what is allowed."""
        slopes, of_plain, effects = np.array(self._fits[direction]).T
        leans = slopes * effects
        allowed = self._allowed + abs(float((of_plain * effects).mean()))
        error = leans.std(ddof=1) / math.sqrt(len(leans)) if len(leans) > 1 else allowed / 4
        return abs(float(leans.mean())), float(error), allowed

    def _open(self) -> list[Direction]:
        measured = {direction: self._measured(direction) for direction in self._fits}
        return [d for d, (lean, error, allowed) in measured.items() if lean + 2 * error > allowed]

    @property
    def is_in_doubt(self) -> bool:
        return bool(self._open())

    @property
    def is_likely(self) -> bool:
        return any(lean > allowed for lean, _, allowed in map(self._measured, self._fits))

    def failure(self) -> Verdict | None:
        ratios = {}
        for direction, fits in self._fits.items():
            lean, error, allowed = self._measured(direction)
            if len(fits) >= FEWEST_DRAWS and lean - _STANDARD_ERRORS * error > allowed:
                ratios[direction] = lean / (allowed + _STANDARD_ERRORS * error)
        if not ratios:
            return None
        # An output that is linear in an input leans alike on both; the plainer account wins.
        output, name = found = max(ratios, key=lambda d: ratios[d] * (1.0 if d[1] else 1.25))
        slope = float(np.mean([fit[0] for fit in self._fits[found]]))
        message = (
            f"a steady lean, {_as_if(name, slope)}, is"
            f" {number(ratios[found])}× the tolerance over {self.draws} draws"
        )
        return Verdict(Status.FAIL, message, ratios[found]).about(output)


def _as_if(name: str | None, slope: float) -> str:
    digits = max(3, 1 - math.floor(math.log10(abs(slope))))
    return f"as if {f'`{name}`' if name else 'the output'} were × {1 + slope:.{digits}f}"


def account(draw: Draw, got: Outputs, scalable: Sequence[str]) -> str | None:
    """The one lean that makes up most of a failure's error, if there is one."""
    names: list[str | None] = [None, *scalable[:_MOST_RESPONSES]]
    for name in names:
        moved = _responses(draw, name) if name else {}
        for output, want in draw.answer.outputs.items():
            if want.dtype != np.float64 or want.size < _FEWEST_FOR_AN_ACCOUNT:
                continue
            if name and moved[output].shape != want.shape:
                continue
            scales, other = scales_of(want, draw.precision), moved.get(output)
            weight, shared = _dots(want, scales, other, got[output])
            slope = (_NUDGE if name else -1.0) * shared / weight if weight else 0.0
            is_most = shared**2 > weight * _dots(want, scales, got[output])[0] / 2
            if is_most and draw.precision.rounding < abs(slope) < 1:
                return _as_if(name, slope)
    return None


def _dots(want: Array, scales: Array, first: Array | None, *others: Array) -> list[float]:
    """The products of the first's relative errors with themselves, and with each other's.

    None stands for zeros, whose errors are the answer, negated.
    """
    want, totals = as_rows(want), np.zeros(1 + len(others))
    zeros = np.broadcast_to(np.int8(0), want.shape)
    sides = [as_rows(each) for each in (zeros if first is None else first, *others)]
    for rows in row_blocks(want):
        errors = [relative_errors(each[rows], want[rows], scales[rows]) for each in sides]
        totals += [np.einsum("ij,ij->", errors[0], each) for each in errors]
    return list(map(float, totals.clip(-_LARGEST_PRODUCT, _LARGEST_PRODUCT)))
