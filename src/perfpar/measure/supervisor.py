"""Judging variants in worker processes, so that one crash or hang costs one verdict."""

import faulthandler
import multiprocessing
import os
import signal
import time
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import groupby
from multiprocessing.connection import Connection, wait
from typing import Any

from perfpar.errors import Skip, UsageError
from perfpar.measure.lifetime import describe_exit, die_with_parent, kill_tree
from perfpar.measure.trial import judge, verdict_for
from perfpar.measure.variant import Variant
from perfpar.naming import VariantName
from perfpar.parity import Status, Verdict
from perfpar.records import Record

Plan = Callable[[], list[Variant]]  # picklable: each worker calls it again
Outcome = tuple[VariantName, Record]
Listener = Callable[[VariantName, float], None]  # what is running; the share of all that is done

_PLANNING_SECONDS = 600.0
_TIMED_OUT = "timed out"
_MOST_HANGS = 3


class _WorkerLost(Exception):
    pass


def _work(plan: Plan, pipe: Connection, *, alone: bool) -> None:
    die_with_parent()
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the parent ends us
    os.dup2(2, 1)  # what the code under test prints must not land in a JSON report
    faulthandler.enable()
    if not alone:  # idle threads that spin would take the other workers' cores
        os.environ.setdefault("OMP_WAIT_POLICY", "passive")
    try:
        planned = plan()
    except (UsageError, Skip) as error:
        pipe.send(UsageError(str(error)))
        return
    except Exception as error:
        pipe.send(UsageError(verdict_for(error).message))
        return
    pipe.send([(variant.name, variant.case.timeout) for variant in planned])
    with suppress(EOFError):
        while True:
            variant = planned[pipe.recv()]
            pipe.send(judge(variant, lambda done, total: pipe.send(done / max(total, 1))))


class _Worker:
    """A process that reports its plan, then judges each variant whose number it is sent."""

    def __init__(self, plan: Plan, *, alone: bool) -> None:
        spawn = multiprocessing.get_context("spawn")
        self.pipe, theirs = spawn.Pipe()
        self._process = spawn.Process(target=_work, args=(plan, theirs), kwargs={"alone": alone})
        self._process.start()
        theirs.close()
        self.assigned: deque[int] = deque()  # the first is running
        self.share = 0.0
        self.allow(_PLANNING_SECONDS)

    def allow(self, seconds: float) -> None:
        self._allowed, self.deadline = seconds, time.monotonic() + seconds

    def receive(self) -> Any:
        """The next message, or None if there is none yet."""
        if not self.pipe.poll():
            if time.monotonic() > self.deadline:
                raise _WorkerLost(f"{_TIMED_OUT}: no progress for {self._allowed:g} s")
            return None
        self.allow(self._allowed)
        try:
            return self.pipe.recv()
        except (EOFError, ConnectionError):
            self._process.join(5)
            how = describe_exit(self._process.exitcode)
            raise _WorkerLost(f"crashed: the process {how}") from None

    def stop(self, grace_seconds: float = 0) -> None:
        if grace_seconds:
            self.pipe.close()
            self._process.join(grace_seconds)
        if self._process.is_alive() and self._process.pid:
            kill_tree(self._process.pid)
        self._process.join()


@dataclass
class _Schedule:
    """Hands out whole cases, since the variants of one share its inputs and reference."""

    timeout: float | None
    planned: list[tuple[VariantName, float]] = field(default_factory=list)
    waiting: deque[deque[int]] = field(default_factory=deque)
    records: dict[int, Record] = field(default_factory=dict)

    def adopt(self, planned: list[tuple[VariantName, float]]) -> None:
        if not self.planned:
            self.planned = planned
            by_case = groupby(range(len(planned)), key=lambda number: planned[number][0].case)
            self.waiting.extend(deque(numbers) for _, numbers in by_case)

    def advance(self, worker: _Worker) -> bool:
        """Start the worker's next variant, if one is left."""
        if not worker.assigned and self.waiting:
            worker.assigned = self.waiting.popleft()
        if worker.assigned:
            worker.allow(self.timeout or self.planned[worker.assigned[0]][1])
            with suppress(ConnectionError):  # the next read tells how it died
                worker.pipe.send(worker.assigned[0])
        return bool(worker.assigned)

    def take(self, worker: _Worker, message: Any) -> bool:
        """Act on a message; False if the worker has nothing more to do."""
        if isinstance(message, UsageError):
            raise message
        if message is None or isinstance(message, float):
            worker.share = message or worker.share
            return True
        if isinstance(message, Record):
            self.records[worker.assigned.popleft()], worker.share = message, 0.0
        else:
            self.adopt(message)
        return self.advance(worker)

    def lose(self, worker: _Worker, reason: str) -> None:
        if not worker.assigned:
            raise UsageError(f"the cases could not be set up: {reason}")
        self.records[worker.assigned.popleft()] = Record(Verdict(Status.ERROR, reason))
        if worker.assigned:
            self.waiting.appendleft(worker.assigned)
        if self._only_hangs():
            given_up = Verdict(Status.ERROR, f"not tried: the first {_MOST_HANGS} cases hung")
            while self.waiting:
                self.records.update(dict.fromkeys(self.waiting.pop(), Record(given_up)))

    def _only_hangs(self) -> bool:
        hung = (record.verdict.message.startswith(_TIMED_OUT) for record in self.records.values())
        one_backend = len({name.backend for name, _ in self.planned}) == 1
        return len(self.records) == _MOST_HANGS and all(hung) and one_backend


def judge_supervised(
    plan: Plan, listener: Listener, timeout: float | None = None, jobs: int = 1
) -> list[Outcome]:
    """`timeout` replaces each case's own limit on the seconds that may pass with no progress."""
    schedule = _Schedule(timeout)
    # The first plans alone, since planning may download or write files.
    workers = [_Worker(plan, alone=jobs == 1)]
    try:
        while workers:
            patience = min(worker.deadline for worker in workers) - time.monotonic()
            wait([worker.pipe for worker in workers], max(patience, 0))
            for worker in list(workers):
                try:
                    if schedule.take(worker, worker.receive()):
                        continue
                    worker.stop(grace_seconds=2)  # for its exit handlers
                except _WorkerLost as loss:
                    worker.stop()
                    schedule.lose(worker, str(loss))
                workers.remove(worker)
            if running := [worker for worker in workers if worker.assigned]:
                done = len(schedule.records) + sum(worker.share for worker in running)
                listener(schedule.planned[running[0].assigned[0]][0], done / len(schedule.planned))
            while len(workers) < min(jobs, len(running) + len(schedule.waiting)):
                workers.append(_Worker(plan, alone=jobs == 1))
    finally:
        for worker in workers:
            worker.stop()
    return [(name, schedule.records[number]) for number, (name, _) in enumerate(schedule.planned)]
