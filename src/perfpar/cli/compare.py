"""perfpar compare"""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from perfpar.cli import comparison_options as shared
from perfpar.cli.options import AsJson, checked_device, checked_pattern
from perfpar.cli.output import err, progress, text
from perfpar.errors import UsageError

if TYPE_CHECKING:
    from perfpar.history.comparison import Comparison

Format = Literal["terminal", "json", "markdown", "junit"]
Selection = dict[str, list[str]]  # such as {"backend": ["numpy", "torch"]}

_FORMAT_OF_SUFFIX: dict[str, Format] = {".json": "json", ".md": "markdown", ".xml": "junit"}
_TWICE = "Only this {0}; given twice, the first {0} against the second."


def _stored(
    places: list[Path],
    base: str,
    head: str | None,
    selection: Selection,
    bench: list[str],
    threshold: float,
) -> "Comparison":
    from perfpar.history.compare import Side, compare
    from perfpar.history.loading import open_history
    from perfpar.history.selection import matching, stored_commit

    if head is None and all(len(set(values)) < 2 for values in selection.values()):
        raise UsageError(
            "give a second commit; or --run, to measure the working tree; "
            "or one of --backend, --dtype, --device, --machine and --env twice"
        )
    history = open_history(*places)
    for warning in history.warnings:
        err.print(text(f"warning: {warning}"), soft_wrap=True)
    old, new = (
        Side(
            stored_commit(history, revision),
            **{name: values[at] for name, values in selection.items()},  # type: ignore[arg-type]
        )
        for revision, at in ((base, 0), (head or base, -1))
    )
    return compare(matching(history.table, bench), old, new, threshold)


def _paired(
    config: Path,
    base: str,
    head: str | None,
    selection: Selection,
    bench: list[str],
    threshold: float,
    profile: str,
    most_pairs: int,
) -> "Comparison":
    from perfpar.gate.paired_run import Settings, compare_by_running
    from perfpar.measure.project import Project

    if selection.keys() & {"backend", "dtype"} or any(len(v) > 1 for v in selection.values()):
        raise UsageError(
            "--run compares two commits: narrow it with --bench, or leave --run out to compare "
            "stored back ends, precisions, devices or machines"
        )
    device, env, machine = (selection.get(key, [""])[0] for key in ("device", "env", "machine"))
    device = device and checked_device(device)
    settings = Settings(bench, profile, device, env, machine, threshold, most_pairs)
    project = Project.load(config)
    with progress("preparing") as update:
        return compare_by_running(project, base, None if head == "." else head, settings, update)


def _document(comparison: "Comparison", form: Format, strict: bool) -> str:
    import json

    from perfpar.history.report_junit import to_junit
    from perfpar.history.report_markdown import to_markdown

    if form == "json":
        document = {"exit_code": comparison.exit_code(strict), **comparison.to_json()}
        return json.dumps(document, indent=2, allow_nan=False) + "\n"
    return (to_junit if form == "junit" else to_markdown)(comparison, strict)


def _check_outputs(paths: list[Path]) -> None:
    for path in paths:
        if path.suffix.lower() not in _FORMAT_OF_SUFFIX or path.is_dir():
            raise UsageError(f"--output takes a file that ends in .md, .xml or .json, not {path}")


def command(
    base: Annotated[str, typer.Argument(metavar="BASE", help="A commit, branch or tag.")],
    head: Annotated[
        str | None,
        typer.Argument(metavar="[HEAD]", help="With --run, '.' or nothing is the working tree."),
    ] = None,
    run: Annotated[bool, typer.Option("--run", help="Measure both now, in pairs.")] = False,
    bench: Annotated[
        list[str] | None, typer.Option("--bench", "-b", metavar="RE", help="Only these benchmarks.")
    ] = None,
    threshold: shared.Threshold = shared.DEFAULT_THRESHOLD,
    backend: Annotated[list[str] | None, typer.Option(help=_TWICE.format("back end"))] = None,
    dtype: Annotated[list[str] | None, typer.Option(help=_TWICE.format("precision"))] = None,
    device: Annotated[list[str] | None, typer.Option(help=_TWICE.format("device"))] = None,
    machine: Annotated[list[str] | None, typer.Option(help=_TWICE.format("machine"))] = None,
    env: Annotated[list[str] | None, typer.Option(help=_TWICE.format("asv environment"))] = None,
    results: Annotated[
        list[Path] | None, typer.Option(help="Read this results folder, not the project's.")
    ] = None,
    profile: shared.Profile = "default",
    most_pairs: shared.MostPairs = 68,
    strict: Annotated[
        bool, typer.Option("--strict", help="Also fail if a case is no longer run.")
    ] = False,
    everything: Annotated[bool, typer.Option("--all", help="List every row.")] = False,
    form: Annotated[Format, typer.Option("--format", help="What to print.")] = "terminal",
    output: Annotated[
        list[Path] | None,
        typer.Option("--output", "-o", help="Also write a report: .md, .xml (JUnit) or .json."),
    ] = None,
    config: shared.Config = Path(),
    as_json: AsJson = False,
) -> None:
    """Speed and parity of two commits, from stored results or measured in pairs."""
    from perfpar.cli.comparison_text import print_comparison
    from perfpar.files import write_atomically
    from perfpar.history.selection import project_or_folder

    given = {"backend": backend, "dtype": dtype, "device": device, "machine": machine, "env": env}
    selection = {name: values for name, values in given.items() if values}
    if crowded := [name for name, values in selection.items() if len(values) > 2]:
        raise UsageError(f"--{crowded[0]} is given once, or twice for base and head")
    if as_json and form not in ("terminal", "json"):
        raise UsageError(f"--json and --format {form} both want standard output: use --output")
    if run and results:
        raise UsageError("--run stores its outcome in the project's folder: leave --results out")
    if head is None and ".." in base:
        raise UsageError(f"give BASE and HEAD as two arguments, not as the range {base!r}")
    _check_outputs(output or [])
    patterns = [checked_pattern(pattern) for pattern in bench or []]
    job = base, head, selection, patterns, shared.as_fraction(threshold)
    if run:
        comparison = _paired(config, *job, profile, most_pairs)
    else:
        comparison = _stored(results or [project_or_folder(config)], *job)

    if as_json or form != "terminal":
        print(_document(comparison, "json" if as_json else form, strict), end="")
    else:
        print_comparison(comparison, strict=strict, everything=everything)
    for path in output or []:
        document = _document(comparison, _FORMAT_OF_SUFFIX[path.suffix.lower()], strict)
        write_atomically(path, document.encode())
    if (code := comparison.exit_code(strict)) == 2:
        err.print("error: nothing was measured")
    raise typer.Exit(code)
