"""Keeping only the end of what a benchmark prints, which asv would write to disk and read whole."""

import os
import select
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from unittest import mock

from asv import runner

_KEPT_BYTES = 1 << 16
_LARGEST_PIPE = 1 << 20
_LAUNCHER = Path(__file__).with_name("launcher.py")
_read: list["_Tail"] = []


class _Tail:
    def __init__(self, fifo: int) -> None:
        self._fifo, self._kept, self._lock = fifo, b"", threading.RLock()

    def drain(self) -> None:
        with self._lock, suppress(BlockingIOError):
            self._kept = (self._kept + os.read(self._fifo, _LARGEST_PIPE))[-_KEPT_BYTES:]

    def follow(self, closed: int) -> None:
        while closed not in select.select([self._fifo, closed], [], [])[0]:
            self.drain()

    def take(self) -> str:
        with self._lock:
            self.drain()
            kept, self._kept = self._kept, b""
        return kept.decode(errors="replace")


@contextmanager
def keeping_tails(folder: Path) -> Iterator[None]:
    """The benchmarks that asv starts within print into a pipe in `folder`."""
    os.mkfifo(path := folder / "output")
    opened = [os.open(path, os.O_RDWR | os.O_NONBLOCK), *os.pipe()]
    fifo, closed, close = opened
    _read.append(_Tail(fifo))
    follower = threading.Thread(target=_read[-1].follow, args=[closed], daemon=True)
    follower.start()
    variables = {"PERFPAR_OUTPUT": str(path), "PERFPAR_ASV_SCRIPT": runner.BENCHMARK_RUN_SCRIPT}
    try:
        with (
            mock.patch.dict(os.environ, variables),
            mock.patch.object(runner, "BENCHMARK_RUN_SCRIPT", str(_LAUNCHER)),
        ):
            yield
    finally:
        os.write(close, b"\n")
        follower.join()
        _read.pop()
        for number in opened:
            os.close(number)


def take_tail() -> str:
    """The end of what has been printed since this was last asked."""
    return "".join(tail.take() for tail in _read)
