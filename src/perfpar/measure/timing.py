"""Timing one trial."""

import gc
import math
import time
from collections.abc import Callable
from dataclasses import dataclass

from perfpar.case import Trial

_SAMPLE_SECONDS = 0.002  # far above the clock's resolution, and short enough to dodge interruptions
_WARM_UP_SECONDS = 0.03
_TOTAL_SECONDS = 0.2
_SLOW_CALL_SECONDS = 0.25


@dataclass(frozen=True)
class Timer:
    trial: Trial
    synchronize: Callable[[], object]
    clock: Callable[[], float] = time.perf_counter

    def time_calls(self, number: int) -> float:
        """Seconds for `number` calls in all, with the device's queue empty at both ends."""
        if self.trial.before is None:
            return self._time_batch(number)
        total = 0.0
        for _ in range(number):
            self.trial.before()
            total += self._time_batch(1)
        return total

    def _time_batch(self, number: int) -> float:
        call, collecting = self.trial.call, gc.isenabled()
        self.synchronize()
        gc.disable()
        try:
            start = self.clock()
            for _ in range(number):
                call()
            self.synchronize()
            return self.clock() - start
        finally:
            if collecting:
                gc.enable()

    def sample(self) -> tuple[list[float], int]:
        """Seconds a call in each sample, and the calls in one sample.

        The budget is wall time, which also covers `before` and a child process's transport.
        """
        self.time_calls(1)  # compiles and fills caches
        start, warm_up = time.perf_counter(), [self.time_calls(1)]
        while time.perf_counter() < start + _WARM_UP_SECONDS:
            warm_up.append(self.time_calls(1))
        once = (time.perf_counter() - start) / len(warm_up)
        number = math.ceil(_SAMPLE_SECONDS / once)
        # A call this slow is warm after one run, and too dear to throw away.
        samples, fewest = (warm_up, 3) if once > _SLOW_CALL_SECONDS else ([], 5)
        deadline = time.perf_counter() + _TOTAL_SECONDS
        while len(samples) < fewest or time.perf_counter() < deadline:
            samples.append(self.time_calls(number) / number)
        return samples, number
