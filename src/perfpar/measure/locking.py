"""One writer at a time in a results folder."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock, Timeout


@contextmanager
def results_lock(results_folder: Path) -> Iterator[None]:
    """Wait for other runs. It may be nested, and the system frees it if its holder is killed."""
    results_folder.mkdir(parents=True, exist_ok=True)
    lock = FileLock(results_folder.resolve() / ".lock", is_singleton=True)
    try:
        lock.acquire(blocking=False)
    except Timeout:
        print(f"Waiting for another run that writes to {results_folder}", file=sys.stderr)
        lock.acquire()
    try:
        yield
    finally:
        lock.release()
