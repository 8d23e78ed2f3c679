"""One child process, and messages to and from it under limits of time and size."""

import contextlib
import os
import signal
import struct
import subprocess
import threading
import time
from collections.abc import Sequence
from enum import IntEnum
from pathlib import Path
from typing import IO, cast

from perfpar.errors import Skip
from perfpar.measure.lifetime import describe_exit, die_with_parent, kill_tree

MARKER = b"PFP1"  # the last character is the protocol's version
_REQUEST = struct.Struct("<4sII")  # marker, operation, number of parts
_REPLY = struct.Struct("<IId")  # after the marker: status, number of parts, compute seconds
_LENGTH = struct.Struct("<Q")
_DONE, _FAILED, _REFUSED = range(3)
_LONGEST_MESSAGE = 1 << 16
_KEPT_STDERR = 2000

_running: set["Child"] = set()


class Operation(IntEnum):
    LOAD = 1
    SOFTMAX = 2
    SAMPLE = 3
    ENCODE = 4
    DECODE = 5
    FORWARD = 6


class ChildError(Exception):
    """The child broke the protocol, died or reported a failure."""


class ChildHung(ChildError):
    pass


class Child:
    def __init__(self, arguments: Sequence[str], folder: Path) -> None:
        self.compute_seconds = 0.0
        self._times_itself = False
        self._stderr = b""
        self._broken: ChildError | None = None
        self._turn = threading.Lock()
        try:
            self._process = subprocess.Popen(
                arguments,
                cwd=folder,
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=subprocess.PIPE,
                start_new_session=True,  # a group of its own, so that what it starts dies with it
                preexec_fn=die_with_parent if os.name == "posix" else None,
            )
        except OSError as error:
            where = f"{arguments[0]} cannot be started in {folder}"
            raise ChildError(f"{where}: {error.strerror}") from None
        self._input = cast(IO[bytes], self._process.stdin)
        self._output = cast(IO[bytes], self._process.stdout)
        self._listener = threading.Thread(target=self._keep_stderr, daemon=True)
        self._listener.start()
        _running.add(self)

    def _keep_stderr(self) -> None:
        with cast(IO[bytes], self._process.stderr) as stream:
            while chunk := os.read(stream.fileno(), 1 << 16):
                self._stderr = (self._stderr + chunk)[-_KEPT_STDERR:]

    def _kill(self) -> None:
        if self._process.poll() is None:
            kill_tree(self._process.pid)
        if os.name == "posix":
            with contextlib.suppress(ProcessLookupError, PermissionError):
                os.killpg(self._process.pid, signal.SIGKILL)

    def stop(self, grace: float = 1.0) -> None:
        """End of input asks it to leave. Whatever is left after `grace` seconds is killed."""
        _running.discard(self)
        with contextlib.suppress(OSError):
            self._input.close()
        with contextlib.suppress(subprocess.TimeoutExpired):
            self._process.wait(grace)
        self._kill()
        self._process.wait()
        self._output.close()
        self._listener.join(1)

    def _read(self, size: int) -> bytes:
        data = self._output.read(size)
        if len(data) < size:
            raise EOFError
        return data

    def _exchange(
        self, operation: Operation, parts: Sequence[bytes], count: int, most_bytes: int
    ) -> tuple[int, float, list[bytes]]:
        framed = [piece for part in parts for piece in (_LENGTH.pack(len(part)), part)]
        # A child that has gone may have left its reason on its output, so read that regardless.
        with contextlib.suppress(BrokenPipeError):
            self._input.write(b"".join([_REQUEST.pack(MARKER, operation, len(parts)), *framed]))
            self._input.flush()
        marker = b""
        while len(marker) < len(MARKER) and MARKER.startswith(marker):
            marker += self._read(1)
        if marker != MARKER:
            noise = (marker + self._output.peek()[:80]) if hasattr(self._output, "peek") else marker
            noise = noise.partition(MARKER)[0]  # what follows is a reply, and unreadable
            raise ChildError(f"wrote {noise!r} where {MARKER.decode()} was due; log to stderr")
        status, announced, seconds = _REPLY.unpack(self._read(_REPLY.size))
        if status not in (_DONE, _FAILED, _REFUSED):
            raise ChildError(f"sent the unknown status {status}")
        if status != _DONE:
            count, most_bytes = 1, _LONGEST_MESSAGE
        if announced != count:
            raise ChildError(f"announced {announced:,} parts, where {count:,} were due")
        answer = []
        for _ in range(count):
            (size,) = _LENGTH.unpack(self._read(_LENGTH.size))
            if size > most_bytes:
                raise ChildError(f"announced {size:,} bytes, past the limit of {most_bytes:,}")
            most_bytes -= size
            answer.append(self._read(size))
        return status, seconds, answer

    def call(
        self,
        operation: Operation,
        parts: Sequence[bytes],
        *,
        count: int,
        most_bytes: int,
        limit: float,
    ) -> list[bytes]:
        """Send a request and return the `count` parts of its reply, within `limit` seconds."""
        with self._turn:
            if self._broken:
                raise self._broken
            watchdog = threading.Timer(limit, self._kill)
            watchdog.daemon = True
            start = time.perf_counter()
            watchdog.start()
            try:
                status, seconds, answer = self._exchange(operation, parts, count, most_bytes)
                if status == _REFUSED:
                    raise Skip(f"the child refused: {answer[0].decode(errors='replace')}")
                if status == _FAILED:
                    raise ChildError(f"failed: {answer[0].decode(errors='replace')}")
                # A tick of a coarse clock is allowed for; more points to the wrong unit.
                wall = time.perf_counter() - start
                if not 0 <= seconds <= wall + 0.02:
                    raise ChildError(
                        f"reported {seconds:g} s of compute in a call of {wall:.2g} s; "
                        "send seconds of wall time, not milliseconds or CPU time"
                    )
            except (ChildError, EOFError) as error:
                hung = time.perf_counter() - start >= limit
                self.stop(grace=0 if isinstance(error, ChildError) else 1)
                raise self._explain(error, operation, limit if hung else None) from None
            finally:
                watchdog.cancel()
            # A child that only ever says 0 has no clock, and must not look infinitely fast.
            self._times_itself |= seconds > 0 and operation is not Operation.LOAD
            self.compute_seconds += seconds if self._times_itself else wall
            return answer

    def _explain(
        self, error: Exception, operation: Operation, hung_for: float | None
    ) -> ChildError:
        if hung_for and self._process.returncode not in (0, -signal.SIGKILL):
            ended = describe_exit(self._process.returncode)
            what = f"{ended}, and a process that it started kept its output open"
        elif hung_for:
            what = f"gave no whole reply within {hung_for:g} s (does it flush its output?)"
        else:
            what = str(error) or describe_exit(self._process.returncode)
        message = f"asked to {operation.name.lower()}, the child {what}"
        if tail := self._stderr.decode(errors="replace").strip():
            message += f"\nThe end of its standard error:\n{tail}"
        self._broken = (ChildHung if hung_for else ChildError)(message)
        return self._broken


def stop_children() -> None:
    for child in list(_running):
        child.stop()
