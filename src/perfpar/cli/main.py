"""The `perfpar` process: its signals, its streams and its exit code.

Nothing slow is imported before `main` runs, so that Ctrl-C is quiet from the start.
"""

import io
import os
import signal
import sys
from contextlib import suppress
from typing import Any, TextIO

# Git sets these for a hook. They would turn asv's `git checkout -f` on the user's own repo.
_OF_GIT_HOOKS = ("GIT_DIR", "GIT_COMMON_DIR", "GIT_INDEX_FILE", "GIT_WORK_TREE")
_INTERRUPTED = 130
_SECONDS_TO_REPEAT = 0.5


class _Pipe(io.FileIO):
    """A reader that leaves early, as `head` does, changes neither the job nor its exit code."""

    def write(self, data: Any) -> int:
        with suppress(BrokenPipeError):
            return super().write(data)
        return len(data)


def _forgiving(stream: TextIO) -> TextIO:
    if stream is not sys.__stdout__ and stream is not sys.__stderr__:
        return stream
    pipe = io.BufferedWriter(_Pipe(stream.fileno(), "w", closefd=False))
    return io.TextIOWrapper(pipe, stream.encoding, "backslashreplace", line_buffering=True)


class _Interrupt(KeyboardInterrupt):
    """If the base class ever passes through an `exec`, Python ends by the signal, not with 130."""


class _InterruptWatch:
    """Libraries turn a KeyboardInterrupt into errors of their own, or drop it, as they load."""

    def __init__(self) -> None:
        self.has_come = False
        sys.unraisablehook = self._hide_if_dropped
        for number in (signal.SIGINT, signal.SIGTERM, getattr(signal, "SIGHUP", signal.SIGTERM)):
            if signal.getsignal(number) is not signal.SIG_IGN:  # as under nohup
                signal.signal(number, self._interrupt)

    def _interrupt(self, *_: object) -> None:
        self.has_come = True
        if os.name == "posix":
            signal.signal(signal.SIGALRM, self._repeat_if_dropped)
            signal.setitimer(signal.ITIMER_REAL, _SECONDS_TO_REPEAT, _SECONDS_TO_REPEAT)
        raise _Interrupt

    def _repeat_if_dropped(self, *_: object) -> None:
        if sys.exception() is None:  # or we are cleaning up
            raise _Interrupt

    def _hide_if_dropped(self, dropped: Any) -> None:
        if dropped.exc_type is not _Interrupt:
            sys.__unraisablehook__(dropped)

    def stop_repeating(self) -> None:
        if self.has_come and os.name == "posix":
            signal.setitimer(signal.ITIMER_REAL, 0)


def main() -> None:
    if sys.getfilesystemencoding() == "ascii" and os.environ.get("PYTHONUTF8") != "1":
        # Under LC_ALL=C, neither asv nor its benchmarks could name a file with an accent.
        os.execve(sys.executable, sys.orig_argv, os.environ | {"PYTHONUTF8": "1"})
    for name in _OF_GIT_HOOKS:
        os.environ.pop(name, None)
    sys.stdout, sys.stderr = _forgiving(sys.stdout), _forgiving(sys.stderr)
    interrupts = _InterruptWatch()
    try:
        from perfpar.cli.app import COMMANDS, build_app

        build_app(tuple(name for name in sys.argv[1:2] if name in COMMANDS) or COMMANDS)()
    except (Exception, KeyboardInterrupt) as error:
        if interrupts.has_come:
            sys.exit(_INTERRUPTED)
        from perfpar.cli.output import tell_failure

        tell_failure(error)
        sys.exit(2)  # Python would exit 1, which says that the user's code is wrong
    finally:
        interrupts.stop_repeating()
