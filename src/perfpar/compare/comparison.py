"""What a comparison concludes, whether from stored results or from a paired run."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass, field, replace
from typing import Any, Literal, Self

from perfpar.compare.rows import (
    Parity,
    Row,
    Speed,
)
from perfpar.history.accuracy import LESS_ACCURATE
from perfpar.history.environments import EnvironmentChange
from perfpar.history.steps import SMALLEST_STEP

MOST_PAIRS_ALLOWED = 2000
PARTS_OF_A_NAME = ("backend", "dtype", "device")
SELECTORS = (*PARTS_OF_A_NAME, "machine", "env")  # what may set two sides apart


@dataclass(frozen=True)
class CompareOptions:
    """What to compare, and how closely. After the first two, they are for paired runs."""

    bench: list[str] = field(default_factory=list)
    threshold: float = SMALLEST_STEP
    profile: str = "default"
    most_pairs: int = 180
    device: str | None = None
    env: str | None = None
    machine: str | None = None  # the name under which the outcome is stored
    # Parts of a variant's name, such as "backend": each with its value on base and on head.
    parts: Mapping[str, tuple[str, str]] = field(default_factory=dict)

    @property
    def across(self) -> set[str]:
        return {part for part, (base, head) in self.parts.items() if base != head}

    def parts_of(self, side: int) -> dict[str, Any]:
        """Of base, which is 0, or of head."""
        return {part: values[side] for part, values in self.parts.items()}


@dataclass(frozen=True)
class Side:
    """One half of a comparison. None selects all there is, matched with its like."""

    commit: str
    machine: str | None = None
    backend: str | None = None
    device: str | None = None
    dtype: str | None = None
    env: str | None = None
    subject: str = ""
    uncommitted: bool = False  # the working tree, on top of `commit`

    def across(self, other: "Side") -> set[str]:
        return {part for part in SELECTORS if getattr(self, part) != getattr(other, part)}

    @property
    def label(self) -> str:
        commit = f"working tree on {self.commit[:8]}" if self.uncommitted else self.commit[:8]
        chosen = [self.backend, self.dtype, self.device, self.machine, self.env]
        return " ".join([commit, *filter(None, chosen)])


@dataclass(frozen=True)
class Comparison:
    base: Side
    head: Side
    method: Literal["stored", "paired"]
    threshold: float
    rows: list[Row]
    environment_changes: list[EnvironmentChange]
    notes: list[str]
    measured_at: str | None = None  # of a paired run, in ISO 8601
    bench: list[str] = field(default_factory=list)  # the patterns that it was narrowed to
    fails_on_accuracy: bool = False

    @property
    def side_names(self) -> tuple[str, str] | None:
        """What sets the sides apart, where both are the same commit."""
        unlike = sorted(self.base.across(self.head), key=SELECTORS.index)
        if not unlike or self.base.commit != self.head.commit:
            return None
        base, head = (
            " · ".join(getattr(side, part) or "any" for part in unlike)
            for side in (self.base, self.head)
        )
        return base, head

    def with_parity(self, parity: Parity) -> list[Row]:
        return [row for row in self.rows if row.parity is parity]

    def with_speed(self, speed: Speed) -> list[Row]:
        return [row for row in self.rows if row.speed is speed]

    @property
    def less_accurate(self) -> list[Row]:
        return [row for row in self.rows if row.accuracy == LESS_ACCURATE]

    @property
    def measured_anything(self) -> bool:
        """Whether any two figures were compared, or any verdict was reached on head."""
        return any(
            row.ratio is not None
            or row.speed is not None
            or row.head_status in ("PASS", "FAIL")
            or (row.head_status == "ERROR" and row.base is not None)
            for row in self.rows
        )

    def exit_code(self, strict: bool = True) -> int:
        """Without `strict`, what was not judged passes."""
        if not self.measured_anything:
            return 1 if strict and any(row.lost_its_verdict for row in self.rows) else 2
        if any(row.fails_gate or (strict and row.is_dropped) for row in self.rows):
            return 1
        if self.fails_on_accuracy and self.less_accurate:
            return 1
        return 2 if strict and any(row.is_unjudged for row in self.rows) else 0

    def to_json(self) -> dict[str, Any]:
        return {
            **asdict(replace(self, rows=[])),
            "rows": [row.to_json() for row in self.rows],
            "environment_changes": [change._asdict() for change in self.environment_changes],
        }

    @classmethod
    def from_json(cls, data: Mapping[str, Any]) -> Self:
        rows = [Row.from_json({"run": data.get("measured_at"), **row}) for row in data["rows"]]
        sides = {name: Side(**data[name]) for name in ("base", "head")}
        changes = [EnvironmentChange(**change) for change in data["environment_changes"]]
        return cls(**{**data, **sides, "rows": rows, "environment_changes": changes})
