"""Choosing the shapes and probes that judge a kernel, and reporting its first failure."""

import math
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace

import numpy as np

from perfpar.core.case import Shape
from perfpar.core.context import Context
from perfpar.core.evidence import ShapesTried
from perfpar.core.formatting import count
from perfpar.core.verdict import Status, Verdict, worst
from perfpar.errors import Cause, Stopped
from perfpar.harness import shapes as sizes_of
from perfpar.harness.draws import Draw, KernelCall
from perfpar.harness.explaining import Failure, explained
from perfpar.harness.kernel import Kernel, PassedOver
from perfpar.harness.probes import KernelProbe, Probes, require_memory
from perfpar.harness.raised import verdict_for

# Work is counted in the elements that the reference's operations produce.
_SMALL_WORK = 1 << 16
_USUAL_WORK = 1 << 21  # of a mixture, and of the shape that gets the other probes
_MOST_WORK = 1 << 25  # of one shape, unless a declared one has more
_MIXTURES = 24
_ODD_SIZES = (37, 3)
_GRAVEST_FIRST = (Cause.REFUSED, Cause.MODEL_FILES, Cause.REFERENCE, None)


def _key(shape: Shape) -> tuple[int, ...]:
    return tuple(shape.values())


class Sweep:
    def __init__(self, kernel: Kernel, context: Context) -> None:
        self._kernel, self._context = kernel, context
        self.probes = Probes(kernel, context)
        self._axes = kernel.axes if "shapes" in kernel.probes else {}
        self._statuses: dict[tuple[int, ...], Status] = {}
        self._passes: list[Verdict] = []
        self._reasons: Counter[str] = Counter()  # for the shapes that were passed over
        self._probes_passed_over = 0
        self._growth: dict[str, dict[int, float]] = {}  # the work of each size, on the small shape
        self._trials = 0
        # Only a short row has all its values far below zero, or all of them tiny.
        self._thin: list[Shape] = []
        self._undone: list[tuple[Shape, Verdict]] = []  # the declared shapes that were not judged
        edges = sum(len(sizes_of.edges(sizes)) for sizes in self._axes.values())
        self._expected_trials = 2 * len(kernel.shapes) + 2 * edges + _MIXTURES * bool(edges)

    def _verdict(self, shape: Shape, probe: KernelProbe) -> Verdict:
        self._trials += 1
        self._context.progress(self._trials, max(self._trials + 1, self._expected_trials))
        try:
            return probe.run(shape)
        except PassedOver as reason:
            return Verdict(Status.SKIP, str(reason), cause=reason.cause)
        except NotImplementedError as refusal:
            why = f"the kernel refuses it: {refusal}".removesuffix(": ")
            return Verdict(Status.SKIP, why, cause=Cause.REFUSED)
        except Exception as error:
            if (verdict := verdict_for(error)).status is Status.SKIP:
                raise
            if isinstance(error, Stopped):  # a program that has died answers no smaller shape
                flags = sizes_of.as_flags(shape)
                again = f"\nRepeat it with {flags}" if self._kernel.has_sizes else ""
                raise Stopped(f"{error}{again}", error.cause) from error
            return verdict

    def _note(self, shape: Shape, verdict: Verdict) -> None:
        if (key := _key(shape)) in self._statuses and verdict.status is Status.SKIP:
            self._probes_passed_over += 1
            return
        self._statuses[key] = verdict.status
        if verdict.passed:
            self._passes.append(verdict)
        elif verdict.status is Status.SKIP:
            self._reasons[verdict.message.partition("\n")[0][:200]] += 1

    def _try(self, shape: Shape, probe: KernelProbe) -> bool:
        """Whether it passed, as opposed to being passed over."""
        return self._take(shape, probe, self._verdict(shape, probe))

    def _take(self, shape: Shape, probe: KernelProbe, verdict: Verdict) -> bool:
        if verdict.status is Status.SKIP and shape in self._kernel.shapes:
            is_first = _key(shape) not in self._statuses
            if is_first or (verdict.cause is Cause.REFUSED and not probe.is_stressed):
                self._undone.append((shape, verdict))
        self._note(shape, verdict)
        if verdict.status in (Status.FAIL, Status.ERROR):
            raise Failure(shape, probe, verdict)
        return verdict.passed

    def _accepts(self, shape: Shape) -> bool:
        if (status := self._statuses.get(_key(shape))) is not None:
            return status is Status.PASS
        return self._try(shape, self.probes.plain)

    def _work(self, shape: Shape) -> float:
        return self.probes.work[_key(shape)]

    def _small_shape(self, declared: Shape, accepted: bool) -> Shape | None:
        """Powers of two, which meet most constraints, from a shape that is known to."""
        shape: Shape | None = declared
        if not accepted:
            levels = (
                {a: sizes_of.at_least(s, n) for a, s in self._axes.items()} for n in (4, 64, 256)
            )
            shape = next(filter(self._accepts, ({**declared, **each} for each in levels)), None)
        if shape is None:
            return None
        for axis in 2 * sorted(self._axes, key=lambda each: -declared[each]):
            sizes = self._axes[axis]
            smaller = (sizes_of.at_least(sizes, 4 << k) for k in range(shape[axis].bit_length()))
            nearby = ({**shape, axis: size} for size in smaller if size < shape[axis])
            shape = next(filter(self._accepts, nearby), shape)
        return shape

    def _odd_shape(self, shape: Shape) -> Shape:
        """Where a partial tile on one axis meets a partial tile on another."""
        for axis in sorted(self._axes, key=lambda each: -self._axes[each][-1]):
            room = _SMALL_WORK / self._work(shape) * shape[axis]
            odd = (
                sizes_of.at_least(self._axes[axis], size)
                for size in _ODD_SIZES
                if size <= max(3, room)
            )
            shape = next(filter(self._accepts, ({**shape, axis: size} for size in odd)), shape)
        return shape

    def _with_size(self, base: Shape, axis: str, size: int) -> Shape | None:
        """Sizes may constrain each other, as queries and keys do, so another may have to follow."""
        if self._accepts(shape := {**base, axis: size}):
            return shape
        if _key(shape) in self.probes.work:  # the reference took it
            return None
        for other, sizes in self._axes.items():
            both = {**shape, other: sizes_of.at_least(sizes, size)}
            affordable = (
                self._work(base) * size / base[axis] * both[other] / base[other] <= _MOST_WORK
            )
            if other == axis or not affordable or _key(both) in self._statuses:
                continue
            if (verdict := self._verdict(both, self.probes.plain)).status is not Status.SKIP:
                self._take(both, self.probes.plain, verdict)
                return both
        return None

    def _along(self, base: Shape, axis: str, sizes: Sequence[int], most: float) -> Iterator[Shape]:
        """The accepted shapes, from small to large, for as long as they are affordable."""
        few = set(sizes_of.past_edges(self._axes[axis]))
        last_size, last_work, power = base[axis], self._work(base), 1.0
        for size in sizes:
            work = last_work * (max(size, 1) / max(last_size, 1)) ** power
            if work > most:
                self._note({**base, axis: size}, Verdict(Status.SKIP, "it is too large to sweep"))
            elif (work <= _USUAL_WORK or size in few) and (
                shape := self._with_size(base, axis, size)
            ):
                if size >= 1.5 * last_size > 0:
                    growth = math.log(self._work(shape) / last_work) / math.log(size / last_size)
                    last_size, last_work, power = size, self._work(shape), max(1.0, growth)
                yield shape

    def _mixtures(self, small: Shape, most: float) -> Iterator[Shape]:
        def work_of(shape: Shape) -> float:
            """As if the axes multiplied, which is the most that they do."""
            works = (
                np.interp(shape[axis], sorted(by_size), sorted(by_size.values()), right=np.inf)
                for axis, by_size in self._growth.items()
            )
            return float(math.prod(work / self._work(small) for work in works) * self._work(small))

        largest = {**small, **{axis: max(by_size) for axis, by_size in self._growth.items()}}
        if work_of(largest) <= most:
            yield largest
        random = np.random.default_rng(self._kernel.seed)
        for number in range(_MIXTURES):
            shape = dict(small)
            for axis in random.permutation(list(self._axes)).tolist():
                sizes, edges = self._axes[axis], list(self._growth[axis])
                anywhere = sizes_of.at_least(
                    sizes, (sizes[0] + 1) * (max(edges) / (sizes[0] + 1) or 1) ** random.random()
                )
                for size in (anywhere,) * (number % 2) + tuple(random.permutation(edges).tolist()):
                    if work_of({**shape, axis: size}) <= max(_USUAL_WORK, self._work(small)):
                        shape[axis] = size
                        break
            yield shape

    def _sweep_axes(self, declared: Shape, accepted: bool) -> None:
        if (small := self._small_shape(declared, accepted)) is None:
            return
        most = max(_MOST_WORK, 2 * self.probes.work.get(_key(declared), 0))
        if self._work(small) > _MOST_WORK:  # large weights, say, which no axis makes smaller
            for size in (0, _ODD_SIZES[0]):
                self._accepts(
                    {**small, **{a: sizes_of.at_least(s, size) for a, s in self._axes.items()}}
                )
            return
        odd = self._odd_shape(small)
        for axis, sizes in self._axes.items():
            self._growth[axis] = {small[axis]: self._work(small)}
            few = sizes_of.past_edges(sizes)
            for shape in self._along(small, axis, sizes_of.edges(sizes), most):
                self._growth[axis][shape[axis]] = self._work(shape)
                self._try_loud_ends(shape)
            for _ in self._along(odd, axis, few, _USUAL_WORK) if odd != small else ():
                pass
        for shape in self._mixtures(small, most):
            self._accepts(shape)
        self._thin = [odd, *({**odd, axis: sizes[0]} for axis, sizes in self._axes.items())]

    def _try_loud_ends(self, shape: Shape) -> None:
        for probe in self.probes.loud_ends:
            self._try(shape, probe)

    def _other_probes(self, declared: Sequence[Shape]) -> None:
        names = list(self._kernel.shapes[0])
        work = self.probes.work
        passed = sorted(
            (k for k, s in self._statuses.items() if s is Status.PASS), key=work.__getitem__
        )
        usual = [key for key in passed if work[key] <= _USUAL_WORK]
        key = usual[-1] if usual else passed[0]
        shape = next((s for s in declared if _key(s) in usual), dict(zip(names, key, strict=True)))
        if shape not in declared:
            self._try(shape, self.probes.further_draws)
        self._try_loud_ends(shape)
        for name in ("refill", "repeats", "strides", "signs"):
            if name in self._kernel.probes:
                self._try(shape, getattr(self.probes, name))
        if "magnitudes" in self._kernel.probes:
            for probe in self.probes.magnitudes(few=self._work(shape) > _MOST_WORK):
                self._try(shape, probe)
            for thin in filter(self._accepts, self._thin):
                for probe in self.probes.magnitudes(few=True):
                    self._try(thin, probe)

    def judge(self, timed: KernelProbe | None) -> Verdict:
        """`timed` takes the place of the plain probe at the first declared shape."""
        try:
            shapes, plain = self._kernel.shapes, self.probes.plain
            firsts = [timed or plain, *[plain] * (len(shapes) - 1)]
            declared = [s for s, probe in zip(shapes, firsts, strict=True) if self._try(s, probe)]
            if self._axes:
                start = min(declared, key=self._work, default=shapes[0])
                self._sweep_axes(start, accepted=bool(declared))
            for shape in () if self._kernel.example else declared:
                self._try(shape, self.probes.further_draws)
            if self._passes:
                self._other_probes(declared)
        except Failure as failure:
            again = replace(failure, probe=plain) if failure.probe is timed else failure
            verdict = explained(again, self.probes, self._axes, self._recorded)
        else:
            verdict = self._without_declared_shape(bool(declared)) or self._summed_up()
        if not self._kernel.has_sizes:
            return verdict
        return replace(verdict, evidence={**verdict.evidence, "shapes_tried": self._shapes_tried()})

    def _without_declared_shape(self, any_passed: bool) -> Verdict | None:
        """No PASS without each declared shape, unless it is optional or does not fit in memory."""
        kernel = self._kernel
        needed = [
            (shape, verdict)
            for shape, verdict in self._undone
            if verdict.cause and not (verdict.cause is Cause.REFUSED and shape in kernel.optional)
        ]
        if not (undone := needed if any_passed else needed or self._undone):
            return None
        shape, verdict = min(undone, key=lambda each: _GRAVEST_FIRST.index(each[1].cause))
        if kernel.example:
            verdict = verdict.about(f"on {kernel.described(shape)}")
        elif shape and len(self._statuses) > 1:
            verdict = verdict.about(f"at the declared shape {sizes_of.spelled(shape)}")
        if needed and verdict.cause is Cause.REFUSED and (self._passes or self._answers_anything()):
            others = "" if kernel.example else " choose other shapes with shapes= or --shape,"
            message = (
                f"{verdict.message}. It answers other inputs, so it must answer these: support"
                f" them,{others} or leave the case out"
            )
            return Verdict(Status.ERROR, message, cause=Cause.REFUSED)
        is_useless = not shape and verdict.cause is Cause.REFERENCE  # no other shape could do
        return replace(verdict, status=Status.ERROR) if is_useless else verdict

    def _answers_anything(self) -> bool:
        """A toy shape, or another case: then it is not the precision that the kernel lacks."""
        own, declared = self._kernel, self._kernel.shapes[0]
        toys = [
            (own, {axis: min(size, most) for axis, size in declared.items()}) for most in (1, 4)
        ]
        for kernel, shape in [*toys, *((each, each.shapes[0]) for each in own.siblings)]:
            with suppress(Exception):
                require_memory(kernel, shape)
                KernelCall(Draw.of(kernel, self._context, shape, 0)).run()
                return True
        return False

    def _summed_up(self) -> Verdict:
        reasons = "; ".join(reason for reason, _ in self._reasons.most_common(3))
        verdict = worst(self._passes)
        judged = count(len(self._statuses) - self._reasons.total(), "shape")
        parts = [f"{judged} judged"] if self._kernel.has_sizes or self._reasons else []
        if self._reasons:
            parts.append(f"{self._reasons.total():,} passed over ({reasons})")
        if self._probes_passed_over:
            parts.append(f"{count(self._probes_passed_over, 'probe')} passed over")
        return replace(
            verdict, message="; ".join(filter(None, [", ".join(parts), verdict.message]))
        )

    def _recorded(self, shape: Shape, probe: KernelProbe) -> Verdict:
        try:
            verdict = self._verdict(shape, probe)
        except Stopped:  # a size that it cannot run must not hide the failure in hand
            return Verdict(Status.SKIP)
        if verdict.status is not Status.SKIP:
            self._statuses[_key(shape)] = verdict.status
        return verdict

    def _shapes_tried(self) -> ShapesTried:
        def having(*statuses: Status) -> list[list[int]]:
            return [list(key) for key, status in self._statuses.items() if status in statuses]

        return ShapesTried(
            axes=list(self._kernel.shapes[0]),
            passed=having(Status.PASS),
            failed=having(Status.FAIL, Status.ERROR),
            passed_over=having(Status.SKIP),
        )
