"""What perfpar knows about each row of one result file, beyond what asv stored."""

import json
import math
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from perfpar import naming
from perfpar.errors import UsageError
from perfpar.history.result_file import ResultFile, Row

if TYPE_CHECKING:
    from perfpar.records import Companion, Record

RATE = "rate"
STATUSES = ("PASS", "SKIP", "FAIL", "ERROR")  # from best to worst


class Extra(NamedTuple):
    unit: str | None = None
    status: str | None = None
    known_failure: str | None = None
    error_ratio: float | None = None
    message: str | None = None
    environment: str | None = None


NO_EXTRA = Extra()


def canonical(environment: dict[str, str]) -> str:
    return json.dumps(environment, sort_keys=True)


@cache
def split_name(name: str) -> tuple[naming.VariantName | None, str | None]:
    return naming.parse(name) or (None, None)


def read_companion(path: Path, problems: list[str]) -> "Companion | None":
    from perfpar.records import Companion

    try:
        return Companion.read(path)
    except UsageError as error:
        problems.append(f"its verdicts come from track_parity alone, because {error}")
        return None


def with_verdicts(file: ResultFile, companion: "Companion | None") -> tuple[list[Row], list[Extra]]:
    """The file's rows, with one more for each rate, and the verdict columns of each."""
    names = [split_name(row[0]) for row in file.rows]
    if companion is None and not any(variant for variant, _ in names):
        return file.rows, [NO_EXTRA] * len(file.rows)
    records, units, failures = (
        (companion.records, companion.units, companion.failures) if companion else ({}, {}, {})
    )
    tracked = {
        variant: _tracked_status(row[3])
        for row, (variant, figure) in zip(file.rows, names, strict=True)
        if figure == naming.PARITY
    }
    rows, extras = list(file.rows), []
    rate_extras = []
    for row, (variant, figure) in zip(file.rows, names, strict=True):
        record = records.get(str(variant))
        extra = _verdict(record, tracked.get(variant), file.header.environment)
        message = extra.message or failures.get(row[0])
        if not message and variant and extra.status == "ERROR":
            message = failures.get(variant.benchmark(naming.PARITY))
        extras.append(extra._replace(unit=storable(units.get(row[0])), message=storable(message)))
        if variant and figure == naming.TIME and record and isinstance(record.rate, int | float):
            rows.append((variant.benchmark(RATE), "", row[2], record.rate, None, None, None, None))
            rate_extras.append(extra._replace(unit=storable(record.rate_unit) or "1/s"))
    return rows, extras + rate_extras


def storable(value: object) -> str | None:
    """Text that Arrow can hold: a message may quote half of a surrogate pair."""
    return str(value).encode(errors="backslashreplace").decode() if value else None


def _tracked_status(value: float | None) -> str:
    if value is None:
        return "ERROR"
    return "SKIP" if math.isnan(value) else "PASS" if value == 0 else "FAIL"


def _verdict(record: "Record | None", tracked: str | None, base: dict[str, str]) -> Extra:
    if record is None:
        return Extra(status=tracked)
    verdict = record.verdict
    status = max(verdict.status.value, tracked or "PASS", key=STATUSES.index)
    hardware = {"hardware": record.hardware} if record.hardware else {}
    environment = canonical({**base, **record.environment, **hardware})
    if status != verdict.status:
        message = f"asv stored {status}, though the details beside it say {verdict.status}"
        return Extra(status=status, message=message, environment=environment)
    ratio = verdict.error_ratio if isinstance(verdict.error_ratio, int | float) else None
    return Extra(None, status, storable(record.known_failure), ratio, verdict.message, environment)
