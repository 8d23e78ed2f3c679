"""What a comparison concludes."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import asdict, dataclass, field, replace
from enum import StrEnum
from typing import Any, Self

from perfpar.core.evidence import Evidence
from perfpar.errors import UNJUDGED, Cause


class Status(StrEnum):
    PASS = "PASS"
    FAIL = "FAIL"
    ERROR = "ERROR"
    SKIP = "SKIP"


@dataclass(frozen=True)
class Mismatch:
    """The first wrong element. Values are text, so that NaN and token pieces fit too."""

    index: tuple[int, ...]
    expected: str
    got: str


@dataclass(frozen=True)
class Verdict:
    """A status with its evidence.

    `error_ratio` is error ÷ tolerance, or None where the comparison is exact or never got that
    far. The keys of `metrics` are names of `Metric`s.
    """

    status: Status
    message: str = ""
    error_ratio: float | None = None
    mismatch: Mismatch | None = None
    metrics: Mapping[str, float] = field(default_factory=dict)
    evidence: Evidence = field(default_factory=Evidence)
    cause: Cause | None = None

    @property
    def passed(self) -> bool:
        return self.status is Status.PASS

    @property
    def errors(self) -> dict[str, float]:
        """Of a PASS, for its accuracy. A kernel has figures apart, since its tolerance adapts."""
        of_tolerance: Mapping[str, float | None] = {"error ÷ tolerance": self.error_ratio}
        found = self.evidence.get("output_errors") or of_tolerance
        return {k: x for k, x in found.items() if self.passed and isinstance(x, int | float)}

    @property
    def is_unjudged(self) -> bool:
        """A SKIP that no gate passes."""
        return self.status is Status.SKIP and self.cause in UNJUDGED

    def about(self, what: str) -> Self:
        """Say which output or input a failure concerns, if that has a name."""
        return self if self.passed or not what else replace(self, message=f"{what}: {self.message}")

    def to_json(self) -> dict[str, Any]:
        """Strict JSON values: a number that is not finite becomes None."""
        return {name: finite_or_none(value) for name, value in asdict(self).items()}

    @classmethod
    def from_json(cls, data: Mapping[str, Any]) -> Self:
        first = data["mismatch"]
        return cls(
            Status(data["status"]),
            data["message"],
            data["error_ratio"],
            Mismatch(tuple(first["index"]), first["expected"], first["got"]) if first else None,
            {name: value for name, value in data["metrics"].items() if value is not None},
            data["evidence"],
            Cause(data["cause"]) if data.get("cause") else None,
        )


def finite_or_none(value: Any) -> Any:
    if isinstance(value, Mapping):
        return {key: finite_or_none(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [finite_or_none(item) for item in value]
    if hasattr(value, "tolist"):
        return finite_or_none(value.tolist())
    return None if isinstance(value, float) and not math.isfinite(value) else value


def worst(verdicts: Iterable[Verdict]) -> Verdict:
    """The first verdict that is FAIL or ERROR; else a SKIP; else the PASS nearest its tolerance.

    Nothing after a failure is drawn from `verdicts`, so a generator may hold further work.
    """
    seen = []
    for verdict in verdicts:
        if verdict.status in (Status.FAIL, Status.ERROR):
            return verdict
        seen.append(verdict)
    if not seen:
        return Verdict(Status.ERROR, "nothing was compared")
    return max(seen, key=lambda verdict: (not verdict.passed, verdict.error_ratio or 0.0))
