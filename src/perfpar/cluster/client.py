"""Handing commits to a cluster's workers, one each at a time, and taking in their results."""

import logging
import os
import secrets
import tempfile
import time
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import dask
from distributed import Client, LocalCluster

from perfpar.asv.circumstances import named_programs
from perfpar.asv.locking import results_lock
from perfpar.asv.project import Project
from perfpar.asv.running import CommitOutcome
from perfpar.asv.shared_environment import WORKING_TREE_VARIABLE
from perfpar.cluster import task
from perfpar.cluster.parcels import ProjectParcel, pack_commit, pack_project
from perfpar.cluster.seats import Seat, Seating
from perfpar.cluster.stored import Store
from perfpar.core.context import StatusLine
from perfpar.core.formatting import count
from perfpar.devices.cpu import own_cores
from perfpar.errors import UsageError
from perfpar.system.worker import Worker

_LOOPBACK = "127.0.0.1"
_MOST_TRIES = 3
_SECONDS_BETWEEN_LOOKS = 0.2
_SECONDS_TO_CONNECT = 15
_SECONDS_WITHOUT_WORKERS = 120
_started: list[Any] = []


def _start_cluster(workers: int | None, scratch: str, *_: object) -> str:
    """In a process apart, where Ctrl-C does not reach Dask's own processes as they start."""
    dask.config.set(temporary_directory=scratch)
    cluster = LocalCluster(
        n_workers=workers,
        threads_per_worker=1,
        host=_LOOPBACK,
        dashboard_address=None,
        scheduler_kwargs={"dashboard": False, "dashboard_address": f"{_LOOPBACK}:0"},
        memory_limit=0,
        silence_logs=logging.CRITICAL,
    )
    _started.append(cluster)  # or it would be collected, and close
    return str(cluster.scheduler_address)


@contextmanager
def connect(scheduler: str | None, workers: int | None, scratch: str) -> Iterator[Any]:
    """A client of the scheduler at that address, or else of a new cluster on this machine."""
    if workers and workers > (cores := len(own_cores())):
        raise UsageError(f"each worker needs a core of its own, and this machine has {cores}")
    for name in ("distributed", "distributed.client"):  # a lost worker is ours to report
        logging.getLogger(name).setLevel(logging.CRITICAL)
    with dask.config.set(temporary_directory=scratch), ExitStack() as stack:
        address = scheduler
        if not address:
            host = Worker(log="stderr")
            stack.enter_context(host.process)
            address = host.run(partial(_start_cluster, workers, scratch))
        try:
            client = Client(address, timeout=_SECONDS_TO_CONNECT, set_as_default=False)
        except (OSError, ValueError, TypeError) as error:
            raise UsageError(f"no Dask scheduler answers at {scheduler}: {error}") from error
        stack.enter_context(client)
        if workers:  # cores are divided among those that are there at first
            client.wait_for_workers(workers)
        yield client


def spread(
    project: Project,
    commits: list[str],
    where: tuple[str | None, int | None],
    progress: StatusLine,
    tell: Callable[[str], None],
    *,
    machine: str | None,
    again: bool,
    **request: Any,
) -> tuple[list[CommitOutcome], dict[str, str]]:
    """The outcomes, oldest first, and why any commit has none. `where` is for `connect`."""
    variables = {name: v for name, v in os.environ.items() if task.SET_BY_DASK.fullmatch(name)}
    variables[WORKING_TREE_VARIABLE] = str(project.repo)
    with (
        results_lock(project.results_folder),
        tempfile.TemporaryDirectory(prefix="perfpar-", ignore_cleanup_errors=True) as scratch,
    ):
        if not where[0]:  # local workers are killed when the run is stopped, and cannot tidy up
            variables["TMPDIR"] = scratch
        store = Store.open(project, request)
        parcel = pack_project(project, [project.resolve("HEAD"), commits[0]], tell)
        with connect(*where, scratch) as client:
            seating = Seating(project.results_folder, machine, many_hosts=bool(where[0]))
            settings = {**request, "again": again}
            run = _Run(client, store, seating, parcel, variables, settings, tell, list(commits))
            run.finish(progress)
            client.run(task.tidy_up, run.name, on_error="ignore")
    return [outcome for commit in commits for outcome in run.done.get(commit, [])], run.failed


@dataclass
class _Run:
    client: Any
    store: Store
    seating: Seating
    parcel: ProjectParcel
    variables: Mapping[str, str]
    settings: Mapping[str, Any]
    tell: Callable[[str], None]
    waiting: list[str]
    done: dict[str, list[CommitOutcome]] = field(default_factory=dict)
    failed: dict[str, str] = field(default_factory=dict)
    name: str = field(default_factory=lambda: secrets.token_hex(6))
    hosts: dict[str, task.Host] = field(default_factory=dict)
    running: dict[str, tuple[str, Seat, Any]] = field(default_factory=dict)  # by worker
    equipped: set[str] = field(default_factory=set)  # the workers that have the project
    looked_up: set[Seat] = field(default_factory=set)  # those whose receipts were read
    tries: Counter[str] = field(default_factory=Counter)

    def finish(self, progress: StatusLine) -> None:
        total, last_seen = len(self.waiting), time.monotonic()
        while self.waiting or self.running:
            self._look_for_workers()
            self._collect()
            for worker, seat in self.seating.taken.items():
                if worker not in self.running and (commit := self._next_for(seat)):
                    self._start(worker, seat, commit)
            if self.hosts:
                last_seen = time.monotonic()
            elif time.monotonic() > last_seen + _SECONDS_WITHOUT_WORKERS:
                raise UsageError("the cluster has no workers; what was measured is stored")
            ended, workers = len(self.done) + len(self.failed), count(len(self.hosts), "worker")
            now = " ".join(commit[:8] for commit, _, _ in self.running.values())
            progress(f"{ended} of {count(total, 'commit')}, {workers}: {now}", ended / total)
            time.sleep(_SECONDS_BETWEEN_LOOKS)

    def _look_for_workers(self) -> None:
        if self.client.status != "running":
            raise UsageError("the scheduler has gone; what was measured is stored")
        present = list(self.client.nthreads())
        if new := [worker for worker in present if worker not in self.hosts]:
            for worker, host in self.client.run(
                task.describe,
                named_programs(self.store.project.conf),
                workers=new,
                on_error="return",
            ).items():
                if isinstance(host, OSError):  # it has just been lost
                    continue
                if not isinstance(host, task.Host) or host.perfpar != task.own_digest():
                    why = "another version" if isinstance(host, task.Host) else host
                    raise UsageError(
                        f"the worker {worker} needs this very perfpar installed: {why}"
                    )
                self.hosts[worker] = host
        self.hosts = {worker: host for worker, host in self.hosts.items() if worker in present}
        self.seating.update(self.hosts)
        for seat in set(self.seating.taken.values()) - self.looked_up:
            self.looked_up.add(seat)
            for commit in [] if self.settings["again"] else list(self.waiting):
                if (outcomes := self.store.finished(seat, commit)) is not None:
                    self.waiting.remove(commit)
                    self.done[commit] = outcomes

    def _next_for(self, seat: Seat) -> str | None:
        """A commit that another kind of machine has begun is left for that kind to finish."""
        others = {other.machine for other in self.seating.taken.values()} - {seat.machine}
        for commit in self.waiting:
            begun = any(self.store.files(machine, commit) for machine in others)
            if not begun or self.store.files(seat.machine, commit):
                return commit
        return None

    def _start(self, worker: str, seat: Seat, commit: str) -> None:
        assigned = task.Task(
            self.name,
            None if worker in self.equipped else self.parcel,
            self.parcel.root,
            pack_commit(self.store.project, commit),
            self.store.files(seat.machine, commit),
            seat.cores,
            self.variables,
            {**self.settings, "machine": seat.machine},
        )
        self.waiting.remove(commit)
        try:
            (sent,) = self.client.scatter([assigned], workers=[worker], hash=False, direct=False)
        except (OSError, KeyError) as error:
            self._try_again(commit, worker, str(error))
            return
        future = self.client.submit(task.measure, sent, workers=[worker], pure=False)
        self.running[worker] = commit, seat, future

    def _collect(self) -> None:
        for worker, (commit, seat, future) in list(self.running.items()):
            if worker in self.hosts and not future.done():
                continue
            del self.running[worker]
            try:
                returned = future.result(_SECONDS_TO_CONNECT) if worker in self.hosts else None
            except BaseException as error:
                if isinstance(error, KeyboardInterrupt):
                    raise
                self._try_again(commit, worker, str(error))
                continue
            if returned and returned.printed:
                self.tell(f"from {worker}: {returned.printed}")
            if returned is None:
                future.cancel()
                self._try_again(commit, worker, "the worker was lost")
            elif returned.problem and not self.done:  # it would be the same for every commit
                raise UsageError(f"{commit[:8]} on {seat.machine}: {returned.problem}")
            elif returned.problem:
                self.failed[commit] = returned.problem
            else:
                self.equipped.add(worker)
                self.store.add(seat, commit, returned)
                self.done[commit] = returned.outcomes

    def _try_again(self, commit: str, worker: str, why: str) -> None:
        self.equipped.discard(worker)
        self.tries[commit] += 1
        if self.tries[commit] < _MOST_TRIES:
            self.tell(f"{commit[:8]} is tried again, since on {worker} {why}")
            self.waiting.insert(0, commit)
        else:
            self.failed[commit] = f"it was tried {_MOST_TRIES} times; the last time, {why}"
