"""perfpar demo"""

import tempfile
from pathlib import Path
from typing import Annotated

import typer

from perfpar.cli.output import out, text
from perfpar.errors import require


def command(
    folder: Annotated[
        Path | None,
        typer.Argument(file_okay=False, help="An empty folder; a temporary one by default."),
    ] = None,
    dashboard: Annotated[bool, typer.Option(help="Serve the dashboard afterwards.")] = True,
) -> None:
    """Make a small history with a speed-up, a slowdown and a wrong commit, and measure it."""
    from perfpar.cli import run
    from perfpar.demo import HISTORY, make_repo
    from perfpar.measure.project import Project

    if dashboard:
        require("streamlit", "plotly")
    folder = (folder or Path(tempfile.mkdtemp(prefix="perfpar-demo-"))).resolve()
    make_repo(folder)
    out.print(text(f"Measuring the {len(HISTORY)} commits of {folder}"), soft_wrap=True)
    project = Project.load(folder)
    for outcome in run.measure(project, project.commits("HEAD", len(HISTORY)), profile="smoke"):
        run.print_totals(outcome)
    if dashboard:
        from perfpar.cli.dashboard import serve

        serve([folder])
