"""What an operation's result suffers in a narrow type, for NumPy and torch alike.

Values stay in float64 and keep its range: the reference itself in 16 bits would overflow just
where the probes look. A tag says which type each value stands for.
"""

import math
from collections import deque
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from perfpar.core.arrays import Array, as_tensor

FLOAT32_BITS = 24
_BITS = {"float32": FLOAT32_BITS, "float16": 11, "bfloat16": 8}
# A shaken run errs by up to this many roundings, so that it crosses any threshold that a right
# kernel might. Its errors are then larger by the gain than those of rounding, of about 0.41.
_SHAKE_ROUNDINGS = 4.0
SHAKE_ERROR = _SHAKE_ROUNDINGS / math.sqrt(3)
SHAKE_GAIN = SHAKE_ERROR / 0.41
# Adding n terms one by one errs by about this × √n roundings, which no usual order exceeds.
_SUM_ROUNDINGS = 0.3
# Libraries approximate erf less closely than exp or tanh: OpenCL allows it 16 units in the last
# place, where the others have 3 to 5. A tolerance is several times the baseline.
_ERF_ROUNDINGS = 4.0
_LIKE_TERM_ROUNDINGS = 0.125  # × n: the errors of like terms add up, and do not cancel
_POWER_ROUNDINGS = 0.25  # × i: the i-th of a series of powers may come of i multiplications
_LEAST_NORMAL_FLOAT16 = 2.0**-14
_LARGEST_SCORE = 2.0**24  # a larger one is a mask
_BLOCK_ELEMENTS = 1 << 15  # float64 temporaries of this size stay in the CPU's cache
_PRODUCTS_PER_ELEMENT = 32  # BLAS does about so many in the time of one elementwise step


@dataclass(frozen=True)
class Tag:
    name: str = "float32"
    bits: int = FLOAT32_BITS  # of the mantissa
    weak: bool = True  # made of constants and integers; it takes the type of what it meets
    is_sum: bool = False  # further terms go to a float32 accumulator
    is_maximum: bool = False  # which is taken away before `exp`, and cancels whatever its error


@dataclass(frozen=True)
class SortedBy:
    """What a sort, a top-k or an argmax chose by. Among equal keys it could have chosen another."""

    keys: Array
    axis: int


def promoted(tags: Iterable[Tag]) -> Tag:
    widest = max((tag for tag in tags if not tag.weak), key=lambda tag: tag.bits, default=Tag())
    return Tag(widest.name, widest.bits, widest.weak)


@dataclass
class Arithmetic:
    """One run of a reference. With no generator it is exact, and only counts the work."""

    working: Tag  # the case's own type
    random: np.random.Generator | None = None
    shaken: bool = False
    has_like_terms: bool = False  # in its sums, as when the inputs are constant
    keeps_exact: bool = False  # what 16 bits hold exactly is never shaken
    has_subnormals: bool = False  # float16 loses the low bits of what is tiny
    int8_factors: bool = False  # in its matrix products
    # The second terms of the differences, in order: this run's are kept, or another's are used.
    kept_terms: list[Any] | None = None
    borrowed_terms: deque[Any] | None = None
    choices: list[SortedBy] = field(default_factory=list)  # of an exact run
    work: float = 0.0  # in elements
    largest_result: int = 0
    largest_score: float = 0.0  # that a softmax has met
    is_undefined: bool = False  # whether NaN or an infinity was made an integer
    longest_sum: float = 1.0
    products: int = 0  # of matrices
    # These two are known of a run that is rounded and not shaken.
    inexact_steps: int = 0
    underflows: bool = False  # whether a value is too small for the type that it stands for
    _is_inexact: bool = False  # of the step in hand

    @property
    def gain(self) -> float:
        """By which this run's errors exceed a plain kernel's."""
        return SHAKE_GAIN if self.shaken else 1.0

    @property
    def is_one_product(self) -> bool:
        """And at most a cast or a scale: there is then no other way to write it."""
        return self.products == 1 and self.inexact_steps <= 2

    def tag_for(self, name: str, source: Tag) -> Tag | None:
        """For a cast to the type `name`; None if that cast really happens, as to float8."""
        if name == "float64":  # which is what `x.dtype` says, whatever x stands for
            return source if source.weak else self.working
        return Tag(name, _BITS[name], source.weak and name == "float32") if name in _BITS else None

    def _noise(self, like: Any) -> Any:
        """Uniform in -1 to 1."""
        assert self.random
        if isinstance(like, np.ndarray):
            return self.random.random(like.shape, np.float32) * 2.0 - np.ones((), np.float64)
        import torch

        generator = torch.Generator(like.device).manual_seed(int(self.random.integers(1 << 62)))
        drawn = torch.rand(like.shape, generator=generator, device=like.device, dtype=torch.float32)
        return drawn.to(like.dtype) * 2 - 1

    def rounded(self, values: Any, bits: int, always: bool = False) -> Any:
        """What is exact in `bits` stays so, unless it is to be shaken `always`."""
        self.count(math.prod(values.shape))
        if self.random is None:
            return values
        self._is_inexact = False
        on_host = getattr(values, "is_cpu", True)
        result = (self._in_blocks if on_host else self._rounded)(values, bits, always)
        self.inexact_steps += self._is_inexact
        return result

    def _in_blocks(self, values: Any, bits: int, always: bool) -> Any:
        """On one thread of NumPy: it needs less memory, and never waits for a core that is busy."""
        is_array = isinstance(values, np.ndarray | np.generic)
        flat = np.ndarray.view((values if is_array else values.numpy()).reshape(-1), np.ndarray)
        result = np.empty_like(flat)
        for start in range(0, flat.size, _BLOCK_ELEMENTS):
            block = slice(start, start + _BLOCK_ELEMENTS)
            result[block] = self._rounded(flat[block], bits, always)
        result = result.reshape(values.shape)
        return result if is_array else as_tensor(result)

    def count(self, elements: int) -> None:
        self.work += elements
        self.largest_result = max(self.largest_result, elements)

    def _rounded(self, values: Any, bits: int, always: bool) -> Any:
        if self.shaken and always:
            return self._shaken(values, bits)
        nearest = _nearest(values, bits)
        if self.shaken:
            return _where(nearest == values, values, self._shaken(values, bits))
        self._is_inexact = self._is_inexact or bool((nearest != values).any())
        tiny = 2.0**-24 if bits == _BITS["float16"] else 2.0**-126
        self.underflows = self.underflows or bool(((abs(values) < tiny) & (values != 0)).any())
        return nearest

    def _shaken(self, values: Any, bits: int) -> Any:
        noise = self._noise(values) * (_SHAKE_ROUNDINGS * 2.0**-bits)
        moved = values * (1 + noise)
        if self.has_subnormals and bits == _BITS["float16"]:
            step = abs(values).clip(max=_LEAST_NORMAL_FLOAT16 * _SHAKE_ROUNDINGS * 2.0**-bits)
            moved = moved + step * self._noise(values)
        return _nearest(moved, bits)

    def scaled(self, values: Any, tag: Tag, divides: bool) -> Any:
        """Even if exact: a kernel may multiply by a reciprocal, and land on a tie's other side."""
        is_wide = tag.bits == FLOAT32_BITS
        always = not tag.weak and (is_wide or (divides and not self.keeps_exact))
        return self.rounded(values, tag.bits, always)

    def as_a_series(self, powers: Any, tag: Tag) -> Any:
        """Powers made of constants alone, such as the frequencies of a rotary embedding."""
        if self.random is None or not tag.weak or not powers.ndim:
            return powers
        spread = self.gain * _POWER_ROUNDINGS * 2.0**-FLOAT32_BITS
        noise = self._noise(powers)
        return powers * (1 + noise * (noise * 0 + 1).cumsum(-1) * spread)

    def as_a_factor(self, values: Any) -> Any:
        """Of a matrix product. One scale for all of it is the plainest way to int8."""
        if self.keeps_exact and self.shaken:  # a kernel may as well multiply a rounded mean of them
            values = self.rounded(values, self.working.bits, always=True)
        if not (self.int8_factors and self.random and math.prod(values.shape)):
            return values
        step = max(float(abs(values).max()), 1e-300) / 127
        return (values / step).round() * step

    def met_scores(self, maxima: Any) -> None:
        if (
            self.random is not None
            and (sizes := abs(maxima[abs(maxima) < _LARGEST_SCORE])).shape[0]
        ):
            self.largest_score = max(self.largest_score, float(sizes.max()))

    def recomputed(self, gradient: Any) -> Any:
        """A backward pass may make a softmax anew, as exp(score - lse), with both in float32."""
        if self.random is None or not self.largest_score:
            return gradient
        spread = self.gain * self.largest_score * 2.0**-FLOAT32_BITS
        return gradient * (1 + self._noise(gradient) * spread)

    def apart(self, result: Any, term: Any, sign: int) -> Any:
        """A sum or difference, with its second `term` as another run has it.

        A kernel may come by two terms in two ways, and then their errors do not cancel.
        """
        if self.kept_terms is not None:
            self.kept_terms.append(term * 1)
        if not self.borrowed_terms or (other := self.borrowed_terms.popleft()).shape != term.shape:
            return result
        moved = result + sign * (other - term)
        return _where(abs(moved) < math.inf, moved, result)

    def chose_by(self, keys: Array, axis: int | None) -> None:
        if self.random is None and keys.ndim:
            flat, keys = axis is None, np.ndarray.view(keys, np.ndarray)
            self.choices.append(SortedBy(keys.flatten() if flat else keys.copy(), axis or 0))

    def approximated(self, erf: Any) -> Any:
        if self.random is None:
            return erf
        spread = self.gain * _ERF_ROUNDINGS * 2.0**-FLOAT32_BITS
        return erf * (1 + self._noise(erf) * spread)

    def added(self, values: Any, tags: Sequence[Tag]) -> tuple[Any, Tag]:
        """A reference that sums in a loop excuses no more than one that calls `sum`."""
        tag = promoted(tags)
        bits = max(tag.bits, FLOAT32_BITS) if any(each.is_sum for each in tags) else tag.bits
        return self.rounded(values, bits), Tag(tag.name, tag.bits, tag.weak, is_sum=True)

    def summed(
        self, total: Any, terms: float, of_squares: Callable[[], Any] | None, in_a_loop: Any = None
    ) -> Any:
        """`total` with the error of a float32 accumulator, which narrower types hide anyway.

        `of_squares` gives the sum of the terms' squares. `in_a_loop` gives the sum as float32
        really makes it, term by term, since like terms lean one way and do not cancel as noise.
        """
        self.longest_sum = max(self.longest_sum, terms)
        self.work += math.prod(total.shape) * terms / _PRODUCTS_PER_ELEMENT
        if self.shaken and terms == 1 and in_a_loop and not self.keeps_exact:
            # x - mean need not be 0, once multiplied out.
            return self.rounded(total, FLOAT32_BITS, always=True)
        is_hidden = self.working.bits < FLOAT32_BITS and not self.has_like_terms
        if self.random is None or is_hidden or terms <= 1 or self.keeps_exact:
            return total
        if of_squares is None:  # what is exact, such as a maximum, was no sum
            size = abs(total) * (_nearest(total, FLOAT32_BITS) != total)
        else:
            size = (total * total + abs(of_squares())) ** 0.5
        roundings = _SUM_ROUNDINGS * math.sqrt(3 * terms)
        if self.has_like_terms:
            roundings = max(roundings, _LIKE_TERM_ROUNDINGS * terms)
        error = self._noise(total) * (roundings * 2.0**-FLOAT32_BITS) * size
        if in_a_loop is not None:
            error = error + (in_a_loop() - total)
        return _where(abs(error) < math.inf, total + self.gain * error, total)


def _where(condition: Any, chosen: Any, otherwise: Any) -> Any:
    if isinstance(chosen, np.ndarray | np.generic):
        return np.where(condition, chosen, otherwise)
    return chosen.where(condition, otherwise)


def _nearest(values: Any, bits: int) -> Any:
    """Veltkamp's split, which rounds the mantissa and leaves the range alone."""
    spread = values * (2.0 ** (53 - bits) + 1)
    nearest = spread - (spread - values)
    lost = nearest != nearest  # infinities, and masks near the largest float64
    return _where(lost, values, nearest) if lost.any() else nearest


def sum_in_a_loop(terms: Array, axes: Sequence[int], shape: Sequence[int]) -> Array:
    moved = np.moveaxis(terms.astype(np.float32), axes, range(-len(axes), 0))
    rows = moved.reshape(math.prod(shape), -1)
    return np.asarray(rows.cumsum(axis=1, out=rows)[:, -1].reshape(shape), np.float64)
