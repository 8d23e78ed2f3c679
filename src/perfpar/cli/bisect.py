"""perfpar bisect"""

from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

import typer

from perfpar.cli import comparison_options as shared
from perfpar.cli.comparison_text import print_comparison, print_parity, print_speed
from perfpar.cli.options import AsJson, Config, Profile, checked_device, checked_pattern
from perfpar.cli.output import err, out, print_json, progress, text
from perfpar.compare.comparison import Settings, Side, Speed
from perfpar.compare.reports.words import why_undone

if TYPE_CHECKING:
    from perfpar.compare.bisection import Bisection, Finding

_SOUGHT = {
    None: "newly wrong, or clearly slower than GOOD or the commits tried in between",
    "parity": "newly wrong",
    "speed": "clearly slower than GOOD or the commits tried in between",
}


def _tell(commit: Side, verdict: str) -> None:
    err.print(text(f"{commit.label} {commit.subject}: {verdict}"), soft_wrap=True)


def _print(finding: "Finding") -> None:
    word = "wrong" if finding.fault == "parity" else "slower"
    if finding.untested:
        out.print(text(f"The first {word} commit is one of these:", "bold red"))
        for commit in finding.untested:
            line = f"  {commit.commit} {commit.subject} (could not be judged)"
            out.print(text(line), soft_wrap=True)
    else:
        out.print(text(f"The first {word} commit:", "bold red"))
    out.print(text(f"  {finding.commit.commit} {finding.commit.subject}\n", "bold"), soft_wrap=True)
    names = {row: row.benchmark for row in finding.rows}
    (print_parity if finding.fault == "parity" else print_speed)(finding.rows, names)
    if finding.fault == "speed" and all(row.speed is not Speed.SLOWER for row in finding.rows):
        out.print("Its own step is not clearly slower: the time may have crept up over several.")
    out.print()


def _as_json(bisection: "Bisection") -> dict[str, Any]:
    findings = [
        {
            "commit": finding.commit.commit,
            "subject": finding.commit.subject,
            "kind": finding.fault,
            "last_good": finding.last_good.commit,
            "untested": [commit.commit for commit in finding.untested],
            "rows": [asdict(row) for row in finding.rows],
        }
        for finding in bisection.findings
    ]
    first = findings[0]["commit"] if findings else None
    return {"commit": first, "findings": findings, "ends": bisection.ends.to_json()}


def command(
    good: Annotated[str, typer.Argument(metavar="GOOD", help="A commit that is right and fast.")],
    bad: Annotated[str, typer.Argument(metavar="BAD", help="A later one that is not.")],
    bench: Annotated[
        list[str], typer.Option("--bench", "-b", metavar="RE", help="The benchmarks to follow.")
    ],
    only: Annotated[
        Literal["parity", "speed"] | None, typer.Option(help="Look for one kind of fault.")
    ] = None,
    threshold: shared.Threshold = shared.DEFAULT_THRESHOLD,
    profile: Profile = "default",
    device: Annotated[str | None, typer.Option(help="Only this device.")] = None,
    env: Annotated[str | None, typer.Option(help="The asv environment; else the first.")] = None,
    most_pairs: shared.MostPairs = Settings.most_pairs,
    strict: shared.Strict = True,
    config: Config = Path(),
    as_json: AsJson = False,
) -> None:
    """Find the first commit that is slower or wrong. Exits 1 if there is one."""
    from perfpar.asv.project import Project
    from perfpar.compare.bisection import bisect

    patterns, device = list(map(checked_pattern, bench)), device and checked_device(device)
    settings = Settings(patterns, shared.as_fraction(threshold), profile, most_pairs, device, env)
    project = Project.load(config)
    with progress("preparing") as update:
        bisection = bisect(project, good, bad, settings, only, update, _tell)
    if as_json:
        print_json(_as_json(bisection))
    elif bisection.findings:
        for finding in bisection.findings:
            _print(finding)
    else:
        print_comparison(bisection.ends, strict=strict, everything=False)
        out.print(f"No commit was found that is {_SOUGHT[only]}.")
    code = 1 if bisection.findings else bisection.ends.exit_code(strict)
    if code == 2:
        err.print(text(f"error: {why_undone(bisection.ends)}"), soft_wrap=True)
    raise typer.Exit(code)
