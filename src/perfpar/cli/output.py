"""The terminal: consoles on which text stays text, JSON and progress."""

import json
import sys
import time
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, NoReturn

import typer
from rich.console import Console, RenderableType
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeElapsedColumn
from rich.table import Column
from rich.text import Text

from perfpar.errors import Skip, UsageError, missing_extra
from perfpar.report.terminal.cells import text

_WIDTH_OF_A_FILE = 200
_SECONDS_BETWEEN_LINES = 10.0


def _console(*, stderr: bool) -> Console:
    terminal = (sys.stderr if stderr else sys.stdout).isatty()
    width = None if terminal else _WIDTH_OF_A_FILE
    return Console(stderr=stderr, markup=False, emoji=False, highlight=False, width=width)


out = _console(stderr=False)
err = _console(stderr=True)


def show(*parts: RenderableType, console: Console = out) -> None:
    """Each on lines of its own. Text is not folded, so that a name or a path can be copied."""
    for part in (text(part) if isinstance(part, str) else part for part in parts):
        console.print(part, soft_wrap=isinstance(part, Text))


def tell(kind: str, *messages: str) -> None:
    """On standard error, as a "note", a "warning" or an "error"."""
    show(*(f"{kind}: {message}" for message in messages), console=err)


def tell_failure(error: BaseException) -> None:
    """Why the job could not be done. Only a bug of ours gets a traceback."""
    if isinstance(error, UsageError | Skip | OSError):
        tell("error", str(error))
    elif isinstance(error, ModuleNotFoundError):
        tell("error", missing_extra(error.name) or str(error))
    else:
        traceback.print_exception(error)
        tell("error", "perfpar itself failed; please report the traceback above")


def finish(code: int, reason: str = "") -> NoReturn:
    if code == 2:
        raise UsageError(reason)
    if reason:
        show(text(reason, "red"), console=err)
    raise typer.Exit(code)


def print_json(document: Any) -> None:
    print(json.dumps(document, indent=2, allow_nan=False))


@contextmanager
def progress(first_step: str) -> Iterator[Callable[[str, float], None]]:
    """Yields `update(step, share done)`: a bar on a terminal, a line now and then in a log."""
    last_line = time.monotonic()
    label = Column(ratio=2, no_wrap=True, overflow="ellipsis")
    with Progress(
        BarColumn(20),
        TaskProgressColumn(),
        TimeElapsedColumn(),
        TextColumn("{task.description}", markup=False, table_column=label),
        console=err,
        transient=True,
        redirect_stdout=False,
        refresh_per_second=2,  # drawing competes with what is being timed
        disable=not err.is_terminal,
    ) as bar:
        task = bar.add_task(text(first_step).plain, total=1.0)

        def update(step: str, share: float) -> None:
            nonlocal last_line
            bar.update(task, description=text(step).plain, completed=share)
            if bar.disable and time.monotonic() > last_line + _SECONDS_BETWEEN_LINES:
                last_line = time.monotonic()
                show(f"[{share:4.0%}] {step}", console=err)

        yield update
