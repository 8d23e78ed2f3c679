"""The one way in which perfpar runs another process that may crash, hang or leave helpers."""

import ctypes
import math
import os
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from io import BufferedReader, BufferedWriter
from pathlib import Path
from typing import Literal, Self, cast

import psutil

from perfpar.errors import Cause, Stopped
from perfpar.system.descendants import Descendants

_KEPT_LOG_BYTES = 2000
_SECONDS_BETWEEN_LOOKS = 0.1
_SECONDS_TO_DIE = 5.0  # from closing its output to having an exit status
_PR_SET_PDEATHSIG = 1
# Looked up now, since the loader's lock may be held by another thread at the time of a fork.
_prctl = ctypes.CDLL(None).prctl if sys.platform == "linux" else None


class ProcessError(Stopped):
    """Another process could not start, crashed, timed out, or answered with a failure."""


def die_with_parent() -> None:
    """On Linux, have this process killed when the thread that started it goes, even by SIGKILL."""
    if _prctl:
        _prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)


def kill_tree(pid: int) -> None:
    with suppress(psutil.NoSuchProcess):
        root = psutil.Process(pid)
        for process in [*root.children(recursive=True), root]:
            with suppress(psutil.NoSuchProcess):
                process.kill()


def describe_exit(code: int | None) -> str:
    if code is not None and -code in signal.valid_signals():
        return f"was killed by signal {-code} ({signal.strsignal(-code)})"
    return f"exited with status {code}"


class Process:
    """A program in a process group of its own. All that it starts ends when it does.

    `log` says which of its output is log, of which the end is kept for error messages:
    "stderr", "all" for a program that we do not talk to, or "shown" to share our own stderr.
    """

    def __init__(
        self,
        arguments: Sequence[str | Path],
        *,
        folder: Path | None = None,
        variables: Mapping[str, str] | None = None,
        log: Literal["stderr", "all", "shown"] = "stderr",
    ) -> None:
        errors = {"stderr": subprocess.PIPE, "all": subprocess.STDOUT, "shown": None}
        self._descendants = Descendants()
        try:
            self._popen = subprocess.Popen(
                arguments,
                cwd=folder,
                env={**(variables or os.environ), **self._descendants.variables},
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=errors[log],
                start_new_session=True,
                preexec_fn=die_with_parent if _prctl else None,
            )
        except OSError as error:
            self._descendants.release()
            where = f"{arguments[0]} cannot be started in {folder or Path.cwd()}"
            raise ProcessError(f"{where}: {error.strerror}", Cause.CRASHED) from None
        self.pid = self._popen.pid  # also the number of its group
        self._input = cast(BufferedWriter, self._popen.stdin)
        self._output = cast(BufferedReader, self._popen.stdout)
        self._log = b""
        self._deadline = self._allowed = math.inf
        self._timed_out = self._killed = False
        self._lock = threading.RLock()
        logged = self._output if log == "all" else self._popen.stderr
        self._logger = threading.Thread(target=self._keep_log, args=[logged], daemon=True)
        self._logger.start()
        threading.Thread(target=self._watch, daemon=True).start()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()

    def _keep_log(self, stream: BufferedReader | None) -> None:
        if stream:
            with stream:
                while chunk := os.read(stream.fileno(), 1 << 16):
                    self._log = (self._log + chunk)[-_KEPT_LOG_BYTES:]

    def _watch(self) -> None:
        """Killing the whole group closes the pipes, which ends a read or write that waits."""
        while not self._killed:
            time.sleep(_SECONDS_BETWEEN_LOOKS)
            with self._lock:
                if self._popen.poll() is not None:
                    self.kill()
                elif time.monotonic() > self._deadline:
                    self._timed_out = True
                    self.kill()

    @contextmanager
    def within(self, seconds: float) -> Iterator[None]:
        """Kill the process, and raise, if the block takes longer than this."""
        self._allowed, self._deadline = seconds, time.monotonic() + seconds
        try:
            yield
        finally:
            with self._lock:
                self._deadline = math.inf
        if self._timed_out:
            raise self._loss()

    def write(self, data: bytes | memoryview) -> None:
        with suppress(OSError):  # it has gone, and the next read tells how
            self._input.write(data)
            self._input.flush()

    def read(self, size: int) -> bytes:
        """Exactly `size` bytes of its standard output."""
        data = self._output.read(size)
        if len(data) < size:
            raise self._loss()
        return data

    def await_output(self) -> None:
        self._output.peek(1)

    def readline(self) -> bytes:
        line = self._output.readline()
        if not line.endswith(b"\n"):
            raise self._loss()
        return line

    def unread(self) -> bytes:
        """The output that has arrived and was not read. This ends the process."""
        self.kill()
        return self._output.read1()

    def check(self) -> None:
        """Raise if it no longer runs."""
        if self._popen.poll() is not None:
            raise self._loss()

    def pause(self) -> None:
        self._signal_group(signal.SIGSTOP)

    def resume(self) -> None:
        self._signal_group(signal.SIGCONT)

    def _signal_group(self, number: signal.Signals) -> None:
        if not self._killed:  # later, the group's number may be another program's
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(self._popen.pid, number)

    def kill(self) -> None:
        """Any thread may call this. The one that uses the process still has to `stop` it."""
        with self._lock:
            if self._popen.poll() is None:
                kill_tree(self._popen.pid)
            if os.name == "posix":
                self._signal_group(signal.SIGKILL)
            if not self._killed:
                self._descendants.kill()
                self._descendants.release()
            self._killed = True

    def stop(self, grace_seconds: float = 0) -> None:
        """The end of its input asks it to leave. What is left after `grace_seconds` is killed."""
        try:
            if grace_seconds:
                with suppress(OSError, subprocess.TimeoutExpired):
                    self._input.close()
                    self._popen.wait(grace_seconds)
        finally:
            self.kill()
        self._popen.wait()
        self._logger.join(1)
        with suppress(OSError):
            self._input.close()
        self._output.close()

    @property
    def ending(self) -> str:
        """How it ended, such as "exited with status 1"."""
        return describe_exit(self._popen.returncode)

    def with_log(self, message: str) -> str:
        tail = self._log.decode(errors="replace").strip()
        return f"{message}\nThe end of its standard error:\n{tail}" if tail else message

    def _loss(self) -> ProcessError:
        self.stop(_SECONDS_TO_DIE)
        if self._timed_out:
            message = f"timed out: no progress for {self._allowed:g} s"
            return ProcessError(self.with_log(message), Cause.TIMED_OUT)
        return ProcessError(self.with_log(f"crashed: the process {self.ending}"), Cause.CRASHED)
