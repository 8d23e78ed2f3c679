"""The `perfpar` command."""

import importlib
import os
import signal
import sys
import traceback
from importlib.metadata import version
from io import TextIOWrapper
from typing import Annotated, cast

import typer

from perfpar.cli.output import err
from perfpar.errors import Skip, UsageError, missing_extra
from perfpar.report.terminal.cells import text

COMMANDS = (
    "run",
    "check",
    "bench",
    "diff",
    "probe",
    "compare",
    "bisect",
    "changes",
    "report",
    "export",
    "dashboard",
    "devices",
    "init",
    "demo",
)
# Git sets these for a hook. They would turn asv's `git checkout -f` on the user's own repo.
_OF_GIT_HOOKS = ("GIT_DIR", "GIT_COMMON_DIR", "GIT_INDEX_FILE", "GIT_WORK_TREE")


def _print_version(asked: bool) -> None:
    if asked:
        print(f"perfpar {version('perfpar')}")
        raise typer.Exit


def _perfpar(
    _: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Show the version and exit.")
    ] = False,
) -> None:
    """Is this commit, on this device, faster, and is it still right?

    Exit codes: 0 all well, 1 something is wrong or slower, 2 the job could not be done.
    """


def build_app(names: tuple[str, ...] = COMMANDS) -> typer.Typer:
    app = typer.Typer(
        no_args_is_help=True,
        add_completion=False,
        pretty_exceptions_enable=False,
        rich_markup_mode=None,
        context_settings={"help_option_names": ["-h", "--help"]},
    )
    app.callback()(_perfpar)
    for name in names:
        app.command(name)(importlib.import_module(f"perfpar.cli.{name}").command)
    return app


def main() -> None:
    for name in _OF_GIT_HOOKS:
        os.environ.pop(name, None)
    for number in (signal.SIGTERM, getattr(signal, "SIGHUP", signal.SIGTERM)):
        if signal.getsignal(number) is signal.SIG_DFL:  # not under nohup
            signal.signal(number, signal.default_int_handler)  # clean up as for Ctrl-C
    cast(TextIOWrapper, sys.stdout).reconfigure(errors="backslashreplace")
    try:
        build_app(tuple(name for name in sys.argv[1:2] if name in COMMANDS) or COMMANDS)()
        return
    except (UsageError, Skip, OSError) as error:
        reason = str(error)
    except ModuleNotFoundError as error:
        reason = missing_extra(error.name) or str(error)
    except Exception:
        # A bug of ours. Python would exit 1, which says that the user's code is wrong.
        traceback.print_exc()
        reason = "perfpar itself failed; please report the traceback above"
    err.print(text(f"error: {reason}"), soft_wrap=True)
    sys.exit(2)
