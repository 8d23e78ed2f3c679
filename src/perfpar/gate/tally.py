"""What is known about one benchmark as its pairs of processes come in."""

import json
import math
import statistics
from dataclasses import dataclass, field, replace

from perfpar.gate.sequential import Plan
from perfpar.history.comparison import Estimate, Outcome, Row, Speed, finite_outcomes, make_row
from perfpar.measure.paired import Attempt, run_pair
from perfpar.measure.paired_side import Benchmark, Contender
from perfpar.parity import Status

_KIND_OF_UNIT = {"seconds": "time", "bytes": "memory"}


@dataclass
class SideTally:
    contender: Contender
    benchmark: Benchmark | None  # None where this side does not have it
    outcome: Outcome = field(default_factory=Outcome)
    values: list[float] = field(default_factory=list)
    environment: str | None = None  # as JSON

    def add(self, attempt: Attempt) -> None:
        if record := attempt.record:
            verdict = record.verdict
            self.outcome = Outcome(
                None, verdict.status.value, False, record.known_failure, verdict.message
            )
            if record.environment:
                self.environment = json.dumps({**record.environment, "hardware": record.hardware})
        if attempt.error:
            self.outcome = Outcome(None, Status.ERROR.value, True, None, attempt.error)
        if attempt.value is None:
            self.outcome = replace(self.outcome, value=None)
        elif math.isinf(attempt.value):
            self.outcome = replace(self.outcome, value=attempt.value)
        else:
            self.values.append(attempt.value)
            self.outcome = replace(self.outcome, value=statistics.median(self.values))


@dataclass
class Tally:
    base: SideTally
    head: SideTally
    benchmark: Benchmark
    higher_is_better: bool
    pairs: int = 0
    changes: list[float] = field(default_factory=list)  # log ratios, where `has_ratio`
    has_ratio: bool = True
    estimate: Estimate = field(default_factory=Estimate)
    settled: bool = False

    def add_pair(self, plan: Plan) -> None:
        present = [(side, side.benchmark) for side in (self.base, self.head) if side.benchmark]
        entrants = [(side.contender, benchmark) for side, benchmark in present]
        attempts, log_ratio = run_pair(entrants, first=self.pairs == 0)
        self.pairs += 1
        for (side, _), attempt in zip(present, attempts, strict=True):
            side.add(attempt)
        outcomes = self.base.outcome, self.head.outcome
        if any(outcome.value is None or math.isinf(outcome.value) for outcome in outcomes):
            self.estimate, self.settled = Estimate(), True
            return
        self.changes.append(self._change() if log_ratio is None else log_ratio)
        if any(outcome.wrong for outcome in outcomes):  # its speed gets no verdict anyway
            ratio = math.exp(self.changes[-1]) if self.has_ratio else None
            self.estimate, self.settled = Estimate(ratio=ratio), True
        elif self.pairs in plan.looks:
            estimate = plan.estimate(self.changes, self.higher_is_better)
            self.estimate = estimate if self.has_ratio else Estimate(estimate.speed)
            self.settled = estimate.speed is not Speed.UNSURE or not plan.goes_on(self.changes)

    def _change(self) -> float:
        """For a figure that each process gives once. It may be zero or negative."""
        old, new = self.base.values[-1], self.head.values[-1]
        if old > 0 and new > 0:
            return math.log(new) - math.log(old)
        self.has_ratio = False
        return (new - old) / (max(abs(old), abs(new)) or 1.0)

    def row(self, machine: str, env: str) -> Row:
        unit = self.benchmark.unit
        base, head = finite_outcomes(self.base.outcome, self.head.outcome, self.higher_is_better)
        return make_row(
            self.benchmark.label,
            base,
            head,
            self.estimate,
            kind=_KIND_OF_UNIT.get(unit, "track"),
            unit=unit,
            machine=machine,
            env=env,
            pairs=self.pairs,
        )
