"""Another Python that runs our jobs, so that a crash or a hang costs one of them."""

import faulthandler
import io
import math
import os
import pickle
import pkgutil
import signal
import sys
import threading
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any, Literal, Self, TypeVar, cast

from perfpar.core.context import Progress
from perfpar.errors import Cause, Stopped, UsageError
from perfpar.system.process import Process, ProcessError

Result = TypeVar("Result")
# It is pickled, so it is a function of a module, or a partial of one.
Job = Callable[[Progress], Result]

_START = f"import sys; sys.path[:0] = sys.argv[1:]; from {__name__} import serve; serve()"
_SECONDS_FOR_EXIT_HANDLERS = 2.0


class Worker:
    """It imports from `search`, or else from where we do. Once `lost`, it is of no more use."""

    def __init__(
        self,
        *,
        folder: Path | None = None,
        variables: Mapping[str, str] | None = None,
        search: Sequence[str] | None = None,
        log: Literal["stderr", "shown"] = "shown",
    ) -> None:
        arguments = [sys.executable, "-P", "-c", _START, *(search or sys.path)]
        self.process = Process(arguments, folder=folder, variables=variables, log=log)
        self.lost = False

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self.process.stop(0 if self.lost else _SECONDS_FOR_EXIT_HANDLERS)

    def run(
        self, job: Job[Result], seconds: float = math.inf, progress: Progress | None = None
    ) -> Result:
        """Each report of progress allows `seconds` more. What the job raises comes as `Stopped`."""
        request = pickle.dumps(job)
        self.lost = True  # until it has answered
        while True:
            with self.process.within(seconds):
                self.process.write(request)
                kind, content = pickle.load(self.process)
            if kind != "progress":
                break
            request = b""
            if progress:
                progress(*content)
        self.lost = False
        if kind == "error":
            raise content
        return cast(Result, content)


def run_apart(
    function: str, *arguments: Any, search: Sequence[str] = (), progress: Progress | None = None
) -> Any:
    """Run a part of the judge where the code under test cannot patch it, or be slowed by it.

    Only that process imports `function`, a MODULE:NAME: from this copy of perfpar, then from
    `search`. Under asv, the perfpar that is installed may be the commit under test. With
    `progress`, the function gets one as its last argument.
    """
    search, variables = [str(Path(__file__).parents[2]), *search], {**os.environ, "PYTHONPATH": ""}
    worker = Worker(variables=variables, search=search, log="stderr")
    with worker.process:  # which ends it at once: unloading torch would take another second
        try:
            return worker.run(
                partial(_call_by_name, function, arguments, bool(progress)), progress=progress
            )
        except Stopped as error:
            if isinstance(error, ProcessError) or error.cause is Cause.RAISED:
                raise UsageError(f"the reference failed: {error}", Cause.REFERENCE) from error
            raise


def _call_by_name(
    function: str, arguments: Sequence[Any], reports: bool, progress: Progress
) -> Any:
    return pkgutil.resolve_name(function)(*arguments, *[progress] * reports)


def serve() -> None:
    """The worker's own side."""
    # The pipes are moved to where a job neither reads them nor prints into them.
    requests, replies = io.BufferedReader(io.FileIO(os.dup(0))), os.fdopen(os.dup(1), "wb")
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)
    sys.stdout = sys.stderr  # which holds nothing back, to be lost in a crash
    del sys.argv[1:]
    faulthandler.enable()
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    turn = threading.Lock()  # a job's threads may all report progress

    def send(kind: str, content: Any) -> None:
        with turn:
            replies.write(pickle.dumps((kind, content)))
            replies.flush()

    while requests.peek():
        try:
            job = pickle.load(requests)
            send("result", job(lambda *report: send("progress", report)))
        except Stopped as error:
            send("error", error)
        except BaseException as error:  # which we might be unable to unpickle
            send("error", UsageError(f"{type(error).__name__}: {error}", Cause.RAISED))
