"""perfpar check"""

from math import ceil
from pathlib import Path
from typing import Annotated, TypeVar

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
    checked_patterns,
    checked_shape,
    refuse_what_is_absent,
)
from perfpar.cli.output import err, finish, out, print_json, progress, show
from perfpar.cli.suite_help import SuiteCommand
from perfpar.compare.gates import exit_of_check
from perfpar.core.naming import VariantName
from perfpar.core.precision import canonical_name
from perfpar.core.record import Record
from perfpar.core.suite import Outcomes, Request, Summary
from perfpar.errors import Cause, UsageError
from perfpar.report.terminal.verdicts import check_parts, verdict_line
from perfpar.suites import NAMES

COMMAND_CLASS = SuiteCommand
Value = TypeVar("Value")


def _only(flag: str, values: list[Value] | None) -> Value | None:
    """Were the last one to win, the others would seem to have passed."""
    if len(set(values or ())) > 1:
        raise UsageError(f"check takes one {flag}: run it once for each")
    return values[0] if values else None


def _known_failures(declared: list[str] | None) -> dict[str, str]:
    known = {}
    for each in declared or ():
        pattern, _, reason = each.partition("=")
        if not (pattern and reason.strip()):
            raise UsageError(f"--known-failure takes RE=REASON, not {each!r}")
        known[pattern] = reason
    checked_patterns([*known])
    return known


def _tell_verdict(name: VariantName, record: Record) -> None:
    show(verdict_line(name, record), console=err)


def print_outcomes(outcomes: Outcomes, summary: Summary, as_json: bool) -> None:
    if as_json:
        labelled = zip(outcomes, summary.labels or [{}] * len(outcomes), strict=True)
        print_json({"results": [{**r.as_result(name), **label} for (name, r), label in labelled]})
    else:
        show(*check_parts(out, outcomes, summary))


def command(
    suite: Annotated[
        str,
        typer.Argument(
            help=f"{', '.join(NAMES)}, FILE.py:NAME for a case of your own, or a problem's path."
        ),
    ],
    impls: Annotated[
        list[str] | None,
        typer.Option("--impl", metavar="FILE.py:NAME", help="Your Python function."),
    ] = None,
    cmds: Annotated[
        list[str] | None,
        typer.Option(
            "--cmd",
            metavar="COMMAND",
            help="A program that serves the suite; a server gets {port}.",
        ),
    ] = None,
    urls: Annotated[
        list[str] | None,
        typer.Option("--url", metavar="URL", help="The address of a server that runs."),
    ] = None,
    models: Annotated[
        list[str] | None,
        typer.Option("--model", metavar="MODEL", help="A Hugging Face name or a path."),
    ] = None,
    weights: Annotated[
        list[str] | None,
        typer.Option(metavar="PATH", help="What the engine loads, where --model is its original."),
    ] = None,
    dtypes: Annotated[
        list[str] | None, typer.Option("--dtype", metavar="TYPE", help="Only this precision.")
    ] = None,
    devices: Annotated[
        list[str] | None,
        typer.Option("--device", metavar="DEVICE", help="In place of cpu. See `perfpar devices`."),
    ] = None,
    case: Cases = None,
    backend: Backends = None,
    known_failure: Annotated[
        list[str] | None,
        typer.Option(metavar="RE=REASON", help="Let a FAIL of this case/dtype fail no gate."),
    ] = None,
    option: Options = None,
    shape: Shapes = None,
    epsilon: Annotated[
        str | None,
        typer.Option(metavar="VALUE", help="The kernel's guard constant: a number, or auto."),
    ] = None,
    goldens: Annotated[
        list[Path] | None,
        typer.Option(metavar="PATH", help="Judge against the goldens at this path."),
    ] = None,
    write_goldens: Annotated[
        Path | None,
        typer.Option(metavar="PATH", help="Write the original's goldens to this folder."),
    ] = None,
    timeout: Timeout = None,
    jobs: Annotated[
        int | None, typer.Option(min=1, max=64, help="Processes that judge cases at once.")
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Judge an implementation now, without git or asv: yours, or the bundled ones."""
    from perfpar.runner.checking import CheckSelection
    from perfpar.runner.pool import judge_in_workers
    from perfpar.runner.registry import find_suite

    if len(impls or ()) > 1 or len(cmds or ()) > 1:
        raise UsageError("check takes one --impl or --cmd; `perfpar bench` judges several")
    impl, cmd = impls[0] if impls else None, cmds[0] if cmds else None
    url = _only("--url", urls)
    if url is not None and (impl or cmd):
        raise UsageError("give --url or --cmd, not both")
    options = checked_options(
        option,
        epsilon=epsilon,
        goldens=_only("--goldens", goldens),
        write_goldens=write_goldens,
        url=url,
        weights=_only("--weights", weights),
    )
    if write_goldens and case and suite == "decoder":
        raise UsageError("goldens serve every case: leave --case out")
    if url is not None and timeout:
        options["reply_seconds"] = str(ceil(timeout))
    model, dtype = _only("--model", models), _only("--dtype", dtypes)
    dtype = canonical_name(dtype) if dtype else None
    device = checked_device(_only("--device", devices) or "cpu")
    request = Request(suite, model, dtype, device, options, checked_shape(shape))
    checked_implementation(impl, cmd, files=True)
    refuse_what_is_absent(impl, cmd)
    cases, backends = checked_patterns(case), checked_patterns(backend)
    selection = CheckSelection(
        request, impl, cmd, timeout, cases, backends, known_failures=_known_failures(known_failure)
    )
    if cmd and timeout:
        timeout += 5  # the child's own limit comes first, since it knows the standard error
    # A user's code may not bear a second copy of itself, nor a device a second model.
    bundled_on_cpu = suite in NAMES and not (impl or cmd) and device == "cpu"
    jobs = jobs or (find_suite(suite).jobs if bundled_on_cpu else 1)
    with progress(f"setting up {suite}") as update:
        judged = judge_in_workers(selection, update, _tell_verdict, timeout, jobs)
    outcomes = [(name, selection.with_whole_command(name, record)) for name, record in judged]

    if impl and (first := outcomes[0][1].verdict).cause is Cause.NOT_FOUND:
        raise UsageError(f"--impl: {first.message}")
    # A user's file of cases is imported in the worker alone.
    summary = find_suite(suite).summarise(request, outcomes) if suite in NAMES else Summary()
    print_outcomes(outcomes, summary, as_json)
    finish(*exit_of_check(outcomes, summary.failed))
