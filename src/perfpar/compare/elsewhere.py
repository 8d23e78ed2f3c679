"""A commit that is well in one place is not well if it fails or is slower in another."""

from collections.abc import Sequence

from perfpar.compare.comparison import Comparison, Side
from perfpar.compare.known import around, compare_with_past
from perfpar.history.coverage import COMMITS_UNTIL_RETIRED
from perfpar.history.loading import History

_MOST_LATER_RUNS = 3


def elsewhere(
    history: History, here: Side, runs: Sequence[Comparison] = (), with_branches: bool = False
) -> list[Comparison]:
    """Each other place's last result up to this commit, against the one before it.

    `with_branches` adds the ends of the followed branches and trunks that do not lead to it.
    """
    own = history.ancestry.line(here.commit)
    ends = [*history.branches.values(), *history.trunks.values()]
    others = [end for end in ends if with_branches and end not in own]
    table = history.table
    sides: dict[Side, None] = {}
    for line in (own, *map(history.ancestry.line, others)):
        recent = table[table["commit"].isin(line[-COMMITS_UNTIL_RETIRED:])]
        last = recent[["commit", "machine", "env"]].drop_duplicates(["machine", "env"], keep="last")
        sides |= dict.fromkeys(Side(c, m, env=e) for c, m, e in last.itertuples(index=False))
    return [compare_with_past(history, side, runs) for side in sides if side != here]


def later_runs(history: History, commit: str, runs: Sequence[Comparison]) -> list[Comparison]:
    """The last paired run of each followed commit that this one does not hold. Newest first."""
    if not runs:
        return []
    ancestry = history.ancestry
    ahead = set().union(*map(ancestry.up_to, history.heads.values())) - ancestry.up_to(commit)
    own = [
        r
        for r in runs
        if r.head.commit in ahead and not (r.head.uncommitted or r.base.across(r.head))
    ]
    latest = {run.head.commit: run for run in reversed(own)}
    commits = sorted(latest, key=ancestry.generation.__getitem__, reverse=True)
    return [around(history, latest[each], runs) for each in commits[:_MOST_LATER_RUNS]]
