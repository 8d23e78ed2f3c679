"""A commit that is well in one place is not well if it fails or is slower in another."""

from collections.abc import Sequence

from perfpar.compare.comparison import Comparison, Side
from perfpar.compare.known import compare_with_past
from perfpar.history.coverage import COMMITS_UNTIL_RETIRED
from perfpar.history.loading import History


def elsewhere(
    history: History, here: Side, runs: Sequence[Comparison] = (), with_branches: bool = False
) -> list[Comparison]:
    """Each other place's last result up to this commit, against the one before it.

    `with_branches` adds the ends of the followed branches that do not lead to this commit.
    """
    own = history.ancestry.line(here.commit)
    others = [end for end in history.branches.values() if with_branches and end not in own]
    table = history.table
    sides: dict[Side, None] = {}
    for line in (own, *map(history.ancestry.line, others)):
        recent = table[table["commit"].isin(line[-COMMITS_UNTIL_RETIRED:])]
        last = recent[["commit", "machine", "env"]].drop_duplicates(["machine", "env"], keep="last")
        sides |= dict.fromkeys(Side(c, m, env=e) for c, m, e in last.itertuples(index=False))
    return [compare_with_past(history, side, runs) for side in sides if side != here]
