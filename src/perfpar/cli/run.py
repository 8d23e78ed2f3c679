"""perfpar run"""

from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from perfpar.cli import verdicts
from perfpar.cli.comparison_options import Strict
from perfpar.cli.options import AsJson, Bench, Config, Profile, checked_device, checked_pattern
from perfpar.cli.output import err, out, print_json, progress, text
from perfpar.core.verdict import Status
from perfpar.errors import Cause, UsageError, require
from perfpar.system import git

if TYPE_CHECKING:
    from perfpar.asv.project import Project
    from perfpar.asv.running import CommitOutcome

_LONGEST_TABLE = 40


def measure(project: "Project", commits: list[str], **settings: Any) -> "list[CommitOutcome]":
    from perfpar.asv.running import run_commits

    with progress("building, and finding the benchmarks") as update:
        return run_commits(
            project,
            commits,
            lambda commit, name, share: update(f"{commit[:8]} {name}", share),
            **settings,
        )


def _tell(news: str) -> None:
    err.print(text(f"note: {news}"), soft_wrap=True)


def print_totals(outcome: "CommitOutcome") -> None:
    counts = [verdicts.totals(outcome.records.values())] if outcome.records else []
    if outcome.plain_measured or outcome.plain_failures:
        failed = len(outcome.plain_failures)
        counts.append(f"{outcome.plain_measured} measured with no parity check, {failed} failed")
    subject = text(outcome.subject, "dim")
    out.print(text(outcome.commit[:8], "bold"), "; ".join(counts), "", subject, soft_wrap=True)


def _print(outcomes: "list[CommitOutcome]") -> None:
    for outcome in outcomes:
        newest = outcome.commit == outcomes[-1].commit
        listed = [pair for pair in outcome.records.items() if newest or pair[1].fails_gate]
        if not listed and not outcome.plain_failures:
            continue
        out.print(text(f"{outcome.commit[:8]} {outcome.subject} ({outcome.environment})", "bold"))
        timed = [pair for pair in listed if pair[0] in outcome.seconds]
        if newest and 0 < len(timed) <= _LONGEST_TABLE:
            verdicts.print_table(timed, outcome.seconds)
        verdicts.print_remarks(listed)
        for name, reason in outcome.plain_failures.items():
            out.print(text("\nERROR", "bold red"), text(f"{name}\n{reason}"), soft_wrap=True)
        out.print()
    for outcome in outcomes:
        print_totals(outcome)


def _as_json(outcome: "CommitOutcome") -> dict[str, Any]:
    return {
        "commit": outcome.commit,
        "subject": outcome.subject,
        "machine": outcome.machine,
        "env": outcome.environment,
        "results": [
            {**verdicts.as_json(name, record), "seconds": outcome.seconds.get(name)}
            for name, record in outcome.records.items()
        ],
        "other_measured": outcome.plain_measured,
        "other_failures": outcome.plain_failures,
    }


def _dropped(project: "Project", outcomes: "list[CommitOutcome]") -> list[str]:
    """Of what the newest commit skips, all that `compare` would fail for."""
    newest = [outcome for outcome in outcomes if outcome.commit == outcomes[-1].commit]
    records = (pair for outcome in newest for pair in outcome.records.items())
    skipped = {str(name) for name, record in records if record.verdict.status is Status.SKIP}
    if not skipped:
        return []
    from perfpar.compare.comparison import Side
    from perfpar.compare.known import dropped
    from perfpar.history.loading import open_history

    history = open_history(project.root)
    table, environments = history.table, [outcome.environment for outcome in newest]
    table = table[table["variant"].isin(skipped) & table["env"].isin(environments)]
    measured = set(table[["commit", "machine"]].itertuples(index=False, name=None))
    sides = [Side(o.commit, o.machine) for o in outcomes if (o.commit, o.machine) in measured]
    rows = dropped(replace(history, table=table), sides[0], sides[-1]) if sides else []
    return [f"{row.benchmark.rpartition('.')[0]} is no longer run: {row.message}" for row in rows]


def _exit_code(project: "Project", outcomes: "list[CommitOutcome]", strict: bool) -> int:
    """A commit of the past may lack a function that today's benchmarks name."""
    records = [record for outcome in outcomes for record in outcome.records.values()]
    if any(r.fails_gate for r in records) or any(outcome.plain_failures for outcome in outcomes):
        return 1
    if strict and (lost := _dropped(project, outcomes)):
        err.print(text("\n".join([*lost, "--no-strict allows that"]), "red"), soft_wrap=True)
        return 1
    if not any(outcome.plain_measured for outcome in outcomes) and all(
        record.verdict.status is Status.SKIP for record in records
    ):
        raise UsageError("nothing was measured")
    for outcome in reversed(outcomes) if strict else ():
        for name, record in outcome.records.items():
            if not record.verdict.is_unjudged:
                continue
            why = f"{name} was not judged at {outcome.commit[:8]}: {record.verdict.message}"
            if record.verdict.cause is not Cause.NOT_FOUND:
                raise UsageError(f"{why}; --no-strict allows that")
            if not git.is_behind_head(project.repo, outcome.commit):
                err.print(text(f"{why}; --no-strict allows that", "red"), soft_wrap=True)
                return 1
    return 0


def command(
    commits: Annotated[
        str, typer.Argument(metavar="[RANGE]", help="A commit, or a git range such as main..HEAD.")
    ] = "HEAD",
    last: Annotated[
        int | None, typer.Option(min=1, help="That many commits, ending with RANGE's newest.")
    ] = None,
    profile: Profile = "default",
    bench: Bench = None,
    device: Annotated[str | None, typer.Option(help="Only this device.")] = None,
    machine: Annotated[str | None, typer.Option(help="Store the results under this name.")] = None,
    again: Annotated[bool, typer.Option("--again", help="Also measure what is stored.")] = False,
    workers: Annotated[
        int | None, typer.Option(min=1, help="Measure that many commits at once, on this machine.")
    ] = None,
    scheduler: Annotated[
        str | None, typer.Option(metavar="ADDRESS", help="Spread the commits over a Dask cluster.")
    ] = None,
    strict: Strict = True,
    config: Config = Path(),
    as_json: AsJson = False,
) -> None:
    """Time and judge commits through asv, carrying on from what is stored."""
    from perfpar.asv.project import Project

    if workers and scheduler is not None:
        raise UsageError("give --workers, to start a cluster here, or --scheduler, not both")
    if scheduler == "":
        raise UsageError("--scheduler takes an address, such as tcp://HOST:8786")
    project = Project.load(config)
    chosen = project.commits(commits, last)
    if project.resolve("HEAD") in chosen and project.git("status", "--porcelain", "-uno"):
        err.print("note: uncommitted changes are not measured; `perfpar compare --run` does that")
    settings: dict[str, Any] = {
        "profile": profile,
        "bench": [checked_pattern(pattern) for pattern in bench or []],
        "device": device and checked_device(device),
        "machine": machine,
        "again": again,
    }
    unmeasured: dict[str, str] = {}
    if workers or scheduler:
        require("distributed")
        from perfpar.cluster.client import spread

        with progress("starting the workers") as update:
            where = scheduler, workers
            outcomes, unmeasured = spread(project, config, chosen, where, update, _tell, **settings)
    else:
        outcomes = measure(project, chosen, **settings)
    if as_json:
        print_json({"commits": [_as_json(outcome) for outcome in outcomes]})
    else:
        _print(outcomes)
    if unmeasured:
        raise UsageError(
            "\n".join(f"{c[:8]} was not measured: {why}" for c, why in unmeasured.items())
        )
    raise typer.Exit(_exit_code(project, outcomes, strict))
