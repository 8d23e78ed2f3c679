"""What came before what, among measured commits.

Each has one commit before it: its nearest measured ancestor. So they form a tree, and the path
from a root to a commit is that commit's line. Only results on one line are a history.
"""

import heapq
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass

Parents = Mapping[str, Sequence[str]]  # a commit whose parents are not known is absent


@dataclass(frozen=True, eq=False)
class Ancestry:
    order: dict[str, int]  # measured commits, oldest first, and each after its ancestors
    before: dict[str, str]
    guessed: frozenset[str]  # for these, `before` rests on dates alone
    parents: Parents
    nearest: dict[str, str]  # for any known commit: itself if measured, or else what is before it
    generation: dict[str, int]  # higher than that of every known ancestor

    def line(self, commit: str) -> list[str]:
        """The measured commits that lead up to `commit`, and end with it if it is one."""
        return list(self._back_from(self.nearest.get(commit)))[::-1]

    def onward(self, commit: str, without: Collection[str] = ()) -> list[str]:
        """A measured commit, and those whose lines lead through it. Oldest first."""
        found = {commit: None}
        for one in list(self.order)[self.order[commit] :]:
            if one not in without and self.before.get(one) in found:
                found[one] = None
        return list(found)

    def is_guess(self, earlier: str | None, later: str) -> bool:
        return not self.guessed.isdisjoint(self._back_from(later, until=earlier))

    def is_past(self, commit: str) -> bool:
        """Whether a later commit is known to follow it."""
        return commit in self.before.values() or any(commit in own for own in self.parents.values())

    def between(self, earlier: str, later: str) -> list[str]:
        """As git's `earlier..later` without `later`, measured or not. Oldest first."""
        if self.is_guess(earlier, later):
            return list(self._back_from(later, until=earlier))[:0:-1]
        excluded = {later: False, earlier: True}
        queue = sorted((-self.generation[commit], commit) for commit in excluded)
        found = []
        while not all(excluded[commit] for _, commit in queue):
            _, commit = heapq.heappop(queue)
            found += [] if excluded[commit] else [commit]
            for parent in self.parents.get(commit, ()):
                if parent not in excluded:
                    heapq.heappush(queue, (-self.generation[parent], parent))
                excluded[parent] = excluded.get(parent, False) or excluded[commit]
        return found[:0:-1]

    def up_to(self, commit: str) -> set[str]:
        """The commit and all its ancestors, those that were merged in too."""
        found, waiting = {commit}, [commit]
        while waiting:
            one = waiting.pop()
            earlier = {*self.parents.get(one, ()), self.before.get(one, one)} - found
            found |= earlier
            waiting += earlier
        return found

    def _back_from(self, commit: str | None, until: str | None = None) -> Iterator[str]:
        while commit is not None and commit != until:
            yield commit
            commit = self.before.get(commit)


def trace(dates: Mapping[str, int], parents: Parents) -> Ancestry:
    """`dates` holds the measured commits. Those of one date keep their order in it."""
    generation, latest = _generations(dates, parents)
    ranked = sorted(generation, key=lambda commit: (latest[commit], generation[commit]))
    order: dict[str, int] = {}
    before: dict[str, str] = {}
    nearest: dict[str, str] = {}
    cut_off: set[str] = set()  # their past ends at a commit whose parents are not known
    guessed = set()
    for commit in ranked:
        own = parents.get(commit)
        found = _closest([nearest[p] for p in own or () if p in nearest], before, order)
        if found is None and (own is None or not cut_off.isdisjoint(own)):
            cut_off.add(commit)
            if commit in dates and order:
                found = next(reversed(order))
                guessed.add(commit)
        if commit in dates:
            order[commit], nearest[commit] = len(order), commit
            before |= {commit: found} if found else {}
        elif found:
            nearest[commit] = found
    return Ancestry(order, before, frozenset(guessed), parents, nearest, generation)


def _generations(
    dates: Mapping[str, int], parents: Parents
) -> tuple[dict[str, int], dict[str, float]]:
    """For each commit, the length of its past, and the latest measured date in it."""
    generation: dict[str, int] = {}
    latest: dict[str, float] = {}
    entered = set()
    stack = [*parents, *reversed(list(dates))]
    while stack:
        commit, own = stack[-1], parents.get(stack[-1], ())
        if commit not in entered:  # each is entered once, so that a damaged file makes no loop
            entered.add(commit)
            stack += [parent for parent in own if parent not in entered]
        elif stack.pop() not in generation:
            done = [parent for parent in own if parent in generation]
            generation[commit] = 1 + max((generation[parent] for parent in done), default=0)
            latest[commit] = max([dates.get(commit, -1e18), *(latest[parent] for parent in done)])
    return generation, latest


def _closest(
    of_parents: list[str], before: Mapping[str, str], order: Mapping[str, int]
) -> str | None:
    """The first parent's, unless a merged branch carries its line further."""
    best = None
    for candidate in of_parents:
        commit: str | None = candidate
        while best and commit and order[commit] > order[best]:
            commit = before.get(commit)
        if best is None or commit == best:
            best = candidate
    return best


def branch_ends(
    ancestry: Ancestry, heads: Mapping[str, str], in_git: Collection[str]
) -> dict[str, str]:
    """The newest measured commit of each branch. With none that has one, the newest of all."""
    measured = {name: ancestry.nearest[h] for name, h in heads.items() if h in ancestry.nearest}
    # Results may go on from a branch, with commits that this clone has not fetched yet.
    ends = {name: ancestry.onward(end, without=in_git)[-1] for name, end in measured.items()}
    return ends or ({"": next(reversed(ancestry.order))} if ancestry.order else {})
