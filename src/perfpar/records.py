"""What asv throws away, kept beside each of its result files.

`<machine>/<hash>-<env>.json` has the companion `<machine>/<hash>-<env>.perfpar`, one JSON
document. asv reads only `*.json`, and copying the folder takes both.
"""

import json
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any, Self

from perfpar.errors import UsageError
from perfpar.files import write_atomically
from perfpar.parity import Status, Verdict

FORMAT_VERSION = 1
SUFFIX = ".perfpar"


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

    @property
    def fails_gate(self) -> bool:
        """A known failure excuses a wrong answer, never a crash."""
        status = self.verdict.status
        return status is Status.ERROR or (status is Status.FAIL and not self.known_failure)

    def to_json(self) -> dict[str, Any]:
        return {**asdict(self), "verdict": self.verdict.to_json()}

    @classmethod
    def from_json(cls, data: Mapping[str, Any]) -> Self:
        return cls(**{**data, "verdict": Verdict.from_json(data["verdict"])})


@dataclass
class Companion:
    """All that perfpar adds to one asv result file."""

    subject: str = ""  # of the commit, for readers that have no git repo
    records: dict[str, Record] = field(default_factory=dict)  # by `str(VariantName)`
    units: dict[str, str] = field(default_factory=dict)  # by benchmark name
    failures: dict[str, str] = field(default_factory=dict)  # by benchmark name: why it is null

    @classmethod
    def read(cls, path: Path) -> Self:
        try:
            data = json.loads(path.read_bytes())
            if data["version"] > FORMAT_VERSION:
                raise UsageError(f"{path} has format {data['version']}: it needs a newer perfpar")
            records = {name: Record.from_json(item) for name, item in data["records"].items()}
            return cls(data["subject"], records, data["units"], data["failures"])
        except (OSError, ValueError, KeyError, TypeError, AttributeError) as error:
            raise UsageError(f"{path} cannot be read: {error}") from error

    def write(self, path: Path) -> None:
        data = {
            "version": FORMAT_VERSION,
            "subject": self.subject,
            "records": {name: record.to_json() for name, record in self.records.items()},
            "units": self.units,
            "failures": self.failures,
        }
        write_atomically(path, json.dumps(data, allow_nan=False).encode())
