"""perfpar bisect"""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

import typer

from perfpar.cli import comparison_options as shared
from perfpar.cli.options import AsJson, Config, Profile, checked_device, checked_patterns
from perfpar.cli.output import err, finish, out, print_json, progress, show
from perfpar.compare.comparison import CompareOptions, Side
from perfpar.report.findings import why_undone
from perfpar.report.terminal.comparison import comparison_parts, culprit_parts

if TYPE_CHECKING:
    from perfpar.compare.bisection import Bisection

_SOUGHT = {
    "accuracy": "less accurate",
    None: "newly wrong, less accurate, or clearly slower than GOOD or the commits tried in between",
    "parity": "newly wrong",
    "speed": "clearly slower than GOOD or the commits tried in between",
}


def _tell(commit: Side, verdict: str) -> None:
    show(f"{commit.label} {commit.subject}: {verdict}", console=err)


def _as_json(bisection: "Bisection") -> dict[str, Any]:
    findings = [
        {
            "commit": culprit.commit.commit,
            "subject": culprit.commit.subject,
            "kind": culprit.fault,
            "last_good": culprit.last_good.commit,
            "untested": [commit.commit for commit in culprit.untested],
            "rows": [row.to_json() for row in culprit.rows],
        }
        for culprit in bisection.culprits
    ]
    first = bisection.first and bisection.first.commit.commit
    return {"commit": first, "findings": findings, "ends": bisection.ends.to_json()}


def command(
    good: Annotated[str, typer.Argument(metavar="GOOD", help="A commit that is right and fast.")],
    bad: Annotated[str, typer.Argument(metavar="BAD", help="A later one that is not.")],
    bench: Annotated[
        list[str], typer.Option("--bench", "-b", metavar="RE", help="The benchmarks to follow.")
    ],
    only: Annotated[
        Literal["parity", "speed", "accuracy"] | None,
        typer.Option(help="Look for one kind of fault."),
    ] = None,
    threshold: shared.Threshold = shared.DEFAULT_THRESHOLD,
    profile: Profile = "default",
    device: Annotated[str | None, typer.Option(help="Only this device.")] = None,
    env: Annotated[str | None, typer.Option(help="The asv environment; else the first.")] = None,
    most_pairs: shared.MostPairs = CompareOptions.most_pairs,
    strict: shared.Strict = True,
    config: Config = Path(),
    as_json: AsJson = False,
) -> None:
    """Find the first commit that is wrong, slower or less accurate."""
    from perfpar.asv.project import Project
    from perfpar.compare.bisection import bisect

    patterns, device = checked_patterns(bench), device and checked_device(device)
    settings = CompareOptions(
        patterns, shared.as_fraction(threshold), profile, most_pairs, device, env
    )
    project = Project.load(config)
    with progress("preparing") as update:
        bisection = bisect(project, good, bad, settings, only, update, _tell)
    if as_json:
        print_json(_as_json(bisection))
    elif bisection.culprits:
        for culprit in bisection.culprits:
            show(*culprit_parts(culprit, bisection.ends, out.width))
    else:
        show(*comparison_parts(bisection.ends, out.width, strict, everything=False))
        show(f"No commit was found that is {_SOUGHT[only]}.")
    if bisection.first and (only or bisection.first.fault != "accuracy"):
        finish(1)
    finish(bisection.ends.exit_code(strict), why_undone(bisection.ends, strict))
