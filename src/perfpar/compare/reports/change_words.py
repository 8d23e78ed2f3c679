"""The words for a change in a history, on the terminal and on a page."""

import math
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

from perfpar.compare.reports.words import reason
from perfpar.core.formatting import count, factor, quantity, short
from perfpar.history.lines import Gap, named_gaps

Change = Mapping[str, Any]  # one of `changes.as_records`

_SHAPES = {
    "drift": "a drift: no one commit did it",
    "newest": "too brief to be called a step: confirm it with `perfpar compare BASE HEAD --run`",
}


def size(change: Change) -> str:
    """Such as "1.23× slower" or "broke"."""
    ratio = change["ratio"]
    return f"{factor(ratio)} {change['kind']}" if ratio else str(change["kind"])


def detail(change: Change) -> str:
    if change["shape"] == "flip":
        return reason(f"{change['status'] or 'Its run fails.'} {change['message'] or ''}")
    return " → ".join(quantity(change[level], change["unit"]) for level in ("before", "after"))


def commit_range(change: Change) -> str:
    first, last = change["previous_commit"], short(change["commit"])
    return f"{short(first)}..{last}" if first else f"from its first result, at {last}"


def remarks(change: Change) -> list[str]:
    """What qualifies the change, or the blame."""
    found = [_SHAPES[change["shape"]]] if change["shape"] in _SHAPES else []
    if change["retired"]:
        found.append("it failed when it was last measured")
    elif change.get("unconfirmed") and change["still_so"]:
        found.append("no alert yet: the results so far may be noise")
    if change["known_failure"]:
        found.append(f"declared to fail: {change['known_failure']}")
    ratio, left = change["ratio"], change["ratio_left"]
    if left and factor(left) != factor(ratio) and abs(math.log(left)) < abs(math.log(ratio)):
        found.append(f"partly undone since: {factor(left)} of it has held")
    if gaps := change["gaps"]:
        found.append(f"the range also holds {named_gaps([Gap(**gap) for gap in gaps])}")
    if change["environment_change"]:
        found.append(f"the environment changed too: {change['environment_change']}")
    return found


def places(changes: Sequence[Change]) -> list[str]:
    """The keys that tell these changes apart, besides the benchmark."""
    keys = ("machine", "env", "branch")
    return [key for key in keys if len({change[key] for change in changes}) > 1]


def totals(changes: Sequence[Change]) -> str:
    if not changes:
        return "No changes found."
    kinds = Counter(change["kind"] for change in changes)
    listed = ", ".join(f"{amount:,} {kind}" for kind, amount in kinds.most_common())
    still = sum(change["still_so"] for change in changes)
    retired = sum(change["retired"] for change in changes)
    dropped = f", and {retired:,} no longer measured" if retired else ""
    return f"{count(len(changes), 'change')}: {listed}; {still:,} still so{dropped}."
