"""One implementation's side of `bench`: the jobs that its worker runs, for one shape at a time."""

import os
import statistics
import time
from dataclasses import dataclass

from perfpar.core.case import Shape
from perfpar.core.context import Progress
from perfpar.core.record import Record
from perfpar.core.variant import Variant
from perfpar.devices.calibration import cpu_seconds_elsewhere
from perfpar.devices.peaks import Work
from perfpar.runner.judging import LoadedVariant, VariantRun, judge
from perfpar.runner.turns import threads_of_children
from perfpar.system.untouched import return_freed_memory

# glibc hands large blocks back to the system, which clears them again for the next call. That can
# take longer than the kernel, and whether it happens depends on what the process did before.
KEEP_FREED_MEMORY = {"MALLOC_MMAP_MAX_": "0", "MALLOC_TRIM_THRESHOLD_": str(1 << 40)}
_BATCHES = 7
_TURN_SECONDS = 0.03  # a call too long to repeat in this time hardly notices cold caches
_NAP_SECONDS, _MOST_NAPS = 0.015, 20


@dataclass(frozen=True)
class SideReport:
    """The verdict after the timed calls, and what is needed to read their times."""

    record: Record
    work: Work = Work()  # noqa: RUF009
    threaded: bool = False


def _let_threads_settle() -> None:
    """Those of a reference spin for a while after their work, and would pass for the kernel's."""
    for _ in range(_MOST_NAPS):
        before = cpu_seconds_elsewhere()
        time.sleep(_NAP_SECONDS)
        if cpu_seconds_elsewhere() - before < _NAP_SECONDS / 100:
            return


class _Side:
    def __init__(self, variant: Variant, progress: Progress) -> None:
        self.run = VariantRun(variant, progress)
        self.run.time_calls(1)  # may compile on many threads
        _let_threads_settle()
        self.calibration = self.run.step(lambda loaded: loaded.timer.warm_up())
        # We wait while a program computes, so the two need only one core.
        self.threaded = threads_of_children(os.getpid()) > 1
        self.threaded |= bool(self.calibration and self.calibration.threaded)

    def turn(self) -> float | None:
        """Of several short batches, the median misses the cold first and any interrupted one."""
        if self.calibration is None:
            return None
        size = max(1, self.calibration.size // _BATCHES)
        seconds_a_batch = self.calibration.seconds * size / self.calibration.size
        batches = next(n for n in (_BATCHES, 3, 1) if n == 1 or n * seconds_a_batch < _TURN_SECONDS)
        seconds = statistics.median([self.run.time_calls(size) / size for _ in range(batches)])
        return None if self.run.failure else seconds

    def outcome(self, loaded: LoadedVariant) -> SideReport:
        return SideReport(*loaded.judge_timed(), self.threaded)


_loaded: list[_Side] = []


def shapes(number: int, variants: list[Variant], _: Progress) -> list[tuple[str, Shape]]:
    """What is timed: each shape, with what its pass adds to the case's name."""
    cases = [each.case for each in variants[number].by_shape()]
    return [("_backward" * bool(c.kernel and c.kernel.backward), dict(c.shape)) for c in cases]


def judge_whole(number: int, variants: list[Variant], progress: Progress) -> Record | None:
    """The verdict on a case with several shapes. Any other gets its only one from `unload`."""
    if not variants[number].case.by_shape:
        return None
    record = judge(variants[number], progress)
    return_freed_memory()
    return record


def load(number: int, shape: int, variants: list[Variant], progress: Progress) -> bool:
    """Warm it up, and say whether it is threaded."""
    _loaded[:] = [_Side(variants[number].by_shape()[shape], progress)]
    return _loaded[0].threaded


def turn(*_: object) -> float | None:
    """Seconds a call, in one sample. None after a failure, of which `unload` tells."""
    return _loaded[0].turn()


def read_clock(*_: object) -> float | None:
    return _loaded[0].run.read_clock()


def unload(*_: object) -> SideReport:
    with _loaded[0].run as run:
        outcome = run.step(_loaded.pop().outcome) or SideReport(run.record())
    del run
    return_freed_memory()
    return outcome
