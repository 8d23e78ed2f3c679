"""Finding how many calls make a sample, and whether they keep to one thread.

The paired worker loads this file where perfpar is not installed. So it imports only the standard
library, and keeps to syntax that old Pythons accept.
"""

import math
import sys
import time
from typing import Callable, NamedTuple  # noqa: UP035

SLOW_CALL_SECONDS = 0.25  # a call this slow is warm after one run, and too dear to repeat
_SHARE_OF_OTHER_THREADS = 0.02  # of the wall time; with more, the call is taken for threaded


class Calibration(NamedTuple):
    """The last sample of the warm-up."""

    value: float  # seconds a call
    size: int  # calls
    seconds: float  # of wall time, which also covers untimed work and a child's transport
    threaded: bool  # whether other threads had a part in the warm-up


def cpu_seconds_elsewhere() -> float:
    """Used by other threads, and by child processes that have ended.

    Seen from outside the process, such times come in ticks that are longer than a short warm-up.
    """
    seconds = time.process_time() - time.thread_time()
    if sys.platform != "win32":
        import resource

        seconds += sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
    return seconds


def calibrate(sample: Callable[[int], float], shortest: float, warm_up: float) -> Calibration:
    """Run for `warm_up` seconds, and until a sample takes `shortest` seconds.

    `sample(size)` makes that many calls, and gives the seconds a call, or NaN if it cannot run.
    """
    elsewhere = cpu_seconds_elsewhere()
    size, first, began = 1, True, time.perf_counter()
    while True:
        start = time.perf_counter()
        value = sample(size)
        end = time.perf_counter()
        seconds = end - start
        warm = end - began >= warm_up and (not first or seconds > SLOW_CALL_SECONDS)
        if math.isnan(value) or (warm and seconds >= shortest):
            helped = cpu_seconds_elsewhere() - elsewhere > _SHARE_OF_OTHER_THREADS * (end - began)
            return Calibration(value, size, seconds, helped)
        if seconds < shortest:
            size = math.ceil(size * min(10, 1.3 * shortest / (seconds + 1e-9)))
        first = False
