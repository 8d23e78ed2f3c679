"""perfpar report"""

import os
from pathlib import Path
from typing import Annotated

import typer

from perfpar.cli import comparison_options as shared
from perfpar.cli.options import Bench, checked_output
from perfpar.cli.output import progress, show
from perfpar.errors import require


def command(
    results: shared.Results = None,
    output: Annotated[
        Path, typer.Option("--output", "-o", metavar="FILE.html", help="Where to write it.")
    ] = Path("perfpar-report.html"),
    bench: Bench = None,
    threshold: shared.Threshold = shared.DEFAULT_THRESHOLD,
    since: shared.Since = None,
    branch: shared.Branch = None,
) -> None:
    """Write what broke, slowed down and sped up as one page that opens offline."""
    from perfpar.report.html.history_page import report_page
    from perfpar.system.files import write_atomically

    require("plotly")
    checked_output(output, ".html", ".htm")
    smallest = shared.as_fraction(threshold)
    is_read_here = "CI" not in os.environ  # a runner's paths are of no use to the page's readers
    history, paired = shared.read_with_paired_runs(
        results, bench, branch, for_any_folder=is_read_here
    )
    with progress("drawing") as update:
        page = report_page(history, paired, since, smallest, update)
    write_atomically(output, page.encode())
    show(f"wrote {output}")
