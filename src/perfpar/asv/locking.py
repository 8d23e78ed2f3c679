"""One writer at a time in a results folder, and one timer at a time on a GPU."""

import os
import sys
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path

from filelock import FileLock, Timeout

TIMING_LOCK_VARIABLE = "PERFPAR_TIMING_LOCK"  # a file; a cluster's workers on one GPU share it
_LOCK_NAME = ".lock"


def timing_lock() -> AbstractContextManager[object]:
    path = os.environ.get(TIMING_LOCK_VARIABLE)
    return FileLock(path, mode=0o666) if path else nullcontext()


def is_being_written(results_folder: Path) -> bool:
    """Whether a run holds the lock. Unlike taking it, this writes nothing."""
    try:
        import fcntl

        with (results_folder / _LOCK_NAME).open("rb") as file:
            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except (OSError, ImportError) as error:
        return isinstance(error, BlockingIOError)
    return False


def results_lock(results_folder: Path) -> AbstractContextManager[object]:
    """Wait for other runs. It may be nested, and the system frees it if its holder is killed."""
    results_folder.mkdir(parents=True, exist_ok=True)
    lock = FileLock(results_folder.resolve() / _LOCK_NAME, is_singleton=True)
    try:
        return lock.acquire(blocking=False)
    except Timeout:
        print(f"Waiting for another run that writes to {results_folder}", file=sys.stderr)
        return lock.acquire()
