"""Choosing the shapes and probes that judge a kernel, and reporting its first failure."""

import math
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import chain

import numpy as np

from perfpar.core.case import Shape
from perfpar.core.context import Context
from perfpar.core.evidence import ShapesTried
from perfpar.core.formatting import count, some_of
from perfpar.core.verdict import Status, Verdict, worst
from perfpar.errors import Cause, Stopped
from perfpar.harness import shapes as sizes_of
from perfpar.harness.calls import KernelCall, keep_compiling
from perfpar.harness.drawing import Drawer
from perfpar.harness.draws import working_precision
from perfpar.harness.explaining import REPEAT, Explainer, Failure
from perfpar.harness.kernel import ARITHMETICS, INT8, Kernel, PassedOver
from perfpar.harness.memory import require_memory
from perfpar.harness.pattern_probes import PatternProbes
from perfpar.harness.patterns import LONG_PATTERNS
from perfpar.harness.probes import KernelProbe, Probes
from perfpar.harness.raised import verdict_for

# Work is counted in the elements that the reference's operations produce.
_SMALL_WORK = 1 << 16
_USUAL_WORK = 1 << 21  # of a mixture, and of the shape that gets the other probes
_MOST_WORK = 1 << 25  # of one shape, unless a declared one has more
_MIXTURES = 24
_MOST_LABELS = 6
_ODD_SIZES = (37, 3)
_GRAVEST_FIRST = (Cause.REFUSED, Cause.MODEL_FILES, Cause.REFERENCE, None)


def _key(shape: Shape) -> tuple[int, ...]:
    return tuple(shape.values())


class Sweep:
    def __init__(self, kernel: Kernel, context: Context) -> None:
        self._kernel, self._context = kernel, context
        self.probes = Probes(kernel, context)
        self._patterns = PatternProbes(self.probes)
        self._axes = kernel.axes if "shapes" in kernel.probes else {}
        self._statuses: dict[tuple[int, ...], Status] = {}
        self._passes: list[Verdict] = []
        self._reasons: Counter[str] = Counter()  # for the shapes that were passed over
        # Why each probe was passed over, by its label; None once it has been judged at any shape.
        self._excuses: dict[str, str | None] = {}
        self._growth: dict[str, dict[int, float]] = {}  # the work of each size, on the small shape
        self._trials = 0
        # Only a short row has all its values far below zero, or all of them tiny.
        self._thin: list[Shape] = []
        self._longest: dict[str, Shape] = {}  # that passed along each axis
        self._undone: list[tuple[Shape, Verdict]] = []  # the declared shapes that were not judged
        edges = sum(len(sizes_of.edges(sizes)) for sizes in self._axes.values())
        self._expected_trials = 2 * len(kernel.shapes) + 2 * edges + _MIXTURES * bool(edges)

    def _verdict(self, shape: Shape, probe: KernelProbe) -> Verdict:
        self._trials += 1
        if self._axes:
            keep_compiling()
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
            if isinstance(error, Stopped) and verdict.status is Status.ERROR:
                # A program that has died answers no smaller shape.
                flags = sizes_of.as_flags(shape)
                again = f"\n{REPEAT}{flags}" if self._kernel.has_sizes else ""
                raise Stopped(f"{error}{again}", error.cause) from error
            return verdict

    def _note(self, shape: Shape, verdict: Verdict, label: str = "") -> None:
        reason = verdict.message.partition("\n")[0][:200] if verdict.status is Status.SKIP else None
        if label and (reason is None or label not in self._excuses):
            self._excuses[label] = reason
        if reason is not None and (label or _key(shape) in self._statuses):
            return
        self._statuses[_key(shape)] = verdict.status
        if verdict.passed:
            self._passes.append(verdict)
        elif reason is not None:
            self._reasons[reason] += 1

    def _try(self, shape: Shape, probe: KernelProbe) -> bool:
        """Whether it passed, as opposed to being passed over."""
        return self._take(shape, probe, self._verdict(shape, probe))

    def _take(self, shape: Shape, probe: KernelProbe, verdict: Verdict) -> bool:
        if verdict.status is Status.SKIP and shape in self._kernel.shapes:
            is_first = _key(shape) not in self._statuses
            if is_first or (verdict.cause is Cause.REFUSED and not probe.is_stressed):
                self._undone.append((shape, verdict))
        self._note(shape, verdict, probe.label)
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
                self._longest[axis] = shape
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
        for name in ("refill", "repeats", "signs"):
            if name in self._kernel.probes:
                self._try(shape, getattr(self.probes, name))
        if "strides" in self._kernel.probes:
            self._try_each(shape, self.probes.layouts(shape))
        if "magnitudes" in self._kernel.probes:
            self._try_each(shape, self.probes.magnitudes(few=self._work(shape) > _MOST_WORK))
            for thin in filter(self._accepts, self._thin):
                self._try_each(thin, self.probes.magnitudes(few=True))
        if "patterns" in self._kernel.probes:
            self._try_patterns(shape)
        if "huge" in self._kernel.probes:  # last, since it may leave a GPU of no more use
            with_rows = [key for key in usual if self.probes.rows[key] >= 3 and work[key]]
            is_own = _key(shape) in with_rows or not with_rows
            self._try(
                shape if is_own else dict(zip(names, with_rows[-1], strict=True)), self.probes.huge
            )

    def _try_each(self, shape: Shape, probes: Iterable[KernelProbe]) -> None:
        for probe in probes:
            self._try(shape, probe)

    def _try_patterns(self, usual: Shape) -> None:
        patterns, thin = self._patterns, list(filter(self._accepts, self._thin))
        # What shows on any shape is looked for on a small one.
        small = thin[0] if thin and self._work(thin[0]) < self._work(usual) else usual
        self._try_each(usual, patterns.of_changes())
        self._try_each(small, patterns.of_values())
        for shape in (small, *thin[1:]):
            self._try_each(shape, patterns.of_padding(shape))
        self._try_each(usual, chain(patterns.of_weights(usual), patterns.of_masks(usual)))
        if small != usual:
            self._try_each(usual, patterns.of_values(LONG_PATTERNS))
        for axis, longest in self._longest.items():
            narrowest = {each: sizes_of.at_least(sizes, 2) for each, sizes in self._axes.items()}
            cheaper = {**longest, **narrowest, axis: longest[axis]}
            is_dear = self._work(longest) > _SMALL_WORK
            shape = cheaper if is_dear and self._accepts(cheaper) else longest
            self._try_each(
                shape, chain(patterns.of_values(LONG_PATTERNS), patterns.of_masks(shape))
            )

    def swept(self, timed: KernelProbe | None = None) -> Verdict:
        """Raises the first `Failure`."""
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
        return self._without_declared_shape(bool(declared)) or self._summed_up()

    def _arithmetic_that_passes(self, failure: Failure) -> str | None:
        """Only a whole sweep shows that, so it is made only where the failing shape passes."""
        kernel, context = self._kernel, self._context
        if kernel.example or failure.verdict.error_ratio is None or failure.probe.is_stressed:
            return None
        own = working_precision(kernel, context.dtype).rounding
        for name in ARITHMETICS[
            ARITHMETICS.index(kernel.arithmetic) + 1 if kernel.arithmetic else 0 :
        ]:
            narrower = replace(kernel, arithmetic=name)
            sweep = Sweep(narrower, context)
            with suppress(Failure, PassedOver, Stopped):
                arithmetic = self.probes.draw(failure.shape).answer.arithmetic
                # These two differ from float16 and bfloat16 only in their matrix products.
                if name in ("tf32", INT8) and not arithmetic.products:
                    continue
                if name != INT8 and working_precision(narrower, context.dtype).rounding <= own:
                    continue
                if sweep._try(failure.shape, sweep.probes.plain) and sweep.swept().passed:
                    return name
        return None

    def _explained(self, failure: Failure, is_of_timed_calls: bool) -> Verdict:
        if is_of_timed_calls:
            failure = replace(failure, probe=self.probes.plain)
            if self.probes.was_timed and self._recorded(failure.shape, failure.probe).passed:
                self._statuses[_key(failure.shape)] = failure.verdict.status
                message = f"{failure.verdict.message}\nOnly timing shows this: a fresh call passes."
                return replace(failure.verdict, message=message)
        explainer = Explainer(self.probes, self._patterns, self._axes, self._recorded)
        return explainer.explained(failure, self._arithmetic_that_passes(failure))

    def judge(self, timed: KernelProbe | None = None) -> Verdict:
        """`timed` takes the place of the plain probe at the first declared shape."""
        try:
            verdict = self.swept(timed)
        except Failure as failure:
            verdict = self._explained(failure, failure.probe is timed)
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
                require_memory(kernel, self._context, shape)
                KernelCall(Drawer(kernel, self._context).draw(shape)).run()
                return True
        return False

    def _summed_up(self) -> Verdict:
        reasons = "; ".join(reason for reason, _ in self._reasons.most_common(3))
        verdict = worst(self._passes)
        judged = count(len(self._statuses) - self._reasons.total(), "shape")
        parts = [f"{judged} judged"] if self._kernel.has_sizes or self._reasons else []
        if self._reasons:
            parts.append(f"{self._reasons.total():,} passed over ({reasons})")
        lines = ["; ".join(filter(None, [", ".join(parts), verdict.message]))]
        by_reason: dict[str, list[str]] = {}
        for label, reason in self._excuses.items():
            if reason is not None:
                by_reason.setdefault(reason, []).append(label.removeprefix("with "))
        lines += [
            f"Not tried with {some_of(labels, _MOST_LABELS)}: {reason}."
            for reason, labels in by_reason.items()
        ]
        return replace(verdict, message="\n".join(filter(None, lines)))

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
