"""Finding all that a process has started, even after `setsid` or the death of its parent.

They are known by an environment variable, which each inherits.
"""

import os
import secrets
import shutil
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress

import psutil

PREFIX = "PERFPAR_UNDER_"
# Reading fails when our end of the pipe closes with nothing written: we were killed.
_WATCH = 'read -r _ || exec "$@"'


class Descendants:
    """Start processes with `variables`. If we die before `release`, a watchman kills them."""

    def __init__(self, *scratch_folders: str) -> None:
        """The watchman also removes `scratch_folders`."""
        self._mark = PREFIX + secrets.token_hex(8).upper()
        self.variables = {self._mark: "1"}
        self._watchman = None
        if os.name == "posix":
            sweep = [sys.executable, "-P", __file__, self._mark, *scratch_folders]
            self._watchman = subprocess.Popen(
                ["/bin/sh", "-c", _WATCH, "perfpar", *sweep],
                stdin=subprocess.PIPE,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                start_new_session=True,  # out of reach of a signal to our whole group
            )

    def kill(self) -> None:
        _kill_marked(self._mark)

    def release(self) -> None:
        watchman, self._watchman = self._watchman, None
        if watchman:
            watchman.communicate(b"\n")


def is_watchman(process: psutil.Process) -> bool:
    try:
        return _WATCH in process.cmdline()
    except psutil.Error:
        return False


@contextmanager
def owning_children(*scratch_folders: str, spare_daemons: bool = False) -> Iterator[None]:
    """All that the block starts ends with it; with `spare_daemons`, only if the block raises."""
    descendants = Descendants(*scratch_folders)
    os.environ.update(descendants.variables)
    spared = False
    try:
        yield
        spared = spare_daemons
    finally:
        for name in descendants.variables:
            os.environ.pop(name, None)
        if not spared:
            descendants.kill()
        descendants.release()


def _kill_marked(mark: str) -> None:
    killed = {os.getpid()}
    # Again, since one may have started another while we looked.
    while found := [pid for pid in psutil.pids() if pid not in killed and _has(pid, mark)]:
        killed.update(found)
        for pid in found:
            with suppress(psutil.Error):
                psutil.Process(pid).kill()


def _has(pid: int, mark: str) -> bool:
    try:
        return mark in psutil.Process(pid).environ()
    except (psutil.Error, OSError):
        return False


if __name__ == "__main__":
    _kill_marked(sys.argv[1])
    for folder in sys.argv[2:]:
        shutil.rmtree(folder, ignore_errors=True)
