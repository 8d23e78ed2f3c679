"""`perfpar export`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from perfpar.cli.output import err, out, progress, text
from perfpar.errors import UsageError

if TYPE_CHECKING:
    from perfpar.history.loading import History

Results = Annotated[
    list[Path] | None,
    typer.Argument(
        help="asv projects or results folders; by default, this folder.", show_default=False
    ),
]


def read_history(paths: list[Path]) -> "History":
    """Load with progress, and name what could not be read."""
    from perfpar.history.loading import open_history

    step = "Reading results"
    with progress(step) as update:
        history = open_history(*paths, progress=lambda done, total: update(step, done / total))
    for warning in history.warnings:
        err.print(text(f"warning: {warning}"), soft_wrap=True)
    return history


def command(
    output: Annotated[
        Path, typer.Option("--output", "-o", metavar="FILE", help="Ends in .csv or .parquet.")
    ],
    results: Results = None,
) -> None:
    """Write a history as CSV or Parquet, one row a measurement."""
    from perfpar.history.export import check_destination, export

    output = output.expanduser()  # a shell leaves --output=~/x.csv as it is
    check_destination(output)
    history = read_history(results or [])
    if history.table.empty:
        folders = ", ".join(map(str, history.results_folders))
        raise UsageError(f"there are no results in {folders}; measure some with `perfpar run`")
    export(history.table, output)
    out.print(text(f"Wrote {len(history.table):,} measurements to {output}"), soft_wrap=True)
