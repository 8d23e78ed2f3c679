"""perfpar run"""

from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from perfpar.cli.comparison_options import Strict
from perfpar.cli.options import AsJson, Bench, Config, Profile, checked_device, checked_patterns
from perfpar.cli.output import finish, out, print_json, progress, show, tell
from perfpar.compare.gates import exit_of_run
from perfpar.errors import UsageError, require
from perfpar.report.terminal.verdicts import run_parts

if TYPE_CHECKING:
    from perfpar.asv.project import Project
    from perfpar.asv.running import CommitOutcome


def measure(project: "Project", commits: list[str], **settings: Any) -> "list[CommitOutcome]":
    from perfpar.asv.running import run_commits

    with progress("building, and finding the benchmarks") as update:
        return run_commits(
            project,
            commits,
            lambda commit, name, share: update(f"{commit[:8]} {name}", share),
            **settings,
        )


def _as_json(outcome: "CommitOutcome") -> dict[str, Any]:
    return {
        "commit": outcome.commit,
        "subject": outcome.subject,
        "machine": outcome.machine,
        "env": outcome.environment,
        "results": [
            {**record.as_result(name), "seconds": outcome.seconds.get(name)}
            for name, record in outcome.records.items()
        ],
        "other_measured": outcome.plain_measured,
        "other_failures": outcome.plain_failures,
    }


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
    from perfpar.history.projects import Projects

    if workers and scheduler is not None:
        raise UsageError("give --workers, to start a cluster here, or --scheduler, not both")
    if scheduler == "":
        raise UsageError("--scheduler takes an address, such as tcp://HOST:8786")
    project = Project.load(config)
    chosen = project.commits(commits, last)
    if project.resolve("HEAD") in chosen and project.git("status", "--porcelain", "-uno"):
        paired = Projects.of([project.config_file]).offer("compare", "HEAD", "--run")
        tell("note", f"uncommitted changes are not measured; {paired} does that")
    settings: dict[str, Any] = {
        "profile": profile,
        "bench": checked_patterns(bench),
        "device": device and checked_device(device),
        "machine": machine,
        "again": again,
    }
    unmeasured: dict[str, str] = {}
    if workers or scheduler:
        require("distributed")
        from perfpar.cluster.client import spread

        with progress("starting the workers") as update:
            where, note = (scheduler, workers), partial(tell, "note")
            outcomes, unmeasured = spread(project, chosen, where, update, note, **settings)
    else:
        outcomes = measure(project, chosen, **settings)
    if as_json:
        print_json({"commits": [_as_json(outcome) for outcome in outcomes]})
    else:
        show(*run_parts(out, outcomes))
    if unmeasured:
        raise UsageError(
            "\n".join(f"{c[:8]} was not measured: {why}" for c, why in unmeasured.items())
        )
    finish(*exit_of_run(project, outcomes, strict))
