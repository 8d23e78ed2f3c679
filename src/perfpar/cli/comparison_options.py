"""What the commands that read or compare results share."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from perfpar.cli.options import checked_patterns
from perfpar.cli.output import progress, tell
from perfpar.compare.comparison import MOST_PAIRS_ALLOWED, Comparison
from perfpar.errors import UsageError
from perfpar.history.steps import SMALLEST_STEP

if TYPE_CHECKING:
    from perfpar.history.loading import History

DEFAULT_THRESHOLD = f"{SMALLEST_STEP:.0%}"

Results = Annotated[
    list[Path] | None,
    typer.Argument(help="asv projects or results folders; else this one.", show_default=False),
]
Threshold = Annotated[
    str, typer.Option(metavar="PERCENT", help="The smallest change that matters, such as 5%.")
]
Since = Annotated[
    str | None, typer.Option(metavar="COMMIT", help="Only what changed after this commit.")
]
Branch = Annotated[
    list[str] | None, typer.Option(metavar="NAME", help='Follow this, not asv\'s "branches".')
]
Strict = Annotated[
    bool, typer.Option(help="Fail for a case that is no longer run, or that could not be judged.")
]
FailOnAccuracy = Annotated[
    bool, typer.Option("--fail-on-accuracy", help="Also fail for what has become less accurate.")
]
MostPairs = Annotated[
    int,
    typer.Option(
        "--max-pairs",
        min=6,
        max=MOST_PAIRS_ALLOWED,
        envvar="PERFPAR_MAX_PAIRS",
        help="The most process pairs for one benchmark.",
    ),
]


def as_fraction(percent: str) -> float:
    """A bare number below 1 is refused: 0.05 may mean 5% or 0.05%."""
    try:
        number = float(percent.strip().removesuffix("%"))
    except ValueError:
        number = 0.0
    if not 0 < number <= 1000:
        raise UsageError(f"--threshold takes a percentage up to 1000%, such as 2%, not {percent!r}")
    if number < 1 and "%" not in percent:
        raise UsageError(
            f"--threshold {percent} is unclear: write {number * 100:g}% or {number:g}%"
        )
    return number / 100


def read_history(
    paths: list[Path] | None,
    may_be_empty: bool = False,
    bench: list[str] | None = None,
    branches: list[str] | None = None,
    for_any_folder: bool = False,
) -> "History":
    """Load with progress, and name what could not be read. By default, the project we are in."""
    from perfpar.history.loading import open_history
    from perfpar.history.selection import narrowed, project_or_folder

    patterns = checked_patterns(bench)
    step, paths = "Reading results", paths or [project_or_folder(Path())]
    with progress(step) as update:
        history = open_history(
            *paths,
            progress=lambda done, total, *_: update(step, done / total),
            branches=branches or (),
            for_any_folder=for_any_folder,
        )
    tell("warning", *history.warnings)
    history = narrowed(history, patterns)
    if history.table.empty and not may_be_empty:
        raise _no_results(history)
    return history


def read_with_paired_runs(
    paths: list[Path] | None,
    bench: list[str] | None,
    branches: list[str] | None = None,
    needs_history: bool = False,
    for_any_folder: bool = False,
) -> tuple["History", list[Comparison]]:
    from perfpar.compare.paired.store import load_comparisons
    from perfpar.history.selection import is_selected

    history = read_history(paths, not needs_history, bench, branches, for_any_folder)
    runs, problems = load_comparisons(history.results_folders)
    tell("warning", *problems)
    if bench:
        runs = [run for run in runs if any(is_selected(row.benchmark, bench) for row in run.rows)]
    if history.table.empty and not runs:
        raise _no_results(history)
    return history, runs


def _no_results(history: "History") -> UsageError:
    if history.bench and history.ancestry.order:
        return UsageError(f"no stored benchmark matches {' or '.join(map(repr, history.bench))}")
    folders = ", ".join(map(str, history.results_folders))
    run = history.projects.offer("run")
    return UsageError(
        f"there are no results in {folders}" + f"; measure some with {run}" * bool(run)
    )
