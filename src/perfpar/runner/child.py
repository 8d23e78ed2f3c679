"""Messages to and from a program that speaks docs/protocol.md, under limits of time and size."""

import struct
import threading
import time
from collections.abc import Sequence

from perfpar.core.protocol import Operation
from perfpar.devices.timing import Wait, allowed_overhead
from perfpar.errors import Cause, Refused
from perfpar.system.process import Process, ProcessError

MARKER = b"PFP1"  # the last character is the protocol's version
_SECONDS_TO_LEAVE = 1.0
_REQUEST = struct.Struct("<4sII")  # marker, operation, number of parts
_REPLY = struct.Struct("<IId")  # after the marker: status, number of parts, compute seconds
_LENGTH = struct.Struct("<Q")
_DONE, _FAILED, _REFUSED = range(3)
_LONGEST_MESSAGE = 1 << 16
_MOST_PARTS = 1 << 18  # where the operation does not fix their number
_SPARE_BYTES = 1 << 20  # lets a reply of the wrong size arrive, to be named as such
_TAIL_BYTES = 512  # which any pipe takes in one piece


class _BadReply(Exception):
    pass


class Child:
    """The `Connection` to one process. After an error it is stopped, and repeats that error."""

    def __init__(
        self, process: Process, reply_seconds: float, arguments: Sequence[str] = ()
    ) -> None:
        self.arguments = arguments
        self.ran_on = ""
        self.optional_operations = b""
        self.compute_seconds = 0.0
        self.has_computed = False
        self.error: ProcessError | None = None
        self._process, self._reply_seconds = process, reply_seconds
        # It can compute only between the request's last bytes and the first data of its reply.
        self._asked_at = self._answered_at = 0.0
        self._waited = self._overhead = 0.0
        self._turn = threading.Lock()

    def load(self, *settings: str) -> None:
        ran_on, *listed = self.call(Operation.LOAD, [text.encode() for text in settings], 1, 0)
        self.optional_operations = b"".join(listed)
        self.ran_on = ran_on.decode(errors="replace").strip("\0\r\n ").lower()

    def call(
        self, operation: Operation, parts: Sequence[bytes], count: int | None, most_bytes: int
    ) -> list[bytes]:
        with self._turn:
            if self.error:
                raise self.error
            start = time.perf_counter()
            try:
                with self._process.within(self._reply_seconds):
                    self._send(operation, parts)
                    seconds, answer = self._receive(operation, count, most_bytes + _SPARE_BYTES)
                wall = time.perf_counter() - start
                # A tick of a coarse clock is allowed for; more points to the wrong unit.
                if not 0 <= seconds <= wall + 0.02:
                    raise _BadReply(
                        f"reported {seconds:g} s of compute in a call of {wall:.2g} s; "
                        "send seconds of wall time, not milliseconds or CPU time"
                    )
            except (_BadReply, ProcessError) as error:
                self._process.stop()
                self.error = self._explain(error, operation)
                raise self.error from None
            if operation is not Operation.LOAD:
                self.has_computed = True
                self.compute_seconds += seconds
                self._waited += self._answered_at - self._asked_at
                self._overhead += allowed_overhead(sum(map(len, [*parts, *answer])))
            return answer

    def close(self) -> None:
        self._process.stop(_SECONDS_TO_LEAVE)

    def take_wait(self) -> Wait:
        """How long it has kept us waiting since the last time, which its clock must account for."""
        wait = self._waited, self._overhead
        self._waited = self._overhead = 0.0
        return wait

    def _send(self, operation: Operation, parts: Sequence[bytes]) -> None:
        framed = [piece for part in parts for piece in (_LENGTH.pack(len(part)), part)]
        request = memoryview(b"".join([_REQUEST.pack(MARKER, operation, len(parts)), *framed]))
        self._process.write(request[:-_TAIL_BYTES])
        self._asked_at = time.perf_counter()
        self._process.write(request[-_TAIL_BYTES:])

    def _receive(
        self, operation: Operation, count: int | None, most_bytes: int
    ) -> tuple[float, list[bytes]]:
        read = self._process.read
        marker = b""
        while len(marker) < len(MARKER) and MARKER.startswith(marker):
            marker += read(1)
        if marker != MARKER:
            noise = (marker + self._process.unread()[:80]).partition(MARKER)[0]
            raise _BadReply(f"wrote {noise!r} where {MARKER.decode()} was due; log to stderr")
        status, announced, seconds = _REPLY.unpack(read(_REPLY.size))
        if status not in (_DONE, _FAILED, _REFUSED):
            raise _BadReply(f"sent the unknown status {status}")
        if status != _DONE:
            count, most_bytes = 1, _LONGEST_MESSAGE
        elif operation is Operation.LOAD and announced == 2:  # it lists optional operations
            count = announced
        count = min(announced, _MOST_PARTS) if count is None else count
        if announced != count:
            raise _BadReply(f"announced {announced:,} parts, where {count:,} were due")
        answer: list[bytes] = []
        self._answered_at = time.perf_counter()
        for _ in range(count):
            (size,) = _LENGTH.unpack(read(_LENGTH.size))
            if size > most_bytes:
                raise _BadReply(f"announced {size:,} bytes, past the limit of {most_bytes:,}")
            most_bytes -= size
            if size and not answer:
                self._process.await_output()
                self._answered_at = time.perf_counter()
            answer.append(read(size))
        if status == _REFUSED:
            raise Refused(f"the child refused: {answer[0].decode(errors='replace')}")
        if status == _FAILED:
            raise _BadReply(f"failed: {answer[0].decode(errors='replace')}")
        return seconds, answer

    def _explain(self, error: _BadReply | ProcessError, operation: Operation) -> ProcessError:
        cause = error.cause if isinstance(error, ProcessError) else Cause.RAISED
        if cause is Cause.TIMED_OUT:
            seconds = self._reply_seconds
            what = f"gave no whole reply within {seconds:g} s (does it flush its output?)"
        else:
            what = self._process.ending if cause is Cause.CRASHED else str(error)
        message = f"asked to {operation.name.lower()}, the child {what}"
        return ProcessError(self._process.with_log(message), cause)
