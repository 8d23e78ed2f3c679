"""Which probes a kernel gets at which shapes, and the verdict on all of them."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import chain

from perfpar.core.case import Shape
from perfpar.core.context import Context
from perfpar.core.verdict import Status, Verdict
from perfpar.errors import Cause, Stopped
from perfpar.harness import shapes as sizes_of
from perfpar.harness.axes import MOST_WORK, SMALL_WORK, USUAL_WORK, AxisSweep, expected_trials
from perfpar.harness.calls import KernelCall
from perfpar.harness.drawing import Drawer
from perfpar.harness.draws import working_precision
from perfpar.harness.explaining import Explainer, Failure
from perfpar.harness.kernel import ARITHMETICS, INT8, Kernel, PassedOver
from perfpar.harness.memory import require_memory
from perfpar.harness.pattern_probes import PatternProbes
from perfpar.harness.patterns import LONG_PATTERNS
from perfpar.harness.probes import KernelProbe, Probes
from perfpar.harness.trials import Trials, key_of

_BEYOND_ANY_ARITHMETIC = 0.5  # a relative error
_GRAVEST_FIRST = (Cause.REFUSED, Cause.MODEL_FILES, Cause.REFERENCE, None)


class Sweep:
    def __init__(self, kernel: Kernel, context: Context) -> None:
        self._kernel, self._context = kernel, context
        self.probes = Probes(kernel, context)
        self._patterns = PatternProbes(self.probes)
        self._axes = kernel.axes if "shapes" in kernel.probes else {}
        self._trials = Trials(self.probes, 2 * len(kernel.shapes) + expected_trials(self._axes))
        self._along_axes = AxisSweep(self._trials, self._axes)

    def _other_probes(self, declared: Sequence[Shape]) -> None:
        names = list(self._kernel.shapes[0])
        work = self.probes.work
        passed = sorted(
            (k for k, s in self._trials.statuses.items() if s is Status.PASS), key=work.__getitem__
        )
        usual = [key for key in passed if work[key] <= USUAL_WORK]
        key = usual[-1] if usual else passed[0]
        shape = next(
            (s for s in declared if key_of(s) in usual), dict(zip(names, key, strict=True))
        )
        if shape not in declared:
            self._trials.passes(shape, self.probes.further_draws)
        self._trials.try_loud_ends(shape)
        for name in ("refill", "repeats", "signs"):
            if name in self._kernel.probes:
                self._trials.passes(shape, getattr(self.probes, name))
        if "strides" in self._kernel.probes:
            self._trials.try_each(shape, self.probes.layouts(shape))
        if "magnitudes" in self._kernel.probes:
            self._trials.try_each(
                shape, self.probes.magnitudes(few=self._trials.work(shape) > MOST_WORK)
            )
            for thin in filter(self._trials.accepts, self._along_axes.thin):
                self._trials.try_each(thin, self.probes.magnitudes(few=True))
        if "patterns" in self._kernel.probes:
            self._try_patterns(shape)
        if "huge" in self._kernel.probes:  # last, since it may leave a GPU of no more use
            with_rows = [key for key in usual if self.probes.rows[key] >= 3]
            is_own = key_of(shape) in with_rows or not with_rows
            self._trials.passes(
                shape if is_own else dict(zip(names, with_rows[-1], strict=True)), self.probes.huge
            )

    def _try_patterns(self, usual: Shape) -> None:
        patterns, thin = self._patterns, list(filter(self._trials.accepts, self._along_axes.thin))
        # What shows on any shape is looked for on a small one.
        small = thin[0] if thin and self._trials.work(thin[0]) < self._trials.work(usual) else usual
        self._trials.try_each(usual, patterns.of_changes())
        self._trials.try_each(small, patterns.of_values())
        for shape in (small, *thin[1:]):
            self._trials.try_each(shape, patterns.of_padding(shape))
        self._trials.try_each(usual, chain(patterns.of_weights(usual), patterns.of_masks(usual)))
        if small != usual:
            self._trials.try_each(usual, patterns.of_values(LONG_PATTERNS))
        for axis, longest in self._along_axes.longest.items():
            narrowest = {each: sizes_of.at_least(sizes, 2) for each, sizes in self._axes.items()}
            cheaper = {**longest, **narrowest, axis: longest[axis]}
            is_dear = self._trials.work(longest) > SMALL_WORK
            shape = cheaper if is_dear and self._trials.accepts(cheaper) else longest
            self._trials.try_each(
                shape, chain(patterns.of_values(LONG_PATTERNS), patterns.of_masks(shape))
            )

    def swept(self, timed: KernelProbe | None = None) -> Verdict:
        """Raises the first `Failure`."""
        shapes, plain = self._kernel.shapes, self.probes.plain
        firsts = [timed or plain, *[plain] * (len(shapes) - 1)]
        declared = [
            s for s, probe in zip(shapes, firsts, strict=True) if self._trials.passes(s, probe)
        ]
        if self._axes:
            start = min(declared, key=self._trials.work, default=shapes[0])
            self._along_axes.run(start, accepted=bool(declared))
        for shape in () if self._kernel.example else declared:
            self._trials.passes(shape, self.probes.further_draws)
        if self._trials.passed:
            self._other_probes(declared)
        return self._without_declared_shape(bool(declared)) or self._trials.summed_up()

    def _arithmetic_that_passes(self, failure: Failure) -> str | None:
        """Only a whole sweep shows that, so it is made only where the failing shape passes."""
        kernel, context = self._kernel, self._context
        if kernel.example or failure.verdict.error_ratio is None or failure.probe.is_stressed:
            return None
        if failure.verdict.metrics.get("max_rel_error", 0) > _BEYOND_ANY_ARITHMETIC:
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
                if sweep._trials.passes(failure.shape, sweep.probes.plain) and sweep.swept().passed:
                    return name
            if crash := sweep._trials.crash:
                self._trials.crash = crash
                break
        return None

    def _explained(self, failure: Failure, is_of_timed_calls: bool) -> Verdict:
        if is_of_timed_calls:
            failure = replace(failure, probe=self.probes.plain)
            if self.probes.was_timed and self._trials.recorded(failure.shape, failure.probe).passed:
                self._trials.statuses[key_of(failure.shape)] = failure.verdict.status
                message = f"{failure.verdict.message}\nOnly timing shows this: a fresh call passes."
                return replace(failure.verdict, message=message)
        explainer = Explainer(self.probes, self._patterns, self._axes, self._trials.recorded)
        return explainer.explained(failure, self._arithmetic_that_passes(failure))

    def judge(self, timed: KernelProbe | None = None) -> Verdict:
        """`timed` takes the place of the plain probe at the first declared shape."""
        try:
            verdict = self.swept(timed)
        except Failure as failure:
            verdict = self._explained(failure, failure.probe is timed)
        if (crash := self._trials.crash) and verdict.cause is not Cause.CRASHED:
            earlier = verdict.message.partition("\n")[0]  # which was being looked into
            message = f"{crash.verdict.message}\nBefore that it failed, {earlier}"
            crash = replace(crash, verdict=replace(crash.verdict, message=message))
            verdict = self._explained(crash, is_of_timed_calls=False)
        if not self._kernel.has_sizes:
            return verdict
        return replace(
            verdict, evidence={**verdict.evidence, "shapes_tried": self._trials.shapes_tried()}
        )

    def _without_declared_shape(self, any_passed: bool) -> Verdict | None:
        """No PASS without each declared shape, unless it is optional or does not fit in memory."""
        kernel = self._kernel
        needed = [
            (shape, verdict)
            for shape, verdict in self._trials.undone
            if verdict.cause and not (verdict.cause is Cause.REFUSED and shape in kernel.optional)
        ]
        if not (undone := needed if any_passed else needed or self._trials.undone):
            return None
        shape, verdict = min(undone, key=lambda each: _GRAVEST_FIRST.index(each[1].cause))
        if kernel.example:
            verdict = verdict.about(f"on {kernel.described(shape)}")
        elif shape and len(self._trials.statuses) > 1:
            verdict = verdict.about(f"at the declared shape {sizes_of.spelled(shape)}")
        if (
            needed
            and verdict.cause is Cause.REFUSED
            and (self._trials.passed or self._answers_anything())
        ):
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
