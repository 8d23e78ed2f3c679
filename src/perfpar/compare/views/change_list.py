"""The ranked changes of a history, as the command, the report and the dashboard list them."""

from collections import Counter
from collections.abc import Sequence

import pandas as pd

from perfpar.compare.alerts import changes_since, lasting_changes
from perfpar.compare.changes import (
    BAD_KINDS,
    PAST,
    as_records,
    find_changes,
    sections,
    shortness_notes,
)
from perfpar.compare.reports import change_words, words
from perfpar.compare.reports.change_words import Change
from perfpar.compare.views.summary import TONES
from perfpar.compare.views.trend import Line
from perfpar.core.naming import PARITY, TIME
from perfpar.history.lines import ordering_notes
from perfpar.history.loading import History
from perfpar.history.selection import stored_commit


def survey(history: History, since: str | None, smallest: float) -> tuple[pd.DataFrame, list[str]]:
    """The ranked changes, all or those after the revision `since`, and notes on what was read."""
    notes = ordering_notes(history) + shortness_notes(history)
    notes += filter(None, [words.selection_text(history.bench)])
    commit = since and stored_commit(history, since)
    changes = changes_since(history, commit, smallest)
    if commit and history.ancestry.up_to(commit).issuperset(history.branches.values()):
        notes.append(f"Nothing has been measured after {commit[:8]}.")
    return changes, notes


def lasting(history: History) -> list[Change]:
    return [*as_records(lasting_changes(history))]


def past(history: History) -> list[Change]:
    return sections(as_records(find_changes(history))).get(PAST, [])


def counts(changes: Sequence[Change]) -> Counter[str]:
    """Of those that still count, by their kind."""
    standing = [c for c in changes if (c["still_so"] or c["retired"]) and not c["known_failure"]]
    return Counter("missing" if change["retired"] else change["kind"] for change in standing)


def headline(amounts: Counter[str]) -> tuple[str, str]:
    """With its tone."""
    kinds = [kind for kind in TONES if amounts[kind]]
    listed = ", ".join(f"{amounts[kind]:,} {kind}" for kind in kinds) or "No lasting change found"
    return listed, TONES[kinds[0]] if kinds else "plain"


def line_of(change: Change) -> Line:
    """The chart that shows it. A variant's verdict is drawn under its time."""
    name = change["benchmark"]
    if change["variant"] and name.endswith(f".track_{PARITY}"):
        name = f"{change['variant']}.track_{TIME}"
    return Line(name, change["machine"], change["env"])


def largest(changes: Sequence[Change]) -> Change | None:
    """Of ranked changes: the first that has a size, with what got worse ahead of the rest."""
    sized = [change for change in changes if change["ratio"]]
    return min(sized, key=lambda change: change["kind"] not in BAD_KINDS, default=None)


def matching(changes: Sequence[Change], search: str) -> list[Change]:
    """Those whose name, place, kind or commit holds every word of `search`."""

    def text(change: Change) -> str:
        keys = ("benchmark", "machine", "env", "shape", "subject", "commit")
        failure = "FAIL" if change["kind"] == "broke" else ""
        return " ".join([change_words.size(change), failure, *(change[k] or "" for k in keys)])

    wanted = search.casefold().split()
    return [c for c in changes if all(word in text(c).casefold() for word in wanted)]
