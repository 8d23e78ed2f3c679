"""perfpar bench"""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from perfpar.cli import verdicts
from perfpar.cli.options import (
    AsJson,
    Backends,
    Cases,
    Options,
    Shapes,
    checked_device,
    checked_implementation,
    checked_options,
    checked_patterns,
    checked_shape,
)
from perfpar.cli.output import err, out, print_json, progress, text, warn
from perfpar.errors import UsageError, require
from perfpar.suites import NAMES

if TYPE_CHECKING:
    from perfpar.compare.bench import Row
    from perfpar.runner.bench.run import Timing


def _print(rows: "list[Row]") -> None:
    from perfpar.compare.bench import by_case
    from perfpar.compare.reports import bench as words

    for heading, some in by_case(rows).items():
        columns = {name: [*map(text, cells)] for name, cells in words.columns(some).items()}
        columns["status"] = [verdicts.status_label(row.record) for row in some]
        named = {name: columns.pop(name) for name in words.WORD_COLUMNS if name in columns}
        out.print(text(heading, "bold"), verdicts.table_of(named, columns), "")
    out.print(text("\n".join(words.circumstances(rows))), soft_wrap=True)


def _write_page(rows: "list[Row]", path: Path) -> None:
    from perfpar.compare.drawing.bench_page import page
    from perfpar.system.files import write_atomically

    try:
        write_atomically(path, page(rows).encode())
    except OSError as error:
        raise UsageError(f"{path} cannot be written: {error.strerror}") from error
    err.print(text(f"wrote {path}"), soft_wrap=True)


def _exit_code(timings: "list[Timing]") -> int:
    """The suite's own implementations do not make up for a user's that could not run."""
    if any(each.outcome.record.fails_gate for each in timings):
        return 1
    outcomes = [(each.name, each.outcome.record) for each in timings]
    if any(record.verdict.is_unjudged for _, record in outcomes):
        err.print(text(f"error: {verdicts.why_undone(outcomes, 'timed')}"), soft_wrap=True)
        return 2
    timed = {each.name.backend for each in timings if each.samples}
    untimed = {each.name.backend for each in timings if each.given} - timed
    if timed and not untimed:
        return 0
    err.print(
        text(f"error: nothing was timed{' for ' * bool(untimed)}{', '.join(sorted(untimed))}")
    )
    return 2


def command(
    suite: Annotated[
        str, typer.Argument(help=f"{', '.join(NAMES)}, or FILE.py:NAME for a case of your own.")
    ],
    impl: Annotated[
        list[str] | None,
        typer.Option(metavar="FILE.py:NAME", help="A Python function; repeatable."),
    ] = None,
    cmd: Annotated[
        list[str] | None, typer.Option(help="A command that serves the protocol; repeatable.")
    ] = None,
    dtype: Annotated[str | None, typer.Option(help="Only this precision.")] = None,
    device: Annotated[str, typer.Option(help="See `perfpar devices`.")] = "cpu",
    case: Cases = None,
    backend: Backends = None,
    option: Options = None,
    shape: Shapes = None,
    timeout: Annotated[
        float | None, typer.Option(min=0.1, help="Seconds that a case may go without progress.")
    ] = None,
    output: Annotated[
        Path | None, typer.Option(metavar="FILE.html", help="Also draw the times and a roofline.")
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Judge implementations, and time the right ones side by side, without git or asv."""
    from perfpar.compare.bench import rank
    from perfpar.compare.reports.bench import warnings
    from perfpar.core.precision import canonical_name
    from perfpar.core.suite import Request
    from perfpar.runner.bench.run import bench
    from perfpar.runner.bench.selection import BenchSelection
    from perfpar.runner.checking import CheckSelection

    if output:
        if output.suffix.lower() not in (".html", ".htm"):
            raise UsageError(f"{output} must end in .html")
        require("plotly")
    for each in impl or []:
        checked_implementation(each, None, files=True)
    dtype, device = dtype and canonical_name(dtype), checked_device(device)
    request = Request(suite, None, dtype, device, checked_options(option), checked_shape(shape))
    own = CheckSelection(
        request, None, None, timeout, checked_patterns(case), checked_patterns(backend)
    )
    selection = BenchSelection(own, impl or [], cmd or [])
    with progress(f"setting up {suite}") as update:
        timings = bench(selection, update, timeout)
        update("finding the peaks", 1.0)
        rows = rank(timings)
    if as_json:
        print_json({"rows": [row.to_json() for row in rows]})
    else:
        _print(rows)
    outcomes = {(row.name, row.record.verdict.message): (row.name, row.record) for row in rows}
    verdicts.print_remarks(list(outcomes.values()), err if as_json else out)
    warn(warnings(rows))
    if output:
        _write_page(rows, output)
    raise typer.Exit(_exit_code(timings))
