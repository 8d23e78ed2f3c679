"""Finding the first commit that is wrong, slower or less accurate, in checkouts of its own."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace

from perfpar.asv.builds import Builder, BuildFailed
from perfpar.asv.project import Project
from perfpar.compare.comparison import CompareOptions, Comparison, Side
from perfpar.compare.paired.run import IMPORT_ROW, measure, open_builder, side_of
from perfpar.compare.rows import Parity, Row, Speed, worst_first
from perfpar.core.context import StatusLine
from perfpar.errors import UsageError
from perfpar.history.accuracy import LESS_ACCURATE
from perfpar.history.blame import Fault

_COMMITS_PROBED = 7

FAULTS: dict[Fault, str] = {"parity": "wrong", "speed": "slower", "accuracy": LESS_ACCURATE}
# Told of each commit that is tried, with its verdict or why it was stepped over.
Listener = Callable[[Side, str], None]


@dataclass(frozen=True)
class Culprit:
    fault: Fault
    commit: Side  # the first that is known to have the fault
    untested: list[Side]  # commits before it that may be the real first
    rows: list[Row]  # of `commit` against `last_good`
    last_good: Side

    @property
    def word(self) -> str:
        return FAULTS[self.fault]


@dataclass(frozen=True)
class Bisection:
    ends: Comparison  # of the good and the bad end
    culprits: list[Culprit]  # oldest first

    @property
    def first(self) -> Culprit | None:
        """The oldest that is wrong or slower, or else the one that is less accurate."""
        return min(self.culprits, key=lambda found: found.fault == "accuracy", default=None)


def bisect(
    project: Project,
    good: str,
    bad: str,
    settings: CompareOptions,
    only: Fault | None,
    progress: StatusLine,
    listener: Listener,
) -> Bisection:
    with open_builder(project, settings) as builder:
        good, bad = project.resolve(good), project.resolve(bad)
        if good == bad or project.git("rev-list", "--max-count=1", good, f"^{bad}", "--"):
            raise UsageError(f"the good commit, {good[:8]}, must be an ancestor of {bad[:8]}")
        search = _Search(builder, good, settings, progress, listener)
        ends = search.measure(good, bad, parity_only=only in ("parity", "accuracy"))
        culprits = []
        broken = [r for r in ends.with_parity(Parity.NEWLY_FAILING) if r.benchmark != IMPORT_ROW]
        slower, timed = ends.with_speed(Speed.SLOWER), ends.rows
        inexact, inexact_at = ends.less_accurate, bad
        if broken and not ((only == "speed" and slower) or (only == "accuracy" and inexact)):
            wrong = search.find("parity", bad, broken)
            culprits += [wrong] * (only in (None, "parity"))
            # Wrong code has no speed and no accuracy, so look for those in what came before it.
            if (
                only != "parity"
                and not (slower and inexact)
                and (right := wrong.last_good.commit) != good
            ):
                names = {row.benchmark for row in broken}
                earlier = search.measure(
                    good, right, names, parity_only=only == "accuracy" or bool(slower)
                )
                if not slower:
                    bad, timed = right, earlier.rows
                if not inexact:
                    inexact, inexact_at = earlier.less_accurate, right
        if inexact and only in (None, "accuracy"):
            culprits.append(search.find("accuracy", inexact_at, inexact))
        if only in (None, "speed"):
            for start, rows in search.slowdowns(bad, timed).items():
                culprits.append(replace(search, good=start).find("speed", bad, rows))
        culprits.sort(
            key=lambda found: int(project.git("rev-list", "--count", found.commit.commit))
        )
        return Bisection(ends, culprits)


def is_broken(row: Row, at_bad_end: Row) -> bool | None:
    """A crash of another kind, such as a syntax error, hides whether the fault is there yet."""
    if row.head_status == "ERROR":
        kinds = {each.message.partition(":")[0].partition("\n")[0] for each in (row, at_bad_end)}
        return True if at_bad_end.head_status == "ERROR" and len(kinds) == 1 else None
    if row.parity is Parity.NO_LONGER_RUN:
        return None
    return row.head_status == "FAIL"


def is_slower(row: Row, at_bad_end: Row) -> bool | None:
    """Side with the nearer end: a step of about the threshold is "same" as often as "slower"."""
    if row.speed in (Speed.UNSURE, Speed.SAME) and row.ratio and at_bad_end.ratio:
        return math.log(row.ratio) / math.log(at_bad_end.ratio) > 0.5
    return None if row.speed in (None, Speed.UNSURE) else row.speed is Speed.SLOWER


def is_less_accurate(row: Row, at_bad_end: Row) -> bool | None:
    return row.accuracy == LESS_ACCURATE if row.head_status == "PASS" else None


def _is_larger(slowdown: Row, other: Row) -> bool:
    """Beyond doubt, so that noise does not move the start of the search."""
    if other.speed is not Speed.SLOWER:
        return True
    sizes = [[abs(math.log(end or 1)) for end in (row.low, row.high)] for row in (slowdown, other)]
    return min(sizes[0]) > max(sizes[1]) + 1e-9


def _stepped_over(failure: BuildFailed) -> str:
    """Its message starts with the commit's hash."""
    return f"stepped over: it {str(failure).splitlines()[0].partition(' ')[2]}"


@dataclass(frozen=True)
class _Search:
    builder: Builder
    good: str
    settings: CompareOptions
    progress: StatusLine
    listener: Listener

    def measure(
        self, base: str, head: str, only: set[str] | None = None, parity_only: bool = False
    ) -> Comparison:
        env = self.builder.env_names[0]
        arguments = self.builder, env, base, head, self.settings, self.progress
        return measure(*arguments, only=only, parity_only=parity_only)

    def slowdowns(self, bad: str, against_good: list[Row]) -> dict[str, list[Row]]:
        """The benchmarks that `bad` runs slower than some earlier commit, by the fastest such.

        Against the good end alone, a speed-up would hide a slowdown that follows it.
        """
        project = self.builder.project
        best = {row.benchmark: (self.good, row) for row in against_good if row.speed}
        listed = project.git("rev-list", "--first-parent", "--reverse", bad, f"^{self.good}", "--")
        inner = listed.split()[:-1] if best else []
        spaced = (len(inner) * n // (_COMMITS_PROBED + 1) for n in range(1, _COMMITS_PROBED + 1))
        for commit in inner if len(inner) <= _COMMITS_PROBED else [inner[n] for n in spaced]:
            try:
                rows = self.measure(commit, bad, set(best)).with_speed(Speed.SLOWER)
            except BuildFailed as failure:
                self.listener(side_of(project, commit), _stepped_over(failure))
                continue
            for row in rows:
                if row.benchmark in best and _is_larger(row, best[row.benchmark][1]):
                    best[row.benchmark] = commit, row
            self.listener(side_of(project, commit), f"{'faster' if rows else 'no faster'} than BAD")
        found: dict[str, list[Row]] = {}
        for commit, row in best.values():
            if row.speed is Speed.SLOWER:
                found.setdefault(commit, []).append(row)
        return found

    def find(self, fault: Fault, bad: str, at_bad_end: list[Row]) -> Culprit:
        project = self.builder.project
        goods, skipped = [self.good], set()
        # Speed is held against the start, or the bar would sink with each step.
        ends = {row.benchmark: row for row in at_bad_end}
        while True:
            # Best first: the commit that halves the candidates most evenly, merges included.
            listed = project.git("rev-list", "--bisect-all", bad, "--not", *goods, "--")
            candidates = [line.split()[0] for line in listed.splitlines()]
            commit = next((c for c in candidates if c != bad and c not in skipped), None)
            if commit is None:
                break
            wanted = {row.benchmark: ends[row.benchmark] for row in at_bad_end}
            faulty, verdict = self._try(fault, commit, wanted)
            self.listener(side_of(project, commit), verdict)
            if faulty is None:
                skipped.add(commit)
            elif faulty:
                bad, at_bad_end = commit, faulty
            else:
                goods.append(commit)
        ancestors = project.git("rev-list", "--topo-order", bad, f"^{self.good}", "--").split()
        last_good = next((commit for commit in ancestors if commit in goods), self.good)
        if fault != "parity" and last_good != self.good:  # the size of this commit's own step
            names = {row.benchmark for row in at_bad_end}
            rows = self.measure(last_good, bad, names, fault == "accuracy").rows
            at_bad_end = [row for row in rows if row.benchmark in names]
        return Culprit(
            fault,
            side_of(project, bad),
            [side_of(project, c) for c in reversed(ancestors) if c in candidates and c != bad],
            worst_first(at_bad_end),
            side_of(project, last_good),
        )

    def _try(
        self, fault: Fault, commit: str, wanted: dict[str, Row]
    ) -> tuple[list[Row] | None, str]:
        """The rows that have the fault, or None if the commit cannot be judged; and the word."""
        try:
            rows = self.measure(self.good, commit, set(wanted), fault != "speed").rows
        except BuildFailed as failure:
            return None, _stepped_over(failure)
        test = {"parity": is_broken, "speed": is_slower, "accuracy": is_less_accurate}[fault]
        answers = {row: test(row, wanted[row.benchmark]) for row in rows if row.benchmark in wanted}
        if faulty := [row for row, answer in answers.items() if answer]:
            return faulty, FAULTS[fault]
        if unclear := [row for row, answer in answers.items() if answer is None]:
            return None, f"stepped over: {unclear[0].benchmark} is {unclear[0].parity or 'unsure'}"
        return [], f"not {FAULTS[fault]}"
