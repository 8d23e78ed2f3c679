"""One pair of processes: the same benchmark on two commits, called in turn."""

import contextlib
import math
import random
import statistics
import sys
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import psutil

from perfpar.measure.paired_process import WorkerFailed, WorkerSkipped
from perfpar.measure.paired_side import Benchmark, Contender
from perfpar.parity import Status
from perfpar.records import Record

_LEAST_SECONDS = 0.04  # of timing in one pair of processes
_WANTED_TURNS = 12
_SECONDS_FOR_WANTED_TURNS = 0.5
_MOST_TURNS = 80


@dataclass
class Attempt:
    """What one process did."""

    contender: Contender
    benchmark: Benchmark
    samples: list[float] = field(default_factory=list)
    record: Record | None = None
    error: str | None = None
    skipped: bool = False
    warm: dict[str, Any] = field(default_factory=dict)  # the worker's report on warming up

    @property
    def alive(self) -> bool:
        return self.error is None and not self.skipped

    @property
    def value(self) -> float | None:
        declined = self.record and self.record.verdict.status in (Status.SKIP, Status.ERROR)
        if not (self.alive and self.samples) or declined:
            return None
        return None if any(map(math.isnan, self.samples)) else statistics.median(self.samples)

    @contextlib.contextmanager
    def guarded(self) -> Iterator[None]:
        try:
            yield
        except WorkerFailed as failure:
            self.error = str(failure)
            self.contender.retire()
        except WorkerSkipped:
            self.skipped = True
            self.contender.retire()

    def ask(self, **request: Any) -> dict[str, Any]:
        return self.contender.interpreter().ask(self.benchmark.timeout, **request)


def run_pair(
    entrants: Sequence[tuple[Contender, Benchmark]], *, first: bool
) -> tuple[list[Attempt], float | None]:
    """Run base and head, or one alone. Also gives the log of head ÷ base, if both were timed.

    A benchmark's first pair also judges parity, and finds out whether it survives a fork.
    """
    forked = _run_once(entrants, first)
    failures = _failures(forked[0])
    if not (first and failures and entrants[0][0].may_fork):
        return forked
    _allow_forks(entrants, False)
    unforked = _run_once(entrants, first)
    _allow_forks(entrants, True)
    # A commit that crashes now and then must not be excused by one good run.
    if _failures(unforked[0]) < failures and (
        failures == 2 or _failures(_run_once(entrants, judge=False)[0])
    ):
        _allow_forks(entrants, False)
        return unforked
    return forked


def _failures(attempts: list[Attempt]) -> int:
    return sum(attempt.error is not None for attempt in attempts)


def _allow_forks(entrants: Sequence[tuple[Contender, Benchmark]], allowed: bool) -> None:
    for contender, _ in entrants:
        contender.may_fork = allowed


def _run_once(
    entrants: Sequence[tuple[Contender, Benchmark]], judge: bool
) -> tuple[list[Attempt], float | None]:
    attempts = [Attempt(*entrant) for entrant in entrants]
    began = time.perf_counter()
    for attempt in attempts:
        attempt.contender.interpreter()  # both start at once
    for attempt in random.sample(attempts, len(attempts)):
        with attempt.guarded():
            attempt.warm = attempt.contender.open(attempt.benchmark)
            attempt.samples = [attempt.warm["value"]]
            if not attempt.warm.get("alone"):
                attempt.contender.interpreter().pause()
    timed = [a for a in attempts if a.value is not None and "size" in a.warm]
    log_ratio = _take_turns(timed, time.perf_counter() - began) if timed else None
    for attempt in attempts:
        if attempt.alive:
            with attempt.guarded():
                attempt.contender.interpreter().resume()
                if attempt.benchmark.is_variant and (judge or attempt.value is None):
                    attempt.record = Record.from_json(attempt.ask(do="judge")["record"])
                elif judge:
                    attempt.contender.imported.update(attempt.ask(do="list_imports")["files"])
                attempt.contender.close(attempt.benchmark)
    return attempts, log_ratio


def _take_turns(attempts: list[Attempt], seconds_to_start: float) -> float | None:
    if len(attempts) == 2 and all(attempt.warm["alone"] for attempt in attempts):
        _share_a_core([attempt.warm["pid"] for attempt in attempts])
    sizes = [attempt.warm["size"] for attempt in attempts]
    if max(sizes) <= 3 * min(sizes):  # a batch has overheads, which should be the same for both
        sizes = [max(sizes)] * len(sizes)
    turn = sum(
        a.warm["seconds"] * size / a.warm["size"] for a, size in zip(attempts, sizes, strict=True)
    )
    # Processes that were dear to start are worth more calls.
    budget = max(
        _LEAST_SECONDS, seconds_to_start / 2, min(_WANTED_TURNS * turn, _SECONDS_FOR_WANTED_TURNS)
    )
    head_first = [False, True] * max(1, min(round(budget / turn), _MOST_TURNS) // 2)
    random.shuffle(head_first)
    for attempt in attempts:
        attempt.samples = []
    for reverse in head_first:
        for attempt, size in list(zip(attempts, sizes, strict=True))[:: -1 if reverse else 1]:
            if attempt.alive:
                with attempt.guarded():
                    attempt.samples.append(_sample(attempt, size))
    if len(attempts) < 2 or any(a.value is None or min(a.samples) <= 0 for a in attempts):
        return None
    return balanced_log_ratio(attempts[0].samples, attempts[1].samples, head_first)


def _sample(attempt: Attempt, size: int) -> float:
    if attempt.warm["alone"]:
        return float(attempt.ask(do="sample", size=size)["value"])
    attempt.contender.interpreter().resume()
    seconds = float(attempt.ask(do="sample", size=size)["value"])
    attempt.contender.interpreter().pause()
    return seconds


def _share_a_core(pids: list[int]) -> None:
    """Cores differ in speed and load. Work that uses several is never confined like this."""
    if sys.platform == "linux":
        with contextlib.suppress(psutil.Error, OSError):  # a worker has died, or it is forbidden
            core = psutil.Process(random.choice(pids)).cpu_num()  # the scheduler found it free
            for pid in pids:
                psutil.Process(pid).cpu_affinity([core])


def balanced_log_ratio(base: list[float], head: list[float], head_first: list[bool]) -> float:
    """The mean of the median log ratio in each order, so that going second gains nothing."""
    by_order: dict[bool, list[float]] = {False: [], True: []}
    for old, new, order in zip(base, head, head_first, strict=True):
        by_order[order].append(math.log(new / old))
    return statistics.mean(map(statistics.median, by_order.values()))
