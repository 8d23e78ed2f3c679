"""Going along each axis of a kernel, and through mixtures of sizes, as far as is affordable."""

import math
from collections.abc import Iterator, Sequence

import numpy as np

from perfpar.core.case import Shape
from perfpar.core.verdict import Status, Verdict
from perfpar.harness import shapes as sizes_of
from perfpar.harness.trials import Trials, key_of

# Work is counted in the elements that the reference's operations produce.
SMALL_WORK = 1 << 16
USUAL_WORK = 1 << 21  # of a mixture, and of the shape that gets the other probes
MOST_WORK = 1 << 25  # of one shape, unless a declared one has more
_MIXTURES = 24
_ODD_SIZES = (37, 3)


def expected_trials(axes: sizes_of.Axes) -> int:
    return 2 * sum(len(sizes_of.edges(sizes)) for sizes in axes.values()) + _MIXTURES * bool(axes)


class AxisSweep:
    def __init__(self, trials: Trials, axes: sizes_of.Axes) -> None:
        self._trials, self._axes, self.probes = trials, axes, trials.probes
        self._growth: dict[str, dict[int, float]] = {}  # the work of each size, on the small shape
        # Only a short row has all its values far below zero, or all of them tiny.
        self.thin: list[Shape] = []
        self.longest: dict[str, Shape] = {}  # that passed along each axis

    def _small_shape(self, declared: Shape, accepted: bool) -> Shape | None:
        """Powers of two, which meet most constraints, from a shape that is known to."""
        shape: Shape | None = declared
        if not accepted:
            levels = (
                {a: sizes_of.at_least(s, n) for a, s in self._axes.items()} for n in (4, 64, 256)
            )
            shape = next(
                filter(self._trials.accepts, ({**declared, **each} for each in levels)), None
            )
        if shape is None:
            return None
        for axis in 2 * sorted(self._axes, key=lambda each: -declared[each]):
            sizes = self._axes[axis]
            smaller = (sizes_of.at_least(sizes, 4 << k) for k in range(shape[axis].bit_length()))
            nearby = ({**shape, axis: size} for size in smaller if size < shape[axis])
            shape = next(filter(self._trials.accepts, nearby), shape)
        return shape

    def _odd_shape(self, shape: Shape) -> Shape:
        """Where a partial tile on one axis meets a partial tile on another."""
        for axis in sorted(self._axes, key=lambda each: -self._axes[each][-1]):
            room = SMALL_WORK / self._trials.work(shape) * shape[axis]
            odd = (
                sizes_of.at_least(self._axes[axis], size)
                for size in _ODD_SIZES
                if size <= max(3, room)
            )
            shape = next(
                filter(self._trials.accepts, ({**shape, axis: size} for size in odd)), shape
            )
        return shape

    def _with_size(self, base: Shape, axis: str, size: int) -> Shape | None:
        """Sizes may constrain each other, as queries and keys do, so another may have to follow."""
        if self._trials.accepts(shape := {**base, axis: size}):
            return shape
        if key_of(shape) in self.probes.work:  # the reference took it
            return None
        for other, sizes in self._axes.items():
            both = {**shape, other: sizes_of.at_least(sizes, size)}
            affordable = (
                self._trials.work(base) * size / base[axis] * both[other] / base[other] <= MOST_WORK
            )
            if other == axis or not affordable or key_of(both) in self._trials.statuses:
                continue
            if (verdict := self._trials.verdict(both, self.probes.plain)).status is not Status.SKIP:
                self._trials.take(both, self.probes.plain, verdict)
                return both
        return None

    def _along(self, base: Shape, axis: str, sizes: Sequence[int], most: float) -> Iterator[Shape]:
        """The accepted shapes, from small to large, for as long as they are affordable."""
        few = set(sizes_of.past_edges(self._axes[axis]))
        last_size, last_work, power = base[axis], self._trials.work(base), 1.0
        for size in sizes:
            work = last_work * (max(size, 1) / max(last_size, 1)) ** power
            if work > most:
                self._trials.note(
                    {**base, axis: size}, Verdict(Status.SKIP, "it is too large to sweep")
                )
            elif (work <= USUAL_WORK or size in few) and (
                shape := self._with_size(base, axis, size)
            ):
                if size >= 1.5 * last_size > 0:
                    growth = math.log(self._trials.work(shape) / last_work) / math.log(
                        size / last_size
                    )
                    last_size, last_work, power = size, self._trials.work(shape), max(1.0, growth)
                yield shape

    def _mixtures(self, small: Shape, most: float) -> Iterator[Shape]:
        def work_of(shape: Shape) -> float:
            """As if the axes multiplied, which is the most that they do."""
            works = (
                np.interp(shape[axis], sorted(by_size), sorted(by_size.values()), right=np.inf)
                for axis, by_size in self._growth.items()
            )
            return float(
                math.prod(work / self._trials.work(small) for work in works)
                * self._trials.work(small)
            )

        largest = {**small, **{axis: max(by_size) for axis, by_size in self._growth.items()}}
        if work_of(largest) <= most:
            yield largest
        random = np.random.default_rng(self.probes.kernel.seed)
        for number in range(_MIXTURES):
            shape = dict(small)
            for axis in random.permutation(list(self._axes)).tolist():
                sizes, edges = self._axes[axis], list(self._growth[axis])
                anywhere = sizes_of.at_least(
                    sizes, (sizes[0] + 1) * (max(edges) / (sizes[0] + 1) or 1) ** random.random()
                )
                for size in (anywhere,) * (number % 2) + tuple(random.permutation(edges).tolist()):
                    if work_of({**shape, axis: size}) <= max(USUAL_WORK, self._trials.work(small)):
                        shape[axis] = size
                        break
            yield shape

    def run(self, declared: Shape, accepted: bool) -> None:
        if (small := self._small_shape(declared, accepted)) is None:
            return
        most = max(MOST_WORK, 2 * self.probes.work.get(key_of(declared), 0))
        if self._trials.work(small) > MOST_WORK:  # large weights, say, which no axis makes smaller
            for size in (0, _ODD_SIZES[0]):
                self._trials.accepts(
                    {**small, **{a: sizes_of.at_least(s, size) for a, s in self._axes.items()}}
                )
            return
        odd = self._odd_shape(small)
        for axis, sizes in self._axes.items():
            self._growth[axis] = {small[axis]: self._trials.work(small)}
            few = sizes_of.past_edges(sizes)
            for shape in self._along(small, axis, sizes_of.edges(sizes), most):
                self._growth[axis][shape[axis]] = self._trials.work(shape)
                self.longest[axis] = shape
                self._trials.try_loud_ends(shape)
            for _ in self._along(odd, axis, few, USUAL_WORK) if odd != small else ():
                pass
        for shape in self._mixtures(small, most):
            self._trials.accepts(shape)
        self.thin = [odd, *({**odd, axis: sizes[0]} for axis, sizes in self._axes.items())]
