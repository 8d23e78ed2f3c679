"""A verdict with the circumstances in which it was given."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from typing import Any, Self

from perfpar.core.naming import VariantName
from perfpar.core.verdict import Status, Verdict


@dataclass(frozen=True)
class Record:
    """The outcome for one implementation, case, precision and device."""

    verdict: Verdict
    known_failure: str | None = None  # the declared reason, also when the case passes
    ran_on: str | None = None  # such as "cpu" or "cuda"
    hardware: str | None = None  # that device's model
    environment: Mapping[str, str] = field(default_factory=dict)  # library versions, threads
    rate: float | None = None
    rate_unit: str | None = None
    judge: str | None = None  # a digest of the suites and benchmarks that gave the verdict
    # Of a variant that was timed:
    timer: str | None = None
    host_seconds: float | None = None  # of a call with its launch, where the timer leaves that out
    shape: Mapping[str, int] | None = None
    bytes_per_second: float | None = None
    flops_per_second: float | None = None
    share_of_peak: float | None = None  # of the whole device, where its peaks had been measured

    @property
    def fails_gate(self) -> bool:
        """A known failure excuses a wrong answer, never a crash."""
        status = self.verdict.status
        return status is Status.ERROR or (status is Status.FAIL and not self.known_failure)

    def to_json(self) -> dict[str, Any]:
        return {**asdict(self), "verdict": self.verdict.to_json()}

    def as_result(self, name: VariantName) -> dict[str, Any]:
        """One of the "results" that `check` and `run` print as JSON."""
        fields = self.to_json()
        return {"name": str(name), **name._asdict(), **fields.pop("verdict"), **fields}

    @classmethod
    def from_json(cls, data: Mapping[str, Any]) -> Self:
        return cls(**{**data, "verdict": Verdict.from_json(data["verdict"])})
