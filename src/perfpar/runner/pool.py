"""Judging a selection of variants in one or several workers."""

import threading
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import ExitStack
from dataclasses import dataclass, field
from itertools import chain, groupby

from perfpar.core.context import StatusLine
from perfpar.core.hangs import Hangs
from perfpar.core.naming import VariantName
from perfpar.core.record import Record
from perfpar.core.verdict import Status, Verdict
from perfpar.errors import Cause, UsageError
from perfpar.runner.worker import Selection, VariantWorker

_VARIABLES = {
    # Nothing is timed here, and threads that spin wait long for a core that something else holds.
    "OMP_WAIT_POLICY": "passive",
    "OPENBLAS_THREAD_TIMEOUT": "4",
    # A sweep frees and allocates arrays all the time, and the system would clear each anew.
    "MALLOC_MMAP_THRESHOLD_": str(1 << 25),
    "MALLOC_TRIM_THRESHOLD_": str(1 << 28),
    "MALLOC_TOP_PAD_": str(1 << 26),
}
_SECONDS_BETWEEN_LOOKS = 0.2
OnVerdict = Callable[[VariantName, Record], None]


@dataclass
class _Pool:
    """One thread a worker. Each takes whole cases, whose variants share inputs and a reference."""

    selection: Selection
    listener: StatusLine
    timeout: float | None
    workers: list[VariantWorker]
    listed: list[tuple[VariantName, float]]
    on_verdict: OnVerdict
    records: dict[int, Record] = field(default_factory=dict)
    hangs: Hangs = field(default_factory=Hangs)
    given_up: bool = False
    is_ended: bool = False

    def __post_init__(self) -> None:
        self._lock = threading.Lock()
        self._shares = [0.0] * len(self.listed)
        by_case = groupby(range(len(self.listed)), key=lambda number: self.listed[number][0].case)
        self.cases = [list(numbers) for _, numbers in by_case]
        self._waiting: Iterator[list[int]] = iter(self.cases)

    def work(self, worker: VariantWorker | None) -> None:
        with ExitStack() as started:
            if worker:
                started.enter_context(worker)
            for number in chain.from_iterable(self._waiting):
                with self._lock:  # so that `end` misses no worker
                    if self.given_up:
                        return
                    if is_new := worker is None or worker.lost:
                        worker = started.enter_context(VariantWorker(_VARIABLES))
                        self.workers.append(worker)
                assert worker
                if is_new and worker.select(self.selection) != self.listed:
                    raise UsageError("the cases differ from one process to the next")
                self._judge(worker, number)

    def _judge(self, worker: VariantWorker, number: int) -> None:
        name, limit = self.listed[number]

        def report(done: int, total: int, doing: str = "") -> None:
            with self._lock:
                if not doing:  # which has its own share in its words
                    self._shares[number] = done / max(total, 1)
                step = f"{name}: {doing}" if doing else str(name)
                self.listener(step, sum(self._shares) / len(self._shares))

        report(0, 1)
        record = worker.judge(number, self.timeout or limit, report)
        if worker.lost:
            worker.close()  # it may hold much of a GPU's memory
        with self._lock:
            if self.is_ended:  # we killed it ourselves, as after Ctrl-C
                return
            self.records[number], self._shares[number] = record, 1.0
            if len(self.listed) > 1:
                self.on_verdict(name, record)
            self.hangs.note(record.verdict.cause if worker.lost else None)
            if self.hangs.are_too_many and len(self.records) == self.hangs.most:
                self.given_up |= len({name.backend for name, _ in self.listed}) == 1

    def end(self) -> None:
        with self._lock:
            self.given_up = self.is_ended = True
            for worker in self.workers:
                worker.process.kill()


def judge_in_workers(
    selection: Selection,
    listener: StatusLine,
    on_verdict: OnVerdict,
    timeout: float | None = None,
    jobs: int = 1,
) -> list[tuple[VariantName, Record]]:
    """`timeout` replaces each case's own limit on the seconds that may pass with no progress.

    Where there are several verdicts, `on_verdict` gets each as soon as it is known.
    """
    with VariantWorker(_VARIABLES) as first, ThreadPoolExecutor(jobs) as threads:
        # The first selects alone, since that may download or write files.
        listed = first.select(selection)
        pool = _Pool(selection, listener, timeout, [first], listed, on_verdict)
        workers = [first, *[None] * (min(jobs, len(pool.cases)) - 1)]
        try:
            running = {threads.submit(pool.work, each) for each in workers}
            while running:  # a wait with no limit misses a Ctrl-C that comes just before it
                done, running = wait(running, _SECONDS_BETWEEN_LOOKS)
                for thread in done:
                    thread.result()
        finally:
            pool.end()
    message = f"not tried: the first {pool.hangs.most} cases hung"
    not_tried = Record(Verdict(Status.ERROR, message, cause=Cause.TIMED_OUT))
    return [(name, pool.records.get(n, not_tried)) for n, (name, _) in enumerate(pool.listed)]
