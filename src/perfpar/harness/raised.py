"""The verdict on code that raised."""

import contextlib
import functools
import importlib
import traceback
from pathlib import Path

from perfpar.core.verdict import Status, Verdict
from perfpar.errors import BrokenContract, Cause, Skip, Stopped, missing_extra
from perfpar.system.untouched import frames_of

IN_THE_REFERENCE = ", raised by the reference or its inputs, and not by the kernel"
_LONGEST_MESSAGE = 4000
_PACKAGE = Path(__file__).parents[1]
# These only pass a call on, and their kernel.py would be taken for the user's.
_OURS = tuple(str(_PACKAGE / name) for name in ("harness", "runner", "core", "system"))
_OURS += (functools.__file__, contextlib.__file__)
_IMPORT_MACHINERY = ("<frozen ", importlib.__file__)


def described(error: BaseException) -> str:
    """Its type and message; and for a module that is absent, the two ways to mend that."""
    message = f"{type(error).__name__}: {error}".removesuffix(": ")[:_LONGEST_MESSAGE]
    if isinstance(error, ModuleNotFoundError) and error.name:
        package = error.name.partition(".")[0]
        message += (
            ". Install it or, if the implementation is to be skipped without it, declare it with"
            f' Implementation(..., requires=["{package}"])'
        )
    return message


def _telling_frame(error: BaseException) -> traceback.FrameSummary | None:
    """The last line of the user's code says more than the library line that raised."""
    frames = frames_of(error)
    while type(error).__module__.startswith("triton.") and error.__cause__:  # it wraps the kernel's
        frames += frames_of(error := error.__cause__)
    frames = [f for f in frames if not f.filename.startswith(_OURS)]
    own = [f for f in frames if "site-packages" not in f.filename and f.filename[:1] != "<"]
    return next(
        reversed(own or [f for f in frames if "/triton/" not in f.filename] or frames), None
    )


def _is_raised_by_judge(error: BaseException) -> bool:
    """The engine lies in perfpar's package too, but it is code under test."""
    files = [frame.filename for frame in frames_of(error)]
    last = Path(next((f for f in reversed(files) if not f.startswith(_IMPORT_MACHINERY)), ""))
    return last.is_relative_to(_PACKAGE) and not last.is_relative_to(_PACKAGE / "engine")


def verdict_for(error: BaseException) -> Verdict:
    """What perfpar raises names its own status. Anything else is ERROR, with the place."""
    if isinstance(error, BrokenContract):
        return Verdict(Status.FAIL, str(error))
    if isinstance(error, Stopped):
        status = Status.SKIP if isinstance(error, Skip) else Status.ERROR
        return Verdict(status, str(error), cause=error.cause)
    extra = missing_extra(error.name) if isinstance(error, ModuleNotFoundError) else None
    if extra and _is_raised_by_judge(error):
        return Verdict(Status.SKIP, extra, cause=Cause.REFERENCE)
    message = described(error)
    if not isinstance(error, SyntaxError) and (frame := _telling_frame(error)):  # names its own
        message += f" ({Path(frame.filename).name}:{frame.lineno})"
    message += IN_THE_REFERENCE * (IN_THE_REFERENCE in getattr(error, "__notes__", ()))
    return Verdict(Status.ERROR, message, cause=Cause.RAISED)
