"""Timing a call by the GPU's own clock."""

import statistics
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cache
from typing import Any, NamedTuple

from perfpar.devices.cuda_driver import Gpu
from perfpar.devices.timing import AFTER_A_WAIT, Timer, no_garbage_collection

# The GPU is kept busy this long, while the host launches the call's kernels. A longer hold would
# also hide work that is done on the host in the GPU's place.
HOLD_SECONDS = 1e-3
AFTER_THE_HOLD = "with the launch after its first 1 ms"
_LONGEST_HOLD_SECONDS = 0.5  # a GPU that drives a screen ends a kernel after two seconds
_TRIES_TO_OUTLAST = 2
_JOIN_JITTER_SECONDS = 2e-6
_RESOLUTION_SECONDS = 0.5e-6  # of events, which may so give 0, of which no ratio can be taken


class _TimedCall(NamedTuple):
    own: float  # seconds until the current stream was done
    rest: float  # and from then until all streams were
    outran_hold: bool  # whether the GPU got to the start before the call had returned


@cache
def _events(gpu: Gpu) -> list[Any]:
    return [gpu.new_event() for _ in range(4)]


def _run(
    gpu: Gpu, call: Callable[[], object], wait: Callable[[], object], hold: float, cold: bool
) -> _TimedCall:
    start, own_end, joined, end = _events(gpu)
    gpu.synchronize()
    gpu.spin(hold)
    if cold:
        gpu.flush_cache()
    gpu.record(start)
    gpu.hold_all_streams(start)  # or another stream would do its work during the spin
    call()
    outran_hold = gpu.has_reached(start)
    wait()
    gpu.record(own_end)
    gpu.join_all_streams(joined)
    gpu.record(end)
    gpu.synchronize()
    own, rest = gpu.seconds_between(start, own_end), gpu.seconds_between(own_end, end)
    return _TimedCall(own, rest, outran_hold)


def _nothing() -> None:
    pass


@cache
def _seconds_to_join(gpu: Gpu) -> float:
    runs = (_run(gpu, _nothing, _nothing, HOLD_SECONDS, cold=False) for _ in range(9))
    return statistics.median(each.rest for each in runs)


@dataclass
class _Tally:
    calls: int = 0
    outruns: int = 0
    latest_seconds: float = 0.0


@dataclass(frozen=True)
class EventTimer(Timer):
    """`synchronize` is only the implementation's own way to wait, if it has one."""

    gpu: Gpu = field(kw_only=True)
    cold: bool = field(kw_only=True)
    hold: float = HOLD_SECONDS
    tally: _Tally = field(default_factory=_Tally)

    def on_host(self) -> Timer:
        def wait() -> None:
            self.synchronize()
            self.gpu.synchronize()

        return Timer(self.prepared, wait)

    def timed_by(self) -> str:
        """Once the hold is over, the GPU's clock also counts what the host does."""
        if 2 * self.tally.outruns <= self.tally.calls:
            return self.name
        waits = all(self._outruns_a_longer_hold() for _ in range(_TRIES_TO_OUTLAST))
        return f"{self.name}, {AFTER_A_WAIT if waits else AFTER_THE_HOLD}"

    def _outruns_a_longer_hold(self) -> bool:
        """One that outlasts the whole call, and so any launch that does not wait for it."""
        hold = min(2 * (self.hold + self.tally.latest_seconds), _LONGEST_HOLD_SECONDS)
        patient = replace(self, hold=hold, tally=_Tally())
        patient.time_calls(1)
        return bool(patient.tally.outruns)

    def _time_batch(self, number: int) -> float:
        joining, total = _seconds_to_join(self.gpu), 0.0
        with no_garbage_collection():
            for _ in range(number):
                run = _run(self.gpu, self.prepared.call, self.synchronize, self.hold, self.cold)
                others_were_busy = run.rest > 2 * joining + _JOIN_JITTER_SECONDS
                seconds = run.own + (run.rest - joining if others_were_busy else 0.0)
                total += max(seconds, _RESOLUTION_SECONDS)
                self.tally.calls += 1
                self.tally.outruns += run.outran_hold
                self.tally.latest_seconds = run.own
        return total
