"""What is known about one benchmark as its pairs of processes come in."""

import json
import math
import statistics
from dataclasses import dataclass, field, replace

from perfpar.compare.paired.built_commit import Benchmark, BuiltCommit
from perfpar.compare.paired.pair import ProcessRun, run_pair
from perfpar.compare.paired.sequential import FEWEST_PAIRS, StoppingRule
from perfpar.compare.rows import (
    Estimate,
    Row,
    SideResult,
    Speed,
    finite_outcomes,
    make_row,
    relative_change,
)
from perfpar.core.metric import PEAK_MEMORY
from perfpar.core.naming import PARITY, PARITY_UNIT
from perfpar.core.verdict import Status, Verdict, finite_or_none
from perfpar.history.units import kind_of
from perfpar.history.verdict_columns import RATE

BY_MEAN = "by the mean, as a minority of calls differ"

_TEMPTING_RATIO = 0.9


@dataclass
class SideSamples:
    built: BuiltCommit
    benchmark: Benchmark | None  # None where this side does not have it
    outcome: SideResult = field(default_factory=SideResult)
    values: list[float] = field(default_factory=list)
    environment: str | None = None  # as JSON
    failure: Verdict | None = None

    def add(self, run: ProcessRun) -> None:
        # A later pair may be judged too, and a pass there must not clear a failure.
        if (record := run.record) and not self.outcome.wrong:
            verdict = record.verdict
            self.outcome = SideResult(
                status=verdict.status.value,
                known_failure=record.known_failure,
                message=verdict.message,
                cause=verdict.cause,
                errors=verdict.errors,
                error_ratio=finite_or_none(verdict.error_ratio),
            )
            self.failure = verdict if self.outcome.wrong else None
            if record.environment:
                self.environment = json.dumps({**record.environment, "hardware": record.hardware})
        if run.error:
            self.outcome = SideResult(None, Status.ERROR.value, True, None, run.error)
        if (value := run.value) is not None and math.isfinite(value):
            self.values.append(value)
            value = statistics.median(self.values)
        self.outcome = replace(self.outcome, value=value)


@dataclass
class Figure:
    """One quantity on both sides, with a change from each pair."""

    unit: str
    higher_is_better: bool
    pairs: list[tuple[float, float]] = field(default_factory=list)
    changes: list[float] = field(default_factory=list)  # log ratios, where `has_ratio`
    has_ratio: bool = True
    estimate: Estimate = field(default_factory=Estimate)
    settled: bool = False

    def add(self, old: float, new: float, rule: StoppingRule, change: float | None = None) -> None:
        if self.settled:
            return
        self.pairs.append((old, new))
        self.has_ratio &= min(old, new) > 0
        self.changes.append(relative_change(old, new) if change is None else change)
        if len(self.changes) in rule.looks:
            estimate = rule.estimate(self.changes, self.higher_is_better)
            self.estimate = estimate if self.has_ratio else Estimate(estimate.speed)
            self.settled = estimate.speed is not Speed.UNSURE or not rule.goes_on(self.changes)

    @property
    def medians(self) -> list[float]:
        return [statistics.median(side) for side in zip(*self.pairs, strict=True)]


@dataclass
class PairedBenchmark:
    """Its main figure is a time, but for a plain `track_` or memory benchmark."""

    base: SideSamples
    head: SideSamples
    benchmark: Benchmark
    main: Figure
    others: dict[str, Figure] = field(default_factory=dict)  # of a variant, by the metric's name
    mean: Figure = field(default_factory=lambda: Figure("seconds", False))  # of all calls
    mean_is_suspect: bool = False
    unjudged: frozenset[str] = frozenset([RATE])  # the figures that need no judging
    verdict_only: bool = False  # its time was not asked for
    pairs: int = 0
    settled: bool = False

    def add_pair(self, rule: StoppingRule) -> None:
        present = [(side, side.benchmark) for side in (self.base, self.head) if side.benchmark]
        sides = [(side.built, benchmark) for side, benchmark in present]
        first = self.pairs == 0
        of_verdict = [f for name, f in self.others.items() if name not in self.unjudged]
        judge = first or any(figure.pairs and not figure.settled for figure in of_verdict)
        runs, log_ratio = run_pair(sides, first=first, judge=judge)
        self.pairs += 1
        self.unjudged = self.unjudged.union(*(run.costs.get("figures", ()) for run in runs))
        for (side, _), run in zip(present, runs, strict=True):
            side.add(run)
            if self.verdict_only:
                side.outcome = replace(side.outcome, value=None)
        outcomes = self.base.outcome, self.head.outcome
        if any(outcome.value is None or math.isinf(outcome.value) for outcome in outcomes):
            self.main.estimate, self.settled = Estimate(), True
            return
        self.main.add(self.base.values[-1], self.head.values[-1], rule, log_ratio)
        if any(outcome.wrong for outcome in outcomes):  # its speed gets no verdict anyway
            self._settle_wrong()
            return
        if log_ratio is not None:
            self.mean.add(
                statistics.fmean(runs[0].samples), statistics.fmean(runs[1].samples), rule
            )
        self._add_others(runs, log_ratio, rule)
        if self.pairs in rule.looks:
            # The mean is far noisier. It holds a benchmark open only while it looks slower.
            self.mean_is_suspect = bool(self.mean.changes) and rule.seems_slower(self.mean.changes)
            waits = self.mean_is_suspect and self.main.estimate.speed is not Speed.SLOWER
            figures = [self.main, *self.others.values(), *[self.mean] * waits]
            self.settled = all(figure.settled or not figure.pairs for figure in figures)

    def _settle_wrong(self) -> None:
        """A new failure that seems faster gets an interval, to tell "faster but wrong"."""
        ratio = math.exp(statistics.median(self.main.changes)) if self.main.has_ratio else None
        is_new = self.head.outcome.status == Status.FAIL and not self.base.outcome.wrong
        tempting = is_new and ratio is not None and ratio < _TEMPTING_RATIO
        self.settled = not tempting or self.pairs >= FEWEST_PAIRS
        if self.pairs != FEWEST_PAIRS:
            self.main.estimate = Estimate(ratio=ratio)

    def _add_others(
        self, runs: list[ProcessRun], log_ratio: float | None, rule: StoppingRule
    ) -> None:
        old, new = (run.figures for run in runs)
        work, unit = [run.costs.get("work", 0.0) for run in runs], runs[1].costs.get("rate_unit")
        if unit and log_ratio is not None and min(work) > 0:
            base, head = (work[n] / statistics.median(run.samples) for n, run in enumerate(runs))
            change = math.log(work[1] / work[0]) - log_ratio
            self.others.setdefault(RATE, Figure(unit, True)).add(base, head, rule, change)
        for name, figure in self.others.items():
            if name in old and name in new and math.isfinite(old[name] + new[name]):
                figure.add(old[name], new[name], rule)
                # Judging is dear, and an error that is the same to the last bit is no accident.
                if name != PEAK_MEMORY.name and figure.changes == [0.0]:
                    figure.estimate = Estimate(Speed.SAME, 1.0 if figure.has_ratio else None)
                    figure.settled = True

    def rows(self, machine: str, env: str) -> list[Row]:
        """A variant's verdict is reported once, with its time."""
        base, head = finite_outcomes(
            self.base.outcome, self.head.outcome, self.main.higher_is_better
        )
        estimate, label = self.main.estimate, self.benchmark.label
        by_mean = self.mean_is_suspect and self.mean.estimate.speed in (Speed.SLOWER, Speed.UNSURE)
        if by_mean and estimate.speed not in (None, Speed.SLOWER):
            estimate = self.mean.estimate._replace(note=BY_MEAN)
            old, new = self.mean.medians
            base, head = replace(base, value=old), replace(head, value=new)
        where = {"machine": machine, "env": env, "pairs": self.pairs}
        where["covered_by"] = self.benchmark.covered_by
        unit, kind = self.main.unit, kind_of(self.main.unit)
        if self.verdict_only or (self.benchmark.is_variant and label.endswith(PARITY)):
            label, unit, kind = self.benchmark.label_of(PARITY), PARITY_UNIT, PARITY
        row = make_row(label, base, head, estimate, kind=kind, unit=unit, **where)
        rows = [replace(row, failure=self.head.failure or self.base.failure)]
        for name, figure in self.others.items():
            if figure.pairs and estimate.speed:
                old, new = figure.medians
                row = make_row(
                    self.benchmark.label_of(name),
                    replace(base, value=old),
                    replace(head, value=new),
                    figure.estimate,
                    kind=RATE if name == RATE else kind_of(figure.unit),
                    unit=figure.unit,
                    **where,
                )
                rows.append(row.as_figure())
        return rows
