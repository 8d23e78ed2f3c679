"""perfpar demo"""

import tempfile
from importlib.util import find_spec
from pathlib import Path
from typing import Annotated

import typer

from perfpar.cli.dashboard import command as serve
from perfpar.cli.output import show, tell
from perfpar.cli.run import measure
from perfpar.errors import require
from perfpar.report.terminal.verdicts import commit_totals


def command(
    folder: Annotated[
        Path | None,
        typer.Argument(file_okay=False, help="An empty folder; a temporary one by default."),
    ] = None,
    dashboard: Annotated[bool, typer.Option(help="Serve the dashboard afterwards.")] = True,
) -> None:
    """Make and measure a small history of faster, slower, less accurate and wrong commits."""
    from perfpar.asv.project import Project
    from perfpar.project.demo import HISTORY, make_repo
    from perfpar.runner.peaks import find_peaks, thread_counts

    if dashboard:
        require("streamlit", "plotly")
    folder = (folder or Path(tempfile.mkdtemp(prefix="perfpar-demo-"))).resolve()
    has_reference = all(map(find_spec, ("torch", "transformers", "safetensors", "tokenizers")))
    make_repo(folder, has_reference)
    if not has_reference:
        tell("note", "the demo's decoder is left unjudged, since that takes the 'torch' extra")
    show(f"Measuring the {len(HISTORY)} commits of {folder}")
    find_peaks("cpu", thread_counts("cpu")[-1], ["float32"])  # for the norm's share of them
    project = Project.load(folder)
    show(*map(commit_totals, measure(project, project.commits("HEAD", len(HISTORY)))))
    if dashboard:
        serve([folder])
