"""The terminal: consoles on which text stays text, JSON and progress."""

import ctypes
import json
import os
import re
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, redirect_stdout
from typing import Any

from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeElapsedColumn
from rich.table import Column
from rich.text import Text

_WIDTH_OF_A_FILE = 200
_SECONDS_BETWEEN_LINES = 10.0
_CONTROLS = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


def _console(*, stderr: bool) -> Console:
    terminal = (sys.stderr if stderr else sys.stdout).isatty()
    width = None if terminal else _WIDTH_OF_A_FILE
    return Console(stderr=stderr, markup=False, emoji=False, highlight=False, width=width)


out = _console(stderr=False)
err = _console(stderr=True)


def text(value: object, style: str = "") -> Text:
    """Someone else's text, with the characters that steer a terminal spelled out."""
    return Text(_CONTROLS.sub(lambda found: ascii(found[0])[1:-1], str(value)), style)


def print_json(document: Any) -> None:
    print(json.dumps(document, indent=2, allow_nan=False))


@contextmanager
def prints_to_stderr() -> Iterator[None]:
    """Keep what a user's code prints, from Python or from C, out of the report."""
    report = os.dup(1)
    os.dup2(2, 1)
    try:
        with redirect_stdout(sys.stderr):
            yield
    finally:
        if os.name == "posix":
            ctypes.CDLL(None).fflush(None)
        os.dup2(report, 1)
        os.close(report)


def format_seconds(seconds: float) -> str:
    for unit, size in (("s", 1.0), ("ms", 1e-3), ("µs", 1e-6)):
        if seconds >= 0.9995 * size:
            return f"{seconds / size:.3g} {unit}"
    return f"{seconds / 1e-9:.3g} ns"


def progress_bar() -> Progress:
    """A Rich progress display on standard error, which vanishes when the work is done."""
    label = Column(ratio=2, no_wrap=True, overflow="ellipsis")
    return Progress(
        BarColumn(20),
        TaskProgressColumn(),
        TimeElapsedColumn(),
        TextColumn("{task.description}", markup=False, table_column=label),
        console=err,
        transient=True,
        redirect_stdout=False,
        refresh_per_second=2,  # drawing competes with what is being timed
        disable=not err.is_terminal,
    )


@contextmanager
def progress(first_step: str) -> Iterator[Callable[[str, float], None]]:
    """Yields `update(step, share done)`: a bar on a terminal, a line now and then in a log."""
    last_line = time.monotonic()
    with progress_bar() as bar:
        task = bar.add_task(text(first_step).plain, total=1.0)

        def update(step: str, share: float) -> None:
            nonlocal last_line
            bar.update(task, description=text(step).plain, completed=share)
            if bar.disable and time.monotonic() > last_line + _SECONDS_BETWEEN_LINES:
                last_line = time.monotonic()
                err.print(text(f"[{share:4.0%}] {step}"))

        yield update
