"""What perfpar knows about each row of one result file, beyond what asv stored."""

import json
import math
from functools import cache
from pathlib import Path
from typing import NamedTuple

from perfpar.asv.companion import Companion
from perfpar.core import naming
from perfpar.core.record import Record
from perfpar.errors import UsageError
from perfpar.history.result_file import Measurement, canonical

RATE = "rate"
RATES = (RATE, "bytes_per_second", "flops_per_second")  # the metrics of that kind
STATUSES = ("PASS", "SKIP", "FAIL", "ERROR")  # from best to worst


class VerdictColumns(NamedTuple):
    unit: str | None = None
    status: str | None = None
    known_failure: str | None = None
    error_ratio: float | None = None
    message: str | None = None
    environment: str | None = None
    timer: str | None = None
    cause: str | None = None
    covered_by: str | None = None
    errors: str | None = None  # `Verdict.errors`, as JSON
    judge: str | None = None


@cache
def split_name(name: str) -> tuple[naming.VariantName | None, str | None]:
    return naming.parse(name) or (None, None)


def read_companion(path: Path, problems: list[str]) -> Companion | None:
    try:
        return Companion.read(path)
    except UsageError as error:
        problems.append(f"its verdicts come from track_parity alone, because {error}")
        return None


def with_verdicts(
    stored: list[Measurement], environment: str, companion: Companion | None
) -> tuple[list[Measurement], list[VerdictColumns]]:
    """One file's rows, with one more for each rate, and the verdict columns of each."""
    names = [split_name(row[0]) for row in stored]
    if companion is None and not any(variant for variant, _ in names):
        return stored, [VerdictColumns()] * len(stored)
    companion = companion or Companion()
    records, units, failures = companion.records, companion.units, companion.failures
    tracked = {
        variant: _tracked_status(row[3])
        for row, (variant, metric) in zip(stored, names, strict=True)
        if metric == naming.PARITY
    }
    rows, verdicts, of_rates = list(stored), [], []
    for row, (variant, metric) in zip(stored, names, strict=True):
        record = records.get(str(variant))
        columns = _verdict(record, tracked.get(variant), environment)
        columns = columns._replace(covered_by=storable(companion.covered_by.get(str(variant))))
        message = columns.message or failures.get(row[0])
        if not message and variant and columns.status == "ERROR":
            message = failures.get(variant.benchmark(naming.PARITY))
        verdicts.append(
            columns._replace(unit=storable(units.get(row[0])), message=storable(message))
        )
        if variant and metric == naming.TIME and record:
            for name, value, unit in _rates(record):
                rows.append((variant.benchmark(name), "", row[2], value, None, None, None, None))
                of_rates.append(columns._replace(unit=unit))
    return rows, verdicts + of_rates


def _rates(record: Record) -> list[tuple[str, float, str]]:
    values = record.rate, record.bytes_per_second, record.flops_per_second
    units = storable(record.rate_unit) or "1/s", "B/s", "FLOP/s"
    found = zip(RATES, values, units, strict=True)
    return [(name, value, unit) for name, value, unit in found if isinstance(value, int | float)]


def storable(value: object) -> str | None:
    """Text that Arrow can hold: a message may quote half of a surrogate pair."""
    return str(value).encode(errors="backslashreplace").decode() if value else None


def _tracked_status(value: float | None) -> str:
    if value is None:
        return "ERROR"
    return "SKIP" if math.isnan(value) else "PASS" if value == 0 else "FAIL"


def _verdict(record: Record | None, tracked: str | None, base: str) -> VerdictColumns:
    if record is None:
        return VerdictColumns(status=tracked)
    verdict = record.verdict
    status = max(verdict.status.value, tracked or "PASS", key=STATUSES.index)
    hardware = {"hardware": record.hardware} if record.hardware else {}
    environment = canonical({**json.loads(base), **record.environment, **hardware})
    if status != verdict.status:
        message = f"asv stored {status}, though the details beside it say {verdict.status}"
        return VerdictColumns(status=status, message=message, environment=environment)
    ratio = verdict.error_ratio if isinstance(verdict.error_ratio, int | float) else None
    errors = json.dumps(verdict.errors) if verdict.errors else None
    texts = record.known_failure, record.timer, verdict.cause, record.judge
    known, timer, cause, judge = map(storable, texts)
    return VerdictColumns(
        None, status, known, ratio, verdict.message, environment, timer, cause, None, errors, judge
    )
