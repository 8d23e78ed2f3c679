"""perfpar bench"""

from pathlib import Path
from typing import Annotated

import typer

from perfpar.cli.options import (
    AsJson,
    Backends,
    Cases,
    Options,
    Shapes,
    Timeout,
    checked_device,
    checked_implementation,
    checked_options,
    checked_output,
    checked_patterns,
    checked_shape,
)
from perfpar.cli.output import err, finish, out, print_json, progress, show, tell
from perfpar.cli.suite_help import SuiteCommand
from perfpar.compare.gates import exit_of_bench
from perfpar.errors import require
from perfpar.report.terminal.verdicts import remarks
from perfpar.suites import NAMES
from perfpar.system.files import write_atomically

COMMAND_CLASS = SuiteCommand


def command(
    suite: Annotated[
        str, typer.Argument(help=f"{', '.join(NAMES)}, or FILE.py:NAME for a case of your own.")
    ],
    impl: Annotated[
        list[str] | None,
        typer.Option(metavar="FILE.py:NAME", help="A Python function; repeatable."),
    ] = None,
    cmd: Annotated[
        list[str] | None,
        typer.Option(metavar="COMMAND", help="A program that serves the protocol; repeatable."),
    ] = None,
    model: Annotated[str | None, typer.Option(help="A Hugging Face name or a path.")] = None,
    dtype: Annotated[str | None, typer.Option(help="Only this precision.")] = None,
    device: Annotated[str, typer.Option(help="See `perfpar devices`.")] = "cpu",
    case: Cases = None,
    backend: Backends = None,
    option: Options = None,
    shape: Shapes = None,
    timeout: Timeout = None,
    output: Annotated[
        Path | None, typer.Option(metavar="FILE.html", help="Also draw the times and a roofline.")
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Judge implementations, and time the right ones side by side, without git or asv."""
    from perfpar.compare.bench import rank
    from perfpar.core.precision import canonical_name
    from perfpar.core.suite import Request
    from perfpar.report.bench.page import page
    from perfpar.report.bench.table import terminal_parts, warnings
    from perfpar.runner.bench.run import bench
    from perfpar.runner.bench.selection import BenchSelection
    from perfpar.runner.checking import CheckSelection

    if output:
        checked_output(output, ".html", ".htm")
        require("plotly")
    for each in impl or []:
        checked_implementation(each, None, files=True)
    dtype, device = dtype and canonical_name(dtype), checked_device(device)
    request = Request(suite, model, dtype, device, checked_options(option), checked_shape(shape))
    own = CheckSelection(
        request,
        None,
        None,
        timeout,
        checked_patterns(case),
        checked_patterns(backend),
    )
    selection = BenchSelection(own, impl or [], cmd or [])
    with progress(f"setting up {suite}") as update:
        timings = bench(selection, update, timeout)
        update("finding the peaks", 1.0)
        rows = rank(timings)
    if as_json:
        print_json({"rows": [row.to_json() for row in rows]})
    else:
        show(*terminal_parts(rows))
    outcomes = {(row.name, row.record.verdict.message): (row.name, row.record) for row in rows}
    show(*remarks(list(outcomes.values())), console=err if as_json else out)
    tell("warning", *warnings(rows))
    if output:
        write_atomically(output, page(rows).encode())
        show(f"wrote {output}", console=err)
    finish(*exit_of_bench(timings))
