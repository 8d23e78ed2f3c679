"""perfpar compare"""

import json
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Literal

import typer

from perfpar.cli import comparison_options as shared
from perfpar.cli.options import (
    AsJson,
    Bench,
    Config,
    Profile,
    checked_device,
    checked_output,
    checked_patterns,
)
from perfpar.cli.output import finish, out, progress, show
from perfpar.compare.comparison import PARTS_OF_A_NAME, CompareOptions, Comparison, Side
from perfpar.compare.revisions import merge_base, with_note_on_parting
from perfpar.errors import UsageError
from perfpar.report.findings import why_undone
from perfpar.report.junit import to_junit
from perfpar.report.markdown import to_markdown
from perfpar.report.terminal.comparison import comparison_parts

Format = Literal["terminal", "json", "markdown", "junit"]
Selection = dict[str, list[str]]  # such as {"backend": ["numpy", "torch"]}

_FORMAT_OF_SUFFIX: dict[str, Format] = {".md": "markdown", ".xml": "junit", ".json": "json"}
_PARTED = "..."
_TWICE = "Only this {0}; given twice, the first {0} against the second."


def _revisions(repo: Path | None, base: str, head: str | None) -> tuple[str, str | None]:
    """`A...B` stands for their merge base, and B."""
    if _PARTED not in base:
        return base, head
    start, _, end = base.partition(_PARTED)
    return merge_base(repo, start or "HEAD", end or "HEAD"), end or None


def _stored(
    places: list[Path],
    base: str,
    head: str | None,
    selection: Selection,
    settings: CompareOptions,
    paired: bool,
) -> Comparison:
    from perfpar.compare.known import compare
    from perfpar.history.selection import stored_commit

    if (
        head is None
        and _PARTED not in base
        and all(len(set(values)) < 2 for values in selection.values())
    ):
        raise UsageError(
            "give a second commit; or --run, to measure the working tree; "
            "or one of --backend, --dtype, --device, --machine and --env twice"
        )
    history, runs = shared.read_with_paired_runs(places, settings.bench)
    start, head = _revisions(history.repo, base, head)
    old, new = (
        Side(
            stored_commit(history, revision),
            **{name: values[at] for name, values in selection.items()},  # type: ignore[arg-type]
        )
        for revision, at in ((start, 0), (head or ("HEAD" if _PARTED in base else base), -1))
    )
    comparison = compare(history, old, new, runs if paired else (), settings.threshold)
    return with_note_on_parting(comparison, history.repo, base, head or base)


def _paired(
    config: Path, base: str, head: str | None, selection: Selection, settings: CompareOptions
) -> Comparison:
    from perfpar.asv.project import Project
    from perfpar.compare.paired.run import compare_by_running

    if any(len(set(selection.get(key, ()))) > 1 for key in ("machine", "env")):
        raise UsageError(
            "--run measures on one machine and in one environment at a time: leave it out to "
            "compare two from stored results"
        )
    device, env, machine = (selection.get(key, [""])[0] for key in ("device", "env", "machine"))
    parts = {k: (v[0], v[-1]) for k, v in selection.items() if k in PARTS_OF_A_NAME}
    if len({checked_device(name) for name in parts.get("device", ())}) > 1:
        device = ""
    else:  # one device is chosen as for any run, which plain benchmarks survive
        parts.pop("device", None)
    device = device and checked_device(device)
    settings = replace(settings, device=device, env=env, machine=machine, parts=parts)
    project = Project.load(config)
    start, head = _revisions(project.repo, base, head)
    if head is None and settings.across:
        head = start
    with progress("preparing") as update:
        found = compare_by_running(project, start, None if head == "." else head, settings, update)
    return with_note_on_parting(found, project.repo, base, "" if head == "." else head or "")


def _document(comparison: Comparison, form: Format, strict: bool) -> str:
    if form == "json":
        document = {"exit_code": comparison.exit_code(strict), **comparison.to_json()}
        return json.dumps(document, indent=2, allow_nan=False) + "\n"
    return (to_junit if form == "junit" else to_markdown)(comparison, strict)


def command(
    base: Annotated[
        str,
        typer.Argument(
            metavar="BASE", help="A commit, branch or tag; or BASE...HEAD for their merge base."
        ),
    ],
    head: Annotated[
        str | None,
        typer.Argument(metavar="[HEAD]", help="With --run, '.' or nothing is the working tree."),
    ] = None,
    run: Annotated[bool, typer.Option("--run", help="Measure both now, in pairs.")] = False,
    bench: Bench = None,
    threshold: shared.Threshold = shared.DEFAULT_THRESHOLD,
    backend: Annotated[list[str] | None, typer.Option(help=_TWICE.format("implementation"))] = None,
    dtype: Annotated[list[str] | None, typer.Option(help=_TWICE.format("precision"))] = None,
    device: Annotated[list[str] | None, typer.Option(help=_TWICE.format("device"))] = None,
    machine: Annotated[list[str] | None, typer.Option(help=_TWICE.format("machine"))] = None,
    env: Annotated[list[str] | None, typer.Option(help=_TWICE.format("asv environment"))] = None,
    results: Annotated[
        list[Path] | None, typer.Option(help="Read this results folder, not the project's.")
    ] = None,
    profile: Profile = "default",
    most_pairs: shared.MostPairs = CompareOptions.most_pairs,
    strict: shared.Strict = True,
    fail_on_accuracy: shared.FailOnAccuracy = False,
    paired: Annotated[
        bool, typer.Option(help="Without --run: also use stored paired runs.")
    ] = True,
    everything: Annotated[bool, typer.Option("--all", help="List every row.")] = False,
    form: Annotated[Format, typer.Option("--format", help="What to print.")] = "terminal",
    output: Annotated[
        list[Path] | None,
        typer.Option("--output", "-o", help="Also write a report: .md, .xml (JUnit) or .json."),
    ] = None,
    config: Config = Path(),
    as_json: AsJson = False,
) -> None:
    """Speed and parity of two commits, from stored results or measured in pairs."""
    from perfpar.history.selection import project_or_folder
    from perfpar.system.files import write_atomically

    given = {"backend": backend, "dtype": dtype, "device": device, "machine": machine, "env": env}
    selection = {name: values for name, values in given.items() if values}
    if crowded := [name for name, values in selection.items() if len(values) > 2]:
        raise UsageError(f"--{crowded[0]} is given once, or twice for base and head")
    if as_json and form not in ("terminal", "json"):
        raise UsageError(f"--json and --format {form} both want standard output: use --output")
    if run and results:
        raise UsageError("--run stores its outcome in the project's folder: leave --results out")
    if ".." in base and (head is not None or _PARTED not in base):
        raise UsageError(f"give BASE and HEAD as two arguments or as BASE...HEAD, not {base!r}")
    for path in output or []:
        checked_output(path, *_FORMAT_OF_SUFFIX)
    settings = CompareOptions(
        checked_patterns(bench), shared.as_fraction(threshold), profile, most_pairs
    )
    if run:
        comparison = _paired(config, base, head, selection, settings)
    else:
        places = results or [project_or_folder(config)]
        comparison = _stored(places, base, head, selection, settings, paired)
    comparison = replace(comparison, fails_on_accuracy=fail_on_accuracy)

    if as_json or form != "terminal":
        print(_document(comparison, "json" if as_json else form, strict), end="")
    else:
        show(*comparison_parts(comparison, out.width, strict, everything))
    for path in output or []:
        document = _document(comparison, _FORMAT_OF_SUFFIX[path.suffix.lower()], strict)
        write_atomically(path, document.encode())
    finish(comparison.exit_code(strict), why_undone(comparison, strict))
