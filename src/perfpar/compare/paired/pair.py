"""One pair of processes: the same benchmark on two commits, called in turn."""

import contextlib
import math
import random
import statistics
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

from perfpar.compare.paired.built_commit import Benchmark, BuiltCommit
from perfpar.core.record import Record
from perfpar.core.verdict import Status
from perfpar.errors import Cause, Skip
from perfpar.runner.turns import (
    ClockCheck,
    Contender,
    awake,
    balanced_orders,
    take_turns,
    threads_of_children,
)
from perfpar.system.process import ProcessError

_LEAST_SECONDS = 0.04  # of timing in one pair of processes
_WANTED_TURNS = 12
_SECONDS_FOR_WANTED_TURNS = 0.5
# Enough for a cost that falls on one call in fifty to be met in every pair.
_WANTED_CALLS = 50
_SECONDS_FOR_WANTED_CALLS = 0.25
_MOST_TURNS = 80


@dataclass
class ProcessRun:
    """What one process did."""

    built: BuiltCommit
    benchmark: Benchmark
    samples: list[float] = field(default_factory=list)
    record: Record | None = None
    error: str | None = None
    skipped: bool = False
    warm: dict[str, Any] = field(default_factory=dict)  # the worker's report on warming up
    costs: dict[str, Any] = field(default_factory=dict)  # as `VariantRun.costs` gives them

    @property
    def alive(self) -> bool:
        return self.error is None and not self.skipped

    @property
    def value(self) -> float | None:
        declined = self.record and self.record.verdict.status in (Status.SKIP, Status.ERROR)
        if not (self.alive and self.samples) or declined:
            return None
        return None if any(map(math.isnan, self.samples)) else statistics.median(self.samples)

    @property
    def figures(self) -> dict[str, float]:
        """Of a variant, besides its time."""
        judged = self.record.verdict.metrics if self.record else {}
        return {**judged, **self.costs.get("figures", {})}

    @contextlib.contextmanager
    def guarded(self) -> Iterator[None]:
        try:
            yield
        except ProcessError as failure:
            self.error = str(failure)
            self.built.retire()
        except Skip:
            self.skipped = True
            self.built.retire()

    def ask(self, **request: Any) -> dict[str, Any]:
        return self.built.ask(self.benchmark.timeout, **request)

    def read_clock(self) -> float | None:
        if self.alive:
            with self.guarded(), awake(self.built.interpreter()):
                reading: float | None = self.ask(do="read_clock")["reading"]
                return reading
        return None

    def contender(self, size: int) -> Contender:
        def sample() -> float | None:
            with self.guarded():
                return float(self.ask(do="sample", size=size)["value"])
            return None

        pid = self.warm["pid"]
        threaded = self.warm["threaded"] or threads_of_children(pid) > 0
        return Contender(self.built.interpreter(), pid, threaded, sample)


def run_pair(
    sides: Sequence[tuple[BuiltCommit, Benchmark]], *, first: bool, judge: bool
) -> tuple[list[ProcessRun], float | None]:
    """Run base and head, or one alone. Also gives the log of head ÷ base, if both were timed.

    A benchmark's first pair also finds out whether it survives a fork.
    """
    forked = _run_once(sides, judge)
    failures = _failures(forked[0])
    if not (first and failures and sides[0][0].may_fork):
        return forked
    _allow_forks(sides, False)
    unforked = _run_once(sides, judge)
    _allow_forks(sides, True)
    # A commit that crashes now and then must not be excused by one good run.
    if _failures(unforked[0]) < failures and (
        failures == 2 or _failures(_run_once(sides, judge=False)[0])
    ):
        _allow_forks(sides, False)
        return unforked
    return forked


def _failures(runs: list[ProcessRun]) -> int:
    """A GPU's driver refuses a fork of the process that started it."""
    refused = [run.record and run.record.verdict.cause is Cause.DRIVER for run in runs]
    return sum(run.error is not None for run in runs) + sum(map(bool, refused))


def _allow_forks(sides: Sequence[tuple[BuiltCommit, Benchmark]], allowed: bool) -> None:
    for built, _ in sides:
        built.may_fork = allowed


def _run_once(
    sides: Sequence[tuple[BuiltCommit, Benchmark]], judge: bool
) -> tuple[list[ProcessRun], float | None]:
    runs = [ProcessRun(*side) for side in sides]
    began = time.perf_counter()
    for run in runs:
        run.built.interpreter()  # both start at once
    for run in random.sample(runs, len(runs)):
        with run.guarded():
            run.warm = run.built.open(run.benchmark)
            run.samples = [run.warm["value"]]
            run.built.interpreter().pause()
    timed = [a for a in runs if a.value is not None and "size" in a.warm]
    log_ratio = _time(timed, time.perf_counter() - began) if timed else None
    for run in runs:
        if run.alive:
            with run.guarded():
                run.built.interpreter().resume()
                if run.benchmark.is_variant:
                    run.costs = run.ask(do="costs")  # before the judge's own memory counts
                    if judge or run.value is None:
                        run.record = run.built.judge(run.benchmark)
                elif judge:
                    run.built.imported.update(run.ask(do="list_imports")["files"])
                run.built.close(run.benchmark)
    return runs, log_ratio


def _time(runs: list[ProcessRun], seconds_to_start: float) -> float | None:
    sizes = [run.warm["size"] for run in runs]
    if max(sizes) <= 3 * min(sizes):  # a batch has overheads, which should be the same for both
        sizes = [max(sizes)] * len(sizes)
    turn = sum(
        a.warm["seconds"] * size / a.warm["size"] for a, size in zip(runs, sizes, strict=True)
    )
    # Processes that were dear to start are worth more calls.
    budget = max(
        _LEAST_SECONDS,
        seconds_to_start / 2,
        min(_WANTED_TURNS * turn, _SECONDS_FOR_WANTED_TURNS),
        min(_WANTED_CALLS / min(sizes) * turn, _SECONDS_FOR_WANTED_CALLS),
    )
    orders = balanced_orders(len(runs), min(round(budget / turn), _MOST_TURNS))
    contenders = [run.contender(size) for run, size in zip(runs, sizes, strict=True)]
    clocks = [ClockCheck(run.read_clock) for run in runs]
    for run, samples, clock in zip(runs, take_turns(contenders, orders), clocks, strict=True):
        run.samples = samples
        if objection := clock.objection():
            run.error = objection
            run.built.retire()
    if len(runs) < 2 or any(a.value is None or min(a.samples) <= 0 for a in runs):
        return None
    return balanced_log_ratio(runs[0].samples, runs[1].samples, [bool(o[0]) for o in orders])


def balanced_log_ratio(base: list[float], head: list[float], head_first: list[bool]) -> float:
    """The mean of the median log ratio in each order, so that going second gains nothing."""
    by_order: dict[bool, list[float]] = {False: [], True: []}
    for old, new, order in zip(base, head, head_first, strict=True):
        by_order[order].append(math.log(new / old))
    return statistics.mean(map(statistics.median, by_order.values()))
