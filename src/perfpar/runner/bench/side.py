"""One implementation's side of `bench`: the jobs that its worker runs, for one shape at a time."""

import ctypes
import statistics
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext, suppress
from dataclasses import dataclass

import psutil

from perfpar.core.case import Shape
from perfpar.core.context import Progress
from perfpar.core.record import Record
from perfpar.core.variant import Variant
from perfpar.devices.peaks import Work
from perfpar.runner.judging import LoadedVariant, VariantRun

# glibc hands large blocks back to the system, which clears them again for the next call. That can
# take longer than the kernel, and whether it happens depends on what the process did before.
KEEP_FREED_MEMORY = {"MALLOC_MMAP_MAX_": "0", "MALLOC_TRIM_THRESHOLD_": str(1 << 40)}
_BATCHES = 7
_TURN_SECONDS = 0.03  # a call too long to repeat in this time hardly notices cold caches
_SHARE_OF_OTHER_THREADS = 0.2
_NAP_SECONDS, _MOST_NAPS = 0.015, 20


@dataclass(frozen=True)
class Outcome:
    """The verdict after the timed calls, and what is needed to read their times."""

    record: Record
    timer: str | None = None
    work: Work = Work()  # noqa: RUF009
    threaded: bool = False
    host_seconds: float | None = None


def _cpu_seconds() -> tuple[float, float]:
    """Of this thread, and of the others."""
    own = time.thread_time()
    return own, time.process_time() - own


def _let_threads_settle() -> None:
    """Those of a reference spin for a while after their work, and would pass for the kernel's."""
    for _ in range(_MOST_NAPS):
        before = _cpu_seconds()[1]
        time.sleep(_NAP_SECONDS)
        if _cpu_seconds()[1] - before < _NAP_SECONDS / 100:
            return


def _family() -> list[psutil.Process]:
    """This process, and the programs that compute for it."""
    return [psutil.Process(), *psutil.Process().children(recursive=True)]


@contextmanager
def _confined(processes: list[psutil.Process], core: int) -> Iterator[None]:
    allowed = {}
    with suppress(psutil.Error, OSError, ValueError):  # it has ended, or may not use that core
        for process in processes:
            allowed[process] = process.cpu_affinity()
            process.cpu_affinity([core])
    yield
    for process, cores in allowed.items():
        with suppress(psutil.Error, OSError):
            process.cpu_affinity(cores)


class _Side:
    def __init__(self, variant: Variant, progress: Progress) -> None:
        self.run = VariantRun(variant, progress)
        self.run.time_calls(1)  # may compile on many threads
        _let_threads_settle()
        began = _cpu_seconds()
        self.calibration = self.run.step(lambda loaded: loaded.timer.warm_up())
        own, others = (now - then for now, then in zip(_cpu_seconds(), began, strict=True))
        self.family = _family()
        threads_of_programs = sum(each.num_threads() for each in self.family[1:])
        self.threaded = others > _SHARE_OF_OTHER_THREADS * own or threads_of_programs > 1

    def turn(self, core: int | None) -> float | None:
        """Of several short batches, the median misses the cold first and any interrupted one."""
        if self.calibration is None:
            return None
        size = max(1, self.calibration.size // _BATCHES)
        seconds_a_batch = self.calibration.seconds * size / self.calibration.size
        batches = next(n for n in (_BATCHES, 3, 1) if n == 1 or n * seconds_a_batch < _TURN_SECONDS)
        with nullcontext() if core is None or self.threaded else _confined(self.family, core):
            seconds = statistics.median([self.run.time_calls(size) / size for _ in range(batches)])
        return None if self.run.failure else seconds

    def outcome(self, loaded: LoadedVariant) -> Outcome:
        timer, variant = loaded.timer, loaded.variant
        on_host = timer.on_host()
        host_seconds = statistics.median(on_host.sample()[0]) if on_host else None
        warm = variant.case.warm_cache or not on_host
        moved = timer.prepared.bytes_moved
        work = Work(moved() if moved else None, timer.prepared.flops, warm)
        return Outcome(loaded.judge(), timer.timed_by, work, self.threaded, host_seconds)


_loaded: list[_Side] = []


def shapes(number: int, variants: list[Variant], _: Progress) -> list[Shape]:
    return [dict(each.case.shape) for each in variants[number].by_shape()]


def judge_whole(number: int, variants: list[Variant], progress: Progress) -> Record | None:
    """The verdict on a case with several shapes. Any other gets its only one from `unload`."""
    if not variants[number].case.by_shape:
        return None
    with VariantRun(variants[number], progress) as run:
        record = run.record()
    del run
    _return_freed_memory()
    return record


def load(number: int, shape: int, variants: list[Variant], progress: Progress) -> None:
    _loaded[:] = [_Side(variants[number].by_shape()[shape], progress)]


def turn(core: int | None, *_: object) -> float | None:
    """Seconds a call, in one sample. None after a failure, of which `unload` tells."""
    return _loaded[0].turn(core)


def unload(*_: object) -> Outcome:
    with _loaded[0].run as run:
        outcome = run.step(_loaded.pop().outcome) or Outcome(run.record())
    del run
    _return_freed_memory()
    return outcome


def _return_freed_memory() -> None:
    """Or every worker would hold on to the memory of its largest reference."""
    if sys.platform == "linux" and (trim := getattr(ctypes.CDLL(None), "malloc_trim", None)):
        trim(0)
