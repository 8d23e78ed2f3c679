"""From a sweep's first failure to a small shape, and a message that points at the fault."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace

from perfpar.core.case import Shape
from perfpar.core.verdict import Status, Verdict
from perfpar.harness import shapes
from perfpar.harness.probes import KernelProbe, Probes

_WORK_FOR_SHRINKING = 1 << 26
_WORK_OF_ANY_TRIAL = 1 << 15

_Trial = Callable[[Shape, KernelProbe], Verdict]


@dataclass
class Failure(Exception):
    shape: Shape
    probe: KernelProbe
    verdict: Verdict


def _shrunk(
    first: Failure, probes: Probes, axes: shapes.Axes, judge: _Trial
) -> tuple[Failure, tuple[str, int] | None]:
    failures, spent = {tuple(first.shape.values()): first}, 0.0
    # Where a tail begins, it is one element long, which 16 bits hide unless it is made larger.
    tries = [first.probe, *([] if first.probe.label else probes.loud_ends)]

    def fails(shape: Shape) -> bool | None:
        nonlocal spent
        if spent > _WORK_FOR_SHRINKING:
            return None
        key = tuple(shape.values())
        for probe in tries:
            verdict = judge(shape, probe)
            spent += probe.cost * (probes.work.get(key, 0) + _WORK_OF_ANY_TRIAL)
            if verdict.status is first.verdict.status:
                failures[key] = Failure(shape, probe, verdict)
                return True
            if probe is first.probe and not verdict.passed:
                return None
        return False

    shape, neighbour = shapes.shrunk(first.shape, axes, fails)
    return failures[tuple(shape.values())], neighbour


def _where(shape: Shape, neighbour: tuple[str, int] | None) -> str:
    if not neighbour:
        return f"at {shapes.spelled(shape)}" if shape else ""
    axis, below = neighbour
    rest = shapes.spelled({name: size for name, size in shape.items() if name != axis})
    return f"{axis} {shape[axis]:,} fails, {below:,} passes" + (f" (at {rest})" if rest else "")


def _lean(failure: Failure, probes: Probes) -> str | None:
    if failure.verdict.mismatch and failure.verdict.error_ratio and not failure.probe.label:
        with suppress(Exception):  # it only explains, and the verdict stands without it
            return probes.lean_at(failure.shape)
    return None


def _at(failure: Failure, where: str) -> Verdict:
    return failure.verdict.about(", ".join(filter(None, [where, failure.probe.label])))


def explained(first: Failure, probes: Probes, axes: shapes.Axes, judge: _Trial) -> Verdict:
    if (kernel := probes.kernel).example:
        axes = kernel.axes if first.verdict.status is Status.FAIL else {}
        small = _shrunk(first, probes, axes, judge)[0]
        verdict, smaller = (_at(f, f"on {kernel.described(f.shape)}") for f in (first, small))
        both = f"{verdict.message}. Smaller: {smaller.message}"
        return verdict if small is first else replace(verdict, message=both)
    lean = _lean(first, probes)
    small, neighbour = _shrunk(first, probes, axes, judge)
    verdict = _at(small, _where(small.shape, neighbour))
    lines = [verdict.message]
    if lean:
        at = f" at {shapes.spelled(first.shape)}" if first.shape != small.shape else ""
        lines.append(f"Most of the error{at} is a lean, {lean}.")
    if small.probe.is_stressed:
        lines.append("If it never gets such inputs, declare domains= or turn the probe off.")
    if not small.shape:
        return replace(verdict, message="\n".join(lines))
    seed = f" --option seed={kernel.seed}" if kernel.seed else ""
    lines.append(f"Repeat it with {shapes.as_flags(small.shape)}{seed}")
    evidence = verdict.evidence | {"shape": dict(small.shape)}
    return replace(verdict, message="\n".join(lines), evidence=evidence)
