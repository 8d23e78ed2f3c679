"""The ranked changes of a history, as the command, the report and the dashboard list them."""

import math
from collections import Counter
from collections.abc import Callable, Iterable, Sequence

import pandas as pd

from perfpar.compare.advice import paired_run
from perfpar.compare.comparison import Comparison, Side
from perfpar.compare.paired.changes import is_in_doubt, with_paired_runs
from perfpar.core import formatting
from perfpar.core.formatting import factor, quantity, short
from perfpar.history.accuracy import ACCURACY_KINDS, ANOTHER_JUDGE, LESS_ACCURATE
from perfpar.history.alerts import changes_since
from perfpar.history.changes import BAD_KINDS, Change
from perfpar.history.lines import Gap, named_gaps, ordering_notes
from perfpar.history.loading import History
from perfpar.history.selection import stored_commit
from perfpar.history.steps import LONG_SERIES
from perfpar.report.findings import Headline, headline_of, selection_notes
from perfpar.report.html import markup
from perfpar.report.html.markup import Html, chip, commit_link, explained, muted, spaced, tag
from perfpar.report.states import title
from perfpar.report.terminal.cells import Parts, entry, left_out, text
from perfpar.report.wording import TONES, has_words, reason, tradeoff

Linker = Callable[[Change, Html], Html]

PAST = "Undone since, refuted, declared, or no longer measured"

_MOST_PRINTED = 15
_SHAPES = {
    "drift": "a drift: no one commit did it",
    "newest": "too new to be called a step",
}


def notes_on(history: History) -> list[str]:
    """What a reader should know about the results in which changes were sought."""
    notes = ordering_notes(history)
    if 4 <= len(history.ancestry.order) < LONG_SERIES:  # fewer results make no step
        notes.append(
            f"With fewer than {LONG_SERIES} commits, a small step may be missed, and a machine's "
            "slow spell can pass for one."
        )
    return notes + selection_notes(history.bench)


def survey(
    history: History, runs: Sequence[Comparison], since: str | None, smallest: float
) -> tuple[pd.DataFrame, list[str]]:
    """The ranked changes, all or those after the revision `since`, and notes on what was read."""
    commit, notes = since and stored_commit(history, since), notes_on(history)
    changes = changes_since(history, commit, smallest)
    changes = with_paired_runs(history, changes, runs, smallest, commit)
    if commit and history.ancestry.up_to(commit).issuperset(history.branches.values()):
        notes.append(
            f"Nothing{' else' * (not changes.empty)} has been measured after {commit[:8]}."
        )
    return changes, notes


def section_of(change: Change) -> str:
    if change["known_failure"] or not (change["still_so"] or change["retired"]):
        return PAST
    if change["retired"]:
        return "Failed, and no longer measured"
    if change["kind"] == LESS_ACCURATE:
        return "Still less accurate"
    return "Still broken or slower" if change["kind"] in BAD_KINDS else "Still better"


def sections(changes: Iterable[Change]) -> dict[str, list[Change]]:
    """Ranked changes under their headings."""
    found: dict[str, list[Change]] = {}
    for change in changes:
        found.setdefault(section_of(change), []).append(change)
    return found


def headline(changes: Iterable[Change], failing: int = 0, is_narrowed: bool = False) -> Headline:
    """Of those that still count. `failing` cases fail now, whether or not their break is listed."""
    lasting = (change for change in changes if section_of(change) != PAST)
    amounts = Counter("missing" if change["retired"] else change["kind"] for change in lasting)
    amounts["still failing"] = max(0, failing - amounts["broke"])
    return headline_of(amounts, "" if amounts.total() else "No lasting change found", is_narrowed)


def largest(changes: Iterable[Change]) -> Change | None:
    """Of ranked changes: the first that a trend shows a size for, with what got worse ahead."""
    timed = (c for c in changes if c["kind"] not in ACCURACY_KINDS and c["shape"] != "paired")
    sized = [change for change in timed if change["ratio"]]
    return min(sized, key=lambda change: change["kind"] not in BAD_KINDS, default=None)


def matches(change: Change, search: str) -> bool:
    """By all that its row shows, and by whole hashes."""
    keys = ("benchmark", "machine", "env", "branch", "shape", "subject", "date")
    commits = [
        change["previous_commit"],
        change["commit"],
        *(gap["commit"] for gap in change["gaps"]),
    ]
    shown = verdict(change), _detail(change), _commit_range(change), *_qualifiers(change)
    return has_words(
        search, TONES[change["kind"]], *(change[key] for key in keys), *commits, *shown
    )


def places(changes: Sequence[Change]) -> list[str]:
    """The keys that tell these changes apart, besides the benchmark."""
    keys = ("machine", "env", "branch")
    return [key for key in keys if len({change[key] for change in changes}) > 1]


def verdict(change: Change) -> str:
    return formatting.change(change["ratio"], change["kind"])


def _tone(change: Change) -> str:
    return TONES[change["kind"]] if change["still_so"] else "plain"


def _detail(change: Change) -> str:
    if change["kind"] in ("broke", "missing", "fixed"):
        return f"{change['status'] or 'Its run fails.'} {reason(change['message'] or '')}".strip()
    if change["kind"] in ACCURACY_KINDS:
        speed = verdict(other) if (other := change["together_with"]) else ""
        return tradeoff(speed, change["kind"], change["ratio"], change["error_ratio"])
    return " → ".join(quantity(change[level], change["unit"]) for level in ("before", "after"))


def _commit_range(change: Change) -> str:
    first, last = change["previous_commit"], short(change["commit"])
    return f"{short(first)}..{last}" if first else f"from its first result, at {last}"


def remarks(history: History, change: Change) -> list[str]:
    """What qualifies the change or the blame, and the command that would settle a doubt."""
    if not is_in_doubt(history, change):
        return _qualifiers(change)
    sides = Side(change["previous_commit"]), Side(change["commit"])
    run = paired_run(history.projects, *sides, [change["benchmark"]], change["machine"])
    return [*_qualifiers(change), f"confirm it with {run}"]


def _qualifiers(change: Change) -> list[str]:
    found = [_SHAPES[change["shape"]]] if change["shape"] in _SHAPES else []
    if (other := change["together_with"]) and other["kind"] in ACCURACY_KINDS:
        found.append(f"it also became {verdict(other)}")
    if change["shape"] == "paired":
        found.append("found by a paired run")
    elif paired := change["paired"]:
        is_sized = TONES[paired["kind"]] != "plain"
        found.append(
            f"measured in pairs: {formatting.change(is_sized and paired['ratio'], paired['kind'])}"
        )
    if change["retired"]:
        found.append("it failed when it was last measured")
    elif change.get("unconfirmed") and change["still_so"]:
        found.append("no alert yet: the results so far may be noise")
    if change["known_failure"]:
        found.append(f"declared to fail: {change['known_failure']}")
    ratio, left = change["ratio"], change["ratio_left"]
    if (
        left
        and ratio
        and factor(left) != factor(ratio)
        and abs(math.log(left)) < abs(math.log(ratio))
    ):
        found.append(f"partly undone since: {factor(left)} of it has held")
    if gaps := change["gaps"]:
        found.append(f"the range also holds {named_gaps([Gap(**gap) for gap in gaps])}")
    if change["judge_changed"] and change["kind"] in ACCURACY_KINDS and not change["paired"]:
        found.append(ANOTHER_JUDGE)
    if change["environment_change"]:
        found.append(f"the environment changed too: {change['environment_change']}")
    return found


def terminal_parts(history: History, changes: Sequence[Change], everything: bool) -> Parts:
    keys = places(changes)
    for heading, section in sections(changes).items():
        yield text(f"{heading}:", "bold")
        for change in (listed := section if everything else section[:_MOST_PRINTED]):
            name = change["benchmark"] + "".join(f" [{change[key]}]" for key in keys)
            where = f"{_commit_range(change)} {change['date'][:10]} {change['subject'] or ''}"
            lines = f"{name}  {_detail(change)}", where, *remarks(history, change)
            word = change["kind"] if change["kind"] in ACCURACY_KINDS else verdict(change)
            yield from entry(word, _tone(change), *lines)
        yield from [*left_out(len(section) - len(listed)), ""]


def html_cells(
    history: History,
    change: Change,
    keys: list[str],
    to_chart: Linker,
    to_commits: Linker = lambda _, commits: commits,
) -> list[str]:
    """`keys` are the `places` of the whole list."""
    name = to_chart(change, markup.name(title(change["benchmark"], change["variant"])))
    where = muted(" ".join(f" · {change[key]}" for key in keys))
    commits = to_commits(change, tag("code", _commit_range(change)))
    links = spaced(commits, commit_link(history.commit_url, change["commit"], "↗"))
    return [
        chip(verdict(change), _tone(change)),
        explained(tag("span", name, where), _detail(change), *remarks(history, change)),
        tag("div", links, tag("div", change["subject"] or change["date"][:10], css="why")),
    ]
