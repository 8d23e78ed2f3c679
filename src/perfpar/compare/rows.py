"""One benchmark on two sides: what became of its parity, its speed and its accuracy."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from enum import StrEnum
from operator import attrgetter
from typing import Any, NamedTuple, Self

from perfpar.core.verdict import Verdict
from perfpar.errors import UNJUDGED, Cause
from perfpar.history.accuracy import has_steady_error, largest_change
from perfpar.history.noise import BEYOND_ANY_SPELL
from perfpar.history.verdict_columns import RATE

BASE_IS_WRONG, HEAD_IS_WRONG = "base is wrong", "head is wrong"
WRONG_ELSEWHERE = "faster, but the same code fails another case"
NEW, TOO_LITTLE_HISTORY = "new", "too little history"
DECLARED_BUT_PASSES = "passes, though declared to fail: "
_SURELY_FASTER = 0.98
_LARGEST_LOG_RATIO = 700.0  # exp() overflows soon after


class Speed(StrEnum):
    """For a figure that is not a time, slower stands for worse and faster for better."""

    SLOWER = "slower"
    FASTER = "faster"
    UNSURE = "unsure"
    SAME = "same"


class Parity(StrEnum):
    """In the order of a report."""

    NEWLY_FAILING = "newly failing"
    FIXED = "fixed"
    STILL_FAILING = "still failing"
    NO_LONGER_RUN = "no longer run"
    KNOWN_FAILURE = "known failure"
    SKIPPED = "skipped"
    PASS = "pass"


FAILING = (Parity.NEWLY_FAILING, Parity.STILL_FAILING)


@dataclass(frozen=True)
class SideResult:
    """What one side did on one benchmark."""

    value: float | None = None
    status: str | None = None  # None where nothing checks the benchmark's parity
    crashed: bool = False
    known_failure: str | None = None
    message: str = ""
    cause: str | None = None
    is_infinite: bool = False  # in place of a value
    failed_at: str | None = None  # the commit of a failure that nothing has judged since
    errors: Mapping[str, float] = field(default_factory=dict)  # as `Verdict.errors`
    error_ratio: float | None = None

    @property
    def wrong(self) -> bool:
        return self.crashed or self.status in ("FAIL", "ERROR") or self.failed_at is not None

    @property
    def ran(self) -> bool:
        return self.wrong or self.status == "PASS" or self.value is not None or self.is_infinite


class Estimate(NamedTuple):
    """A ratio, head ÷ base, with the interval on which its verdict rests."""

    speed: Speed | None = None
    ratio: float | None = None
    low: float | None = None
    high: float | None = None
    confidence: float | None = None
    note: str = ""

    @classmethod
    def around(cls, speed: Speed, centre: float, margin: float, error_rate: float) -> Self:
        """From a log ratio that is known to within `margin`."""
        logs = (centre, centre - margin, centre + margin)
        ratio, low, high = (math.exp(min(log, _LARGEST_LOG_RATIO)) for log in logs)
        return cls(speed, ratio, low, high, 1 - error_rate)


def notes_on_unlike_sides(rows: Iterable["Row"]) -> list[str]:
    note = (
        'The sides are set up differently, so "fixed" means that only base fails, and '
        '"newly failing" that only head does.'
    )
    return [note] if any(row.parity in (Parity.FIXED, Parity.NEWLY_FAILING) for row in rows) else []


def relative_change(old: float, new: float) -> float:
    """The log ratio or, for a figure that is zero or negative, a share of the larger side."""
    if old > 0 and new > 0:
        return max(-_LARGEST_LOG_RATIO, min(math.log(new) - math.log(old), _LARGEST_LOG_RATIO))
    return (new - old) / (max(abs(old), abs(new)) or 1.0)


@dataclass(frozen=True)
class Row:
    benchmark: str
    speed: Speed | None = None
    ratio: float | None = None
    low: float | None = None
    high: float | None = None
    confidence: float | None = None
    parity: Parity | None = None
    base: float | None = None
    head: float | None = None
    base_status: str | None = None
    head_status: str | None = None
    message: str = ""  # why head failed or was skipped, or why a base unlike it failed
    note: str = ""  # why speed has no firm verdict
    kind: str = "time"
    unit: str = "seconds"
    machine: str = ""
    env: str = ""
    pairs: int | None = None  # of processes, in a paired run
    cause: str | None = None  # why head was not judged
    failed_at: str | None = None  # where head was not judged: the commit at which it last failed
    covered_by: str | None = None  # the rows that share this run the same code
    wrong_in: str | None = None  # the variant of another such row, which fails on head
    accuracy: str | None = None  # less or more accurate, where both pass
    accuracy_ratio: float | None = None  # head's error ÷ base's
    error_ratio: float | None = None  # head's error ÷ its tolerance
    # Of a paired run:
    run: str | None = None  # its `measured_at`
    failure: Verdict | None = field(default=None, compare=False)  # head's, or else base's

    def as_figure(self) -> Self:
        """A variant's verdict is reported once, with its time, and not again with each figure."""
        return replace(self.without_accuracy(), parity=None, message="", failed_at=None)

    def without_accuracy(self) -> Self:
        return replace(self, accuracy=None, accuracy_ratio=None)

    def to_json(self) -> dict[str, Any]:
        return {**vars(self), "failure": self.failure and self.failure.to_json()}

    @classmethod
    def from_json(cls, data: Mapping[str, Any]) -> Self:
        readers: dict[str, Any] = {"speed": Speed, "parity": Parity, "failure": Verdict.from_json}
        return cls(
            **{**data, **{key: read(data[key]) for key, read in readers.items() if data.get(key)}}
        )

    @property
    def variant(self) -> str:
        """Of a benchmark of perfpar's: its name without the metric."""
        return self.benchmark.rpartition(".")[0]

    @property
    def speed_word(self) -> str:
        """Its `speed`, in the words for its kind of figure."""
        of_other_figures = {Speed.SLOWER: "worse", Speed.FASTER: "better"}
        return (self.speed and self.kind != "time" and of_other_figures.get(self.speed)) or str(
            self.speed or ""
        )

    @property
    def ran_on_head(self) -> bool:
        return self.head is not None or self.head_status not in (None, "SKIP")

    @property
    def fails_gate(self) -> bool:
        return self.speed is Speed.SLOWER or (self.parity in FAILING and not self.failed_at)

    @property
    def is_faster_but_wrong(self) -> bool:
        """Only where the speed-up is beyond its noise, or beyond any machine's slow spell."""
        broke = self.parity is Parity.NEWLY_FAILING and self.head_status == "FAIL"
        is_faster = (self.high or 1) < _SURELY_FASTER or -math.log(
            self.ratio or 1
        ) > BEYOND_ANY_SPELL
        return self.note == WRONG_ELSEWHERE or (broke and is_faster and self.kind == "time")

    @property
    def is_dropped(self) -> bool:
        """It ran before, and head has no verdict on it."""
        return self.parity is Parity.NO_LONGER_RUN or self.failed_at is not None

    @property
    def lost_its_verdict(self) -> bool:
        """Dropped, where base or an earlier commit is known to have been judged."""
        return self.is_dropped and (self.base_status in ("PASS", "FAIL") or bool(self.failed_at))

    @property
    def is_unjudged(self) -> bool:
        """It was asked for, and its judge or model was not to be had."""
        return self.parity is Parity.SKIPPED and self.cause in UNJUDGED - {Cause.NOT_FOUND}


def finite_outcomes(
    base: SideResult, head: SideResult, higher_is_better: bool
) -> tuple[SideResult, SideResult]:
    """Infinity has no ratio. A finite figure that becomes infinitely bad counts as a failure."""
    old, new = (
        replace(side, value=None, is_infinite=True) if math.isinf(side.value or 0.0) else side
        for side in (base, head)
    )
    worst = -math.inf if higher_is_better else math.inf
    if old.value is not None and head.value == worst and head.status is None:
        new = replace(new, status="FAIL", message=f"the figure became {worst}")
    return old, new


def make_row(
    benchmark: str, base: SideResult, head: SideResult, estimate: Estimate, **about: Any
) -> Row:
    """The time of wrong code is neither an improvement nor a standard to be held to."""
    parity = parity_change(base, head)
    row = Row(
        benchmark,
        **estimate._asdict(),
        parity=parity,
        base=base.value,
        head=head.value,
        base_status=base.status,
        head_status=head.status,
        message=(head.known_failure if parity is Parity.KNOWN_FAILURE else None) or head.message,
        cause=head.cause,
        failed_at=head.failed_at,
        error_ratio=head.error_ratio,
        **about,
    )
    if parity is Parity.PASS and has_steady_error(benchmark, row.covered_by):
        accuracy, ratio = largest_change(base.errors, head.errors)
        row = replace(row, accuracy=accuracy, accuracy_ratio=ratio)
    if parity is Parity.FIXED and head.known_failure:
        row = replace(row, message=DECLARED_BUT_PASSES + head.known_failure)
    if parity is Parity.NO_LONGER_RUN and not row.message:
        row = replace(row, message="Not measured at this commit.")
    if parity is Parity.NO_LONGER_RUN and base.wrong and not base.known_failure:
        row = replace(row, message=f"It failed on base. {row.message}".strip())
    if row.ratio is not None and (head.wrong or base.wrong):
        return replace(row, speed=None, note=HEAD_IS_WRONG if head.wrong else BASE_IS_WRONG)
    if head.value is not None and not base.ran:
        return replace(row, note=NEW)
    return row


def parity_change(base: SideResult, head: SideResult) -> Parity | None:
    """None for a benchmark that ran, with nothing to check its answer."""
    if head.status == "FAIL" and head.known_failure:
        return Parity.KNOWN_FAILURE
    if head.wrong:
        excused = base.status == "FAIL" and base.known_failure and head.status != "FAIL"
        return Parity.STILL_FAILING if base.wrong and not excused else Parity.NEWLY_FAILING
    if not head.ran:
        return Parity.NO_LONGER_RUN if base.ran else Parity.SKIPPED
    if head.status == "PASS":
        return Parity.FIXED if base.wrong or head.known_failure else Parity.PASS
    return Parity.FIXED if base.crashed else None


def speed_of(centre: float, margin: float, threshold: float) -> Speed:
    """Judge a log ratio that is known to within `margin`.

    A change must reach the threshold, and be beyond doubt more than half of it. The gap keeps a
    small bias of one side from ever counting, however precisely it is measured.
    """
    limit = math.log1p(threshold)
    if abs(centre) >= limit and abs(centre) - margin > limit / 2:
        return Speed.SLOWER if centre > 0 else Speed.FASTER
    return Speed.SAME if abs(centre) + margin <= limit else Speed.UNSURE


def without_repeated_rates(rows: Sequence[Row]) -> list[Row]:
    """A rate mostly repeats its time. It counts only where it fell and the time did not grow."""
    place = attrgetter("variant", "machine", "env")
    slower = {place(row) for row in rows if row.speed is Speed.SLOWER and row.kind == "time"}
    return [
        row
        for row in rows
        if row.kind != RATE or (row.speed is Speed.SLOWER and place(row) not in slower)
    ]


def worst_first(rows: Iterable[Row]) -> list[Row]:
    def rank(row: Row) -> tuple[int, int, float, str]:
        parity = list(Parity).index(row.parity or Parity.PASS)
        speed = list(Speed).index(row.speed) if row.speed else len(Speed)
        changed = row.speed in (Speed.SLOWER, Speed.FASTER) and row.ratio
        return parity, speed, -abs(math.log(changed)) if changed else 0.0, row.benchmark

    return sorted(rows, key=rank)
