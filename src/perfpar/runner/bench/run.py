"""Judging each implementation, and timing the right ones in random turns."""

import time
from collections.abc import Iterator, Mapping
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from functools import partial
from typing import TypeVar

from perfpar import suites
from perfpar.core.case import Shape
from perfpar.core.context import StatusLine
from perfpar.core.naming import VariantName
from perfpar.core.record import Record
from perfpar.core.verdict import Status, Verdict
from perfpar.errors import Cause, Stopped, UsageError
from perfpar.harness.raised import verdict_for
from perfpar.runner.bench import side
from perfpar.runner.bench.selection import BenchSelection
from perfpar.runner.checking import CheckSelection
from perfpar.runner.registry import find_suite
from perfpar.runner.turns import ClockCheck, Contender, Order, awake, balanced_orders, take_turns
from perfpar.runner.worker import VariantJob, VariantWorker

Result = TypeVar("Result")

_FEWEST_ROUNDS = 6  # with fewer, even the extremes would not make a 95% interval
_MOST_ROUNDS = 40
_SECONDS_A_SIDE = 0.5


@dataclass(frozen=True)
class Timing:
    """One implementation at one shape. It has samples only if it is right everywhere."""

    name: VariantName
    given: bool  # by the user, and not by the suite
    shape: Shape
    outcome: side.SideReport
    samples: list[float] = field(default_factory=list)  # seconds a call, one for each round


class _Workers:
    """One for each implementation, so that none changes another's settings or ends its run."""

    def __init__(self, selection: BenchSelection, stack: ExitStack) -> None:
        self._selection, self._stack = selection, stack
        first = self._start()
        self.listed = first.select(selection)
        self._by_backend = {self.listed[0][0].backend: first}

    def _start(self) -> VariantWorker:
        worker = self._stack.enter_context(VariantWorker(side.KEEP_FREED_MEMORY))
        self._stack.callback(worker.process.resume)
        return worker

    def of(self, backend: str) -> VariantWorker:
        worker = self._by_backend.get(backend)
        if worker is None or worker.lost:
            if worker:
                worker.close()  # it may hold much of a GPU's memory
            worker = self._by_backend[backend] = self._start()
            if worker.select(self._selection) != self.listed:
                raise UsageError("the cases differ from one process to the next")
        return worker


@dataclass
class _BenchVariant:
    """One implementation on one case."""

    workers: _Workers
    number: int
    name: VariantName
    timeout: float
    failure: Record | None = None  # or a SKIP of the whole case
    holder: VariantWorker | None = None  # has it loaded, and so knows why a timed call failed

    def _run(self, worker: VariantWorker, job: VariantJob[Result]) -> Result | None:
        try:
            return worker.run_on_variants(job, self.timeout)
        except Stopped as loss:
            self.failure = Record(verdict_for(loss))
            return None

    def ask(self, job: VariantJob[Result]) -> Result | None:
        worker = self.holder or self.workers.of(self.name.backend)
        with awake(worker.process):
            return self._run(worker, job)

    def load(self, shape: int) -> Contender | None:
        if self.failure:
            return None
        worker = self.holder = self.workers.of(self.name.backend)
        if (threaded := self.ask(partial(side.load, self.number, shape))) is None:
            return None
        turn = partial(self._run, worker, side.turn)
        return Contender(worker.process, worker.process.pid, threaded, turn)

    def read_clock(self) -> float | None:
        return None if self.failure else self.ask(side.read_clock)

    def keep_failure(self, record: Record | None) -> None:
        if record and record.verdict.cause is Cause.NOT_FOUND:
            raise UsageError(f"--impl: {record.verdict.message}")
        if record and not record.verdict.passed:
            self.failure = record


def _orders(contenders: int) -> Iterator[Order]:
    deadline = time.monotonic() + _SECONDS_A_SIDE * contenders
    yield from balanced_orders(contenders, _FEWEST_ROUNDS)
    for _ in range(_FEWEST_ROUNDS, _MOST_ROUNDS, 2):
        if time.monotonic() < deadline:
            yield from balanced_orders(contenders, 2)


def _time_shape(
    variants: list[_BenchVariant], index: int
) -> dict[int, tuple[side.SideReport, list[float]]]:
    loaded = {each.number: contender for each in variants if (contender := each.load(index))}
    clocks = [(each, ClockCheck(each.read_clock)) for each in variants if each.number in loaded]
    turns = take_turns(list(loaded.values()), _orders(len(loaded)))
    for variant, clock in clocks:
        if objection := clock.objection():
            variant.failure = Record(Verdict(Status.ERROR, objection, cause=Cause.RAISED))
    samples = dict(zip(loaded, turns, strict=True))
    found = {}
    for variant in variants:
        if not variant.failure and (outcome := variant.ask(side.unload)):
            found[variant.number] = outcome, samples[variant.number]
            verdict = outcome.record.verdict
            if verdict.status is not Status.SKIP or verdict.cause is Cause.NOT_FOUND:
                variant.keep_failure(outcome.record)  # a shape that it refuses leaves it the others
    return found


def _time_case(
    variants: list[_BenchVariant], given: Mapping[str, CheckSelection], report: StatusLine
) -> Iterator[Timing]:
    shapes = variants[0].ask(partial(side.shapes, variants[0].number)) or [("", {})]
    steps = len(variants) + len(shapes)
    for done, variant in enumerate(variants):
        report(f"judging {variant.name}", done / steps)
        variant.keep_failure(variant.ask(partial(side.judge_whole, variant.number)))
    by_shape = []
    for index in range(len(shapes)):
        report(f"timing {variants[0].name.case}", (len(variants) + index) / steps)
        by_shape.append(_time_shape(variants, index))
    for (suffix, shape), found in zip(shapes, by_shape, strict=True):
        for each in variants:
            outcome, samples = (
                (side.SideReport(each.failure), []) if each.failure else found[each.number]
            )
            samples = samples if outcome.record.verdict.passed else []
            name = each.name._replace(case=each.name.case + suffix)
            if side_of := given.get(name.backend):
                outcome = replace(
                    outcome, record=side_of.with_whole_command(each.name, outcome.record)
                )
            yield Timing(name, each.name.backend in given, shape, outcome, samples)


def _without_times_of_wrong_code(timings: list[Timing]) -> list[Timing]:
    """Where cases share one contract, code that is wrong in one is not the fastest in another."""
    wrong = {(t.name.backend, t.name.dtype) for t in timings if t.outcome.record.fails_gate}
    return [
        replace(t, samples=[]) if (t.name.backend, t.name.dtype) in wrong else t for t in timings
    ]


def bench(selection: BenchSelection, listener: StatusLine, timeout: float | None) -> list[Timing]:
    """`timeout` replaces each case's own limit on the seconds that may pass with no progress."""
    with ExitStack() as stack:
        workers = _Workers(selection, stack)
        backends = list(dict.fromkeys(name.backend for name, _ in workers.listed))
        given = dict(zip(backends, selection.given(), strict=False))
        cases: dict[tuple[str, str], list[_BenchVariant]] = {}
        for number, (name, limit) in enumerate(workers.listed):
            variant = _BenchVariant(workers, number, name, timeout or limit)
            cases.setdefault((name.case, name.dtype), []).append(variant)

        def report(done: int, step: str, share: float) -> None:
            listener(step, (done + share) / len(cases))

        timings = [
            timing
            for done, variants in enumerate(cases.values())
            for timing in _time_case(variants, given, partial(report, done))
        ]
    suite = selection.own.request.suite
    is_catalogue = suite in suites.NAMES and find_suite(suite).is_catalogue
    return timings if is_catalogue else _without_times_of_wrong_code(timings)
