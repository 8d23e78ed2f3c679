"""The commands of `perfpar`."""

import importlib
from importlib.metadata import version
from typing import Annotated

import typer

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
        module = importlib.import_module(f"perfpar.cli.{name}")
        app.command(name, cls=getattr(module, "COMMAND_CLASS", None))(module.command)
    return app
