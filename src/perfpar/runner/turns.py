"""Timing several processes in turns, so that whatever disturbs the machine meets them all alike."""

import random
import sys
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, nullcontext, suppress
from dataclasses import dataclass

import psutil

from perfpar.core.formatting import quantity
from perfpar.system.descendants import is_watchman
from perfpar.system.process import Process

Order = Sequence[int]  # the contenders of one round, by their places in the list
_SLOWEST_CLOCK = 0.99


@dataclass(frozen=True)
class Contender:
    """A call that has been warmed up in another process."""

    process: Process
    pid: int  # of the process that makes the call: that one, or a fork of it
    threaded: bool  # whether it may use several cores
    sample: Callable[[], float | None]  # seconds a call; None once it has failed

    @property
    def can_be_pinned(self) -> bool:
        return sys.platform == "linux" and not self.threaded


class ClockCheck:
    """Code under test could slow the clock of its own process, but not that of this one."""

    def __init__(self, read: Callable[[], float | None]) -> None:
        """`read` asks for the other clock's reading, and gives None if that process has failed."""
        self._read, self._first = read, read()
        self._began = time.perf_counter()

    def objection(self) -> str | None:
        """Its two readings enclose ours, so no noise can make its span the shorter."""
        waited, last = time.perf_counter() - self._began, self._read()
        if self._first is None or last is None or last - self._first >= _SLOWEST_CLOCK * waited:
            return None
        counted, passed = (quantity(each, "seconds") for each in (last - self._first, waited))
        return f"the clock of its process counted {counted} while {passed} passed, so no time holds"


def _family(pid: int) -> list[psutil.Process]:
    """That process, and the programs that compute for it."""
    return [psutil.Process(pid), *psutil.Process(pid).children(recursive=True)]


def threads_of_children(pid: int) -> int:
    """No `Calibration` sees their work until they end."""
    with suppress(psutil.Error):
        return sum(each.num_threads() for each in _family(pid)[1:] if not is_watchman(each))
    return 0


def balanced_orders(contenders: int, rounds: int) -> list[Order]:
    """Random orders, each as often backwards as forwards, so that no place gains anything."""
    forwards = [random.sample(range(contenders), contenders) for _ in range(max(1, rounds // 2))]
    orders: list[Order] = [*forwards, *(order[::-1] for order in forwards)]
    return random.sample(orders, len(orders))


@contextmanager
def awake(process: Process) -> Iterator[None]:
    """Idle threads spin for a while and slow the others, so it is paused again afterwards."""
    process.resume()
    try:
        yield
    finally:
        process.pause()


@contextmanager
def _on_one_core(pids: Sequence[int]) -> Iterator[None]:
    """Cores differ in speed and load."""

    def release(process: psutil.Process, cores: list[int]) -> None:
        with suppress(psutil.Error, OSError):
            process.cpu_affinity(cores)

    with ExitStack() as pinned:
        if len(pids) > 1:
            with suppress(psutil.Error, OSError, ValueError):  # one has died, or it is forbidden
                core = psutil.Process(random.choice(pids)).cpu_num()  # the scheduler found it free
                for process in (each for pid in pids for each in _family(pid)):
                    pinned.callback(release, process, process.cpu_affinity())
                    process.cpu_affinity([core])
        yield


def take_turns(contenders: Sequence[Contender], orders: Iterable[Order]) -> list[list[float]]:
    """Each one's samples, one a round for as long as it gives any.

    Those that keep to one thread share a core. The others may use all, and run only in their turn.
    """
    samples: list[list[float]] = [[] for _ in contenders]
    for each in contenders:
        (each.process.resume if each.can_be_pinned else each.process.pause)()
    with _on_one_core([each.pid for each in contenders if each.can_be_pinned]):
        for done, order in enumerate(orders):
            for place in (place for place in order if len(samples[place]) == done):
                each = contenders[place]
                with nullcontext() if each.can_be_pinned else awake(each.process):
                    if (seconds := each.sample()) is not None:
                        samples[place].append(seconds)
    return samples
