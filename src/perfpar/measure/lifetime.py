"""Making sure that helper processes do not outlive the command."""

import contextlib
import ctypes
import signal
import sys

import psutil

_PR_SET_PDEATHSIG = 1


def die_with_parent() -> None:
    """On Linux, have this process killed when its parent goes, even by SIGKILL."""
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)


def kill_tree(pid: int) -> None:
    with contextlib.suppress(psutil.NoSuchProcess):
        root = psutil.Process(pid)
        for process in [*root.children(recursive=True), root]:
            with contextlib.suppress(psutil.NoSuchProcess):
                process.kill()


def describe_exit(code: int | None) -> str:
    if code is not None and -code in signal.valid_signals():
        return f"was killed by signal {-code} ({signal.strsignal(-code)})"
    return f"exited with status {code}"
