"""Timing the call of a prepared case by a clock on the host, or by the code's own."""

import gc
import statistics
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property

from perfpar.core.case import PreparedCase
from perfpar.devices.calibration import SLOW_CALL_SECONDS, Calibration, calibrate

_SAMPLE_SECONDS = 0.002  # far above the clock's resolution, and short enough to dodge interruptions
_WARM_UP_SECONDS = 0.03
_TOTAL_SECONDS = 0.2
# What a call may take outside the code's own clock: waking up, parsing, and copying its arrays.
_OVERHEAD_SECONDS, _OVERHEAD_SECONDS_A_BYTE = 3e-4, 2e-9
_LEAST_SHARE_OF_WAIT = 1e-3  # less points to the wrong unit, or to a constant
_UNTIMED_SHARE = 0.02  # of a long call, such as the freeing of its memory
_FEWEST_CONFIRMED = 1 / 4  # of the batches: a busy machine lengthens waits, but not all of them

WALL_CLOCK, OWN_CLOCK = "wall clock", "own clock"
AFTER_A_WAIT = "with the host's time after a wait"  # ends the name of a timer that hides the launch
Wait = tuple[float, float]  # seconds of wall time, and how many of them overhead may explain


def allowed_overhead(size: float) -> float:
    """In seconds, for one call that takes and gives `size` bytes."""
    return _OVERHEAD_SECONDS + size * _OVERHEAD_SECONDS_A_BYTE


@contextmanager
def no_garbage_collection() -> Iterator[None]:
    collecting = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if collecting:
            gc.enable()


@dataclass
class ClockAudit:
    """The code's own clock counts only while the wall clock confirms it."""

    prepared: PreparedCase
    take_wait: Callable[[], Wait] | None = None  # for a program, since it was last asked
    is_believed: bool = True
    _batches: int = 0
    _confirmed: int = 0

    @cached_property
    def _size(self) -> float:
        return self.prepared.bytes_moved() if self.prepared.bytes_moved else self.prepared.work

    def start(self) -> None:
        if self.take_wait:
            self.take_wait()

    def seconds(self, own: float, wall: float, calls: int) -> float:
        """The time of a batch: by its own clock, or else by the wall clock."""
        waited, overhead = (
            self.take_wait() if self.take_wait else (wall, calls * allowed_overhead(self._size))
        )
        least = max(waited * (1 - _UNTIMED_SHARE) - overhead, waited * _LEAST_SHARE_OF_WAIT)
        self._batches += 1
        self._confirmed += own >= least
        self.is_believed = self._confirmed >= _FEWEST_CONFIRMED * self._batches
        return own if self.is_believed and own > 0 else wall


@dataclass(frozen=True)
class Timer:
    prepared: PreparedCase
    synchronize: Callable[[], object]
    clock: Callable[[], float] = time.perf_counter
    name: str = WALL_CLOCK
    audit: ClockAudit | None = None

    def timed_by(self) -> str:
        """What the latest times mean, starting with their clock. It may make further calls."""
        return WALL_CLOCK if self.audit and not self.audit.is_believed else self.name

    def read_host_clock(self) -> float:
        """The one that its times come from, or that checks them."""
        return self.clock() if self.name == WALL_CLOCK else time.perf_counter()

    def on_host(self) -> "Timer | None":
        """If this timer leaves out the launch, one that counts it."""
        return None

    def host_seconds(self) -> float | None:
        """The time of a call by that timer."""
        return statistics.median(timer.sample()[0]) if (timer := self.on_host()) else None

    def time_calls(self, number: int) -> float:
        """Seconds for `number` calls in all, with the device's queue empty at both ends."""
        if self.prepared.before is None:
            return self._time_batch(number)
        total = 0.0
        while number > 0:
            self.prepared.before()
            total += self._time_batch(calls := min(number, self.prepared.group()))
            number -= calls
            if self.prepared.after:
                self.prepared.after()
        return total

    def seconds_a_call(self, number: int) -> float:
        return self.time_calls(number) / number

    def _time_batch(self, number: int) -> float:
        call = self.prepared.call
        self.synchronize()
        if self.audit:
            self.audit.start()
        with no_garbage_collection():
            began, start = time.perf_counter(), self.clock()
            for _ in range(number):
                call()
            self.synchronize()
            seconds, wall = self.clock() - start, time.perf_counter() - began
        return self.audit.seconds(seconds, wall, number) if self.audit else seconds

    def warm_up(self) -> Calibration:
        self.time_calls(1)  # compiles and fills caches
        return calibrate(self.seconds_a_call, _SAMPLE_SECONDS, _WARM_UP_SECONDS)

    def sample(self) -> tuple[list[float], int]:
        """Seconds a call in each sample, and the calls in one sample."""
        last = self.warm_up()
        samples, fewest = ([last.value], 3) if last.seconds > SLOW_CALL_SECONDS else ([], 5)
        deadline = time.perf_counter() + _TOTAL_SECONDS
        while len(samples) < fewest or time.perf_counter() < deadline:
            samples.append(self.seconds_a_call(last.size))
        return samples, last.size
