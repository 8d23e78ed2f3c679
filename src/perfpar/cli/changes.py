"""perfpar changes"""

from typing import Annotated

import typer

from perfpar.cli import comparison_options as shared
from perfpar.cli.options import AsJson, Bench
from perfpar.cli.output import finish, print_json, show, tell
from perfpar.compare.gates import exit_of_changes, left_out_since
from perfpar.core.formatting import some_of


def command(
    results: shared.Results = None,
    bench: Bench = None,
    threshold: shared.Threshold = shared.DEFAULT_THRESHOLD,
    since: shared.Since = None,
    fail: Annotated[
        bool,
        typer.Option("--fail", help="Exit 1 if something got slower or broke, and is still so."),
    ] = False,
    strict: shared.Strict = True,
    fail_on_accuracy: shared.FailOnAccuracy = False,
    branch: shared.Branch = None,
    everything: Annotated[bool, typer.Option("--all", help="List every change.")] = False,
    as_json: AsJson = False,
) -> None:
    """List the steps, drifts and breaks of a history, with what is still so first."""
    from perfpar.history.alerts import alerts, with_alerts_on_accuracy
    from perfpar.history.changes import as_records
    from perfpar.history.selection import stored_commit
    from perfpar.report.changes import headline, survey, terminal_parts

    smallest = shared.as_fraction(threshold)
    history, runs = shared.read_with_paired_runs(results, bench, branch, needs_history=True)
    changes, notes = survey(history, runs, since, smallest)
    if fail_on_accuracy:
        changes, fail = with_alerts_on_accuracy(changes), True
    left_out = left_out_since(history, stored_commit(history, since)) if since else []
    if left_out:
        notes.append(
            f"No longer run since {since}: {some_of(left_out, 1)}. That fails `--fail`, "
            "unless `--no-strict` allows it or `--bench` selects what was run."
        )
    failing = len(alerts(changes, strict)) + strict * len(left_out)
    records = as_records(changes if fail or since else changes[changes["shape"] != "newest"])
    if as_json:
        document = {"changes": records, "alerts": failing, "notes": notes}
        print_json({**document, "warnings": history.warnings})
    else:
        show(*terminal_parts(history, records, everything))
        tell("note", *notes)
        show(headline(records, is_narrowed=bool(bench)).text)
    if fail:
        finish(*exit_of_changes(history, failing, since, strict))
