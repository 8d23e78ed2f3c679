"""Judging variants in a worker process, so that one crash or hang costs one verdict."""

import faulthandler
import multiprocessing
import os
import signal
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from multiprocessing.connection import Connection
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


def _work(plan: Plan, first: int, pipe: Connection) -> None:
    die_with_parent()
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the parent ends us
    os.dup2(2, 1)  # what the code under test prints must not land in a JSON report
    faulthandler.enable()
    try:
        planned = plan()
    except (UsageError, Skip) as error:
        pipe.send(UsageError(str(error)))
        return
    except Exception as error:
        pipe.send(UsageError(verdict_for(error).message))
        return
    pipe.send([(variant.name, variant.case.timeout) for variant in planned])
    for variant in planned[first:]:
        pipe.send(judge(variant, lambda done, total: pipe.send(done / max(total, 1))))


@contextmanager
def _worker(plan: Plan, first: int) -> Iterator[Callable[[float], Any]]:
    """Start a worker; yields a function that waits so many seconds for its next message."""
    spawn = multiprocessing.get_context("spawn")
    ours, theirs = spawn.Pipe(duplex=False)
    process = spawn.Process(target=_work, args=(plan, first, theirs))
    process.start()
    theirs.close()

    def receive(seconds: float) -> Any:
        if not ours.poll(seconds):
            raise _WorkerLost(f"{_TIMED_OUT}: no progress for {seconds:g} s")
        try:
            return ours.recv()
        except EOFError:
            process.join(5)
            raise _WorkerLost(f"crashed: the process {describe_exit(process.exitcode)}") from None

    try:
        yield receive
        process.join(2)  # lets it run its exit handlers
    finally:
        if process.is_alive() and process.pid:
            kill_tree(process.pid)
        process.join()


def _only_hangs(outcomes: list[Outcome]) -> bool:
    hung = (record.verdict.message.startswith(_TIMED_OUT) for _, record in outcomes)
    return len(outcomes) == _MOST_HANGS and all(hung)


def judge_supervised(plan: Plan, listener: Listener, timeout: float | None = None) -> list[Outcome]:
    """`timeout` replaces each case's own limit on the seconds that may pass with no progress."""
    outcomes: list[Outcome] = []
    planned: list[tuple[VariantName, float]] = []
    while not planned or len(outcomes) < len(planned):
        name = None
        try:
            with _worker(plan, len(outcomes)) as receive:
                if isinstance(answer := receive(_PLANNING_SECONDS), UsageError):
                    raise answer
                if not (planned := answer):
                    break
                for name, limit in planned[len(outcomes) :]:
                    message: Any = 0.0
                    while not isinstance(message, Record):
                        listener(name, (len(outcomes) + message) / len(planned))
                        message = receive(timeout or limit)
                    outcomes.append((name, message))
        except _WorkerLost as loss:
            if name is None:
                raise UsageError(f"the cases could not be set up: {loss}") from None
            outcomes.append((name, Record(Verdict(Status.ERROR, str(loss)))))
            if _only_hangs(outcomes) and len({name.backend for name, _ in planned}) == 1:
                given_up = Verdict(Status.ERROR, f"not tried: the first {_MOST_HANGS} cases hung")
                outcomes += [(name, Record(given_up)) for name, _ in planned[len(outcomes) :]]
    return outcomes
