"""perfpar changes"""

from collections.abc import Mapping, Sequence
from typing import Annotated, Any

import typer

from perfpar.cli import comparison_options as shared
from perfpar.cli.comparison_text import one_line
from perfpar.cli.options import AsJson, Bench
from perfpar.cli.output import err, out, print_json, text
from perfpar.errors import UsageError

Change = Mapping[str, Any]

_MOST_LISTED = 15


def _print_change(change: Change, places: list[str]) -> None:
    from perfpar.compare.changes import BAD_KINDS
    from perfpar.compare.reports import change_words

    colour = "red" if change["kind"] in BAD_KINDS else "green"
    name = change["benchmark"] + "".join(f" [{change[key]}]" for key in places)
    about = text(one_line(f"{name}  {change_words.detail(change)}"))
    out.print(text(f"  {change_words.size(change):<14}", colour), about, soft_wrap=True)
    where = f"{change_words.commit_range(change)} {change['date'][:10]} {change['subject'] or ''}"
    for line in (where, *change_words.remarks(change)):
        out.print(text(f"{'':17}{one_line(line)}".rstrip(), "dim"), soft_wrap=True)


def _print(changes: Sequence[Change], notes: list[str], everything: bool) -> None:
    from perfpar.compare.changes import sections
    from perfpar.compare.reports import change_words

    places = change_words.places(changes)
    for title, section in sections(changes).items():
        out.print(text(f"{title}:", "bold"))
        for change in (listed := section if everything else section[:_MOST_LISTED]):
            _print_change(change, places)
        if len(listed) < len(section):
            out.print(f"  --all lists the other {len(section) - len(listed):,}")
        out.print()
    for note in notes:
        err.print(text(f"note: {note}"), soft_wrap=True)
    out.print(change_words.totals(changes))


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
    branch: shared.Branch = None,
    everything: Annotated[bool, typer.Option("--all", help="List every change.")] = False,
    as_json: AsJson = False,
) -> None:
    """List the steps, drifts and breaks of a history, with what is still so first."""
    from perfpar.compare.alerts import alerts, left_out_since
    from perfpar.compare.changes import as_records
    from perfpar.compare.views.change_list import survey
    from perfpar.history.selection import stored_commit, unmeasured_since

    smallest = shared.as_fraction(threshold)
    history = shared.read_history(results, bench=bench, branches=branch)
    changes, notes = survey(history, since, smallest)
    left_out = left_out_since(history, stored_commit(history, since)) if since else []
    if left_out:
        more = f" and {len(left_out) - 1:,} more" if len(left_out) > 1 else ""
        notes.append(
            f"No longer run since {since}: {left_out[0]}{more}. That fails `--fail`, unless "
            "`--no-strict` allows it or `--bench` selects what was run."
        )
    failing = len(alerts(changes, strict)) + strict * len(left_out)
    records = as_records(changes if fail or since else changes[changes["shape"] != "newest"])
    if as_json:
        document = {"changes": records, "alerts": failing, "notes": notes}
        print_json({**document, "warnings": history.warnings})
    else:
        _print(records, notes, everything)
    if fail and failing:
        raise typer.Exit(1)
    if fail and (unread := history.unreadable_ends()):
        raise UsageError(f"the newest results cannot be read, so they were not judged: {unread[0]}")
    if fail and strict and since and (branch_name := unmeasured_since(history, since)):
        raise UsageError(
            f"{branch_name} has moved on from {since}, and none of that was measured on the "
            "followed branches: use `perfpar run`, or --branch"
        )
