"""perfpar changes"""

from collections import Counter
from itertools import groupby
from pathlib import Path
from typing import Annotated, Any

import typer

from perfpar.cli import comparison_options as shared
from perfpar.cli.options import AsJson, checked_pattern
from perfpar.cli.output import err, out, print_json, progress, text
from perfpar.errors import UsageError

Change = dict[str, Any]


def _describe(change: Change) -> str:
    from perfpar.history.report import quantity, reason

    if change["before"] is None:
        return reason(f"{change['status']} {change['message'] or ''}")
    before, after = (quantity(change[level], change["unit"]) for level in ("before", "after"))
    return f"{before} → {after}"


def _size(change: Change) -> str:
    ratio = change["ratio"]
    return f"{max(ratio, 1 / ratio):.2f}× {change['kind']}" if ratio else str(change["kind"])


def _print(changes: list[Change]) -> None:
    """Oldest first, so that the newest stays on the screen. Parity leads within a commit."""
    from perfpar.cli.comparison_text import one_line
    from perfpar.history.changes import BAD_KINDS

    places = [key for key in ("machine", "env") if len({change[key] for change in changes}) > 1]
    changes = sorted(
        changes, key=lambda c: (c["order"], c["previous_commit"], c["before"] is not None)
    )
    for _, group in groupby(changes, lambda c: (c["commit"], c["previous_commit"])):
        together = list(group)
        first = together[0]
        commits = text(f"{first['previous_commit'][:8]}..{first['commit'][:8]}", "bold")
        subject = text(one_line(first["subject"] or ""), "dim")
        out.print(commits, first["date"][:10], subject, soft_wrap=True)
        for change in together:
            size = text(f"  {_size(change):<14}", "red" if change["kind"] in BAD_KINDS else "green")
            name = change["benchmark"] + "".join(f" [{change[key]}]" for key in places)
            out.print(size, text(one_line(f"{name}  {_describe(change)}")), soft_wrap=True)
        for note in sorted({change["environment_change"] for change in together} - {""}):
            out.print(text(f"  the environment changed too: {one_line(note)}"), soft_wrap=True)
        out.print()
    counts = Counter(change["kind"] for change in changes)
    out.print(", ".join(f"{n} {kind}" for kind, n in counts.most_common()) or "No changes found.")


def command(
    results: Annotated[
        list[Path] | None,
        typer.Argument(metavar="[RESULTS]...", help="asv projects or results folders."),
    ] = None,
    bench: Annotated[
        list[str] | None, typer.Option("--bench", "-b", metavar="RE", help="Only these benchmarks.")
    ] = None,
    threshold: shared.Threshold = shared.DEFAULT_THRESHOLD,
    as_json: AsJson = False,
) -> None:
    """List the steps and parity flips in a history."""
    from perfpar.history.changes import as_records, find_changes
    from perfpar.history.loading import open_history
    from perfpar.history.selection import matching, project_or_folder

    smallest = shared.as_fraction(threshold)
    patterns = [checked_pattern(pattern) for pattern in bench or []]
    with progress("reading the results") as update:
        history = open_history(
            *results or [project_or_folder(Path())],
            progress=lambda done, total: update("reading the results", done / total),
        )
        for warning in history.warnings:
            err.print(text(f"warning: {warning}"), soft_wrap=True)
        if history.table.empty:
            folders = ", ".join(map(str, history.results_folders))
            raise UsageError(f"there are no results in {folders}: `perfpar run` makes some")
        update("looking for steps", 1.0)
        changes = as_records(find_changes(matching(history.table, patterns), smallest))
    if as_json:
        print_json({"changes": changes, "warnings": history.warnings})
    else:
        _print(changes)
