"""`perfpar export`."""

from pathlib import Path
from typing import Annotated

import typer

from perfpar.cli.comparison_options import Results, read_history
from perfpar.cli.options import checked_output
from perfpar.cli.output import show


def command(
    output: Annotated[
        Path, typer.Option("--output", "-o", metavar="FILE", help="Ends in .csv or .parquet.")
    ],
    results: Results = None,
) -> None:
    """Write a history as CSV or Parquet, one row a measurement."""
    from perfpar.history.export import export

    output = output.expanduser()  # a shell leaves --output=~/x.csv as it is
    checked_output(output, ".csv", ".parquet")
    history = read_history(results)
    export(history.table, output)
    show(f"Wrote {len(history.table):,} measurements to {output}")
