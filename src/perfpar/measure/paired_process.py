"""One running worker script, seen from outside."""

import contextlib
import json
import os
import select
import signal
import subprocess
import tempfile
import time
from pathlib import Path
from typing import Any

from perfpar.measure.lifetime import describe_exit
from perfpar.measure.paired_builds import Build

_SCRIPT = Path(__file__).with_name("paired_worker.py")
_KEPT_BYTES = 1500
_SECONDS_BETWEEN_LOOKS = 0.5


class WorkerFailed(Exception):
    """It raised, crashed or timed out."""


class WorkerSkipped(Exception):
    """The benchmark declined to run."""


class Interpreter:
    """A fresh Python with a process group of its own, which holds all that it starts."""

    def __init__(self, build: Build, benchmark_folder: Path, working_folder: Path) -> None:
        self._output = tempfile.TemporaryFile()  # noqa: SIM115 (closed by `close`)
        self._received = b""
        self._process = subprocess.Popen(
            [build.python, _SCRIPT, benchmark_folder],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=self._output,
            bufsize=0,
            cwd=working_folder,
            env=build.variables,
            process_group=0,
        )

    def ask(self, timeout: float, **request: Any) -> dict[str, Any]:
        assert self._process.stdin
        with contextlib.suppress(BrokenPipeError):  # the missing reply says more
            self._process.stdin.write(json.dumps(request).encode() + b"\n")
        reply = self._reply(timeout)
        if "error" in reply:
            raise WorkerFailed(reply["error"])
        if "skipped" in reply:
            raise WorkerSkipped
        if "ended" in reply and (reply["ended"] or request["do"] != "close"):
            raise self._crash(reply["ended"])
        return reply

    def pause(self) -> None:
        """Thread pools spin for a while after their work, and would slow the other side."""
        self._signal(signal.SIGSTOP)

    def resume(self) -> None:
        self._signal(signal.SIGCONT)

    def close(self) -> None:
        self._signal(signal.SIGKILL)
        with self._process, self._output:
            pass

    def _signal(self, number: signal.Signals) -> None:
        with contextlib.suppress(ProcessLookupError, PermissionError):  # it has gone already
            os.killpg(self._process.pid, number)

    def _reply(self, timeout: float) -> dict[str, Any]:
        assert self._process.stdout
        pipe, deadline = self._process.stdout, time.monotonic() + timeout
        while b"\n" not in self._received:
            if (left := deadline - time.monotonic()) <= 0:
                raise WorkerFailed(f"timed out: no answer in {timeout:g} s")
            if select.select([pipe], [], [], min(left, _SECONDS_BETWEEN_LOOKS))[0]:
                if not (chunk := pipe.read(65536)):
                    raise self._crash(self._process.wait())
                self._received += chunk
            elif self._process.poll() is not None:  # a child of its own keeps the pipe open
                raise self._crash(self._process.returncode)
        line, _, self._received = self._received.partition(b"\n")
        reply: dict[str, Any] = json.loads(line)
        return reply

    def _crash(self, code: int) -> WorkerFailed:
        self._output.seek(max(0, self._output.seek(0, os.SEEK_END) - _KEPT_BYTES))
        printed = self._output.read().decode(errors="replace")
        return WorkerFailed(f"the process {describe_exit(code)}\n{printed}".strip())
