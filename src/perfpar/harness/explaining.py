"""From a sweep's first failure to the smallest and the worst, and a message that shows them."""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace

from perfpar.core.case import Shape
from perfpar.core.evidence import Evidence, KernelFailure
from perfpar.core.formatting import REPEAT, some_of
from perfpar.core.verdict import Status, Verdict
from perfpar.harness import shapes
from perfpar.harness.pattern_probes import PatternProbes
from perfpar.harness.patterns import CONSTANT
from perfpar.harness.probes import KernelProbe, Probes

_WORK_FOR_SHRINKING, _WORK_FOR_GROWING = 1 << 26, 1 << 22
_WORK_OF_ANY_TRIAL = 1 << 15
_SIZES_PAST_A_FAILURE, _SIZES_SHOWN = 12, 6
_MUCH_WORSE = 2.0

_Trial = Callable[[Shape, KernelProbe], Verdict]
_Neighbour = tuple[str, int] | None  # an axis, and its next smaller size, which passes


@dataclass
class Failure(Exception):
    shape: Shape
    probe: KernelProbe
    verdict: Verdict

    @property
    def gravity(self) -> float:
        return math.inf if self.verdict.error_ratio is None else self.verdict.error_ratio

    def at(self, where: str) -> Verdict:
        return self.verdict.about(", ".join(filter(None, [where, self.probe.label])))

    def as_evidence(self) -> KernelFailure:
        return KernelFailure(
            shape=dict(self.shape),
            probe=self.probe.label,
            message=self.verdict.message,
            error_ratio=self.verdict.error_ratio,
        )


def _where(shape: Shape, neighbour: _Neighbour = None) -> str:
    if not neighbour:
        return f"at {shapes.spelled(shape)}" if shape else ""
    axis, below = neighbour
    rest = shapes.spelled({name: size for name, size in shape.items() if name != axis})
    return f"{axis} {shape[axis]:,} fails, {below:,} passes" + (f" (at {rest})" if rest else "")


def _spread_out(sizes: Sequence[int], most: int) -> list[int]:
    """The first few, and then evenly to the last."""
    near, far = sizes[: most // 2], sizes[most // 2 :]
    return [*near, *far[:: -math.ceil(len(far) / (most // 2)) or 1][::-1]]


class Explainer:
    def __init__(
        self, probes: Probes, patterns: PatternProbes, axes: shapes.Axes, judge: _Trial
    ) -> None:
        self._probes, self._patterns, self._axes, self._judge = probes, patterns, axes, judge
        self._failures: list[Failure] = []
        probes.has_failed = True

    def _work(self, shape: Shape) -> float:
        return self._probes.work.get(tuple(shape.values()), 0)

    def _shrunk(self, first: Failure, axes: shapes.Axes) -> tuple[Failure, _Neighbour]:
        failures, spent = {tuple(first.shape.values()): first}, 0.0
        # Where a tail begins, it is one element long, which 16 bits hide unless it is made larger.
        tries = [first.probe, *([] if first.probe.label else self._probes.loud_ends)]

        def fails(shape: Shape) -> bool | None:
            nonlocal spent
            if spent > _WORK_FOR_SHRINKING:
                return None
            for probe in tries:
                verdict = self._judge(shape, probe)
                spent += probe.cost * (self._work(shape) + _WORK_OF_ANY_TRIAL)
                if verdict.status is first.verdict.status:
                    failures[tuple(shape.values())] = Failure(shape, probe, verdict)
                    return True
                if probe is first.probe and not verdict.passed:
                    return None
            return False

        shape, neighbour = shapes.shrunk(first.shape, axes, fails)
        self._failures += failures.values()
        return failures[tuple(shape.values())], neighbour

    def _status(self, shape: Shape, probe: KernelProbe) -> Status:
        if (verdict := self._judge(shape, probe)).status is Status.FAIL:
            self._failures.append(Failure(shape, probe, verdict))
        return verdict.status

    def _past(self, small: Failure, axis: str, most: int) -> Iterator[tuple[int, Status]]:
        """Larger sizes of one axis. The largest also gets constants, on which errors add up."""
        last, power = small.shape, 1.0
        larger = [size for size in shapes.edges(self._axes[axis]) if size > last[axis]]
        probe = small.probe if small.probe.cost <= 2 else self._probes.plain
        for size in _spread_out(larger, most):
            shape, step = {**last, axis: size}, size / max(last[axis], 1)
            if self._work(last) * step**power > _WORK_FOR_GROWING:
                break
            if (status := self._status(shape, probe)) in (Status.PASS, Status.FAIL):
                if step >= 1.5:
                    power = max(1.0, math.log(self._work(shape) / self._work(last), step))
                last = shape
                yield size, status
        for pattern in self._patterns.of_values([CONSTANT]):
            self._status(last, pattern)

    def _further(self, small: Failure, neighbour: _Neighbour) -> str | None:
        """Shrinking hides how bad a fault is, and how many sizes it spoils."""
        line = None
        for axis in self._axes:
            is_blamed = bool(neighbour and neighbour[0] == axis)
            tried = list(self._past(small, axis, _SIZES_PAST_A_FAILURE if is_blamed else 4))
            if is_blamed and tried:
                parts = [
                    f"{verb} at {some_of(sizes, _SIZES_SHOWN)}"
                    for verb, due in (("fails", Status.FAIL), ("passes", Status.PASS))
                    if (sizes := [str(size) for size, status in tried if status is due])
                ]
                line = f"Further along {axis}, it {'; it '.join(parts)}."
        for pattern in () if self._axes else self._patterns.of_values([CONSTANT]):
            self._status(small.shape, pattern)
        return line

    def _lean(self, failure: Failure) -> str | None:
        if failure.verdict.mismatch and failure.verdict.error_ratio and not failure.probe.label:
            with suppress(Exception):  # it only explains, and the verdict stands without it
                return self._probes.lean_at(failure.shape)
        return None

    def _of_example(self, first: Failure) -> Verdict:
        kernel = self._probes.kernel
        small = self._shrunk(first, kernel.axes if first.verdict.status is Status.FAIL else {})[0]
        verdict, smaller = (
            each.at(f"on {kernel.described(each.shape)}") for each in (first, small)
        )
        both = f"{verdict.message}. Smaller: {smaller.message}"
        return verdict if small is first else replace(verdict, message=both)

    def explained(self, first: Failure, arithmetic: str | None) -> Verdict:
        """`arithmetic` is a narrower one with which the kernel passes."""
        if (kernel := self._probes.kernel).example:
            return self._of_example(first)
        lean = self._lean(first)
        small, neighbour = self._shrunk(first, self._axes)
        verdict = small.at(_where(small.shape, neighbour))
        lines, evidence = [verdict.message], Evidence(smallest_failure=small.as_evidence())
        # Only wrong values are looked into. A write out of bounds would do harm on a larger shape.
        if small.verdict.status is Status.FAIL and small.verdict.mismatch:
            lines.append(self._further(small, neighbour) or "")
            worst = max(self._failures, key=lambda each: each.gravity)
            if worst.gravity > _MUCH_WORSE * small.gravity:
                lines.append(f"The worst is {worst.at(_where(worst.shape)).message}")
                evidence["worst_failure"] = worst.as_evidence()
            if verdict.error_ratio:
                ratios = (each.verdict.error_ratio or 0 for each in self._failures)
                verdict = replace(verdict, error_ratio=max(ratios))
        if lean:
            at = f" {_where(first.shape)}" if first.shape != small.shape else ""
            lines.append(f"Most of the error{at} is a lean, {lean}.")
        if arithmetic:
            evidence["passes_with_arithmetic"] = arithmetic
            lines.append(
                f"It passes as a kernel that computes in {arithmetic}. If it does so by design,"
                f' declare that with --option arithmetic={arithmetic} or arithmetic="{arithmetic}".'
            )
        if small.probe.is_stressed:
            lines.append("If it never gets such inputs, declare domains= or turn the probe off.")
        if small.shape:
            seed = f" --option seed={kernel.seed}" if kernel.seed else ""
            lines.append(f"{REPEAT}{shapes.as_flags(small.shape)}{seed}")
            evidence["shape"] = dict(small.shape)
        message = "\n".join(filter(None, lines))
        return replace(verdict, message=message, evidence=verdict.evidence | evidence)
