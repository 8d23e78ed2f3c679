"""Verdicts on the terminal, as JSON and as an exit code."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from rich.padding import Padding
from rich.table import Table
from rich.text import Text

from perfpar.cli.output import format_seconds, out, text
from perfpar.naming import VariantName
from perfpar.parity import Status
from perfpar.records import Record

Outcomes = Sequence[tuple[VariantName, Record]]

_STYLES = {Status.PASS: "green", Status.FAIL: "bold red", Status.ERROR: "bold red"}
_METRIC_COLUMNS = {"kl": ("KL", ".2g"), "top1": ("top-1", ".1%"), "top5": ("top-5", ".1%")}
_NAMES_FOR_A_MESSAGE = 4


def status_label(record: Record) -> Text:
    status = record.verdict.status
    if record.known_failure and status is Status.FAIL:
        return Text("FAIL (known)", "yellow")
    return Text(status, _STYLES.get(status, "yellow"))


def totals(records: Iterable[Record]) -> str:
    counts = Counter(status_label(record).plain for record in records)
    known = f", {counts['FAIL (known)']} known to fail" if counts["FAIL (known)"] else ""
    return ", ".join(f"{counts[status]} {status}" for status in Status) + known


def print_table(outcomes: Outcomes, seconds: Mapping[VariantName, float] | None = None) -> None:
    metrics = {
        key: column
        for key, column in _METRIC_COLUMNS.items()
        if any(key in record.verdict.metrics for _, record in outcomes)
    }
    table = Table(box=None, pad_edge=False)
    for heading in ("case", "back end", "dtype", "device", "status"):
        table.add_column(heading, overflow="fold")
    headings = ["error ÷ tolerance", *(heading for heading, _ in metrics.values())]
    for heading in [*headings, *(["time"] if seconds else [])]:
        table.add_column(heading, justify="right")
    for name, record in outcomes:
        ratio, found = record.verdict.error_ratio, record.verdict.metrics
        cells = ["" if ratio is None else f"{ratio:.2g}"]
        cells += [format(found[k], spec) if k in found else "" for k, (_, spec) in metrics.items()]
        if seconds:
            cells.append(format_seconds(seconds[name]) if name in seconds else "")
        table.add_row(f"{name.suite}.{name.case}", *name[2:], status_label(record), *cells)
    out.print(table)


def _remark(record: Record) -> str | None:
    verdict = record.verdict
    if verdict.passed and record.known_failure:
        return f"now passes, but is declared to fail: {record.known_failure}"
    if verdict.passed:
        return verdict.message
    if record.known_failure and verdict.status is Status.FAIL:
        return f"{record.known_failure}\n{verdict.message}"
    return verdict.message or verdict.status


def print_remarks(outcomes: Outcomes) -> None:
    """Each reason or caveat once, and the worst last, where the eye lands."""
    groups: dict[tuple[Status, str], list[tuple[VariantName, Record]]] = {}
    for name, record in sorted(outcomes, key=lambda outcome: outcome[1].fails_gate):
        if remark := _remark(record):
            groups.setdefault((record.verdict.status, remark), []).append((name, record))
    for (status, remark), group in groups.items():
        names = ", ".join(str(name) for name, _ in group[:_NAMES_FOR_A_MESSAGE])
        if len(group) > _NAMES_FOR_A_MESSAGE:
            names += f" and {len(group) - _NAMES_FOR_A_MESSAGE} more"
        if status is Status.SKIP and len(group) > 1:
            names = f"{len(group)} cases, such as {group[0][0]}"
        out.print()
        out.print(status_label(group[0][1]), text(names), soft_wrap=True)
        out.print(Padding(text(remark), (0, 0, 0, 2), expand=False))


def as_json(name: VariantName, record: Record) -> dict[str, Any]:
    fields = record.to_json()
    return {"name": str(name), **name._asdict(), **fields.pop("verdict"), **fields}


def exit_code(records: Iterable[Record]) -> int:
    ran = [record for record in records if record.verdict.status is not Status.SKIP]
    return int(any(record.fails_gate for record in ran)) if ran else 2
