"""Finding the first commit that is wrong or slower. The user's checkout is never touched."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

from perfpar.errors import UsageError
from perfpar.gate.paired_run import IMPORT_ROW, Progress, Settings, measure, open_builder, side_of
from perfpar.history.comparison import Comparison, Parity, Row, Side, Speed, worst_first
from perfpar.measure.paired_builds import Builder, BuildFailed
from perfpar.measure.project import Project

Fault = Literal["parity", "speed"]
# Told of each commit that is tried, with its verdict or why it was stepped over.
Listener = Callable[[Side, str], None]
# From a commit's row and the bad end's: whether it has the fault; None if that cannot be told.
Test = Callable[[Row, Row], bool | None]


@dataclass(frozen=True)
class Finding:
    fault: Fault
    commit: Side  # the first that is known to have the fault
    untested: list[Side]  # commits before it that may be the real first
    rows: list[Row]  # of `commit` against `last_good`
    last_good: Side


@dataclass(frozen=True)
class Bisection:
    ends: Comparison  # of the good and the bad end
    findings: list[Finding]  # oldest first


def bisect(
    project: Project,
    good: str,
    bad: str,
    settings: Settings,
    only: Fault | None,
    progress: Progress,
    listener: Listener,
) -> Bisection:
    with open_builder(project, settings) as builder:
        good, bad = project.resolve(good), project.resolve(bad)
        if good == bad or project.git("rev-list", "--max-count=1", good, f"^{bad}", "--"):
            raise UsageError(f"the good commit, {good[:8]}, must be an ancestor of {bad[:8]}")
        search = _Search(builder, good, settings, progress, listener)
        rows = search.rows(good, bad, parity_only=only == "parity")
        sides = side_of(project, good), side_of(project, bad)
        ends = Comparison(*sides, "paired", settings.threshold, worst_first(rows), [], [])
        findings = []
        broken = [r for r in ends.with_parity(Parity.NEWLY_FAILING) if r.benchmark != IMPORT_ROW]
        slower = ends.with_speed(Speed.SLOWER)
        if broken and not (only == "speed" and slower):
            wrong = search.find("parity", bad, broken)
            if only != "speed":
                findings.append(wrong)
            if not slower and only != "parity" and wrong.last_good.commit != good:
                # Wrong code has no speed, so look for a slowdown in what came before it.
                bad = wrong.last_good.commit
                earlier = search.rows(good, bad, {row.benchmark for row in broken})
                slower = [row for row in earlier if row.speed is Speed.SLOWER]
        if slower:
            findings.append(search.find("speed", bad, slower))
        findings.sort(
            key=lambda found: int(project.git("rev-list", "--count", found.commit.commit))
        )
        return Bisection(ends, findings)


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


@dataclass(frozen=True)
class _Search:
    builder: Builder
    good: str
    settings: Settings
    progress: Progress
    listener: Listener

    def rows(
        self, base: str, head: str, only: set[str] | None = None, parity_only: bool = False
    ) -> list[Row]:
        env = self.builder.env_names[0]
        arguments = self.builder, env, base, head, self.settings, self.progress
        return measure(*arguments, only=only, parity_only=parity_only).rows

    def find(self, fault: Fault, bad: str, at_bad_end: list[Row]) -> Finding:
        project = self.builder.project
        goods, skipped = [self.good], set()
        # Speed is held against the original end, or the bar would sink with each step.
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
        if fault == "speed" and last_good != self.good:  # the size of this commit's own step
            at_bad_end = self.rows(last_good, bad, {row.benchmark for row in at_bad_end})
        return Finding(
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
            rows = self.rows(self.good, commit, set(wanted), parity_only=fault == "parity")
        except BuildFailed:
            return None, "stepped over: it does not build"
        test: Test = is_broken if fault == "parity" else is_slower
        answers = {row: test(row, wanted[row.benchmark]) for row in rows if row.benchmark in wanted}
        if faulty := [row for row, answer in answers.items() if answer]:
            return faulty, "wrong" if fault == "parity" else "slower"
        if unclear := [row for row, answer in answers.items() if answer is None]:
            return None, f"stepped over: {unclear[0].benchmark} is {unclear[0].parity or 'unsure'}"
        return [], "not wrong" if fault == "parity" else "not slower"
