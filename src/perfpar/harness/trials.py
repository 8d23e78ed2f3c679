"""Trying a probe at a shape, and keeping the record of all that was tried."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import replace

from perfpar import devices
from perfpar.core.case import Shape
from perfpar.core.evidence import ShapesTried
from perfpar.core.formatting import REPEAT, count, some_of
from perfpar.core.verdict import Status, Verdict, worst
from perfpar.errors import Cause, Stopped
from perfpar.harness import shapes as sizes_of
from perfpar.harness.calls import keep_compiling
from perfpar.harness.explaining import Failure
from perfpar.harness.kernel import PassedOver
from perfpar.harness.probes import KernelProbe, Probes
from perfpar.harness.raised import verdict_for

_MOST_LABELS = 6
_AFTER_A_CRASH = "nothing further could be tried"


def key_of(shape: Shape) -> tuple[int, ...]:
    return tuple(shape.values())


class Trials:
    """A FAIL or an ERROR is raised as a `Failure`, except by `verdict` and `recorded`."""

    def __init__(self, probes: Probes, expected: int) -> None:
        """`expected` is about how many there will be."""
        self.probes, self._kernel, self._context = probes, probes.kernel, probes.context
        self.statuses: dict[tuple[int, ...], Status] = {}
        self.passed: list[Verdict] = []
        self._errors: dict[str, float] = {}  # each output's largest, on the case's own inputs
        self.undone: list[tuple[Shape, Verdict]] = []  # the declared shapes that were not judged
        self._reasons: Counter[str] = Counter()  # for the shapes that were passed over
        # Why each probe was passed over, by its label; None once it has been judged at any shape.
        self._excuses: dict[str, str | None] = {}
        self._trials, self._expected_trials = 0, expected
        # An earlier test in the caller's process may have spoilt a GPU that this kernel never uses.
        self._watches_gpu = not devices.fault()
        self.crash: Failure | None = None

    def verdict(self, shape: Shape, probe: KernelProbe) -> Verdict:
        """A crash on a GPU shows whenever it is next used, so each trial waits for it."""
        if self.crash:
            return Verdict(Status.SKIP, _AFTER_A_CRASH)
        try:
            verdict = self._run(shape, probe)
        except Exception:
            if crash := self._crashed(shape, probe):
                return crash
            raise
        return self._crashed(shape, probe) or verdict

    def _crashed(self, shape: Shape, probe: KernelProbe) -> Verdict | None:
        if not (self._watches_gpu and (fault := devices.fault())):
            return None
        verdict = Verdict(Status.ERROR, f"{fault}, so {_AFTER_A_CRASH}", cause=Cause.CRASHED)
        self.crash = Failure(shape, probe, verdict)
        return verdict

    def _run(self, shape: Shape, probe: KernelProbe) -> Verdict:
        self._trials += 1
        if self._kernel.axes:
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

    def note(self, shape: Shape, verdict: Verdict, label: str = "") -> None:
        reason = verdict.message.partition("\n")[0][:200] if verdict.status is Status.SKIP else None
        if label and (reason is None or label not in self._excuses):
            self._excuses[label] = reason
        if reason is not None and (label or key_of(shape) in self.statuses):
            return
        self.statuses[key_of(shape)] = verdict.status
        if verdict.passed:
            self.passed.append(verdict)
            is_own = not label and shape in self._kernel.shapes
            for name, error in verdict.evidence.get("output_errors", {}).items() if is_own else ():
                self._errors[name] = max(error, self._errors.get(name, 0.0))
        elif reason is not None:
            self._reasons[reason] += 1

    def passes(self, shape: Shape, probe: KernelProbe) -> bool:
        """Whether it passed, as opposed to being passed over."""
        return self.take(shape, probe, self.verdict(shape, probe))

    def try_each(self, shape: Shape, probes: Iterable[KernelProbe]) -> None:
        for probe in probes:
            self.passes(shape, probe)

    def try_loud_ends(self, shape: Shape) -> None:
        for probe in self.probes.loud_ends:
            self.passes(shape, probe)

    def take(self, shape: Shape, probe: KernelProbe, verdict: Verdict) -> bool:
        if verdict.status is Status.SKIP and shape in self._kernel.shapes:
            is_first = key_of(shape) not in self.statuses
            if is_first or (verdict.cause is Cause.REFUSED and not probe.is_stressed):
                self.undone.append((shape, verdict))
        self.note(shape, verdict, probe.label)
        if verdict.status in (Status.FAIL, Status.ERROR):
            raise Failure(shape, probe, verdict)
        return verdict.passed

    def accepts(self, shape: Shape) -> bool:
        if (status := self.statuses.get(key_of(shape))) is not None:
            return status is Status.PASS
        return self.passes(shape, self.probes.plain)

    def work(self, shape: Shape) -> float:
        return self.probes.work[key_of(shape)]

    def recorded(self, shape: Shape, probe: KernelProbe) -> Verdict:
        try:
            verdict = self.verdict(shape, probe)
        except Stopped:  # a size that it cannot run must not hide the failure in hand
            return Verdict(Status.SKIP)
        if verdict.status is not Status.SKIP:
            self.statuses[key_of(shape)] = verdict.status
        return verdict

    def summed_up(self) -> Verdict:
        reasons = "; ".join(reason for reason, _ in self._reasons.most_common(3))
        verdict = worst(self.passed)
        if self._errors:
            verdict = replace(verdict, evidence={**verdict.evidence, "output_errors": self._errors})
        judged = count(len(self.statuses) - self._reasons.total(), "shape")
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

    def shapes_tried(self) -> ShapesTried:
        def having(*statuses: Status) -> list[list[int]]:
            return [list(key) for key, status in self.statuses.items() if status in statuses]

        return ShapesTried(
            axes=list(self._kernel.shapes[0]),
            passed=having(Status.PASS),
            failed=having(Status.FAIL, Status.ERROR),
            passed_over=having(Status.SKIP),
        )
